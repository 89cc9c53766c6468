"""Size and shape of nuclei, from their outlines or from their pixels."""

import math

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.measure.masks import Masks
from wsi_pipeline.measure.outlines import Outlines
from wsi_pipeline.measure.polygons import sum_polygons
from wsi_pipeline.measure.texture import irregularity


def measure_shapes(
    nuclei: Masks | Outlines, pixel_um: tuple[float, float]
) -> dict[str, NDArray[np.float64]]:
    """The shape columns of the nucleus table.

    Args:
        nuclei: Their outlines if those were drawn between pixels, and otherwise their pixels.
        pixel_um: The height and width of a pixel.
    """
    sums = (
        sum_polygons(nuclei, pixel_um)
        if isinstance(nuclei, Outlines)
        else _sum_pixels(nuclei, pixel_um)
    )
    area, perimeter, var_y, var_x, covariance, solidity, irregular = sums
    gap = np.sqrt(np.square(var_x - var_y) + 4 * np.square(covariance))
    major, minor = (var_x + var_y + gap) / 2, np.maximum(var_x + var_y - gap, 0) / 2
    # Rounded, because the last bit of an arctangent differs between processors.
    orientation = np.round(np.degrees(np.arctan2(2 * covariance, var_x - var_y)) / 2, 2)
    return {
        "area_um2": area,
        "perimeter_um": perimeter,
        "major_axis_um": 4 * np.sqrt(major),
        "minor_axis_um": 4 * np.sqrt(minor),
        "orientation_deg": orientation,
        "eccentricity": np.sqrt((major - minor) / np.where(major > 0, major, 1)),
        "solidity": solidity,
        "irregularity": irregular,
        "circularity": np.minimum(4 * math.pi * area / np.square(perimeter), 1),
    }


def _sum_pixels(masks: Masks, pixel_um: tuple[float, float]) -> NDArray[np.float64]:
    """The rows of `sum_polygons`, from exact integer sums over pixels."""
    height, width = pixel_um
    moments, runs = np.empty((6, len(masks.box)), np.int64), np.empty((4, len(masks.box)), np.int64)
    _sum_moments(*masks, moments, runs)
    count, y, x, yy, xx, xy = moments
    area = count * (height * width)

    # Cauchy-Crofton: lines in four directions, each weighted by the angles nearest to it and by
    # the distance between its lines. Counting pixel edges instead would overstate by up to 41%.
    slope = round(math.atan2(height, width), 9)
    diagonal_um = height * width / math.sqrt(height * height + width * width)
    perimeter = runs[0] * (slope * height) + runs[1] * ((math.pi / 2 - slope) * width)
    perimeter += (runs[2] + runs[3]) * (math.pi / 4 * diagonal_um)

    ellipses = (
        np.stack([y, x, yy - y * (y / count), xx - x * (x / count), xy - x * (y / count)]) / count
    )
    spreads = ellipses[2:] * np.array([[height**2], [width**2], [height * width]])

    hull = np.empty_like(count)
    tallest = (masks.box[:, 2] - masks.box[:, 0]).max(initial=0)
    _count_hull_pixels(*masks, np.empty((2, tallest), np.int64), hull)
    return np.vstack([area, perimeter, spreads, count / hull, irregularity(masks, ellipses)])


@kernel
def _sum_moments(
    pixels: NDArray[np.uint8],
    starts: NDArray[np.int64],
    box: NDArray[np.int64],
    moments: NDArray[np.int64],
    runs: NDArray[np.int64],
) -> None:
    """Sums of 1, y, x, yy, xx and xy; and runs of pixels along rows, columns and both diagonals."""
    for index in range(len(box)):
        stride = box[index, 3] - box[index, 1] + 2
        total = y = x = yy = xx = xy = np.int64(0)
        for row in range(1, box[index, 2] - box[index, 0] + 1):
            count = column_sum = np.int64(0)
            for column in range(1, stride - 1):
                inside = np.int64(pixels[np.uintp(starts[index] + row * stride + column)])
                count += inside
                column_sum += inside * column
                xx += inside * column * column
            total += count
            y += count * row
            x += column_sum
            yy += count * row * row
            xy += column_sum * row
        moments[0, index], moments[1, index], moments[2, index] = total, y, x
        moments[3, index], moments[4, index], moments[5, index] = yy, xx, xy

        first = starts[index] + stride + 1
        for direction in range(4):
            ahead = first + (1, stride, stride + 1, stride - 1)[direction]
            joined = np.int64(0)
            for at in range(starts[index + 1] - stride - 1 - first):
                joined += np.int64(pixels[np.uintp(first + at)] & pixels[np.uintp(ahead + at)])
            runs[direction, index] = total - joined


@kernel
def _count_hull_pixels(
    pixels: NDArray[np.uint8],
    starts: NDArray[np.int64],
    box: NDArray[np.int64],
    chain: NDArray[np.int64],
    hull: NDArray[np.int64],
) -> None:
    """Pixel centres in the convex hull of each mask's centres: the box less each side's margin."""
    rows, margins = chain[0], chain[1]
    for index in range(len(box)):
        height, width = box[index, 2] - box[index, 0], box[index, 3] - box[index, 1]
        hull[index] = height * width
        for step in (1, -1):
            size = 0
            for row in range(height):
                edge = starts[index] + (row + 1) * (width + 2) + (1 if step > 0 else width)
                margin = 0
                while margin < width and not pixels[edge + step * margin]:
                    margin += 1
                if margin == width:
                    continue
                # Andrew's monotone chain.
                while size > 1 and (margins[size - 1] - margins[size - 2]) * (
                    row - rows[size - 1]
                ) >= (margin - margins[size - 1]) * (rows[size - 1] - rows[size - 2]):
                    size -= 1
                rows[size], margins[size] = row, margin
                size += 1
            hull[index] -= margins[0]
            for corner in range(1, size):
                down, across = (
                    rows[corner] - rows[corner - 1],
                    margins[corner] - margins[corner - 1],
                )
                for row in range(1, down + 1):
                    hull[index] -= margins[corner - 1] + math.ceil(across * row / down)
