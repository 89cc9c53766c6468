"""The watershed, and the order in which its basins would merge (Zhou et al. 2013, section 2.2).

Each pixel climbs to its highest neighbour, so a basin depends on its own pixels and their
neighbours only. A flood from markers would depend on the whole connected clump.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.compiled import kernel

AREA, SUM_Y, SUM_X, SUM_YY, SUM_XY, SUM_XX, TOP, LEFT, BOTTOM, RIGHT = range(10)
"""Columns of `Groups.shapes`: the moments, which add up, and the half-open bounding box."""
_PEAK, _OUTSIDE = 4, 9


class Groups(NamedTuple):
    """Basins and their merges, as a forest. Row 0 is unused, and children precede parents."""

    basins: NDArray[np.int32]
    """Per pixel, its basin's row, or 0."""
    shapes: NDArray[np.int64]
    children: NDArray[np.int32]
    """The two groups that were merged, or zeros for a basin."""
    heights: NDArray[np.int32]
    """The highest point of the group, and the pass over which it was merged (0 for a basin)."""


def find_groups(relief: NDArray[np.int16], *, max_extent_px: int) -> Groups:
    """Split the positive part of ``relief`` into basins, and merge them, highest pass first.

    Merging stops where a group would outgrow ``max_extent_px``. Groups are therefore nested, and
    all that contain a pixel lie within that distance of it. The outermost pixels belong to no
    basin. Ties go to the first in raster order.
    """
    slopes = np.full(relief.shape, _OUTSIDE, np.uint8)
    _find_slopes(relief, slopes)
    peaks = np.flatnonzero(slopes == _PEAK)
    basins = np.zeros(relief.shape, np.int32)
    basins.flat[peaks] = np.arange(1, peaks.size + 1)
    steps = (np.arange(-1, 2)[:, None] * relief.shape[1] + np.arange(-1, 2)).ravel()
    _climb(slopes.ravel(), steps, basins.ravel())

    shapes = np.zeros((2 * peaks.size + 1, 10), np.int64)
    shapes[:, TOP : LEFT + 1] = max(relief.shape)
    _add_runs(basins, np.empty(relief.shape[1] + 1, np.int64), shapes)
    # Basins that share an edge of a pixel are nearly a planar graph, but may cross diagonally.
    passes = np.empty((8 * peaks.size + 8, 4), np.int64)
    while (count := _find_passes(basins, relief, np.zeros(peaks.size + 1, np.int64), passes)) < 0:
        passes = np.empty((2 * len(passes), 4), np.int64)
    passes = passes[1:count]
    passes = passes[np.argsort(-passes[:, 2])]

    children = np.zeros((len(shapes), 2), np.int32)
    heights = np.zeros((len(shapes), 2), np.int32)
    heights[1 : peaks.size + 1, 0] = relief.flat[peaks]
    count = _merge(passes, max_extent_px, np.arange(len(shapes)), shapes, children, heights)
    return Groups(basins, shapes[:count], children[:count], heights[:count])


@kernel
def _find_slopes(relief: NDArray[np.int16], slopes: NDArray[np.uint8]) -> None:
    """Which of its 3 x 3 neighbourhood, in raster order, is each inner pixel's highest."""
    rows, columns = relief.shape
    for row in range(rows - 2):
        for x in range(columns - 2):
            best = np.int32(0)
            for y_step in range(3):
                for x_step in range(3):
                    height = np.int32(relief[row + y_step, x + x_step])
                    best = max(best, np.int32(16 * height + 8 - 3 * y_step - x_step))
            slope = np.uint8(8 - (best & 15))
            slopes[row + 1, x + 1] = slope if relief[row + 1, x + 1] > 0 else np.uint8(_OUTSIDE)


@kernel
def _climb(slopes: NDArray[np.uint8], steps: NDArray[np.int64], basins: NDArray[np.int32]) -> None:
    for start in range(slopes.size):
        if slopes[start] == _OUTSIDE:
            continue
        end = start
        while basins[end] == 0 and slopes[end] != _OUTSIDE:
            end += steps[slopes[end]]
        at = start
        while at != end:
            basins[at] = basins[end]
            at += steps[slopes[at]]


