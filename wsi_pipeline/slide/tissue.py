"""The tissue mask: a class for every cell, from analysed pixels alone."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.records import Record
from wsi_pipeline.slide import artefacts
from wsi_pipeline.slide.artefacts import Norms
from wsi_pipeline.slide.cell_features import CellFeatures, Densities, measure_cells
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
    norms: Norms

    @property
    def reach_px(self) -> int:
        """How far beyond a cell ``classify_cells`` looks."""
        return artefacts.REACH_UNITS * self.norms.unit * CELL_PX


def classify_cells(pixels: Pixels, model: TissueModel) -> NDArray[np.uint8]:
    """The Cell of every cell of a cell-aligned box. Right up to ``reach_px`` from its cut sides."""
    cells = classify_features(measure_cells(pixels.rgb), model)
    cells[pixels.missing] = Cell.GLASS
    cells[pixels.damaged] = Cell.DAMAGED
    return cells


def classify_features(features: CellFeatures, model: TissueModel) -> NDArray[np.uint8]:
    """The Cell of every cell, from its features and its neighbours'."""
    settings, norms = model.settings, model.norms
    densities = Densities.of(features, model.glass)
    stained = find_stained(densities, min_stain_od=settings.min_stain_od)
    cells = stained.astype(np.uint8)
    if settings.find_blur:
        cells[stained & artefacts.find_blur(features, norms)] = Cell.BLUR
    if settings.find_folds:
        cells[stained & artefacts.find_folds(densities, norms)] = Cell.FOLD
    if settings.find_ink:
        cells[artefacts.find_edges(densities, norms)] = Cell.EDGE
        cells[artefacts.find_ink(densities, norms)] = Cell.INK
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
