"""The table and the statistics of some nuclei and their tissue: a slide's, or one core's."""

from typing import cast

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Grid
from wsi_pipeline.measure.columns import Column
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.store.batches import Batches
from wsi_pipeline.store.spatial import find_hotspot, find_tissue_types
from wsi_pipeline.store.statistics import Statistics, describe_nuclei
from wsi_pipeline.store.table import table_schema, write_table


def columns_of(task: Task, rows: Batches) -> list[Column]:
    """A table from an earlier version lacks the measurements that were added since."""
    return [column for column in task.columns if not len(rows) or rows.has(column.name)]


def write_rows(task: Task, rows: Batches, file: Folder) -> None:
    """Write rows as a table of nuclei."""
    schema = table_schema(columns_of(task, rows))
    write_table(file, (rows.read(index, schema.names) for index in range(len(rows))), schema)


def describe(
    task: Task, rows: Batches, columns: list[Column], mask: NDArray[np.uint8], grid: Grid
) -> Statistics:
    statistics = describe_nuclei(rows, columns, task.regions, task.cell_types)
    for marker in (scoring.marker for scoring in task.scorings):
        if (flag := marker.column("positive")) in statistics["flags"]:
            spot = find_hotspot(rows, flag, grid, task.settings.score.hotspot_nuclei)
            cast(dict[str, object], statistics)[marker.column("hotspot")] = spot
    if task.cell_types and (
        found := find_tissue_types(rows, task.cell_types, mask, task.regions, grid)
    ):
        statistics["tissues"] = found.tissues
    return statistics
