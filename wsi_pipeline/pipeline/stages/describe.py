"""The statistics of some nuclei and their tissue: a slide's, or one core's."""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.grid import Grid
from wsi_pipeline.measure.columns import Column
from wsi_pipeline.pipeline.job import Job
from wsi_pipeline.store.batches import Batches
from wsi_pipeline.store.spatial import find_hotspot, find_tissue_types
from wsi_pipeline.store.statistics import Statistics, describe_nuclei


def columns_of(job: Job, rows: Batches) -> list[Column]:
    """A table from an earlier version lacks the measurements that were added since."""
    return [column for column in job.columns if not len(rows) or rows.has(column.name)]


def describe(
    job: Job, rows: Batches, columns: list[Column], mask: NDArray[np.uint8], grid: Grid
) -> Statistics:
    statistics = describe_nuclei(rows, columns, job.regions, job.cell_types)
    if job.scored_stain is not None:
        statistics["hotspot"] = find_hotspot(rows, grid, job.settings.score.hotspot_nuclei)
    if job.cell_types and (
        found := find_tissue_types(rows, job.cell_types, mask, job.regions, grid)
    ):
        statistics["tissues"] = found.tissues
    return statistics
