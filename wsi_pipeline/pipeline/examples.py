"""The features of the nuclei that a user marked as examples, from stored results."""

import logging
from collections.abc import Iterator

import numpy as np

from wsi_pipeline.classification.learn import Examples
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.remote import Place
from wsi_pipeline.pipeline.stages.found import Found
from wsi_pipeline.pipeline.stages.score import cell_features
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.regions.examples import read_marks, slack_px
from wsi_pipeline.slide.info import SlideInfo
from wsi_pipeline.store import layout
from wsi_pipeline.store.batches import Batches
from wsi_pipeline.store.detections import DetectionStore
from wsi_pipeline.store.result import StoredSlide

logger = logging.getLogger(__name__)

MOST_OF_A_CLASS = 2000
"""From one slide. More would teach nothing new, and a large painted area would drown the rest."""
_NEAR_PX = 200


def collect_examples(task: Task, result: StoredSlide, file: Place) -> Iterator[Examples]:
    """The examples that a file marks, for each batch of a slide's nuclei that has any."""
    slide, grid = SlideInfo.model_validate(result.summary.slide), result.grid
    marks, rows = (
        read_marks(file, slide, task.settings.slide),
        Batches(table=result.folder / layout.TABLE),
    )
    near = {
        index
        for box in marks.bounds
        for index in rows.near(box + _NEAR_PX * np.array([-1, -1, 1, 1]))
    }
    classes = {}
    for index in sorted(near):
        radii = rows.read(index, ["major_axis_um"])[0].to_numpy() / 2 / grid.level_0_um.min()
        classes[index] = marks.classes_of(rows.positions_px(index).T, radii, slack_px(slide))
    every = np.concatenate([np.array([], object), *classes.values()])
    if not (marked := np.count_nonzero(every)):
        raise UsageError(
            f"{file}: none of its examples is on a nucleus of {task.slide_id}. Check that they "
            "were drawn on this slide, within the regions that were analysed."
        )
    if marked < len(marks.points) / 2:
        logger.warning(
            "%s: only %d of its %d points are on a nucleus.", file, marked, len(marks.points)
        )

    steps = {
        name: -(-np.count_nonzero(every == name) // MOST_OF_A_CLASS) for name in set(every) - {""}
    }
    store = DetectionStore(result.folder / layout.DETECTIONS)
    found = Found(store, store.shards(), task.settings, grid)
    for index, own in classes.items():
        chosen = np.sort(
            np.concatenate([np.flatnonzero(own == name)[::step] for name, step in steps.items()])
        )
        if len(chosen):
            features = {
                name: values[chosen]
                for name, values in cell_features(rows, index, found, task).items()
            }
            slides, chromogens = np.full(len(chosen), task.slide_id), task.settings.stain.chromogens
            yield Examples(features, own[chosen].astype(str), slides, tuple(chromogens))
