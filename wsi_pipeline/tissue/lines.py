"""Straight lines in a map of squares."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.windows import Mask, spread
from wsi_pipeline.tissue.norms import Norms

_LINE_UNITS = 5
_LINE_DIRECTIONS = 24


def line_reach(norms: Norms, *, flank_um: float) -> int:
    """How many squares away ``find_lines`` looks."""
    unit = norms.squares(8)
    offsets = _line_offsets(unit, max(2, norms.squares(flank_um)))
    return max(int(np.abs(part).max()) for part in offsets) + 3 * unit


def find_lines(marked: Mask, clear: Mask, norms: Norms, *, flank_um: float) -> Mask:
    """Marked squares that run straight for 90 µm, with clear ones ``flank_um`` to either side."""
    unit, flank = norms.squares(8), max(2, norms.squares(flank_um))
    if np.count_nonzero(marked) <= 2 * _LINE_UNITS:
        return np.zeros_like(marked)
    along, flanks = _line_offsets(unit, flank)
    margin = line_reach(norms, flank_um=flank_um)
    padded = np.pad(marked, margin)
    on_line, beside = padded.ravel(), np.pad(clear, margin).ravel()
    steps = np.array([padded.shape[1], 1])
    found = np.zeros(padded.size, bool)
    candidates = np.flatnonzero(padded)
    for line, sides in zip(along @ steps, flanks @ steps, strict=True):
        centres = candidates
        for offset in line:
            centres = centres[on_line[centres + offset]]
        found[centres[beside[centres[:, None] + sides].all(axis=1)]] = True
    inner = found.reshape(padded.shape)[margin:-margin, margin:-margin]
    return spread(inner, marked, 3 * unit)


@cache
def _line_offsets(unit: int, flank: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The (row, column) offsets of the squares on a line and of those beside it, by direction."""
    # The small turn keeps every offset well away from a tie in rounding.
    angles = [math.pi * (k + 0.01) / _LINE_DIRECTIONS for k in range(_LINE_DIRECTIONS)]
    ahead = np.array([(math.sin(angle), math.cos(angle)) for angle in angles])[:, None]
    aside = ahead[..., ::-1] * (flank, -flank)
    line = ahead * unit * np.arange(-_LINE_UNITS, _LINE_UNITS + 1)[:, None]
    middle = line[:, 1:-1]
    flanks = np.concatenate([middle + aside, middle - aside], axis=1)
    return np.rint(line).astype(np.intp), np.rint(flanks).astype(np.intp)
