"""Every way in which the rows and columns that were found could lie on the map.

A way costs one for each oddity that it must assume: a core on an empty position, a row that is
lost or mostly so, a gap between sectors that the map lacks, or the reverse.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MARGIN = 2
"""Unless every other way assumes this many more oddities, the best is not certain."""
OFF_MAP = -1

_GAP_STEPS = 1.35
_MOST_LINES_OFF_MAP = 3
_MOST_MARKERS = 3
"""In a line beside the map: cores that labs add to tell which way up the array is."""
_BEAM = 150


class Axis(NamedTuple):
    """One way to lay the found lines of one direction on the map's."""

    cost: float
    lines: tuple[int, ...]
    """For each found line, the map's. Those below 0, and past the last, are beside the map."""


class Way(NamedTuple):
    cost: float
    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    """The map's line for each found one, or `OFF_MAP`."""
    on_empty: int
    """How many cores it puts on empty positions."""

    def positions(self, table: NDArray[np.intp]) -> NDArray[np.intp]:
        """For each found row and column, the entry of ``table`` that it gets, or `OFF_MAP`."""
        padded = np.pad(table, (0, 1), constant_values=OFF_MAP)
        return padded[np.ix_(self.rows, self.columns)]


def list_ways(
    present: NDArray[np.bool_],
    found: Sequence[NDArray[np.float64]],
    filled: NDArray[np.bool_],
    pins: Sequence[tuple[NDArray[np.intp], NDArray[np.intp]]] = (),
) -> list[Way]:
    """The likeliest ways, best first.

    Args:
        present: Whether there is a core in each found row and column.
        found: Where those rows lie, and where the columns do.
        filled: Whether the map has a core in each of its own.
        pins: Pairs of a found row and column, and the map's that it is known to be.
    """
    axes = []
    for axis in (0, 1):
        own = {int(place[axis]): int(known[axis]) for place, known in pins}
        counts, expected = present.sum(axis=1 - axis), filled.sum(axis=1 - axis)
        axes.append(list(_lay_lines(found[axis], counts, expected, own)))
    if not all(axes):
        return []
    rows, columns = (np.array([one.lines for one in axis]) for axis in axes)
    is_empty = np.pad(~filled, (0, 1))
    clashes = np.zeros((len(rows), len(columns)), int)
    for row, column in np.argwhere(present):
        clashes += is_empty[np.ix_(rows[:, row], columns[:, column])]
    costs = clashes + np.add.outer(*([one.cost for one in axis] for axis in axes))
    best = np.unravel_index(np.argsort(costs, axis=None, kind="stable")[:_BEAM], costs.shape)
    return [
        Way(float(costs[one, other]), rows[one], columns[other], int(clashes[one, other]))
        for one, other in zip(*best, strict=True)
    ]


def _lay_lines(
    found: NDArray[np.float64],
    counts: NDArray[np.int64],
    expected: NDArray[np.int64],
    pins: dict[int, int],
) -> Iterator[Axis]:
    """``counts`` and ``expected`` are the cores in each found line, and in each of the map's."""
    used = np.flatnonzero(expected)  # Blank lines only say where a gap may be.
    size, longest = len(used), int(expected.max())

    def arrive(index: int, line: int) -> float:
        is_on_map = 0 <= line < size
        if index in pins and not (is_on_map and used[line] == pins[index]):
            return np.inf
        if is_on_map:
            return float(expected[used[line]] >= max(5, 4 * counts[index]))
        are_markers = counts[index] <= min(_MOST_MARKERS, max(longest // 3, 1))
        return 0.5 + counts[index] / 2 if are_markers or pins else np.inf

    def lost(first: int, last: int) -> int:
        return max(min(last, size) - max(first, 0), 0)

    def cross(before: int, line: int, distance: float) -> float:
        if before < 0 or line >= size:
            return lost(before + 1, line)
        blank_lines = used[line] - used[before] - (line - before)
        has_gap = distance - (line - before - 1) > _GAP_STEPS
        return lost(before + 1, line) + (has_gap != (blank_lines > 0))

    beam = [Axis(lost(0, n) + arrive(0, n), (n,)) for n in range(-_MOST_LINES_OFF_MAP, size)]
    for index, distance in enumerate(np.diff(found), 1):
        longer = [
            Axis(cost + cross(lines[-1], line, distance) + arrive(index, line), (*lines, line))
            for cost, lines in beam
            for line in range(lines[-1] + 1, lines[-1] + max(int(distance + 0.3), 1) + 1)
        ]
        beam = sorted(one for one in longer if one.cost < np.inf)[:_BEAM]
    for cost, lines in beam:
        own = tuple(int(used[line]) if 0 <= line < size else OFF_MAP for line in lines)
        if cost < np.inf and max(own) != OFF_MAP:
            yield Axis(cost + lost(lines[-1] + 1, size), own)
