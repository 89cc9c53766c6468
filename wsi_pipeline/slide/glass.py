"""The colour of a slide's glass, and which cells differ from it as tissue does."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from wsi_pipeline.slide.cell_features import CellFeatures, density
from wsi_pipeline.slide.pixels import Colour

DEFAULT_GLASS: Colour = (240, 240, 240)
"""Stands in where an image shows no glass."""

FILLER_LEVEL = 254
"""Scanners fill what they skipped with pure white, which may lie beside darker glass."""

PLAIN_STAIN_FACTOR = 4
"""How many times the faintest tissue's colour a cell needs if it has no texture."""

_FLAT_CONTRAST = 10
_DARKEST_GLASS = 140
_STRONGEST_TINT = 70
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
    red, green, blue = np.quantile(lightest, 0.5, axis=1, method="lower").tolist()
    return red, green, blue


def find_stained(cells: CellFeatures, glass: Colour, *, min_stain_od: float) -> NDArray[np.bool_]:
    """Cells that hold something coloured, with the textured cells next to them. Reach: 2 cells.

    Shading, dust and white filler change brightness but not colour, and a drifting tint has no
    texture. A lone faint cell is not enough: it could not be seen in the slide's overview.
    """
    faintest = round(1000 * min_stain_od)
    depth = density(cells.mean, glass)
    colour = np.ptp(depth, axis=0)
    darkest = density(cells.darkest, glass)
    textured = (darkest - density(cells.lightest, glass)).max(axis=0) >= 2 * faintest
    coloured = (textured & (colour >= faintest)) | (colour >= PLAIN_STAIN_FACTOR * faintest)
    together = ndimage.correlate(colour * coloured, np.ones((3, 3)), np.int32, mode="constant")
    core = coloured & (together >= 4 * faintest)
    rim = coloured | (textured & (darkest.max(axis=0) >= 3 * faintest))
    return core | (rim & ndimage.maximum_filter(core, 3, mode="constant"))
