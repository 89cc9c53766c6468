"""The watershed, and the order in which its basins would merge (Zhou et al. 2013, section 2.2).

Each pixel climbs to its highest neighbour, so a basin depends on its own pixels and their
neighbours only. A flood from markers would depend on the whole connected clump.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.nuclei.shapes import BOTTOM, TOP, sum_shapes

_PEAK, _OUTSIDE = 4, 9
_BLOCK = 65_536


class Groups(NamedTuple):
    """Basins and their merges, as a forest. Row 0 is unused, and children precede parents."""

    basins: NDArray[np.int32]
    """Per pixel, its basin's row, or 0."""
    shapes: NDArray[np.int64]
    """The sums that describe each group's shape, as `sum_shapes` gives them."""
    parents: NDArray[np.int64]
    """The row that a group merges into; 0 if it touches nothing, -1 if that would be too large."""
    peaks: NDArray[np.int64]
    """Flat index of the highest pixel of basins 1, 2, ... Later rows are merges."""


def find_groups(relief: NDArray[np.int16], *, max_extent_px: int) -> Groups:
    """Split the positive part of ``relief`` into basins, and merge them, highest pass first.

    Merging stops where a group would outgrow ``max_extent_px``. Whether a group exists depends
    only on the relief within two pixels of it. The outermost pixels are set to 0. Ties go to the
    first in raster order.
    """
    relief[:1] = relief[-1:] = relief[:, :1] = relief[:, -1:] = 0
    slopes = np.full(relief.shape, _OUTSIDE, np.uint8)
    _find_slopes(relief, slopes)
    peaks = np.flatnonzero(slopes == _PEAK)
    basins = np.zeros(relief.shape, np.int32)
    basins.ravel()[peaks] = np.arange(1, peaks.size + 1)
    steps = (np.arange(-1, 2)[:, None] * relief.shape[1] + np.arange(-1, 2)).ravel()
    _climb(slopes.ravel(), steps.astype(np.uint64), basins.ravel())

    shapes = sum_shapes(basins, 2 * peaks.size + 1)
    passes = np.empty((2 * peaks.size + 8, 4), np.int64)
    while (count := _find_passes(basins, relief, np.zeros(peaks.size + 1, np.int64), passes)) < 0:
        passes = np.empty((2 * len(passes), 4), np.int64)
    passes = passes.take(1 + np.argsort(-passes[1:count, 2]), axis=0)

    parents = np.zeros(len(shapes), np.int64)
    count = _merge(passes, max_extent_px, shapes, parents)
    return Groups(basins, shapes[:count], parents[:count], peaks)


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
def _climb(slopes: NDArray[np.uint8], steps: NDArray[np.uint64], basins: NDArray[np.int32]) -> None:
    """Give each pixel the label of the peak that it leads to.

    Branches cost more than steps here. So the pixels of a block are listed, and all take a step in
    each round. One that comes to a labelled pixel takes its label, and leaves the list.
    """
    starts, ends = np.empty(_BLOCK, np.uint64), np.empty(_BLOCK, np.uint64)
    waits = np.empty(_BLOCK, np.uint8)
    for first in range(0, slopes.size, _BLOCK):
        ways, labels, count = slopes[first : first + _BLOCK], basins[first:], np.uint64(0)
        for at in range(ways.size):
            waits[at] = (ways[at] != _OUTSIDE) & (labels[at] == 0)
        for at in range(ways.size):
            starts[count] = first + at
            count += waits[at]
        places = starts
        while count:
            for index in range(count):
                ends[index] = places[index] + steps[slopes[places[index]]]
            places, listed, count = ends, count, np.uint64(0)
            for index in range(listed):
                start, end = starts[index], ends[index]
                basins[start] = label = basins[end]
                starts[count], ends[count] = start, end
                count += np.uint64(label == 0)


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
    meets, meetings = np.empty(columns, np.uint8), np.empty(columns, np.int64)
    count = 1
    for y in range(rows - 1):
        for x in range(columns - 1):
            here, right, below = basins[y, x], basins[y, x + 1], basins[y + 1, x]
            meets[x] = (here != 0) & (
                (right != 0) & (right != here) | (relief[y + 1, x] > 0) & (below != here)
            )
        listed = 0
        for x in range(columns - 1):
            meetings[np.uint64(listed)] = x
            listed += meets[x]
        for x in meetings[:listed]:
            here = basins[y, x]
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
    shapes: NDArray[np.int64],
    parents: NDArray[np.int64],
) -> int:
    """Kruskal's algorithm. A group that touches one that grew too large merges no further."""
    count = len(shapes) // 2 + 1
    for row in range(len(passes)):
        a, b = passes[row, 0], passes[row, 1]
        while parents[a] > 0:
            a = parents[a]
        while parents[b] > 0:
            b = parents[b]
        if a == b:
            continue
        for column in range(TOP):
            shapes[count, column] = shapes[a, column] + shapes[b, column]
        fits = parents[a] == 0 and parents[b] == 0
        for axis in range(2):
            low = min(shapes[a, TOP + axis], shapes[b, TOP + axis])
            high = max(shapes[a, BOTTOM + axis], shapes[b, BOTTOM + axis])
            shapes[count, TOP + axis], shapes[count, BOTTOM + axis] = low, high
            fits &= high - low <= max_extent
        parents[a] = parents[b] = count if fits else -1
        count += fits
    return count
