"""Pen marks, cover-slip edges, folds and blur, found in the features of cells.

Ink lies over the section like a veil: it darkens even the gaps between fibres and nuclei, which
in the densest lymphoid tissue or blood stay light. So the tests look at the *floor*, the density
of the lightest spot in a window. Densities are in thousandths. Each finder needs firm evidence
over a whole window, and only then follows weaker evidence outwards for a few cells.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.records import Record
from wsi_pipeline.slide.cell_features import CellFeatures, Densities
from wsi_pipeline.slide.pixels import Colour
from wsi_pipeline.slide.windows import cover, grow, over_window, spread
from wsi_pipeline.stain.settings import StainPrior

Mask = NDArray[np.bool_]

REACH_UNITS = 9
"""How far the finders look, in units of about 8 µm."""

_FRINGE_UNITS = 4
_LINE_UNITS = 5
_LINE_DIRECTIONS = 16
_FLANK_UNITS = 4
_BLUR_SHARPNESS = 0.3


class Norms(Record):
    """What is normal for a slide's clean tissue. The defaults call nothing abnormal."""

    unit: int
    """Cells in about 8 µm: 1, unless pixels are analysed finer than by default."""
    cool_stain: bool
    """A stain is green or sky blue, so that hue is no proof of ink."""
    warm_stain: bool
    """A stain is brown, orange or brick red."""
    red_slope: float = 1.0
    blue_slope: float = 1.0
    """Red and blue density per green density, in the lightest spots of nearly all cells."""
    floor: int = 1000
    mean: int = 1000
    """Green density that three quarters of the tissue stay under."""
    sharpness: float | None = None
    """Fine over coarse detail, which the sharpest quarter of the tissue exceeds."""

    @classmethod
    def of_stains(cls, priors: Sequence[StainPrior], *, mpp: float) -> Self:
        """The norms that hold before any tissue is seen."""
        vectors = [prior.vector for prior in priors]
        return cls(
            unit=max(1, round(0.5 / mpp)),
            cool_stain=any(red > 1.3 * green for red, green, _ in vectors),
            warm_stain=any(blue > 0.7 * green for _, green, blue in vectors),
        )


def find_ink(densities: Densities, norms: Norms) -> Mask:
    """Green, blue, black and red pen, over tissue or glass."""
    unit = norms.unit
    narrow, wide = 3 * unit, 5 * unit
    floor = densities.floor(narrow)
    if floor.max() < 80:
        return np.zeros(floor.shape[1:], bool)
    relief = over_window(np.maximum, densities.mean - densities.lightest, narrow).max(axis=0)
    smooth = relief < 25 + floor.max(axis=0) // 16
    firm = cover(_is_narrow_stroke(floor, smooth, norms), narrow)
    firm |= cover(_is_wide_stroke(densities.floor(wide), norms), wide)
    if not norms.cool_stain:
        red, green, _ = densities.floor(2 * unit)
        firm |= cover((red > green + 200) & (red > 1.4 * green), 2 * unit)
    if not firm.any():
        return firm
    red, green, blue = densities.lightest
    tinged = (red > norms.red_slope * green + 40) | (blue > norms.blue_slope * green + 40)
    return grow(spread(firm, tinged, _FRINGE_UNITS * unit), unit)


def _is_narrow_stroke(floor: NDArray[np.int16], smooth: Mask, norms: Norms) -> Mask:
    """Floors that no tissue has over 24 µm. ``smooth`` windows show no structure at all."""
    red, green, blue = floor
    low, high = floor.min(axis=0), floor.max(axis=0)
    black = (low > 0.8 * high) & (low > np.where(smooth, 400, 800 if norms.warm_stain else 450))
    if norms.cool_stain:
        cool = smooth & (red > 450) & (red > green)
    else:
        cool = (red > green + 100) | ((red > 450) & (red > 0.9 * green) & (red > 1.2 * blue))
        cool |= smooth & (red > 80) & (red > 1.3 * green)
    scarlet = (blue > 0.75 * green) & (blue < 1.3 * green) & (red < 0.3 * green)
    bold = green > np.where(smooth, 450 if norms.warm_stain else 120, 900)
    return black | cool | (scarlet & bold)


def _is_wide_stroke(floor: NDArray[np.int16], norms: Norms) -> Mask:
    """Floors that no tissue has over 40 µm: thin ink, through which the tissue shows."""
    red, green, blue = floor
    if norms.cool_stain or norms.warm_stain:
        opaque = (red > 800) & (red > green)
        return opaque | ((blue > 0.8 * green) & (green > 700) & (red < 0.2 * green))
    veiled = red > min(norms.red_slope, 0.7) * green + 150
    return veiled | ((blue > 0.8 * green) & (blue > 330))


