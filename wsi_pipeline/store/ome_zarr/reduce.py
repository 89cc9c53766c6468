"""Halving an image for the next level of a pyramid."""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel


@kernel
def _halve_plane(plane: NDArray[np.uint8], half: NDArray[np.uint8]) -> None:
    rows, columns = plane.shape
    for row in range(half.shape[0]):
        upper, lower, out = plane[2 * row], plane[min(2 * row + 1, rows - 1)], half[row]
        for i in range(columns // 2):
            out[i] = (upper[2 * i] + upper[2 * i + 1] + lower[2 * i] + lower[2 * i + 1] + 2) >> 2
        if columns % 2:
            out[-1] = (upper[-1] + lower[-1] + 1) >> 1


def halve_by_mean(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Rounded 2 × 2 means of (channels, rows, columns). An odd last row or column is kept."""
    channels, rows, columns = image.shape
    half = np.empty((channels, -(-rows // 2), -(-columns // 2)), np.uint8)
    for plane, out in zip(np.ascontiguousarray(image), half, strict=True):
        _halve_plane(plane, out)
    return half
