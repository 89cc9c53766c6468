"""The tissue mask: a class for every square, from analysed pixels alone."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from wsi_pipeline.core.grid import SQUARE_PX, Box, Grid
from wsi_pipeline.core.records import Record
from wsi_pipeline.core.windows import grow
from wsi_pipeline.slide.pixels import Colour, Pixels
from wsi_pipeline.tissue.artefacts import artefact_reach, find_blur, find_edges, find_folds
from wsi_pipeline.tissue.classes import UNSCANNED, Square
from wsi_pipeline.tissue.glass import STAINED_REACH, Glass, find_stained
from wsi_pipeline.tissue.ink import find_ink, ink_reach
from wsi_pipeline.tissue.norms import Norms
from wsi_pipeline.tissue.settings import TissueSettings
from wsi_pipeline.tissue.square_features import Densities, SquareFeatures, measure_squares

_BLOCK_SQUARES = 512
_MOST_SOFT_SHARE = 0.25
_LONE_HOLE_UM, _FAT_CELL_UM, _THIN_WALL_UM = 70, 30, 32
"""A larger hole than the first is fat only if one of the second size lies behind a thin wall."""


class TissueModel(Record):
    """What one slide's glass and clean tissue look like."""

    settings: TissueSettings
    glass: Colour
    glass_seen: bool
    """Whether the slide shows glass. If not, ``glass`` is a stand-in that the stain fit ignores."""
    glass_grain: int
    unveiled: Colour
    """Ink is told by how much it darkens this: the glass, or else a grey as light as the image."""
    norms: Norms

    @property
    def reach_px(self) -> int:
        """How far beyond a square ``classify_squares`` looks."""
        return max(STAINED_REACH, ink_reach(self.norms), artefact_reach(self.norms)) * SQUARE_PX

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.norms.soft_share < _MOST_SOFT_SHARE:
            return ()
        return (
            f"About {round(self.norms.soft_share, 1):.0%} of the tissue looks out of focus. Where "
            "such blur is not left out, nuclei are missed and measure too large, by a tenth or "
            "more. Check the pixel size, or scan the slide again.",
        )


def classify_squares(pixels: Pixels, model: TissueModel) -> NDArray[np.uint8]:
    """The class of each square of a box of whole ones. Right up to ``reach_px`` from cut sides."""
    squares = classify_features(measure_squares(pixels.rgb), model)
    squares[pixels.missing] = Square.GLASS
    squares[pixels.damaged] = Square.DAMAGED
    return squares


def classify_features(features: SquareFeatures, model: TissueModel) -> NDArray[np.uint8]:
    """The class of every square, from its features and its neighbours'."""
    settings, norms = model.settings, model.norms
    glass = Glass(model.glass, model.glass_grain)
    densities = Densities.of(features, model.glass)
    stained = find_stained(densities, glass, min_stain_od=settings.min_stain_od)
    squares = stained.astype(np.uint8)
    if settings.find_blur and norms.shows_gaps:
        squares[stained & find_blur(features, densities, norms)] = Square.BLUR
    if settings.find_folds and norms.shows_gaps:
        squares[stained & find_folds(densities, norms)] = Square.FOLD
    if settings.find_ink:
        squares[find_edges(densities, norms)] = Square.EDGE
        veil = densities if model.glass_seen else Densities.of(features, model.unveiled)
        squares[find_ink(veil, norms)] = Square.INK
    return squares


def close_tissue(
    squares: NDArray[np.uint8], grid: Grid, settings: TissueSettings
) -> NDArray[np.uint8]:
    """A slide's square map with fat cells and small holes turned from GLASS into TISSUE.

    Gaps that tissue encloses are filled if they are small, or lie wall to wall as fat cells do and
    measure at most ``max_hole_um`` each way. A wall may have breaks of about 16 µm. Tears, bays,
    the glass between sections, and what was never scanned are glass.
    """
    square_um = grid.mpp * SQUARE_PX
    widest, bridge = int(settings.max_hole_um / square_um), max(1, round(8 / square_um))
    closed, whole = squares.copy(), Box.of_shape(squares.shape)
    for block in whole.tiles(_BLOCK_SQUARES) if widest else ():
        window = block.grown(
            2 * widest + 3 * bridge + round(_THIN_WALL_UM / square_um) + 2
        ).clipped(whole)
        tissue = squares[window.slices] == Square.TISSUE
        if tissue.any() and not squares[block.slices].all():
            filled = _fill_holes(tissue, bridge, widest, square_um)
            part = closed[block.slices]
            part[filled[block.relative_to(window).slices] & (part == Square.GLASS)] = Square.TISSUE
    closed[closed == UNSCANNED] = Square.GLASS
    return closed


def _close(mask: NDArray[np.bool_], radius: int) -> NDArray[np.bool_]:
    grown = grow(np.pad(mask, radius), radius)
    return ~grow(~grown, radius)[radius:-radius, radius:-radius]


def _fill_holes(
    tissue: NDArray[np.bool_], bridge: int, widest: int, square_um: float
) -> NDArray[np.bool_]:
    """Add the gaps that are no part of the glass outside, whose edge stays where it is."""
    walls = _close(tissue, bridge)
    gaps, count = ndimage.label(~walls)
    areas = np.bincount(gaps.ravel())
    is_hole = areas <= widest**2
    is_hole[0] = False
    places = np.nonzero(is_hole[gaps])
    own = gaps[places]
    for position, size in zip(places, gaps.shape, strict=True):
        first, last = np.full(count + 1, size), np.full(count + 1, -1)
        np.minimum.at(first, own, position)
        np.maximum.at(last, own, position)
        is_hole &= (last - first < widest) & (first > 0) & (last < size - 1)

    is_large = is_hole & (areas * square_um**2 > _LONE_HOLE_UM**2)
    if is_large.any():
        cells = gaps * (is_hole & (areas * square_um**2 >= _FAT_CELL_UM**2))[gaps]
        side = 2 * round(_THIN_WALL_UM / square_um) + 1
        last = ndimage.maximum_filter(cells, side)[places]
        first = ndimage.minimum_filter(np.where(cells, cells, count + 1), side)[places]
        is_hole &= ~is_large | (20 * np.bincount(own, first != last, count + 1) > areas)
    return is_hole[gaps] | (walls & ~grow(~walls & ~is_hole[gaps], bridge))
