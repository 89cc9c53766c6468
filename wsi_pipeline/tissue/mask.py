"""The tissue mask: a class for every cell, from analysed pixels alone."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from wsi_pipeline.core.grid import CELL_PX, Box, Grid
from wsi_pipeline.core.records import Record
from wsi_pipeline.slide.pixels import Colour, Pixels
from wsi_pipeline.tissue.artefacts import artefact_reach, find_blur, find_edges, find_folds
from wsi_pipeline.tissue.glass import STAINED_REACH, Glass, find_stained
from wsi_pipeline.tissue.ink import find_ink, ink_reach
from wsi_pipeline.tissue.norms import Norms
from wsi_pipeline.tissue.settings import TissueSettings
from wsi_pipeline.tissue.square_features import CellFeatures, Densities, measure_cells

_BLOCK_CELLS = 512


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
    glass_grain: int
    norms: Norms

    @property
    def reach_px(self) -> int:
        """How far beyond a cell ``classify_cells`` looks."""
        return max(STAINED_REACH, ink_reach(self.norms), artefact_reach(self.norms)) * CELL_PX

    @property
    def warnings(self) -> tuple[str, ...]:
        if not self.norms.out_of_focus:
            return ()
        return (
            "Most of the tissue looks out of focus, so nuclei will be missed or merged. "
            "Check the pixel size, or scan the slide again.",
        )


def classify_cells(pixels: Pixels, model: TissueModel) -> NDArray[np.uint8]:
    """The Cell of every cell of a cell-aligned box. Right up to ``reach_px`` from its cut sides."""
    cells = classify_features(measure_cells(pixels.rgb), model)
    cells[pixels.missing] = Cell.GLASS
    cells[pixels.damaged] = Cell.DAMAGED
    return cells


def classify_features(features: CellFeatures, model: TissueModel) -> NDArray[np.uint8]:
    """The Cell of every cell, from its features and its neighbours'."""
    settings, norms = model.settings, model.norms
    glass = Glass(model.glass, model.glass_grain)
    densities = Densities.of(features, model.glass)
    stained = find_stained(densities, glass, min_stain_od=settings.min_stain_od)
    cells = stained.astype(np.uint8)
    if settings.find_blur and norms.shows_gaps:
        cells[stained & find_blur(features, densities, norms)] = Cell.BLUR
    if settings.find_folds and norms.shows_gaps:
        cells[stained & find_folds(densities, norms)] = Cell.FOLD
    if settings.find_ink:
        cells[find_edges(densities, norms)] = Cell.EDGE
        cells[find_ink(densities, norms)] = Cell.INK
    return cells


def close_tissue(
    cells: NDArray[np.uint8], grid: Grid, settings: TissueSettings
) -> NDArray[np.uint8]:
    """A slide's cell map with fat cells and small holes turned from GLASS into TISSUE.

    Clefts of up to about 16 µm are closed. Then gaps that tissue encloses are filled, if they
    measure at most ``max_hole_um`` each way. Bays, and the glass between sections, stay glass.
    """
    cell_um = grid.mpp * CELL_PX
    widest, bridge = int(settings.max_hole_um / cell_um), max(1, round(8 / cell_um))
    closed, whole = cells.copy(), Box.of_shape(cells.shape)
    for block in whole.tiles(_BLOCK_CELLS) if widest else ():
        window = block.grown(widest + 2 * bridge + 1).clipped(whole)
        tissue = cells[window.slices] == Cell.TISSUE
        if tissue.any() and not cells[block.slices].all():
            filled = _fill_holes(_close(tissue, bridge), widest)
            part = closed[block.slices]
            part[filled[block.relative_to(window).slices] & (part == Cell.GLASS)] = Cell.TISSUE
    return closed


def _close(mask: NDArray[np.bool_], radius: int) -> NDArray[np.bool_]:
    # These are slow to import, and fitting stains or inspecting a slide does without them.
    import dask.array
    from dask_image import ndmorph

    lazy = dask.array.from_array(np.pad(mask, radius), chunks=-1, name=False)
    closed = ndmorph.binary_closing(lazy, np.ones((2 * radius + 1,) * 2, bool))
    return closed.compute(scheduler="synchronous")[radius:-radius, radius:-radius]


def _fill_holes(walls: NDArray[np.bool_], widest: int) -> NDArray[np.bool_]:
    """Add the gaps that span at most ``widest`` rows and columns and touch no border."""
    gaps, count = ndimage.label(~walls)
    small = np.bincount(gaps.ravel()) <= widest**2
    small[0] = False
    places = np.nonzero(small[gaps])
    for position, size in zip(places, gaps.shape, strict=True):
        first, last = np.full(count + 1, size), np.full(count + 1, -1)
        np.minimum.at(first, gaps[places], position)
        np.maximum.at(last, gaps[places], position)
        small &= (last - first < widest) & (first > 0) & (last < size - 1)
    return walls | small[gaps]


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
