"""The stages of ``run`` in memory: no cluster and no results folder."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.cluster.tasks import InlineTasks, hold
from wsi_pipeline.core.config import PathLike
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import Grid
from wsi_pipeline.core.remote import Place, locate
from wsi_pipeline.pipeline.classifiers import (
    ClassifierChoice,
    check_classifier,
    read_classifier,
)
from wsi_pipeline.pipeline.detectors import DetectorChoice, choose_detector
from wsi_pipeline.pipeline.settings import Settings
from wsi_pipeline.pipeline.stages.fit import Fit, start_fit
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.stain.model import StainModel

if TYPE_CHECKING:
    import pyarrow as pa

Source = PathLike | NDArray[np.uint8]

MAX_IMAGE_PX = 500_000_000
"""Analysed pixels whose labels ``analyse_image`` will hold in memory."""


class Analysis(NamedTuple):
    """The nuclei of one image."""

    labels: NDArray[np.uint32]
    """Each analysed pixel's ``nucleus_id``, or 0."""
    nuclei: pa.Table
    grid: Grid
    stains: StainModel | None
    """None if the image has no tissue."""


def fit_slide_stains(
    source: Source, settings: Settings | None = None, *, mpp: float | None = None
) -> StainModel:
    """The stains that ``run`` would fit. No pixel size is needed."""
    task = Task(_source(source), settings or Settings(), mpp, need_mpp=False)
    with task.view.slide as slide:
        stains = _stains(task, fit_here(task))
    if stains is None:
        raise SlideError(f"{slide.name}: no tissue was found, so it has no stains to fit.")
    return stains


def analyse_image(
    source: Source,
    settings: Settings | None = None,
    *,
    mpp: float | None = None,
    detector: DetectorChoice = None,
    classifier: ClassifierChoice = None,
) -> Analysis:
    """The nuclei that ``run`` would find in a file, or in an RGB array (rows, columns, 3)."""
    settings = settings or Settings()
    chosen, own = choose_detector(detector, settings), read_classifier(classifier)
    if own is not None:
        check_classifier(classifier, own, [(chosen, settings)])
    task = Task(_source(source), settings, mpp, detector=chosen, classifier=own)
    with task.view.slide as slide:
        if task.view.grid.box.area > MAX_IMAGE_PX:
            raise SlideError(f"{slide.name}: too large to analyse in memory. Use `run`.")
        return analyse_fitted(task, fit_here(task))[0]


def fit_here(task: Task) -> Fit:
    workers, patches = InlineTasks(), task.settings.tissue.sample_patches
    return start_fit(workers.start(hold, task), workers, patches=patches).result()


def analyse_fitted(task: Task, fit: Fit) -> tuple[Analysis, NDArray[np.uint8]]:
    """The stages after the fit. Also gives the depths, as they would be stored."""
    import pyarrow as pa

    from wsi_pipeline.pipeline.search import Search
    from wsi_pipeline.pipeline.stages.detect import detect_shard
    from wsi_pipeline.pipeline.stages.found import Found
    from wsi_pipeline.pipeline.stages.measure import measure_shard
    from wsi_pipeline.pipeline.stages.score import score_nuclei
    from wsi_pipeline.store.batches import Batches, as_table
    from wsi_pipeline.store.table import table_schema

    grid, search = fit.model.grid, Search.of(fit.model, task.regions, task.settings)
    shards, detected = sorted(search.shards(fit.model)), {}
    depths = np.zeros((len(fit.model.stains.names), *grid.shape), np.uint8)
    for shard in shards:
        _, depths[:, *shard.slices], detected[shard] = detect_shard(shard, task, fit, search)

    labels, measured = np.zeros(grid.shape, np.uint32), []
    found = Found(detected, shards, task.settings, grid)
    for shard in shards:
        labels[shard.slices], rows = measure_shard(
            shard, found, lambda box: depths[:, *box.slices], task
        )
        measured += [as_table(rows, task.columns)] if rows else []

    batches, schema = Batches(measured), table_schema(task.columns)
    scores = [
        as_table(score_nuclei(batches, at, found, task), task.columns) for at in range(len(batches))
    ]
    scored = batches.with_additions(scores)
    tables = [scored.read(index, schema.names) for index in range(len(scored))]
    nuclei = pa.concat_tables(tables or [schema.empty_table()])
    return Analysis(labels, nuclei, grid, _stains(task, fit)), depths


def _source(source: Source) -> Place | NDArray[np.uint8]:
    return locate(source) if isinstance(source, str | os.PathLike) else source


def _stains(task: Task, fit: Fit) -> StainModel | None:
    threshold = task.settings.stain.positive_threshold_od
    return fit.model.stains.with_threshold(threshold) if fit.model.has_tissue else None
