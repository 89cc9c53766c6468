"""The distance from each nucleus to its nearest neighbour."""

from collections.abc import Iterable

import numpy as np

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.measure.settings import NEIGHBOUR_REACH_UM

UNITS_PER_UM = 100
"""Positions are integers, so that distances do not depend on how nuclei are batched."""

REACH = NEIGHBOUR_REACH_UM * UNITS_PER_UM


def nearest_neighbours_um(own_um: np.ndarray, others_um: Iterable[np.ndarray]) -> np.ndarray:
    """For each of some positions (2, n), the distance to the nearest other among all of them."""
    own = np.rint(own_um * UNITS_PER_UM).astype(np.int64)
    low, high = own.min(axis=1, keepdims=True) - REACH, own.max(axis=1, keepdims=True) + REACH
    near = [np.empty((2, 0), np.int64)]
    for others in others_um:
        points = np.rint(others * UNITS_PER_UM).astype(np.int64)
        near.append(points.compress(((points >= low) & (points <= high)).all(axis=0), axis=1))
    return nearest_distances_um(own, np.concatenate(near, axis=1))


def nearest_distances_um(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of ``points``, the distance to the nearest other of ``points`` and ``others``.

    Both are integer arrays of shape (2, n), in `UNITS_PER_UM`.
    """
    both = np.concatenate([points, others], axis=1, dtype=np.int64)
    both -= both.min(axis=1, keepdims=True)
    total = both.shape[1]
    extent = both.max(axis=1) + 1
    side = int(max(np.sqrt(extent.prod() / total), extent.max() / total)) + 1
    columns, rows = (int(length) // side + 1 for length in extent)
    bucket = both[1] // side * columns + both[0] // side
    order = np.argsort(bucket)
    starts = np.concatenate([[0], np.bincount(bucket, minlength=rows * columns).cumsum()])
    squared = np.empty(total, np.int64)
    _search(both[0, order], both[1, order], starts, side, rows, columns, squared)
    distances = np.empty(total)
    distances[order] = np.sqrt(squared) / UNITS_PER_UM
    return distances[: points.shape[1]]


@kernel
def _search(
    x: np.ndarray,
    y: np.ndarray,
    starts: np.ndarray,
    side: int,
    rows: int,
    columns: int,
    squared: np.ndarray,
) -> None:
    """Widen a square of grid buckets round each point until it must hold the nearest neighbour.

    The points are sorted by bucket, so a run of buckets in one row is a run of points.
    """
    for point in range(len(x)):
        row, column = y[point] // side, x[point] // side
        best = REACH * REACH
        radius = 1
        while True:
            left, right = max(column - radius, 0), min(column + radius + 1, columns)
            for line in range(max(row - radius, 0), min(row + radius + 1, rows)):
                for other in range(starts[line * columns + left], starts[line * columns + right]):
                    across, down = x[other] - x[point], y[other] - y[point]
                    if other != point:
                        best = min(best, across * across + down * down)
            if best <= radius * side * radius * side:
                break
            radius *= 2
        squared[point] = best
