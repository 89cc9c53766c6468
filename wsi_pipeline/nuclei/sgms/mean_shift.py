"""Stain-guided mean shift (Zhou et al. 2013, section 2.1)."""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel, subkernel

GUIDES = 3
"""Two stains and the light source."""
_KMEANS_ROUNDS = 12
_ZERO = np.float32(0)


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
) -> None:
    """Apply equation 2 in place to colours of shape (3, rows, columns).

    Each iteration moves a pixel to the mean of its 3 x 3 neighbourhood and the ``guides``, weighted
    by a Gaussian of their distance in colour, and so reaches one pixel further. With a
    ``guide_weight`` of 0 this is plain mean shift (equation 1).
    """
    window = np.empty((9, planes.shape[2] + 2), np.float32)
    shifted = np.empty((3, planes.shape[2]), np.int16)
    falloff = np.float32(1 / (16 * bandwidth * bandwidth))
    for _ in range(iterations):
        _shift(planes, guides.astype("f4"), falloff, np.float32(guide_weight), window, shifted)


@subkernel
def _gaussian(a: np.float32, b: np.float32, c: np.float32, falloff: np.float32) -> np.float32:
    """exp(-t) as (1 - t/8)^8, which vectorises and rounds alike on every processor."""
    weight = max(np.float32(1) - (a * a + b * b + c * c) * falloff, _ZERO)
    weight *= weight
    weight *= weight
    return weight * weight


@subkernel
def _nearest(value: np.float32) -> np.int32:
    """Rounding by np.rint crashes in loops that are vectorised for a generic processor."""
    return np.int32(value + np.float32(32768.5)) - 32768


@kernel
def _shift(
    planes: NDArray[np.int16],
    guides: NDArray[np.float32],
    falloff: np.float32,
    guide_weight: np.float32,
    window: NDArray[np.float32],
    shifted: NDArray[np.int16],
) -> None:
    """One iteration. ``window`` holds three rows of each channel as they were before it."""
    _, rows, columns = planes.shape
    for row in range(-2, rows):
        for channel in range(3):
            source = planes[channel, min(max(row + 1, 0), rows - 1)]
            above, middle, below = window[channel], window[3 + channel], window[6 + channel]
            for x in range(columns + 2):
                above[x] = middle[x]
                middle[x] = below[x]
            for x in range(columns):
                below[x + 1] = source[x]
            below[0], below[columns + 1] = source[0], source[columns - 1]
        if row >= 0:
            _shift_row(window, guides, falloff, guide_weight, shifted)
            for channel in range(3):
                for x in range(columns):
                    planes[channel, row, x] = shifted[channel, x]


@subkernel
def _shift_row(
    window: NDArray[np.float32],
    guides: NDArray[np.float32],
    falloff: np.float32,
    guide_weight: np.float32,
    shifted: NDArray[np.int16],
) -> None:
    for x in range(shifted.shape[1]):
        a, b, c = window[3, x + 1], window[4, x + 1], window[5, x + 1]
        total, move_a, move_b, move_c = np.float32(1), _ZERO, _ZERO, _ZERO
        for row in range(3):
            for step in range(3):
                if row == 1 and step == 1:
                    continue
                to_a = window[3 * row, x + step] - a
                to_b = window[3 * row + 1, x + step] - b
                to_c = window[3 * row + 2, x + step] - c
                weight = _gaussian(to_a, to_b, to_c, falloff)
                total += weight
                move_a += weight * to_a
                move_b += weight * to_b
                move_c += weight * to_c
        for guide in range(GUIDES):
            to_a, to_b, to_c = guides[guide, 0] - a, guides[guide, 1] - b, guides[guide, 2] - c
            weight = guide_weight * _gaussian(to_a, to_b, to_c, falloff)
            total += weight
            move_a += weight * to_a
            move_b += weight * to_b
            move_c += weight * to_c
        share = np.float32(1) / total
        shifted[0, x] = _nearest(a + move_a * share)
        shifted[1, x] = _nearest(b + move_b * share)
        shifted[2, x] = _nearest(c + move_c * share)
