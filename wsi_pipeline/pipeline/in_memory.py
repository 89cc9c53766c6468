"""The stages of ``run`` in memory: no cluster and no results folder."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wsi_pipeline.cluster.tasks import InlineTasks, hold
from wsi_pipeline.core.config import PathLike
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Grid
from wsi_pipeline.core.remote import Place, locate
from wsi_pipeline.pipeline.classifiers import (
    ClassifierChoice,
    check_classifier,
    kind_of,
    read_classifier,
)
from wsi_pipeline.pipeline.detectors import DetectorChoice, choose_detector
from wsi_pipeline.pipeline.execute import run_stages
from wsi_pipeline.pipeline.plan import Plan, planned_summary
from wsi_pipeline.pipeline.settings import Settings, load_settings
from wsi_pipeline.pipeline.stages.fit import Fit, start_fit
from wsi_pipeline.pipeline.stages.images import paint_nuclei
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.pipeline.work import Work
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.store.stages import FIT, STAGES
from wsi_pipeline.store.table import table_schema
from wsi_pipeline.store.workspace import Workspace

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
    """The nuclei that ``run`` would find in a file, or in an RGB array (rows, columns, 3).

    Args:
        source: An RGB array, or an image's path.
        mpp: Its pixel size in µm.
        settings: The settings, from `load_settings`.
        detector, classifier: As for ``run``.
    """
    settings = settings or Settings()
    chosen, own = choose_detector(detector, settings), read_classifier(classifier)
    if own is not None:
        check_classifier(classifier, own, [kind_of(chosen, settings)])
    settings = load_settings(settings, {"output.images": False})
    task = Task(_source(source), settings, mpp, detector=chosen, classifier=own)
    with task.view.slide as slide:
        if task.view.grid.box.area > MAX_IMAGE_PX:
            raise SlideError(f"{slide.name}: too large to analyse in memory. Use `run`.")
        fit = fit_here(task)
        with worked_in_memory(task, fit) as work:
            labels = np.zeros(fit.model.grid.shape, np.uint32)
            for shard in work.found.shards:
                labels[shard.slices] = paint_nuclei(shard, task, work.found)
            rows, schema = work.rows, table_schema(task.columns)
            tables = [rows.read(index, schema.names) for index in range(len(rows))]
    nuclei = pa.concat_tables(tables or [schema.empty_table()])
    return Analysis(labels, nuclei, fit.model.grid, _stains(task, fit))


def fit_here(task: Task) -> Fit:
    workers, patches = InlineTasks(), task.settings.tissue.sample_patches
    return start_fit(workers.start(hold, task), workers, patches=patches).result()


@contextmanager
def worked_in_memory(task: Task, fit: Fit) -> Iterator[Work]:
    """Run the stages between the fit and the tables, in a folder that ends with the block."""
    workspace, plan = Workspace(Folder(f"memory://{uuid.uuid4().hex}"), "work"), Plan(FIT)
    work = Work(task, plan, workspace, InlineTasks(), planned_summary(task, plan))
    work.model, work.fit = fit.model, work.hold(fit)
    try:
        run_stages(work, stages=STAGES[1:-1])
        yield work
    finally:
        workspace.folder.remove()


def _source(source: Source) -> Place | NDArray[np.uint8]:
    return locate(source) if isinstance(source, str | os.PathLike) else source


def _stains(task: Task, fit: Fit) -> StainModel | None:
    from wsi_pipeline.pipeline.stages.score import with_scoring

    return with_scoring(fit.model.stains, task) if fit.model.has_tissue else None
