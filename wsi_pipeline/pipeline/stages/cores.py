"""A microarray's part of the stages: placing its cores, and describing each."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray

from wsi_pipeline.core.grid import SQUARE_PX
from wsi_pipeline.measure.columns import Column
from wsi_pipeline.pipeline.stages.describe import columns_of, describe
from wsi_pipeline.pipeline.stages.tissue_map import measure_areas
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.regions.files import UNCLASSIFIED, polygonal
from wsi_pipeline.regions.regions import Region, Regions
from wsi_pipeline.regions.tma.array_map import Core, MapMismatch
from wsi_pipeline.regions.tma.cores import drawn_cores, find_cores, squares_in
from wsi_pipeline.slide.info import SlideInfo
from wsi_pipeline.store.batches import Batches
from wsi_pipeline.store.cores import CoreResult, write_cores
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.summary import Summary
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
    described = []
    for core in cores:
        if not core.outline:
            summary = result.summary.model_copy(update=_NOTHING | {"areas_mm2": {}})
            described.append(CoreResult(core, summary, None))
            continue
        near = map(read, rows.near(shapely.Polygon(core.outline).bounds))
        parts = [table.filter(pc.field("core") == core.core) for table in near]
        described.append(_describe_core(task, core, parts, columns, mask, result.summary))
    write_cores(result.folder, task.tma, described)


def _describe_core(
    task: Task,
    core: Core,
    parts: list[pa.Table],
    columns: list[Column],
    mask: NDArray[np.uint8],
    slide: Summary,
) -> CoreResult:
    """As a small slide of its own, whose coordinates start at its own corner."""
    assert slide.grid is not None
    outline = shapely.Polygon(core.outline)
    squares, inside = squares_in(outline, mask, slide.grid)
    pixels = squares.finer(SQUARE_PX).clipped(slide.grid.box)
    grid = slide.grid.model_copy(update={"shape": pixels.shape})
    corner = np.multiply(pixels[:2], grid.step)[::-1]
    own = replace(task, regions=_within(task.regions, outline, corner))

    rows = Batches([_moved(table, -corner) for table in parts if len(table)])
    areas = measure_areas(own, grid, mask[squares.slices])
    statistics = describe(own, rows, columns, mask[squares.slices], grid)
    if (spot := statistics["hotspot"]) is not None:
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


def _within(regions: Regions | None, outline: shapely.Polygon, corner: NDArray) -> Regions:
    """What was analysed of a core, counted from ``corner``."""
    whole = [Region("Core", UNCLASSIFIED, outline)]
    drawn = regions.regions if regions else whole
    parts = polygonal(shapely.intersection(np.array([one.geometry for one in drawn]), outline))
    moved = shapely.transform(parts, lambda xy: xy - corner)
    kept = [
        one._replace(geometry=part) for one, part in zip(drawn, moved, strict=True) if part.area
    ]
    before = None
    if regions is not None and (regions.only_exclusions or regions.before_review):
        before = _within(None if regions.only_exclusions else regions.drawn, outline, corner)
    return Regions(kept or [whole[0]._replace(geometry=shapely.Polygon())], before_review=before)


def _moved(table: pa.Table, by: NDArray[np.float64]) -> pa.Table:
    for name, shift in zip(("x_px", "y_px"), by, strict=True):
        table = table.set_column(
            table.schema.get_field_index(name), name, pc.add(table[name], shift)
        )
    return table
