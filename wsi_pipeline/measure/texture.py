"""The texture of chromatin, and the irregularity of outlines."""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.measure.masks import Masks

_NOISE_LEVELS = 3
"""Added to the mean depth, so that a nucleus with next to no stain does not look coarse."""


def chromatin_texture(masks: Masks, depth: NDArray[np.uint8]) -> NDArray[np.float64]:
    """The spread of a stain's depth over its mean, away from the rim; NaN if all is rim.

    Depths are first averaged over 3 × 3 pixels, since finer detail is mostly the scanner's.
    """
    sums = np.zeros((3, len(masks.box)), np.int64)
    _sum_inner_blocks(*masks, depth, sums)
    count = np.where(sums[0] > 3, sums[0], np.nan)
    mean = sums[1] / count
    return np.sqrt(np.maximum(sums[2] / count - mean * mean, 0)) / (mean + 9 * _NOISE_LEVELS)


@kernel
def _sum_inner_blocks(
    pixels: NDArray[np.uint8],
    starts: NDArray[np.int64],
    box: NDArray[np.int64],
    depth: NDArray[np.uint8],
    sums: NDArray[np.int64],
) -> None:
    """Count the 3 × 3 blocks that lie wholly in a mask, and add up their sums and squares."""
    for index in range(len(box)):
        top, left, bottom, right = box[index]
        stride, count, total, squares = right - left + 2, 0, 0, 0
        for y in range(top + 1, bottom - 1):
            at = starts[index] + (y - top + 1) * stride + 1 - left
            above, line, below = depth[y - 1], depth[y], depth[y + 1]
            whole, first, second = 0, np.int64(0), np.int64(0)
            for x in range(left, right):
                here, column = at + x, np.uintp(x)
                is_inside = (
                    pixels[np.uintp(here - stride)]
                    & pixels[np.uintp(here)]
                    & pixels[np.uintp(here + stride)]
                )
                whole = (whole + 1) * is_inside
                third = np.int64(above[column] + line[column] + below[column])
                block = (first + second + third) * (whole > 2)
                count, total, squares = count + (whole > 2), total + block, squares + block * block
                first, second = second, third
        sums[0, index], sums[1, index], sums[2, index] = count, total, squares


def irregularity(masks: Masks, ellipses: NDArray[np.float64]) -> NDArray[np.float64]:
    """The share of each nucleus that lies outside the ellipse with the same second moments.

    ``ellipses`` (5, nuclei) are their centres, counted as the masks' rows and columns, and then
    their variances in y and x and their covariance.
    """
    y, x, yy, xx, xy = ellipses
    yy, xx = yy + 1 / 12, xx + 1 / 12  # A pixel is a square, and not a point.
    forms = np.stack([y, x, *(np.stack([xx, yy, -2 * xy]) / (4 * (yy * xx - xy * xy)))], axis=1)
    outside = np.empty(len(y))
    _share_outside(*masks, forms, outside)
    return outside


@kernel
def _share_outside(
    pixels: NDArray[np.uint8],
    starts: NDArray[np.int64],
    box: NDArray[np.int64],
    forms: NDArray[np.float64],
    outside: NDArray[np.float64],
) -> None:
    for index in range(len(box)):
        middle_y, middle_x, by_yy, by_xx, by_xy = forms[index]
        stride, area, beyond = box[index, 3] - box[index, 1] + 2, 0, 0
        for row in range(1, box[index, 2] - box[index, 0] + 1):
            y, at = row - middle_y, starts[index] + row * stride
            for column in range(1, stride - 1):
                x, is_inside = column - middle_x, pixels[np.uintp(at + column)]
                area += is_inside
                beyond += is_inside * (by_yy * y * y + (by_xx * x + by_xy * y) * x > 1)
        outside[index] = beyond / area
