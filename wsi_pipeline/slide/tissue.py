"""The tissue mask: a class for every cell, from analysed pixels alone."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.records import Record
from wsi_pipeline.slide.cell_features import measure_cells
from wsi_pipeline.slide.glass import find_stained
from wsi_pipeline.slide.grid import CELL_PX, Grid
from wsi_pipeline.slide.pixels import Colour, Pixels
from wsi_pipeline.slide.tissue_settings import TissueSettings


class Cell(IntEnum):
    """What a cell holds. Only nuclei in TISSUE are counted."""

    GLASS = 0
    TISSUE = 1
    INK = 2
    FOLD = 3
    BLUR = 4
    EDGE = 5
    """The edge of the cover slip, or a like grey line: a scratch, the rim of a bubble."""
    DAMAGED = 6
    """The file could not be decoded here."""


class TissueModel(Record):
    """What one slide's glass and clean tissue look like."""

    settings: TissueSettings
    glass: Colour
    glass_seen: bool
    """If False, ``glass`` is a stand-in that the stain fit should not rely on."""

    @property
    def reach_px(self) -> int:
        """How far beyond a cell ``classify_cells`` looks."""
        return 5 * CELL_PX


def classify_cells(pixels: Pixels, model: TissueModel) -> NDArray[np.uint8]:
    """The Cell of every cell of a cell-aligned box. Right up to ``reach_px`` from its cut sides."""
    features = measure_cells(pixels.rgb)
    stained = find_stained(features, model.glass, min_stain_od=model.settings.min_stain_od)
    cells = (stained & ~pixels.missing).astype(np.uint8)
    cells[pixels.damaged] = Cell.DAMAGED
    return cells


def close_tissue(
    cells: NDArray[np.uint8], grid: Grid, settings: TissueSettings
) -> NDArray[np.uint8]:
    """A slide's cell map with fat and small holes turned from GLASS into TISSUE."""
    import dask.array as da
    from dask_image import ndfilters

    size = 2 * round(settings.max_hole_um / (2 * grid.mpp * CELL_PX)) + 1
    tissue = da.from_array(np.pad(cells == Cell.TISSUE, size), chunks=1024)
    closed = ndfilters.minimum_filter(ndfilters.maximum_filter(tissue, size), size)
    filled = closed.compute(scheduler="synchronous")[size:-size, size:-size]
    return np.where(filled & (cells == Cell.GLASS), np.uint8(Cell.TISSUE), cells)


def cell_areas_mm2(cells: NDArray[np.uint8], grid: Grid) -> dict[str, float]:
    """The area of each class in a slide's cell map, by its name in lower case."""
    short_rows, short_columns = (-size % CELL_PX for size in grid.shape)

    def count(part: NDArray[np.uint8]) -> NDArray[np.int64]:
        others = np.bincount(part[part != Cell.GLASS], minlength=len(Cell))
        others[Cell.GLASS] = part.size - others.sum()
        return others

    pixels = (
        CELL_PX**2 * count(cells)
        - CELL_PX * (short_rows * count(cells[-1]) + short_columns * count(cells[:, -1]))
        + short_rows * short_columns * count(cells[-1:, -1:])
    )
    pixel_mm2 = grid.pixel_um[0] * grid.pixel_um[1] / 1e6
    return {cell.name.lower(): int(pixels[cell]) * pixel_mm2 for cell in Cell}
