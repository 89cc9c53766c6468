"""Stain-guided mean shift (Zhou et al. 2013, section 2.1)."""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel, subkernel

GUIDES = 3
"""Two stains and the light source."""
_KMEANS_ROUNDS = 12
_ZERO, _ONE = np.float32(0), np.float32(1)
_ACROSS, _FALLING, _RISING, _DOWN, _GUIDE = range(5)
"""The rows of weights: along a 2 x 2 block's top, diagonals and left side, and to each guide."""


def find_guides(colours: NDArray[np.int16]) -> NDArray[np.int64]:
    """The three main colours by k-means, as rows, from pixels of shape (3, n).

    It starts from low, middle and high values of the first channel and works in whole numbers,
    so it needs no random numbers and gives the same colours on any processor.
    """
    wide = colours.astype(np.int32)
    order = np.argsort(wide[0], kind="stable")
    guides = wide[:, order[np.array([1, 10, 19]) * order.size // 20]].T.copy()
    for _ in range(_KMEANS_ROUNDS):
        nearest = np.square(wide - guides[:, :, None]).sum(axis=1, dtype=np.int32).argmin(axis=0)
        counts = np.bincount(nearest, minlength=GUIDES)[:, None]
        sums = np.stack([np.bincount(nearest, channel, GUIDES) for channel in wide], axis=1)
        guides = np.where(counts > 0, np.rint(sums / np.maximum(counts, 1)), guides).astype("i4")
    return guides.astype(np.int64)


def mean_shift(
    planes: NDArray[np.int16],
    guides: NDArray[np.int64],
    *,
    bandwidth: float,
    guide_weight: float,
    iterations: int,
) -> NDArray[np.int16]:
    """The first channel of colours (3, rows, columns) after equation 2.

    Each iteration moves a pixel to the mean of its 3 x 3 neighbourhood and the ``guides``, weighted
    by a Gaussian of their distance in colour, and so reaches one pixel further. With a
    ``guide_weight`` of 0 this is plain mean shift (equation 1).
    """
    window = np.zeros((3, 3, planes.shape[2] + 2), np.float32)
    weights = np.zeros((2, _GUIDE + GUIDES, planes.shape[2] + 2), np.float32)
    scales = np.array([1 / (16 * bandwidth * bandwidth), guide_weight], np.float32)
    for remaining in reversed(range(iterations)):
        source, planes = planes, np.empty_like(planes if remaining else planes[:1])
        _shift(source, guides.T.astype(np.float32, "C"), scales, window, weights, planes)
    return planes[0]


@subkernel
def _gaussian(a: np.float32, b: np.float32, c: np.float32, falloff: np.float32) -> np.float32:
    """exp(-t) as (1 - t/8)^8, which vectorises and rounds alike on every processor."""
    weight = max(_ONE - (a * a + b * b + c * c) * falloff, _ZERO)
    weight *= weight
    weight *= weight
    return weight * weight


@kernel
def _shift(
    planes: NDArray[np.int16],
    guides: NDArray[np.float32],
    scales: NDArray[np.float32],
    window: NDArray[np.float32],
    weights: NDArray[np.float32],
    shifted: NDArray[np.int16],
) -> None:
    """One iteration. ``window`` holds the last three rows, and ``weights`` those of two rows."""
    _, rows, columns = planes.shape
    for row in range(-2, rows):
        above, here, below = window[(row - 1) % 3], window[row % 3], window[(row + 1) % 3]
        for channel in range(len(planes)):
            source = planes[channel, min(max(row + 1, 0), rows - 1)]
            for x in range(columns):
                below[channel, x + 1] = source[x]
            below[channel, 0], below[channel, columns + 1] = source[0], source[columns - 1]
        last, own = weights[(row - 1) % 2], weights[row % 2]
        _weigh(here, below, guides, scales, own)
        for channel in range(len(shifted) if row >= 0 else 0):
            lines = above[channel], here[channel], below[channel]
            _move(lines, guides[channel], last, own, shifted[channel, row])


@subkernel
def _weigh(
    here: NDArray[np.float32],
    below: NDArray[np.float32],
    guides: NDArray[np.float32],
    scales: NDArray[np.float32],
    weights: NDArray[np.float32],
) -> None:
    """Weigh the pairs of pixels in each 2 x 2 block, once for both, and then the guides."""
    falloff, guide_weight = scales[0], scales[1]
    for pair in range(_GUIDE):
        other = here if pair == _ACROSS else below
        start, end = np.uint8(pair == _RISING), np.uint8(pair <= _FALLING)
        for x in range(here.shape[1] - 1):
            a = other[0, x + end] - here[0, x + start]
            b = other[1, x + end] - here[1, x + start]
            c = other[2, x + end] - here[2, x + start]
            weights[pair, x] = _gaussian(a, b, c, falloff)
    for guide in range(GUIDES):
        a, b, c = guides[0, guide], guides[1, guide], guides[2, guide]
        for x in range(here.shape[1]):
            weight = _gaussian(a - here[0, x], b - here[1, x], c - here[2, x], falloff)
            weights[_GUIDE + guide, x] = guide_weight * weight


@subkernel
def _move(
    lines: tuple[NDArray[np.float32], ...],
    guides: NDArray[np.float32],
    last: NDArray[np.float32],
    own: NDArray[np.float32],
    shifted: NDArray[np.int16],
) -> None:
    """Move one channel of the middle line. ``last`` holds the weights of the line above."""
    above, here, below = lines
    first, second, third = guides[0], guides[1], guides[2]
    for x in range(shifted.size):
        value, total, move = here[x + 1], _ONE, _ZERO
        for weight, other in (
            (last[_FALLING, x], above[x]),
            (last[_DOWN, x + 1], above[x + 1]),
            (last[_RISING, x + 1], above[x + 2]),
            (own[_ACROSS, x], here[x]),
            (own[_ACROSS, x + 1], here[x + 2]),
            (own[_RISING, x], below[x]),
            (own[_DOWN, x + 1], below[x + 1]),
            (own[_FALLING, x + 1], below[x + 2]),
            (own[_GUIDE, x + 1], first),
            (own[_GUIDE + 1, x + 1], second),
            (own[_GUIDE + 2, x + 1], third),
        ):
            total += weight
            move += weight * (other - value)
        shifted[x] = np.int32(value + move * (_ONE / total) + np.float32(32768.5)) - 32768
