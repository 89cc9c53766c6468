"""Classify and score: what is said of each nucleus from what was detected and measured."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wsi_pipeline.classification.cell_types import built_in_probabilities
from wsi_pipeline.classification.grades import Scoring, list_scorings
from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.nuclei.detector import abilities_of
from wsi_pipeline.pipeline.classifiers import LostClassifier
from wsi_pipeline.pipeline.stages.found import Found
from wsi_pipeline.pipeline.stages.neighbours import count_neighbours, count_taught_neighbours
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.pipeline.work import Work
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.store.batches import Batches
from wsi_pipeline.store.detections import Detections, join


def run(work: Work) -> None:
    """Give every measured nucleus its type and its grades."""
    stains = work.summary.stain_model and with_scoring(work.summary.stain_model, work.task)
    work.note(cell_types=work.task.cell_types, stain_model=stains)
    work.add_columns(score_nuclei, work.hold(work.found), work.hold(work.summary.scorings))
    if work.task.classifier is not None:
        bounds_px = work.workers.start(_bounds_of, work.hold(work.rows))
        work.add_columns(count_taught_neighbours, bounds_px, work.result.grid)


def _bounds_of(rows: Batches) -> NDArray[np.float64]:
    return rows.bounds_px


def with_scoring(stains: StainModel, task: Task) -> StainModel:
    """The fit with the task's chromogens and threshold. Before format 3 it knew DAB alone."""
    chromogens = task.settings.stain.chromogens
    stains = stains.model_copy(update={"nuclear": (0, *map(stains.names.index, chromogens))})
    scorings = list_scorings(chromogens, task.settings.model_dump(), stains)
    return stains.with_threshold(scorings[0].limits_od[0]) if scorings else stains


def score_nuclei(
    batches: Batches, index: int, task: Task, found: Found, scorings: Sequence[Scoring]
) -> dict[str, NDArray | pa.Array]:
    """The new columns of one batch."""
    scores: dict[str, NDArray | pa.Array] = {}
    for scoring in (one for one in scorings if batches.has(one.column)):
        marker, depths = scoring.marker, batches.read(index, [scoring.column])[0].to_numpy()
        grades = scoring.grade(depths, _background(batches, index, marker.stain))
        scores |= {marker.grade: grades, marker.column("positive"): grades > 0}
    if not task.cell_types:
        return scores
    if task.classifier is None:
        crowd, own = _among_detections(batches, index, found.with_only("types"))
        levels = crowd.levels("types")
        probabilities = built_in_probabilities(levels[own])
        scores |= count_neighbours(crowd.positions_px, levels.argmax(axis=1), own, task, found.grid)
    else:
        probabilities = _taught_probabilities(batches, index, found, task)
    scores["cell_type"] = pa.array(task.cell_types).take(probabilities.argmax(axis=0))
    scores["cell_type_probability"] = probabilities.max(axis=0).round(4)
    return scores


def _background(batches: Batches, index: int, stain: str) -> NDArray[np.floating]:
    """A table from before format 3 has only the ring, to which the nucleus adds a third."""
    if batches.has(f"{stain}_background"):
        return batches.read(index, [f"{stain}_background"])[0].to_numpy()
    return 0.75 * np.nan_to_num(batches.read(index, [f"{stain}_ring_mean"])[0].to_numpy())


def cell_features(
    batches: Batches, index: int, found: Found, task: Task
) -> dict[str, NDArray[np.floating]]:
    """What a user's classifier knows of each nucleus of a batch."""
    from wsi_pipeline.classification.features import Crowd, describe_cells, measured_columns

    crowd, own = _among_detections(batches, index, found.with_only("types", "features"))
    grid = found.grid
    sides = np.sort(crowd.box[:, 2:] - crowd.box[:, :2], axis=1) * grid.mpp
    traits = dict(
        zip(("breadth", "length"), (4 * sides.T).clip(max=255).astype(np.uint8), strict=True)
    )
    for trait in ("types", "features") if abilities_of(task.detector).features else ():
        traits |= {f"{trait}_{at}": levels for at, levels in enumerate(crowd.levels(trait).T)}
    table = batches.read(index, measured_columns(task.stain_names))
    measured = {name: table[name].to_numpy() for name in table.column_names}
    return describe_cells(
        measured, Crowd(crowd.positions_px * grid.level_0_um[::-1, None], traits), own
    )


def _taught_probabilities(
    batches: Batches, index: int, found: Found, task: Task
) -> NDArray[np.float64]:
    assert task.classifier is not None
    if isinstance(task.classifier, LostClassifier):
        raise SlideError(
            f"{task.slide_id}: the classifier of its cell types is not in the results folder. "
            "Give it, or none, with --classifier."
        )
    features = cell_features(batches, index, found, task)
    if not features.keys() >= set(task.classifier.features):
        raise UsageError(
            "The classifier was made for other features than this version has. "
            "Make it again with `classify` from the same examples."
        )
    return task.classifier.probabilities(features)


def _among_detections(
    batches: Batches, index: int, found: Found
) -> tuple[Detections, NDArray[np.intp]]:
    """The detections in and around a batch's shard, and where its nuclei stand among them."""
    ids, x_px, y_px = batches.read(index, ["nucleus_id", "x_px", "y_px"]).columns
    nuclei = found.own(shard := found.shard_at(x_px[0].as_py(), y_px[0].as_py()))
    return join([nuclei, found.around(shard)]), np.searchsorted(nuclei.ids, ids.to_numpy())
