"""The colour of a slide's glass, and which cells differ from it as tissue does."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.slide.cell_features import CellFeatures, Densities
from wsi_pipeline.slide.pixels import Colour
from wsi_pipeline.slide.windows import over_window, spread

DEFAULT_GLASS: Colour = (240, 240, 240)
"""Stands in where an image shows no glass."""

FILLER_LEVEL = 254
"""Scanners fill what they skipped with pure white, which may lie beside darker glass."""

SPECK_FACTOR = 9
"""The smallest speck of tissue is as dark as this many cells of the faintest, taken together."""

_FLAT_CONTRAST = 10
_DARKEST_GLASS = 140
_STRONGEST_TINT = 70
_PINKEST_GLASS = 18
_MIN_GLASS_CELLS = 4


def pool(features: Sequence[CellFeatures], keep: Sequence[NDArray[np.bool_]]) -> CellFeatures:
    """The chosen cells of several images, in one row."""
    chosen = [[part[..., k] for part in image] for image, k in zip(features, keep, strict=True)]
    return CellFeatures(*(np.concatenate(part, axis=-1) for part in zip(*chosen, strict=True)))


def estimate_glass(cells: CellFeatures) -> Colour | None:
    """The colour of the lightest flat cells in a row of cells, or None if they are not glass."""
    level, tint = cells.mean.min(axis=0), np.ptp(cells.mean, axis=0)
    peak = cells.lightest.min(axis=0)
    flat = (cells.contrast < _FLAT_CONTRAST) & (level >= _DARKEST_GLASS) & (tint <= _STRONGEST_TINT)
    red, green, blue = cells.mean.astype(np.int16)
    flat &= red + blue - 2 * green <= 2 * _PINKEST_GLASS
    real = peak < FILLER_LEVEL
    grey_glass = np.count_nonzero(flat & real & (tint <= 20))
    if grey_glass >= max(_MIN_GLASS_CELLS, np.count_nonzero(flat) // 10):
        flat, peak = flat & real, peak[real]
    if np.count_nonzero(flat) < _MIN_GLASS_CELLS:
        return None
    top = int(np.quantile(level[flat], 0.9, method="higher"))
    if top < int(np.quantile(peak, 0.98, method="lower")) - 15:
        return None  # Something else is lighter, so the flat cells are smooth tissue or ink.
    lightest = cells.mean[:, flat & (level >= top - 8)]
    return tuple(np.quantile(lightest, 0.5, axis=1, method="lower").tolist())


def find_stained(densities: Densities, *, min_stain_od: float) -> NDArray[np.bool_]:
    """Cells that hold something coloured, with the textured cells next to them. Reach: 3 cells.

    Shading, dust and white filler change brightness but not colour, and a drifting tint has no
    texture. A speck fainter than a pale nucleus is not enough: no overview would show it.
    """
    faintest = round(1000 * min_stain_od)
    darkness = densities.mean.max(axis=0)
    colour = darkness - densities.mean.min(axis=0)
    textured = (densities.darkest - densities.lightest).max(axis=0) >= 2 * faintest
    coloured = (textured & (colour >= faintest)) | (colour >= 3 * faintest)
    amounts = over_window(np.add, np.stack([colour, darkness]).astype(np.int32) * coloured, 5)
    core = coloured & (amounts[0] >= 3 * faintest) & (amounts[1] >= SPECK_FACTOR * faintest)
    rim = coloured | (textured & (densities.darkest.max(axis=0) >= 3 * faintest))
    return spread(core, rim, 1)
