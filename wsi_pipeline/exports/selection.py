"""The part of a slide's result that an export covers."""

import difflib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.grid import Box, Grid
from wsi_pipeline.regions.regions import Region, Regions
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.table import centroid_filter

BATCH_ROWS = 8192


def measurement_columns(schema: pa.Schema) -> list[str]:
    """The columns of size, shape and stain: all numbers but ids and positions."""
    numbers = (
        one.name
        for one in schema
        if pa.types.is_floating(one.type) or pa.types.is_integer(one.type)
    )
    return [name for name in numbers if not name.endswith(("_px", "_id"))]


def analysed_box(grid: Grid, box: Sequence[float]) -> Box:
    """The analysed pixels that cover (xmin, ymin, xmax, ymax) of level 0."""
    if len(box) != 4 or not np.isfinite(box).all() or box[0] >= box[2] or box[1] >= box[3]:
        raise UsageError(
            f"The box {tuple(box)} is not xmin, ymin, xmax, ymax with each maximum the larger. "
            "Give its two corners in level-0 pixels, not a width and height."
        )
    left, top, right, bottom = np.divide(box, grid.step[::-1] * 2)
    pixels = Box(math.floor(top), math.floor(left), math.ceil(bottom), math.ceil(right))
    if not pixels.clipped(grid.box).area:
        height, width = np.multiply(grid.shape, grid.step)
        raise UsageError(
            f"The box {tuple(box)} misses the slide, which is {width:,.0f} × {height:,.0f} px. "
            "Give xmin, ymin, xmax, ymax in level-0 pixels."
        )
    return pixels.clipped(grid.box)


class Selection(NamedTuple):
    """The nuclei whose centroid is in ``box`` and in one of ``regions``. None sets no limit."""

    result: StoredSlide
    box: Sequence[float] | None
    regions: Regions | None
    pixels: Box
    """The analysed pixels that cover the selection."""
    cores: Sequence[str] | None = None
    """The only cores of a microarray to take."""

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """The selected rows, holding one row group in memory at a time."""
        dataset, step = self.result.dataset(), self.result.grid.step
        top, left, bottom, right = np.multiply(self.pixels, step * 2)
        inside = centroid_filter((left, top, right, bottom))
        if self.box is not None:
            inside &= centroid_filter(self.box)
        if self.cores is not None:
            inside &= pc.field("core").isin(pa.array(self.cores, pa.string()))
        wanted = list(columns or dataset.schema.names)
        for file in dataset.get_fragments():
            for group in file.split_by_row_group(inside):
                table = group.to_table(
                    columns=list({*wanted, "x_px", "y_px"}), filter=inside, use_threads=False
                )
                if self.regions is not None:
                    x, y = table["x_px"].to_numpy(), table["y_px"].to_numpy()
                    table = table.filter(self.regions.assign(x, y) >= 0)
                yield from filter(len, table.select(wanted).to_batches(BATCH_ROWS))


def select(
    result: StoredSlide, *, region: str | None = None, box: Sequence[float] | None = None
) -> Selection:
    """Select by a region's name or class, by a core, by a box of level-0 pixels, or by both."""
    pixels = result.grid.box if box is None else analysed_box(result.grid, box)
    if region is None:
        return Selection(result, box, None, pixels)
    cores = [
        Region(core.core, "", shapely.Polygon(core.outline))
        for core, _, _ in result.cores
        if core.outline
    ]
    if result.regions is None and not cores:
        raise UsageError(
            f"{result.folder} was run without regions. Use --box, or run it again with --regions."
        )
    drawn = [*(result.regions.regions if result.regions else ()), *cores]
    chosen = [one for one in drawn if region in (one.name, one.class_name)]
    if not chosen:
        known = sorted({word for one in drawn for word in (one.name, one.class_name) if word})
        nearest = ", ".join(map(repr, difflib.get_close_matches(region, known, n=5, cutoff=0)))
        raise UsageError(f"{result.folder} has no region or class {region!r}. Try {nearest}.")
    bounds = shapely.total_bounds([one.geometry for one in chosen])
    pixels = pixels.clipped(analysed_box(result.grid, bounds))
    if not pixels.area:
        raise UsageError(f"The box {box} misses the region {region!r}. Leave out one of them.")
    return Selection(result, box, Regions(chosen), pixels)
