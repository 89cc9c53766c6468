"""Neighbourhood filters that give the same numbers on any crop and any processor."""

import math

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel

_TAP_SCALE = 4096


def blur_reach_px(sigma_px: float) -> int:
    return math.ceil(2 * sigma_px)


def gaussian_taps(sigma_px: float) -> NDArray[np.float32]:
    """Weights at 0, 1, 2, ... pixels from the centre, cut off at 2 sigma."""
    offsets = np.arange(blur_reach_px(sigma_px) + 1)
    taps = np.rint(_TAP_SCALE * np.exp(-0.5 * np.square(offsets / max(sigma_px, 0.1))))
    return (taps / (2 * taps.sum() - taps[0])).astype(np.float32)


def blur(image: NDArray[np.int16], sigma_px: float, rows: slice = np.s_[:]) -> NDArray[np.int16]:
    """Gaussian blur of all or some rows, with the edge pixels repeated beyond the edge."""
    taps, chosen = gaussian_taps(sigma_px), np.arange(*rows.indices(len(image)))
    buffers = np.empty((2, image.shape[1] + 2 * taps.size), np.float32)
    blurred = np.empty_like(image[rows])
    _convolve(image, chosen, taps, buffers, blurred)
    return blurred


@kernel
def _convolve(
    image: NDArray[np.int16],
    chosen: NDArray[np.intp],
    taps: NDArray[np.float32],
    buffers: NDArray[np.float32],
    blurred: NDArray[np.int16],
) -> None:
    rows, columns = image.shape
    radius = taps.size - 1
    padded, total = buffers[0], buffers[1]
    line = padded[radius:]
    for index in range(len(chosen)):
        row = chosen[index]
        for x in range(columns):
            line[x] = taps[0] * np.float32(image[row, x])
        for step in range(1, radius + 1):
            above, below = image[max(row - step, 0)], image[min(row + step, rows - 1)]
            tap = taps[step]
            for x in range(columns):
                line[x] += tap * np.float32(np.int32(above[x] + below[x]))
        for step in range(radius):
            padded[step], line[columns + step] = line[0], line[columns - 1]
        for x in range(columns):
            total[x] = taps[0] * line[x]
        for step in range(1, radius + 1):
            left, right = padded[radius - step :], padded[radius + step :]
            tap = taps[step]
            for x in range(columns):
                total[x] += tap * (left[x] + right[x])
        for x in range(columns):
            blurred[index, x] = np.int32(total[x] + np.float32(32768.5)) - 32768


def squared_distances(mask: NDArray[np.bool_], limit_px: int) -> NDArray[np.int16]:
    """Exact squared distance to the nearest false pixel, up to ``limit_px`` squared.

    What lies beyond the image counts as true.
    """
    distances = np.empty(mask.shape, np.int16)
    padded = np.full(mask.shape[1] + 2 * limit_px, limit_px**2, np.int16)
    _distances(mask, limit_px, padded, distances)
    return distances


@kernel
def _distances(
    mask: NDArray[np.bool_], limit: int, padded: NDArray[np.int16], distances: NDArray[np.int16]
) -> None:
    """The nearest in each column, then the best of each row's neighbours within the limit."""
    rows, columns = mask.shape
    nearest = padded[limit:]
    for row in range(rows):
        line = distances[row]
        for x in range(columns):
            line[x] = limit * limit
        for step in range(limit):
            above, below = mask[max(row - step, 0)], mask[min(row + step, rows - 1)]
            square = np.int16(step * step)
            for x in range(columns):
                line[x] = line[x] if above[x] & below[x] else min(line[x], square)
        for x in range(columns):
            nearest[x] = line[x]
        for step in range(1, limit):
            left, right = padded[limit - step :], padded[limit + step :]
            for x in range(columns):
                line[x] = min(line[x], np.int16(min(left[x], right[x]) + step * step))