def find_edges(densities: Densities, norms: Norms) -> Mask:
    """Grey lines that run straight for about 90 µm, with nothing like them on either side."""
    low, high = densities.darkest.min(axis=0), densities.darkest.max(axis=0)
    grey = (low > 150) & (low > (0.85 if norms.warm_stain or norms.cool_stain else 0.7) * high)
    along, flanks = _line_offsets(norms.unit)
    margin = _LINE_UNITS * norms.unit
    padded = np.pad(grey, margin)
    near = grow(padded, norms.unit - 1).ravel()
    steps = np.array([padded.shape[1], 1])
    found = np.zeros(padded.size, bool)
    candidates = np.flatnonzero(padded)
    for line, sides in zip(along @ steps, flanks @ steps, strict=True):
        centres = candidates[near[candidates + line[0]] & near[candidates + line[-1]]]
        centres = centres[near[centres[:, None] + line].sum(axis=1) >= line.size - 1]
        centres = centres[near[centres[:, None] + sides].sum(axis=1) <= 1]
        found[centres[:, None] + line] = True
    lines = found.reshape(padded.shape)[margin:-margin, margin:-margin]
    return spread(lines, grey, norms.unit)


@cache
def _line_offsets(unit: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Per direction, the (row, column) offsets of the cells on a line and of those beside it."""
    angles = [math.pi * (k + 0.01) / _LINE_DIRECTIONS for k in range(_LINE_DIRECTIONS)]
    ahead = np.array([(math.sin(angle), math.cos(angle)) for angle in angles])[:, None]
    aside = ahead[..., ::-1] * (_FLANK_UNITS, -_FLANK_UNITS)
    line = ahead * np.arange(-_LINE_UNITS, _LINE_UNITS + 1)[:, None]
    middle = line[:, _LINE_UNITS - 2 : _LINE_UNITS + 3]
    flanks = np.concatenate([middle + aside, middle - aside], axis=1)
    return np.rint(unit * line).astype(np.intp), np.rint(unit * flanks).astype(np.intp)


def find_folds(densities: Densities, norms: Norms) -> Mask:
    """Tissue that is far darker than the slide's, with no light gap: two layers or more."""
    size = 2 * norms.unit
    lightest, mean = densities.lightest[1], densities.mean[1]
    least_floor, least_mean = max(500, 2.2 * norms.floor), max(750, 1.6 * norms.mean)
    dark = over_window(np.logical_and, (lightest > least_floor) & (mean > least_mean), size)
    if not dark.any():
        return dark
    # A few large nuclei side by side are as dark, but do not go on.
    crowd = over_window(np.add, dark.astype(np.int16), 7 * norms.unit)
    firm = cover(dark & (crowd >= 5 * norms.unit**2), size)
    return spread(firm, mean > 0.85 * least_mean, 3 * norms.unit)


def measure_sharpness(cells: CellFeatures, unit: int) -> NDArray[np.float64]:
    """Fine over coarse detail in windows of 40 µm; infinite where there is nothing to focus on.

    The ratio does not follow the strength of the stain.
    """
    fine, coarse = over_window(np.add, cells.detail.astype(np.int32), 5 * unit)
    return np.where(coarse > 5000 * unit**2, fine / np.maximum(coarse, 1), np.inf)


def find_blur(cells: CellFeatures, norms: Norms) -> Mask:
    """Areas with under half the sharpness of the slide's good parts, and too little for nuclei."""
    sharpness = measure_sharpness(cells, norms.unit)
    limit = min(_BLUR_SHARPNESS, 0.5 * (norms.sharpness or 0))
    size = 3 * norms.unit
    firm = cover(over_window(np.logical_and, sharpness < limit, size), size)
    return grow(spread(firm, sharpness < 1.3 * limit, 3 * norms.unit), norms.unit)


def learn_norms(images: Sequence[tuple[CellFeatures, Mask]], glass: Colour, priors: Norms) -> Norms:
    """The norms of the marked cells of some images."""
    parts = []
    for cells, tissue in images:
        densities = Densities.of(cells, glass)
        maps = (*densities.lightest, densities.mean[1], measure_sharpness(cells, priors.unit))
        parts.append(np.stack(maps)[:, tissue])
    red, green, blue, mean, sharpness = np.concatenate([np.empty((5, 0)), *parts], axis=1)
    if not mean.size:
        return priors

    def upper(values: NDArray[np.float64]) -> float:
        return round(float(np.quantile(values, 0.75, method="lower")), 3)

    deep = green >= upper(green)
    focused = sharpness[np.isfinite(sharpness)]
    return priors.model_copy(
        update={
            "red_slope": round(upper(red[deep] / (green[deep] + 20)) + 0.1, 3),
            "blue_slope": round(upper(blue[deep] / (green[deep] + 20)) + 0.1, 3),
            "floor": int(upper(green)),
            "mean": int(upper(mean)),
            "sharpness": upper(focused) if focused.size else None,
        }
    )
