"""Each nucleus's neighbours: the distance to the nearest, and sums over those within a radius."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.measure.settings import NEIGHBOUR_REACH_UM

UNITS_PER_UM = 100
"""Positions are integers, so that distances do not depend on how nuclei are batched."""


class Neighbours(NamedTuple):
    """Positions sorted into square buckets, row by row, so that neighbours lie in few runs."""

    x: NDArray[np.int64]
    y: NDArray[np.int64]
    starts: NDArray[np.int64]
    side: int
    rows: int
    columns: int
    order: NDArray[np.intp]
    """Which of the given positions each sorted one is."""

    @classmethod
    def of(cls, positions_um: NDArray[np.float64]) -> Self:
        """Index one or more positions (2, n), given as x and y."""
        points = np.rint(positions_um * UNITS_PER_UM).astype(np.int64)
        points -= points.min(axis=1, keepdims=True)
        total, extent = points.shape[1], points.max(axis=1) + 1
        side = int(max(np.sqrt(extent.prod() / total), extent.max() / total)) + 1
        columns, rows = (int(length) // side + 1 for length in extent)
        bucket = points[1] // side * columns + points[0] // side
        order = np.argsort(bucket)
        starts = np.concatenate([[0], np.bincount(bucket, minlength=rows * columns).cumsum()])
        return cls(points[0, order], points[1, order], starts, side, rows, columns, order)

    def nearest_um(self) -> NDArray[np.float64]:
        """For each position, the distance to the nearest other, up to ``NEIGHBOUR_REACH_UM``."""
        squared = np.empty(len(self.x), np.int64)
        _find_nearest(*self, NEIGHBOUR_REACH_UM * UNITS_PER_UM, squared)
        return np.sqrt(squared) / UNITS_PER_UM

    def sums(self, values: NDArray[np.uint8], radius_um: float) -> NDArray[np.int32]:
        """For each position, the sums of ``values`` (n, k) over the others within a radius."""
        sums = np.zeros(values.shape, np.int32)
        _add_within(*self, round(radius_um * UNITS_PER_UM), values[self.order], sums)
        return sums


@kernel
def _find_nearest(
    x: NDArray[np.int64],
    y: NDArray[np.int64],
    starts: NDArray[np.int64],
    side: int,
    rows: int,
    columns: int,
    order: NDArray[np.intp],
    reach: int,
    squared: NDArray[np.int64],
) -> None:
    """Widen a square of buckets round each point until it must hold the nearest neighbour."""
    for point in range(len(x)):
        row, column, best, rings = y[point] // side, x[point] // side, reach * reach, 0
        while rings == 0 or ((rings * side) ** 2 < best and rings < max(rows, columns)):
            rings += 1
            first, last = max(column - rings, 0), min(column + rings + 1, columns)
            for line in range(max(row - rings, 0), min(row + rings + 1, rows)):
                for other in range(starts[line * columns + first], starts[line * columns + last]):
                    if other != point:
                        best = min(best, (x[other] - x[point]) ** 2 + (y[other] - y[point]) ** 2)
        squared[order[point]] = best


@kernel
def _add_within(
    x: NDArray[np.int64],
    y: NDArray[np.int64],
    starts: NDArray[np.int64],
    side: int,
    rows: int,
    columns: int,
    order: NDArray[np.intp],
    radius: int,
    values: NDArray[np.uint8],
    sums: NDArray[np.int32],
) -> None:
    for point in range(len(x)):
        total = sums[order[point]]
        first = max((x[point] - radius) // side, 0)
        last = min((x[point] + radius) // side + 1, columns)
        for line in range(
            max((y[point] - radius) // side, 0), min((y[point] + radius) // side + 1, rows)
        ):
            for other in range(starts[line * columns + first], starts[line * columns + last]):
                distance = (x[other] - x[point]) ** 2 + (y[other] - y[point]) ** 2
                if distance <= radius * radius and other != point:
                    for at in range(len(total)):
                        total[at] += values[other, at]
