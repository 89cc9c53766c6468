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


def blur(image: NDArray[np.int16], sigma_px: float) -> NDArray[np.int16]:
    """Gaussian blur, with the edge pixels repeated beyond the edge."""
    taps = gaussian_taps(sigma_px)
    blurred = np.empty_like(image)
    _convolve(image, taps, np.empty((2, image.shape[1] + 2 * taps.size), np.float32), blurred)
    return blurred


@kernel
def _convolve(
    image: NDArray[np.int16],
    taps: NDArray[np.float32],
    buffers: NDArray[np.float32],
    blurred: NDArray[np.int16],
) -> None:
    rows, columns = image.shape
    radius = taps.size - 1
    padded, total = buffers[0], buffers[1]
    line = padded[radius:]
    for row in range(rows):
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
            blurred[row, x] = np.int32(total[x] + np.float32(32768.5)) - 32768


def squared_distances(mask: NDArray[np.bool_], limit_px: int) -> NDArray[np.int16]:
    """Exact squared distance to the nearest false pixel, up to ``limit_px`` squared.

    What lies beyond the image counts as true.
    """
    distances = np.empty(mask.shape, np.int16)
    _distances(mask, limit_px, np.empty(mask.shape[1] + 2 * limit_px, np.int16), distances)
    return distances


@kernel
def _distances(
    mask: NDArray[np.bool_], limit: int, padded: NDArray[np.int16], distances: NDArray[np.int16]
) -> None:
    """Down and up the columns, then the best of each row's neighbours within the limit."""
    rows, columns = mask.shape
    run = padded[limit:]
    for x in range(padded.size):
        padded[x] = limit
    for row in range(rows):
        for x in range(columns):
            run[x] = min(np.int16(run[x] + 1), np.int16(limit)) * mask[row, x]
            distances[row, x] = run[x]
    for row in range(rows - 2, -1, -1):
        line, below = distances[row], distances[row + 1]
        for x in range(columns):
            line[x] = min(line[x], np.int16(below[x] + 1))
    for x in range(padded.size):
        padded[x] = limit * limit
    for row in range(rows):
        line = distances[row]
        for x in range(columns):
            line[x] *= line[x]
            run[x] = line[x]
        for step in range(1, limit):
            left, right = padded[limit - step :], padded[limit + step :]
            for x in range(columns):
                line[x] = min(line[x], np.int16(min(left[x], right[x]) + step * step))
