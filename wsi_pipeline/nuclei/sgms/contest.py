"""Overlapping hypotheses compete for pixels, and the best fit wins (Zhou et al., section 2.4).

Picking winners one after another would let a choice travel along a chain of touching nuclei. Here
a hypothesis depends only on those that overlap it, whether or not they win in the end.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel, subkernel
from wsi_pipeline.nuclei.shapes import BOTTOM, LEFT, RIGHT, TOP
from wsi_pipeline.nuclei.watershed import Groups

MAX_OVERLAP = 0.3
"""A hypothesis loses if better ones cover more than this share of it."""
RAYS = 32
"""The points of an outline."""

_FAR = np.float32(1e6)
_BITS_BELOW = np.array([2**bit - 1 for bit in range(65)], np.uint64)
_OTHER, _OWN, _SEEN, _KEPT, _WALL = np.arange(5)


class Spans(NamedTuple):
    """Shapes as one run of pixels on each row: ``runs[starts[i]:starts[i + 1]]`` for shape i."""

    starts: NDArray[np.int64]
    runs: NDArray[np.int32]
    """Rows of (row, first column, column after the last). A run may be empty."""


def outline_spans(
    outlines: NDArray[np.float32], frames: NDArray[np.int32], *, growth_px: float
) -> Spans:
    """The pixels in outlines (n, 2, RAYS), which are grown in place and cut to their frames.

    Rows of ``frames`` (n, 6) are anchors, then the least and the greatest offsets from them.
    """
    tops, starts = np.empty(len(outlines), np.int64), np.zeros(len(outlines) + 1, np.int64)
    _grow(outlines, frames, np.float32(growth_px), tops, starts)
    spans = Spans(starts, np.empty((starts[-1], 3), np.int32))
    _scan_outlines(outlines, frames, tops, np.empty(2 * RAYS, np.float32), *spans)
    return spans


def group_spans(groups: Groups, rows: NDArray[np.int64]) -> Spans:
    """The pixels of watershed groups, less the border that the signal has."""
    shapes = groups.shapes[rows]
    starts = np.concatenate([[0], np.cumsum(shapes[:, BOTTOM] - shapes[:, TOP])])
    spans = Spans(starts, np.empty((starts[-1], 3), np.int32))
    _scan_groups(groups.basins, groups.parents, rows, shapes[:, [TOP, LEFT, RIGHT]].copy(), *spans)
    return spans


def paint_winners(
    spans: Spans, anchors: NDArray[np.int32], shape: tuple[int, int], *, radius_px: int
) -> NDArray[np.int32]:
    """Label i + 1 on what is left of shape i, the best first: one 4-connected piece, no holes."""
    labels = np.zeros(shape, np.int32)
    marked, covered = np.zeros((2, shape[1] // 64 + 1, shape[0]), np.uint64)
    room = (2 * radius_px + 5) ** 2
    _paint(*spans, anchors, radius_px, marked, covered, np.empty((2, room), np.int32), labels)
    return labels


@kernel
def _grow(
    outlines: NDArray[np.float32],
    frames: NDArray[np.int32],
    growth: np.float32,
    tops: NDArray[np.int64],
    starts: NDArray[np.int64],
) -> None:
    """Move each point away from the one opposite, and note the rows that the outline spans."""
    half = RAYS // 2
    for index in range(len(outlines)):
        y, x = outlines[index, 0], outlines[index, 1]
        low = high = y[0]
        for ray in range(half):
            down, across = y[ray] - y[ray + half], x[ray] - x[ray + half]
            share = growth / np.sqrt(down * down + across * across + np.float32(1e-6))
            y[ray], y[ray + half] = y[ray] + share * down, y[ray + half] - share * down
            x[ray], x[ray + half] = x[ray] + share * across, x[ray + half] - share * across
            low, high = min(low, min(y[ray], y[ray + half])), max(high, max(y[ray], y[ray + half]))
        tops[index] = max(int(np.ceil(low)), frames[index, 2])
        height = min(int(np.ceil(high)), frames[index, 4] + 1) - tops[index]
        starts[index + 1] = starts[index] + max(height, 0)


@kernel
def _scan_outlines(
    outlines: NDArray[np.float32],
    frames: NDArray[np.int32],
    tops: NDArray[np.int64],
    sides: NDArray[np.float32],
    starts: NDArray[np.int64],
    runs: NDArray[np.int32],
) -> None:
    """Find, on each row, the pixels between an outline's first and last crossing.

    ``sides`` holds the row at which each side starts, and then each side's slope.
    """
    for index in range(len(outlines)):
        for ray in range(RAYS):
            y, x = outlines[index, 0, ray], outlines[index, 1, ray]
            sides[ray] = outlines[index, 0, ray - 1]
            sides[RAYS + ray] = (outlines[index, 1, ray - 1] - x) / (sides[ray] - y)
        least, greatest, column = frames[index, 3], frames[index, 5], frames[index, 1]
        for run in range(starts[index], starts[index + 1]):
            row = tops[index] + run - starts[index]
            first, last, level = np.int32(greatest + 1), np.int32(least - 1), np.float32(row)
            for ray in range(RAYS):
                y = outlines[index, 0, ray]
                at = outlines[index, 1, ray] + sides[RAYS + ray] * (level - y)
                crosses = (y <= level) != (sides[ray] <= level)
                first = min(first, np.int32(np.ceil(at if crosses else _FAR)))
                last = max(last, np.int32(np.floor(at if crosses else -_FAR)))
            start = min(max(first, least), greatest)
            after = max(min(last, greatest) + 1, start) if first <= greatest else start
            runs[run, 0], runs[run, 1] = frames[index, 0] + row, column + start
            runs[run, 2] = column + after


@kernel
def _scan_groups(
    basins: NDArray[np.int32],
    parents: NDArray[np.int64],
    groups: NDArray[np.int64],
    boxes: NDArray[np.int64],
    starts: NDArray[np.int64],
    runs: NDArray[np.int32],
) -> None:
    for index in range(len(groups)):
        for run in range(starts[index], starts[index + 1]):
            row, first, after = boxes[index, 0] + run - starts[index], boxes[index, 2], 0
            for column in range(boxes[index, 1], boxes[index, 2]):
                group = np.int64(basins[row, column])
                while 0 < group < groups[index]:
                    group = parents[group]
                if group == groups[index]:
                    first, after = min(first, column), column + 1
            runs[run, 0], runs[run, 1], runs[run, 2] = row - 1, first - 1, max(after, first) - 1


@kernel
def _paint(
    starts: NDArray[np.int64],
    runs: NDArray[np.int32],
    anchors: NDArray[np.int32],
    small: int,
    marked: NDArray[np.uint64],
    covered: NDArray[np.uint64],
    scratch: NDArray[np.int32],
    labels: NDArray[np.int32],
) -> None:
    """A small shape that holds the anchor of a better one is a wrong merge, and covers nothing.

    ``marked`` and ``covered`` have a bit for each pixel, by word of 64 columns and by row.
    """
    for index in range(len(anchors)):
        top, bottom, y, x = starts[index], starts[index + 1], anchors[index, 0], anchors[index, 1]
        area = lost = marks = breaks = 0
        left, right, is_anchored = labels.shape[1], -labels.shape[1], False
        for run in range(top, bottom):
            first, after = runs[run, 1], runs[run, 2]
            area += after - first
            left, right = min(left, first), max(right, after)
            is_anchored |= (runs[run, 0] == y) & (first <= x) & (x < after)
            breaks += run > top and max(first, runs[run - 1, 1]) >= min(after, runs[run - 1, 2])
        words = range(left // 64, (right + 63) // 64)
        for run in range(top, bottom):
            for word in words:
                bits = _bits(runs[run, 1], runs[run, 2], word)
                marks += (bits & marked[word, runs[run, 0]]) != 0
                lost += _count(bits & covered[word, runs[run, 0]])
        if is_anchored:
            marked[x // 64, y] |= _bits(x, x + 1, x // 64)
        if area == 0 or (marks > 0 and max(bottom - top, right - left) <= small):
            continue
        if lost == 0 and breaks == 0:
            for run in range(top, bottom):
                for column in range(np.uint32(runs[run, 1]), np.uint32(runs[run, 2])):
                    labels[runs[run, 0], column] = index + 1
        elif lost <= MAX_OVERLAP * area:
            _paint_largest_piece(runs[top:bottom], left, right, covered, scratch, index + 1, labels)
        for run in range(top, bottom):
            for word in words:
                covered[word, runs[run, 0]] |= _bits(runs[run, 1], runs[run, 2], word)


@subkernel
def _bits(first: int, after: int, word: int) -> np.uint64:
    """The bits that a run of columns has in a word."""
    low, high = min(max(first - 64 * word, 0), 64), min(max(after - 64 * word, 0), 64)
    return _BITS_BELOW[high] ^ _BITS_BELOW[low]


@subkernel
def _count(bits: np.uint64) -> int:
    """The number of set bits. LLVM knows this formula, and uses one instruction where it can."""
    ones = np.uint64(0x0101010101010101)
    bits -= bits >> np.uint64(1) & ones * np.uint64(0x55)
    bits = (bits & ones * np.uint64(0x33)) + (bits >> np.uint64(2) & ones * np.uint64(0x33))
    bits = bits + (bits >> np.uint64(4)) & ones * np.uint64(0x0F)
    return int(np.int64(bits * ones >> np.uint64(56)))


@subkernel
def _paint_largest_piece(
    runs: NDArray[np.int32],
    left: int,
    right: int,
    covered: NDArray[np.uint64],
    scratch: NDArray[np.int32],
    label: int,
    labels: NDArray[np.int32],
) -> None:
    """Paint the largest uncovered piece of a shape, and whatever that piece surrounds."""
    box, width, height = scratch[0], right - left + 4, len(runs) + 4
    for y in range(height):
        for x in range(width):
            box[y * width + x] = _OTHER if 0 < y < height - 1 and 0 < x < width - 1 else _WALL
    for y in range(len(runs)):
        for column in range(runs[y, 1], runs[y, 2]):
            is_free = not covered[column // 64, runs[y, 0]] >> column % 64 & 1
            box[(y + 2) * width + column - left + 2] = is_free
    most, best = 0, width
    for at in range(height * width):
        if box[at] == _OWN:
            size = _flood(scratch, at, width, _OWN, _SEEN)
            if size > most:
                most, best = size, at
    _flood(scratch, best, width, _SEEN, _KEPT)
    for at in range(height * width):
        box[at] = _OTHER if box[at] == _SEEN else box[at]
    _flood(scratch, width + 1, width, _OTHER, _WALL)
    for y in range(len(runs)):
        for column in range(runs[y, 1], runs[y, 2]):
            if box[(y + 2) * width + column - left + 2] != _WALL:
                labels[runs[y, 0], column] = label


@subkernel
def _flood(scratch: NDArray[np.int32], start: int, width: int, old: np.int64, new: np.int64) -> int:
    """Change the 4-connected piece of ``old`` at ``start`` to ``new``, and return its size."""
    box, queue = scratch[0], scratch[1]
    box[start], queue[0], size, done = new, start, 1, 0
    while done < size:
        for step in (-1, 1, -width, width):
            at = queue[done] + step
            if box[at] == old:
                box[at], queue[size] = new, at
                size += 1
        done += 1
    return size
