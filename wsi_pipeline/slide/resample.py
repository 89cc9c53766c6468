"""Exact area means of an image that arrives piece by piece.

All sums are integers, so a mean does not depend on how the image was cut into pieces.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.core.grid import Box


class Scale(NamedTuple):
    """Source pixels per reduced pixel, as fractions, and the source's extent."""

    rows: Fraction
    columns: Fraction
    extent: tuple[int, int]

    def to_source(self, box: Box) -> Box:
        """The source pixels under a box of reduced ones."""
        (ny, dy), (nx, dx) = self.rows.as_integer_ratio(), self.columns.as_integer_ratio()
        bottom, right = -(-box.bottom * ny // dy), -(-box.right * nx // dx)
        whole = Box(box.top * ny // dy, box.left * nx // dx, bottom, right)
        return whole.clipped(Box.of_shape(self.extent))

    def to_reduced(self, box: Box) -> Box:
        """The reduced pixels that a box of source pixels has a share in."""
        return Scale(1 / self.rows, 1 / self.columns, (2**62, 2**62)).to_source(box)


@kernel
def _halve(
    source: NDArray[np.uint8], top: int, left: int, out: NDArray[np.uint8], box: tuple[int, ...]
) -> None:
    """Fill a box of ``out`` with 2 x 2 means, from ``source[top, left]`` on. Rows are flat RGB."""
    width = box[3] - box[1]
    pairs = np.empty(6 * width, np.uint16)
    for row in range(box[2] - box[0]):
        upper = source[top + 2 * row, 3 * left :]
        lower = source[top + 2 * row + 1, 3 * left :]
        target = out[box[0] + row, 3 * box[1] :]
        for i in range(6 * width):
            pairs[i] = upper[i] + lower[i]
        for i in range(width):
            target[3 * i] = (pairs[6 * i] + pairs[6 * i + 3] + 2) >> 2
            target[3 * i + 1] = (pairs[6 * i + 1] + pairs[6 * i + 4] + 2) >> 2
            target[3 * i + 2] = (pairs[6 * i + 2] + pairs[6 * i + 5] + 2) >> 2


@kernel
def _accumulate(
    source: NDArray[np.uint8],
    left: int,
    rows: NDArray[np.int64],
    columns: NDArray[np.int64],
    sums: NDArray[np.int64],
) -> None:
    """Add weighted source pixels to ``sums``. Rows of both are flat RGB.

    ``rows`` and ``columns`` list (source index, reduced index, weight), sorted by reduced index.
    Source columns count from ``left``.
    """
    line = np.zeros(3 * (columns[-1, 0] + 1), np.uint32)
    for k in range(len(rows)):
        pixels, weight = source[rows[k, 0], 3 * left :], np.uint32(rows[k, 2])
        for i in range(len(line)):
            line[i] += weight * pixels[i]
        if k + 1 == len(rows) or rows[k + 1, 1] != rows[k, 1]:
            target = sums[rows[k, 1]]
            for j in range(len(columns)):
                at, to = np.uint32(3 * columns[j, 0]), np.uint32(3 * columns[j, 1])
                target[to] += columns[j, 2] * line[at]
                target[to + 1] += columns[j, 2] * line[at + 1]
                target[to + 2] += columns[j, 2] * line[at + 2]
            for i in range(len(line)):
                line[i] = 0


@kernel
def _divide(
    sums: NDArray[np.int64],
    heights: NDArray[np.int64],
    widths: NDArray[np.int64],
    out: NDArray[np.uint8],
) -> None:
    """Turn sums into means, rounding halves up, and clear them."""
    for row in range(len(out)):
        for i in range(len(widths)):
            out[row, i] = np.int32(sums[row, i] / (heights[row] * widths[i]) + 0.5)
            sums[row, i] = 0


def _shares(start: int, stop: int, step: Fraction, low: int, high: int) -> NDArray[np.int64]:
    """Overlaps of source pixels ``start:stop`` with reduced pixels ``low:high`` along one axis.

    Rows are (source index - start, reduced index - low, length), in 1/denominator source pixels.
    """
    size, unit = step.as_integer_ratio()
    first, last = max(start * unit, low * size), min(stop * unit, high * size)
    cuts = np.arange(start, stop + 1) * unit
    if unit > 1:
        cuts = np.union1d(cuts, np.arange(first // size, last // size + 1) * size)
    cuts = cuts[(cuts >= first) & (cuts <= last)]
    return np.stack([cuts[:-1] // unit - start, cuts[:-1] // size - low, np.diff(cuts)], axis=1)


def _lengths(low: int, high: int, step: Fraction, extent: int) -> NDArray[np.int64]:
    """How much of each reduced pixel lies inside the source, in the units of ``_shares``."""
    size, unit = step.as_integer_ratio()
    return np.clip(extent * unit - np.arange(low, high) * size, 1, size)


class Reducer:
    """Fills ``out``, the reduced pixels of ``box``, from pieces that come band by band.

    Pixels that no piece covers fully are left undefined.
    """

    def __init__(self, scale: Scale, box: Box, block: tuple[int, int]) -> None:
        self.out = np.empty((*box.shape, 3), np.uint8)
        self._flat = self.out.reshape(box.shape[0], 3 * box.shape[1])
        self._scale, self._box = scale, box
        step, source = scale.rows, scale.to_source(box)
        # Without seams, where a mean would need two pieces, no sums have to be kept.
        seamless = step == scale.columns and not any(n % step for n in (*block, *source))
        self._direct = int(step) if seamless and step in (1, 2) else 0
        if not self._direct:
            height = min(int(block[0] / step) + 2, box.shape[0])
            self._sums = np.zeros((height, 3 * box.shape[1]), np.int64)
            self._heights = _lengths(box.top, box.bottom, step, scale.extent[0])
            self._widths = _lengths(box.left, box.right, scale.columns, scale.extent[1]).repeat(3)
            self._done = box.top
            self._columns: dict[tuple[int, int], NDArray[np.int64]] = {}
            self._rows: dict[tuple[int, int, int], NDArray[np.int64]] = {}

    def start_band(self, top: int) -> None:
        """Say that no further piece reaches above the source row ``top``."""
        if not self._direct:
            self._flush(max(int(top / self._scale.rows), self._done))

    def add(self, part: Box, rgb: NDArray[np.uint8], origin: tuple[int, int]) -> None:
        """Take the source pixels ``part`` out of ``rgb``, which starts at ``origin``."""
        box = self._box
        top, left = part.top - origin[0], part.left - origin[1]
        flat = rgb.reshape(len(rgb), -1)
        if self._direct == 1:
            rows, columns = part.shape
            self.out[part.relative_to(box).slices] = rgb[top : top + rows, left : left + columns]
        elif self._direct == 2:
            _halve(flat, top, left, self._flat, tuple(part.coarser(2).relative_to(box)))
        else:
            down, across = (part.top, part.bottom, self._done), (part.left, part.right)
            if down not in self._rows:
                self._rows = {down: _shares(*down[:2], self._scale.rows, self._done, box.bottom)}
            if across not in self._columns:
                self._columns[across] = _shares(*across, self._scale.columns, box.left, box.right)
            _accumulate(flat[top:], left, self._rows[down], self._columns[across], self._sums)

    def finish(self) -> NDArray[np.uint8]:
        if not self._direct:
            self._flush(self._box.bottom)
        return self.out

    def _flush(self, stop: int) -> None:
        first, count = self._done - self._box.top, min(stop - self._done, len(self._sums))
        _divide(self._sums, self._heights[first:], self._widths, self._flat[first : first + count])
        if 0 < count < len(self._sums):  # The next row has had its share of the last band.
            self._sums[0] = self._sums[count]
            self._sums[count] = 0
        self._done = stop
