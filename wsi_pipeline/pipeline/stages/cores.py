"""A microarray's part of the stages: placing its cores, and describing each."""

from functools import lru_cache
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray

from wsi_pipeline.measure.columns import Column
from wsi_pipeline.pipeline.stages.cuts import cut_core
from wsi_pipeline.pipeline.stages.describe import columns_of, describe
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.regions.regions import Region, Regions
from wsi_pipeline.regions.tma.array_map import Core, MapMismatch
from wsi_pipeline.regions.tma.cores import drawn_cores, find_cores, squares_in
from wsi_pipeline.slide.info import SlideInfo
from wsi_pipeline.spatial.numbers import MapStatistics
from wsi_pipeline.store.batches import Batches
from wsi_pipeline.store.cores import CoreResult, write_cores
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.summary import Summary
from wsi_pipeline.store.tumour_map import WHOLE_SLIDE, read_map_statistics
from wsi_pipeline.tissue.classes import class_areas_mm2

_NOTHING = {"run_status": "no_tissue", "nuclei": None, "analysed_mm2": 0.0, "excluded_mm2": 0.0}


def place_cores(task: Task, result: StoredSlide) -> list[Core]:
    """Raises `MapMismatch` unless it is certain whose each core is."""
    assert task.tma is not None
    slide = SlideInfo.model_validate(result.summary.slide)
    try:
        if not task.tma.has_outlines:
            return find_cores(task.tma, result.mask(), result.grid)
        corner = slide.geojson_corner(task.settings.slide.geojson_origin)
        return drawn_cores(task.tma, result.mask(), result.grid, corner)
    except MapMismatch as error:
        raise MapMismatch(f"{task.source or task.slide_id}: {error}", error.picture) from None


def name_cores(cores: list[Core], positions_px: NDArray[np.float64]) -> pa.Array:
    """For each nucleus its core, or null."""
    present = [one for one in cores if one.outline]
    regions = Regions(Region(one.core, "", shapely.Polygon(one.outline)) for one in present)
    index = regions.assign(*positions_px) if present else np.full(positions_px.shape[1], -1)
    return pa.array([one.core for one in present], pa.string()).take(
        pa.array(index, mask=index < 0)
    )


def describe_cores(task: Task, rows: Batches, cores: list[Core], result: StoredSlide) -> None:
    assert task.tma is not None
    columns, mask = columns_of(task, rows), result.mask()
    names = [column.name for column in columns if column.name != "geometry"]
    read = lru_cache(8)(lambda index: rows.read(index, names))
    maps, described = read_map_statistics(result.folder), []
    for core in cores:
        if not core.outline:
            summary = result.summary.model_copy(update=_NOTHING | {"areas_mm2": {}})
            described.append(CoreResult(core, summary, None))
            continue
        near = map(read, rows.near(shapely.Polygon(core.outline).bounds))
        parts = [table.filter(pc.field("core") == core.core) for table in near]
        mapped = maps.get(core.core, maps[WHOLE_SLIDE])
        described.append(_describe_core(task, core, parts, columns, mask, mapped, result.summary))
    write_cores(result.folder, task.tma, described)


def _describe_core(
    task: Task,
    core: Core,
    parts: list[pa.Table],
    columns: list[Column],
    mask: NDArray[np.uint8],
    mapped: MapStatistics,
    slide: Summary,
) -> CoreResult:
    """As a small slide of its own, whose coordinates start at its own corner."""
    assert slide.grid is not None
    cut = cut_core(task, core, slide.grid, mask)
    _, inside = squares_in(shapely.Polygon(core.outline), mask, slide.grid)
    corner, grid, areas = cut.corner_px, cut.grid, cut.areas()
    rows = Batches([_moved(table, -corner) for table in parts if len(table)])
    statistics = describe(cut.task, rows, columns, mapped, grid)
    spots = (
        own for key, own in cast(dict[str, Any], statistics).items() if key.endswith("hotspot")
    )
    for spot in filter(None, spots):
        spot["x_px"], spot["y_px"] = (
            (corner + np.array([spot["x_px"], spot["y_px"]])).round(3).tolist()
        )
    update = {
        "run_status": "ok" if areas.analysed else "no_tissue",
        "nuclei": statistics["slide"]["nuclei"],
        "analysed_mm2": areas.analysed,
        "excluded_mm2": areas.excluded,
        "areas_mm2": class_areas_mm2(inside, grid),
        "region_areas_mm2": areas.by_region,
    }
    return CoreResult(core, slide.model_copy(update=update), statistics)


def _moved(table: pa.Table, by: NDArray[np.float64]) -> pa.Table:
    for name, shift in zip(("x_px", "y_px"), by, strict=True):
        table = table.set_column(
            table.schema.get_field_index(name), name, pc.add(table[name], shift)
        )
    return table
