"""The passes of ``run`` in memory: no cluster and no results folder."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.cluster.tasks import InlineTasks
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import Grid
from wsi_pipeline.pipeline.job import Job
from wsi_pipeline.pipeline.settings import PathLike, Settings
from wsi_pipeline.pipeline.stages.fit import (
    expected_stains,
    start_model,
    start_sample,
    start_survey,
)
from wsi_pipeline.stain.model import StainModel

if TYPE_CHECKING:
    import pyarrow as pa

    from wsi_pipeline.nuclei.detector import Detector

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


def _source(source: Source) -> Path | NDArray[np.uint8]:
    return Path(source) if isinstance(source, str | os.PathLike) else source


def fit_slide_stains(
    source: Source, settings: Settings | None = None, *, mpp: float | None = None
) -> StainModel:
    """The stains that ``run`` would fit. No pixel size is needed."""
    job = Job(_source(source), settings or Settings(), mpp, need_mpp=False)
    tasks = InlineTasks()
    with job.view.slide as slide:
        survey = start_survey(job, tasks)
        sample = start_sample(job, survey, tasks, patches=job.settings.tissue.sample_patches)
    if sample is None:
        raise SlideError(f"{slide.name}: no tissue was found, so it has no stains to fit.")
    return sample.stains


def analyse_image(
    source: Source,
    settings: Settings | None = None,
    *,
    mpp: float | None = None,
    detector: Detector | None = None,
) -> Analysis:
    """The nuclei that ``run`` would find in a file, or in an RGB array (rows, columns, 3)."""
    import pyarrow as pa

    from wsi_pipeline.pipeline.stages.detect import analyse_shard, plan_shards
    from wsi_pipeline.pipeline.stages.identity import table_schema

    job = Job(_source(source), settings or Settings(), mpp, detector=detector)
    tasks, grid = InlineTasks(), job.view.grid
    with job.view.slide as slide:
        if grid.box.area > MAX_IMAGE_PX:
            raise SlideError(f"{slide.name}: too large to analyse in memory. Use `run`.")
        labels = np.zeros(grid.shape, np.uint32)
        survey = start_survey(job, tasks)
        sample = start_sample(job, survey, tasks, patches=job.settings.tissue.sample_patches)
        stains = expected_stains(job) if sample is None else sample.stains
        tables = [table_schema(job, stains).empty_table()]
        if sample is None:
            return Analysis(labels, tables[0], grid, None)
        model = start_model(job, survey, sample, tasks)
        for shard in sorted(plan_shards(job, model)):
            result = analyse_shard(shard, job, model)
            labels[shard.slices] = result.labels
            tables.append(result.nuclei)
    return Analysis(labels, pa.concat_tables(tables), grid, model.stains)