@kernel
def _add_runs(
    basins: NDArray[np.int32], starts: NDArray[np.int64], shapes: NDArray[np.int64]
) -> None:
    rows, columns = basins.shape
    for y in range(rows):
        count = 0
        for x in range(columns - 1):
            starts[count] = x + 1
            count += basins[y, x] != basins[y, x + 1]
        for run in range(count - 1):
            left, right = starts[run], starts[run + 1]
            basin, size = basins[y, left], right - left
            if basin:
                sum_x = (left + right - 1) * size // 2
                shapes[basin, AREA] += size
                shapes[basin, SUM_Y] += size * y
                shapes[basin, SUM_X] += sum_x
                shapes[basin, SUM_YY] += size * y * y
                shapes[basin, SUM_XY] += sum_x * y
                shapes[basin, SUM_XX] += (
                    size * left * (right - 1) + (size - 1) * size * (2 * size - 1) // 6
                )
                shapes[basin, TOP] = min(shapes[basin, TOP], y)
                shapes[basin, LEFT] = min(shapes[basin, LEFT], left)
                shapes[basin, BOTTOM] = y + 1
                shapes[basin, RIGHT] = max(shapes[basin, RIGHT], right)


@kernel
def _find_passes(
    basins: NDArray[np.int32],
    relief: NDArray[np.int16],
    latest: NDArray[np.int64],
    passes: NDArray[np.int64],
) -> int:
    """Fill rows of (basin, basin, rank of the highest pass, previous row of the first basin).

    Returns the number of rows used, or -1 if there are too few.
    """
    rows, columns = basins.shape
    count = 1
    for y in range(rows - 1):
        for x in range(columns - 1):
            here = basins[y, x]
            if here == 0:
                continue
            for down in range(2):
                there = basins[y + down, x + 1 - down]
                if there == here or there == 0:
                    continue
                height = min(relief[y, x], relief[y + down, x + 1 - down])
                rank = ((height + 1) << 40) - 1 - 2 * (y * columns + x) - down
                first, second = min(here, there), max(here, there)
                row = latest[first]
                while row and passes[row, 1] != second:
                    row = passes[row, 3]
                if row:
                    passes[row, 2] = max(passes[row, 2], rank)
                elif count == len(passes):
                    return -1
                else:
                    passes[count, 0], passes[count, 1] = first, second
                    passes[count, 2], passes[count, 3] = rank, latest[first]
                    latest[first] = count
                    count += 1
    return count


@kernel
def _merge(
    passes: NDArray[np.int64],
    max_extent: int,
    roots: NDArray[np.int64],
    shapes: NDArray[np.int64],
    children: NDArray[np.int32],
    heights: NDArray[np.int32],
) -> int:
    """Kruskal's algorithm. Groups that grow too large, and all that they touch, join row 0."""
    count = len(shapes) // 2 + 1
    for row in range(len(passes)):
        a, b = passes[row, 0], passes[row, 1]
        while roots[a] != a:
            a = roots[a]
        while roots[b] != b:
            b = roots[b]
        if a == b:
            continue
        for column in range(TOP):
            shapes[count, column] = shapes[a, column] + shapes[b, column]
        extent = 0
        for axis in range(2):
            low = min(shapes[a, TOP + axis], shapes[b, TOP + axis])
            high = max(shapes[a, BOTTOM + axis], shapes[b, BOTTOM + axis])
            shapes[count, TOP + axis], shapes[count, BOTTOM + axis] = low, high
            extent = max(extent, high - low)
        if a == 0 or b == 0 or extent > max_extent:
            roots[a] = roots[b] = 0
            continue
        roots[a] = roots[b] = count
        children[count, 0], children[count, 1] = a, b
        heights[count, 0] = max(heights[a, 0], heights[b, 0])
        heights[count, 1] = passes[row, 2] >> 40
        count += 1
    return count
