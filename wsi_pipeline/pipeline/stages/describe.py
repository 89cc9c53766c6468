"""The table and the statistics of some nuclei and their tissue: a slide's, or one core's."""

from itertools import compress
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from wsi_pipeline.cluster.tasks import Held
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Grid
from wsi_pipeline.measure.columns import Column
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.pipeline.work import Work
from wsi_pipeline.spatial.names import ZONES
from wsi_pipeline.spatial.numbers import MapStatistics
from wsi_pipeline.spatial.tissues import Roles
from wsi_pipeline.store.batches import Batches
from wsi_pipeline.store.hotspot import find_hotspot
from wsi_pipeline.store.statistics import Statistics, describe_nuclei
from wsi_pipeline.store.table import encode_rows, table_schema, write_table


def columns_of(task: Task, rows: Batches) -> list[Column]:
    """A table from an earlier version lacks the measurements that were added since."""
    return [column for column in task.columns if not len(rows) or rows.has(column.name)]


def start_table(work: Work, file: Folder) -> Held[None]:
    """Start to write the rows as a table of nuclei. Each batch is encoded by a task of its own."""
    schema, parts = table_schema(columns_of(work.task, work.rows)), work.workspace.parts / file.name
    encoded = work.start_each(_encode, range(len(work.rows)), work.hold(work.rows), schema, parts)
    return work.start(write_table, file, schema, *encoded.values())


def _encode(index: int, task: Task, rows: Batches, schema: pa.Schema, parts: Folder) -> Folder:
    with (file := parts / f"{index}.parquet").create(durable=False) as sink:
        sink.write(encode_rows(rows.read(index, schema.names)))
    return file


def describe(
    task: Task, rows: Batches, columns: list[Column], mapped: MapStatistics, grid: Grid
) -> Statistics:
    """Pool the columns, and add the map's numbers and each chromogen's hot spot."""
    statistics = describe_nuclei(rows, columns, task.regions, task.cell_types)
    statistics["map"] = mapped
    for marker in (scoring.marker for scoring in task.scorings):
        if (flag := marker.column("positive")) in statistics["flags"]:
            cells = _tumour_cells(rows, flag, task) if mapped["source"] else rows
            spot = find_hotspot(cells, flag, grid, task.settings.score.hotspot_nuclei)
            cast(dict[str, object], statistics)[marker.column("hotspot")] = spot
    return statistics


def _tumour_cells(rows: Batches, flag: str, task: Task) -> Batches:
    """The positions and flags of the nuclei that the map counts as ``tumour_nuclei``."""
    names = ["x_px", "y_px", flag]
    chosen = pc.field("zone").isin(ZONES[:2]) & pc.field("aggregate").is_null()
    if types := task.cell_types:
        chosen &= pc.field("cell_type").isin(list(compress(types, Roles.of(types).scored)))
    read = [*names, "zone", "aggregate", *["cell_type"] * bool(types)]
    tables = (rows.read(index, read).filter(chosen).select(names) for index in range(len(rows)))
    return Batches([table for table in tables if len(table)])
