"""The moments and the bounding box of each label of an image, as exact integers."""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel

AREA, SUM_Y, SUM_X, SUM_YY, SUM_XY, SUM_XX, TOP, LEFT, BOTTOM, RIGHT = range(10)
"""The columns of a table of shapes: the moments, which add up, and the half-open bounding box."""


def sum_shapes(labels: NDArray[np.int32], count: int) -> NDArray[np.int64]:
    """A table of ``count`` shapes, by label. Unused labels and the background have no area."""
    shapes = np.zeros((count, RIGHT + 1), np.int64)
    shapes[:, TOP : LEFT + 1] = max(labels.shape)
    _add_runs(labels, np.empty(labels.shape[1] + 1, np.int64), shapes)
    return shapes


@kernel
def _add_runs(
    labels: NDArray[np.int32], ends: NDArray[np.int64], shapes: NDArray[np.int64]
) -> None:
    """The ends of a row's runs are listed first, which spares a branch on every pixel."""
    rows, columns = labels.shape
    for y in range(rows if columns else 0):
        count = 0
        for x in range(columns - 1):
            ends[np.uint64(count)] = x + 1
            count += labels[y, x] != labels[y, x + 1]
        ends[count], right = columns, 0
        for run in range(count + 1):
            left, right = right, ends[run]
            label, size = labels[y, left], right - left
            if label:
                sum_x = (left + right - 1) * size // 2
                shapes[label, AREA] += size
                shapes[label, SUM_Y] += size * y
                shapes[label, SUM_X] += sum_x
                shapes[label, SUM_YY] += size * y * y
                shapes[label, SUM_XY] += sum_x * y
                shapes[label, SUM_XX] += (
                    size * left * (right - 1) + (size - 1) * size * (2 * size - 1) // 6
                )
                shapes[label, TOP] = min(shapes[label, TOP], y)
                shapes[label, LEFT] = min(shapes[label, LEFT], left)
                shapes[label, BOTTOM] = y + 1
                shapes[label, RIGHT] = max(shapes[label, RIGHT], right)
