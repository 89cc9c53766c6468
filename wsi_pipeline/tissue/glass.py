"""A slide's glass, and which squares differ from it as tissue does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.windows import cover, over_window, spread
from wsi_pipeline.slide.pixels import Colour
from wsi_pipeline.tissue.square_features import DETAIL_PER_LEVEL, Densities, SquareFeatures

FILLER_LEVEL = 254
"""Scanners fill what they skipped with pure white, which may lie beside darker glass."""

SPECK_FACTOR = 7
"""The smallest speck of tissue is as dark as this many squares of the faintest, taken together."""

_FAINT_SQUARES = 8
"""How far barely visible tissue, such as the walls of fat cells, is followed from the rest."""

STAINED_REACH = 2 + _FAINT_SQUARES
"""How many squares away ``find_stained`` looks."""

_DARKEST_GLASS = 140
_USUAL_GLASS = 240
_STRONGEST_TINT = 90
_PINKEST_GLASS = 30
_MIN_GLASS_SQUARES = 4


class Glass(NamedTuple):
    colour: Colour
    grain: int
    """Grey levels of contrast that noise gives a square."""
    light: int | None = None
    """The lightest level that was seen, if no glass was and the rest is a stand-in."""

    @property
    def seen(self) -> bool:
        return self.light is None


UNSEEN_GLASS = Glass((_USUAL_GLASS,) * 3, 2, _USUAL_GLASS)
"""The stand-in for the glass of an image that shows none."""


def estimate_glass(images: Sequence[tuple[SquareFeatures, NDArray[np.bool_]]]) -> Glass:
    """The lightest flat area among the marked squares of some images, if it can be glass."""
    if (glass := _find_glass(images)) is not None:
        return glass
    spots = np.hstack([np.empty((3, 0)), *(one.lightest[:, marked] for one, marked in images)])
    if not spots.size:
        return UNSEEN_GLASS
    light = int(np.clip(np.quantile(spots.max(axis=0), 0.98), _DARKEST_GLASS, _USUAL_GLASS))
    return UNSEEN_GLASS._replace(light=light)


def _find_glass(images: Sequence[tuple[SquareFeatures, NDArray[np.bool_]]]) -> Glass | None:
    parts = [np.empty((7, 0), np.int16)]
    for squares, marked in images:
        maps = (*squares.mean, squares.lightest.min(axis=0), squares.contrast, *_find_flat(squares))
        parts.append(np.stack(maps, dtype=np.int16)[:, marked])
    table = np.concatenate(parts, axis=1)
    red, green, blue, peak, _, smooth, grainy = table
    level, tint, pink = table[:3].min(axis=0), np.ptp(table[:3], axis=0), (red + blue) // 2 - green
    # Fine, pale collagen is as grainy as noisy glass, but it is pink and never so all over.
    flat = (smooth > 0) | ((grainy > 0) & ((pink <= 1) | (2 * grainy.sum() > grainy.size)))
    flat &= (level >= _DARKEST_GLASS) & (tint <= _STRONGEST_TINT) & (pink <= _PINKEST_GLASS)
    real = peak < FILLER_LEVEL
    grey_glass = np.count_nonzero(flat & real & (tint <= 20))
    if grey_glass >= max(_MIN_GLASS_SQUARES, int(flat.sum()) // 10):
        flat, peak, level = flat & real, peak[real], level * real
    if np.count_nonzero(flat) < _MIN_GLASS_SQUARES:
        return None
    top = int(np.quantile(level[flat], 0.9, method="higher"))
    if top < int(np.quantile(peak, 0.98, method="lower")) - 12:
        return None  # Something else is lighter, so what is flat is smooth tissue or ink.
    if np.mean(flat[level >= top - 1]) < 0.2:
        return None  # A few calm spots in pale tissue.
    typical = np.quantile(table[:5, flat & (level >= top - 8)], 0.5, axis=1, method="lower")
    return Glass(tuple(typical[:3].tolist()), int(typical[4]))


def _find_flat(squares: SquareFeatures) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Areas with next to no contrast, and those whose contrast is all fine, as noise is."""
    fine, coarse = over_window(np.add, squares.detail.astype(np.int32), 3)
    plain = (10 * fine > 14 * coarse) | (coarse < 9 * DETAIL_PER_LEVEL)
    worst = np.where(plain, over_window(np.maximum, squares.contrast, 3), 255)
    smooth = cover(over_window(np.maximum, squares.contrast, 2) <= 5, 2) | cover(worst <= 7, 3)
    return smooth, cover(worst <= 16, 3)


def find_stained(densities: Densities, glass: Glass, *, min_stain_od: float) -> NDArray[np.bool_]:
    """Squares that hold something coloured, and the textured cells that hang together with them.

    Shading, dust and white filler change brightness but not colour, and a drifting tint has no
    texture. A speck fainter than a small nucleus is not enough: no overview would show it.
    """
    faintest = round(1000 * min_stain_od)
    darkness, spot = densities.mean.max(axis=0), densities.darkest.max(axis=0)
    colour = darkness - densities.mean.min(axis=0)
    spot_colour = spot - densities.darkest.min(axis=0)
    texture = (densities.darkest - densities.lightest).max(axis=0)
    # One grey level of light glass is two thousandths of density.
    textured = texture >= max(3 * faintest // 4, 4 * glass.grain + 4)
    dotted = (texture >= 4 * faintest) & (spot_colour >= np.maximum(2 * faintest, spot // 4))
    coloured = (textured & (dotted | (colour >= faintest))) | (colour >= 3 * faintest)
    faint = coloured | textured
    amount = over_window(np.add, np.minimum(darkness, 500) * faint, 5)
    return spread(coloured & (amount >= SPECK_FACTOR * faintest), faint, _FAINT_SQUARES)
