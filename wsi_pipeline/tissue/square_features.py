"""The few numbers per square from which glass, tissue and artefacts are told apart."""

import math
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel, subkernel
from wsi_pipeline.core.grid import SQUARE_PX
from wsi_pipeline.core.windows import over_window
from wsi_pipeline.slide.pixels import Colour

DETAIL_PER_LEVEL = 80
"""A square's ``detail`` where green differs by one grey level everywhere."""

_BLOCK_PX = 4


class SquareFeatures(NamedTuple):
    """Colours have shape (3, ...), where ``...`` is the shape of the squares.

    Extremes are those of the square's 4 × 4 px blocks, channel by channel, so noise hardly moves
    them.
    """

    mean: NDArray[np.uint8]
    lightest: NDArray[np.uint8]
    darkest: NDArray[np.uint8]
    detail: NDArray[np.uint16]
    """How much green changes along rows, at a fine and at a coarse scale: (2, ...)."""

    @property
    def contrast(self) -> NDArray[np.uint8]:
        """Grey levels between the lightest and the darkest block, in the channel with most."""
        return (self.lightest - self.darkest).max(axis=0)


@subkernel
def _sum_band(rows: NDArray[np.uint8], top: int, band: NDArray[np.uint16]) -> None:
    """Add up four rows. The last row and the last pixel are repeated to fill cut-short squares."""
    last, width = rows.shape[0] - 1, rows.shape[1]
    a, b = rows[min(top, last)], rows[min(top + 1, last)]
    c, d = rows[min(top + 2, last)], rows[min(top + 3, last)]
    for i in range(width):
        band[i] = np.uint16(a[i]) + np.uint16(b[i]) + np.uint16(c[i]) + np.uint16(d[i])
    for i in range(width, band.size):
        band[i] = band[i - 3]


@subkernel
def _add_detail(band: NDArray[np.uint16], out: NDArray[np.uint16]) -> None:
    """Add up green's second differences over 2 px and first differences over 6 px, per square."""
    for square in range(out.size // 3):
        fine = coarse = np.int64(0)
        for x in range(3, 13, 2):
            at = 48 * square + 3 * x + 1
            sides = np.int32(band[np.uint64(at - 6)]) + np.int32(band[np.uint64(at + 6)])
            fine += abs(sides - 2 * np.int32(band[np.uint64(at)]))
            coarse += abs(np.int32(band[np.uint64(at + 9)]) - np.int32(band[np.uint64(at - 9)]))
        out[3 * square] += fine
        out[3 * square + 1] += coarse


@kernel
def _measure(rows: NDArray[np.uint8], band: NDArray[np.uint16], out: NDArray[np.uint16]) -> None:
    """Fill ``out``: (sum, max and min of the blocks' sums, detail; rows; 3 × columns)."""
    for row in range(out.shape[1]):
        total, high, low = out[0, row], out[1, row], out[2, row]
        for part in range(4):
            _sum_band(rows, 16 * row + 4 * part, band)
            _add_detail(band, out[3, row])
            for i in range(band.size - 9):
                band[i] = band[i] + band[i + 3] + band[i + 6] + band[i + 9]
            for square in range(total.size // 3):
                for channel in range(3):
                    at, to = np.uint64(48 * square + channel), np.uint64(3 * square + channel)
                    a, b = band[at], band[at + np.uint64(12)]
                    c, d = band[at + np.uint64(24)], band[at + np.uint64(36)]
                    total[to] += a + b + c + d
                    high[to] = max(high[to], max(max(a, b), max(c, d)))
                    low[to] = min(low[to], min(min(a, b), min(c, d)))


def measure_squares(rgb: NDArray[np.uint8]) -> SquareFeatures:
    """Features of the squares of an image (rows, columns, 3) that starts at a square's corner."""
    rows = np.require(rgb, requirements=("C", "W")).reshape(rgb.shape[0], -1)
    height, width = -(-rgb.shape[0] // SQUARE_PX), -(-rgb.shape[1] // SQUARE_PX)
    sums = np.zeros((4, height, 3 * width), np.uint16)
    sums[2] = np.iinfo(np.uint16).max
    _measure(rows, np.empty(3 * SQUARE_PX * width, np.uint16), sums)
    sums[0] //= (SQUARE_PX // _BLOCK_PX) ** 2
    planes = np.ascontiguousarray(sums.reshape(4, height, width, 3).transpose(0, 3, 1, 2))
    mean, lightest, darkest = ((planes[:3] + _BLOCK_PX**2 // 2) // _BLOCK_PX**2).astype(np.uint8)
    return SquareFeatures(mean, lightest, darkest, planes[3, :2])


@cache
def _density_table(glass: int) -> NDArray[np.int16]:
    densities = [1000 * math.log10(glass / min(max(value, 1), glass)) for value in range(256)]
    return np.round(densities).astype(np.int16)


def density(colours: NDArray[np.uint8], glass: Colour) -> NDArray[np.int16]:
    """Thousandths of optical density of colours (3, ...). What is lighter than glass has none."""
    return np.stack([_density_table(g).take(c) for c, g in zip(colours, glass, strict=True)])


class Densities(NamedTuple):
    """The colours of SquareFeatures as densities, each of shape (3, rows, columns)."""

    mean: NDArray[np.int16]
    lightest: NDArray[np.int16]
    darkest: NDArray[np.int16]

    @classmethod
    def of(cls, squares: SquareFeatures, glass: Colour) -> Self:
        return cls(
            *(density(part, glass) for part in (squares.mean, squares.lightest, squares.darkest))
        )

    def floor(self, size: int) -> NDArray[np.int16]:
        """The density of the lightest spot within windows of ``size`` squares."""
        return over_window(np.minimum, self.lightest, size)
