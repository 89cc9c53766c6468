"""Where each nucleus of a label image lies, and its pixels cut out as a small mask."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel


class Extents(NamedTuple):
    """Arrays indexed by label. Unused labels, and the background, have an area of 0."""

    area: NDArray[np.int64]
    row_sum: NDArray[np.int64]
    column_sum: NDArray[np.int64]
    box: NDArray[np.int64]
    """Shape (labels, 4): top, left, bottom, right, the last two exclusive."""


class Masks(NamedTuple):
    """The masks of some nuclei, one after another. Each is its box with a border of one 0."""

    pixels: NDArray[np.uint8]
    starts: NDArray[np.int64]
    """Mask i is ``pixels[starts[i] : starts[i + 1]]``, row by row."""
    box: NDArray[np.int64]


def find_centroids(labels: NDArray[np.int32]) -> Extents:
    """Pixel count, sums of row and column indices, and box of every label."""
    labels = np.require(labels, np.int32, ["C", "W"])
    size = int(labels.max(initial=0)) + 1
    sums, box = np.zeros((3, size), np.int64), np.zeros((size, 4), np.int64)
    _add_runs(labels, sums, box)
    return Extents(sums[0], sums[1], sums[2], box)


def cut_masks(labels: NDArray[np.int32], ids: NDArray[np.int64], box: NDArray[np.int64]) -> Masks:
    """The masks of the labels ``ids``, given their boxes."""
    starts = np.append(0, np.cumsum(np.prod(box[:, 2:] - box[:, :2] + 2, axis=1)))
    masks = Masks(np.zeros(starts[-1], np.uint8), starts, box)
    _fill_masks(labels, ids, *masks)
    return masks


@kernel
def _add_runs(labels: NDArray[np.int32], sums: NDArray[np.int64], box: NDArray[np.int64]) -> None:
    """The ends of a row's runs are listed first, which spares a branch on every pixel."""
    width = labels.shape[1]
    ends = np.empty(width + 1, np.int64)
    for row in range(labels.shape[0] if width else 0):
        line, count = labels[row], np.uint64(0)
        for column in range(width - 1):
            ends[count] = column + 1
            count += np.uint64(line[column] != line[column + 1])
        ends[count], start = width, 0
        for run in range(count + np.uint64(1)):
            end, label = ends[run], line[start]
            if label > 0:
                if sums[0, label] == 0:
                    box[label, 0], box[label, 1] = row, start
                box[label, 1] = min(box[label, 1], start)
                box[label, 2] = row + 1
                box[label, 3] = max(box[label, 3], end)
                sums[0, label] += end - start
                sums[1, label] += (end - start) * row
                sums[2, label] += (end - start) * (start + end - 1) // 2
            start = end


@kernel
def _fill_masks(
    labels: NDArray[np.int32],
    ids: NDArray[np.int64],
    pixels: NDArray[np.uint8],
    starts: NDArray[np.int64],
    box: NDArray[np.int64],
) -> None:
    for index in range(len(ids)):
        label, left, width = ids[index], box[index, 1], box[index, 3] - box[index, 1]
        at = starts[index] + 1
        for row in range(box[index, 0], box[index, 2]):
            at += width + 2
            for column in range(width):
                pixels[np.uintp(at + column)] = labels[row, np.uintp(left + column)] == label
