"""The ways in which the rows and columns that were found could lie on the map.

Each way is charged for the oddities that it must assume: a core on an empty position, a line that
is lost or mostly so, a gap between sectors that the map lacks, or the reverse. Tissue beside the
array is no oddity, so a line of a few cores never proves where the array ends.
"""

from collections.abc import Iterator, Sequence
from heapq import nsmallest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MARGIN = 1.75
"""Unless every other way assumes this many more oddities, the best is not certain."""
OFF_MAP = -1
GAP_STEPS = 1.35
"""Lines further apart than this have a gap between them."""

_MOST_MARKERS = 3
"""The cores that a lab may set in one line beside the array, to tell which way up it is."""
_MARKERS, _ODD_GAP = 1 / 16, 1.25
"""Costs that break ties. A few cores are the map's where it expects them, but not beyond a gap."""
_BEAM = 150


class Found(NamedTuple):
    """The array on the scan, by its own rows and columns."""

    cores: NDArray[np.float64]
    """1 where there is a whole core, and a quarter for a scrap."""
    places: NDArray[np.float64]
    """Where each whole core lies (rows, columns, 2), in steps down and across, or NaN."""
    errors: NDArray[np.float64]
    """How far damage may have moved each core's centre, in steps."""
    lines: tuple[NDArray[np.float64], NDArray[np.float64]]
    centres_px: NDArray[np.float64]
    """The centres' x and y, of shape (rows, columns, 2)."""
    reach_px: float
    """About half the way from a core to the next."""

    @property
    def present(self) -> NDArray[np.bool_]:
        return self.cores > 0


class Axis(NamedTuple):
    """One way to lay the found lines of one direction on the map's."""

    cost: float
    odd_gaps: int
    lines: tuple[int, ...]
    """The map's line for each found one, or `OFF_MAP`."""


class Way(NamedTuple):
    """One way to lay the found rows and columns on the map's."""

    cost: float
    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    """The map's line for each found one, or `OFF_MAP`."""
    on_empty: float
    """How many cores it puts on empty positions."""
    odd_gaps: int
    """How many gaps only the map has, or only the scan."""

    def positions(self, table: NDArray[np.intp]) -> NDArray[np.intp]:
        """For each found row and column, the entry of ``table`` that it gets, or `OFF_MAP`."""
        padded = np.pad(table, (0, 1), constant_values=OFF_MAP)
        return padded[np.ix_(self.rows, self.columns)]


def sectors_of(lines: NDArray[np.float64]) -> NDArray[np.int64]:
    """For each of the ascending lines, how many gaps lie before it."""
    return np.cumsum(np.diff(lines, prepend=lines[0]) > GAP_STEPS)


def is_within(marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which lines lie from the first that is marked to the last."""
    return np.maximum.accumulate(marked) & np.maximum.accumulate(marked[::-1])[::-1]


def list_ways(
    found: Found,
    filled: NDArray[np.bool_],
    pins: Sequence[tuple[NDArray[np.intp], NDArray[np.intp]]] = (),
) -> list[Way]:
    """The likeliest ways, best first.

    Args:
        found: The array on the scan.
        filled: Whether the map has a core in each of its own rows and columns.
        pins: Pairs of a found row and column, and the map's that it is known to be.
    """
    axes, cores = [], found.cores
    for axis in (0, 1):
        own = {int(place[axis]): int(known[axis]) for place, known in pins}
        if any(own[place[axis]] != known[axis] for place, known in pins):
            return []  # One line of the scan cannot be two of the map.
        counts, expected = (cores == 1).sum(axis=1 - axis), filled.sum(axis=1 - axis)
        axes.append(list(_lay_lines(found.lines[axis], counts, expected, own)))
    if not all(axes):
        return []
    rows, columns = (np.array([one.lines for one in axis]) for axis in axes)
    is_empty = np.pad(~filled, (0, 1))
    clashes = np.zeros((len(rows), len(columns)))
    for row, column in np.argwhere(cores):
        clashes += cores[row, column] * is_empty[np.ix_(rows[:, row], columns[:, column])]
    costs = clashes + np.add.outer(*([one.cost for one in axis] for axis in axes))
    gaps = np.add.outer(*([one.odd_gaps for one in axis] for axis in axes))
    best = np.unravel_index(np.argsort(costs, axis=None, kind="stable")[:_BEAM], costs.shape)
    return [
        Way(float(costs[at]), rows[at[0]], columns[at[1]], float(clashes[at]), int(gaps[at]))
        for at in zip(*best, strict=True)
    ]


def _lay_lines(
    found: NDArray[np.float64],
    counts: NDArray[np.int64],
    expected: NDArray[np.int64],
    pins: dict[int, int],
) -> Iterator[Axis]:
    """``counts`` and ``expected`` are the cores in each found line, and in each of the map's."""
    used = np.flatnonzero(expected).tolist()  # Blank lines only say where a gap may be.
    off_map = _costs_off_map(found, counts, int(expected.max()), is_pinned=bool(pins))

    # With each way go its last found line that is on the map, and that line's place in `used`.
    def extend(way: Axis, last: int, before: int, index: int) -> Iterator[tuple[Axis, int, int]]:
        if index not in pins and off_map[index] < np.inf:
            yield Axis(way.cost + off_map[index], way.odd_gaps, (*way.lines, OFF_MAP)), last, before
        distance = found[index] - found[last]
        room = len(used) if last < 0 else max(int(distance + 0.3), 1)
        for at, line in enumerate(used[before + 1 :][:room], before + 1):
            lost, is_odd = at - before - 1, False
            cost = way.cost + lost + int(expected[line] >= max(5, 4 * counts[index]))
            if last >= 0:
                is_odd = (distance - lost > GAP_STEPS) != (line - used[before] > at - before)
                cost += _ODD_GAP * is_odd + index - last - 1  # Strays within the array are odd.
            if pins.get(index, line) == line:
                yield Axis(cost, way.odd_gaps + is_odd, (*way.lines, line)), index, at

    def least_cost(entry: tuple[Axis, int, int]) -> float:
        """A way's cost, with the lines that it must lose because too few found ones are left."""
        way, _, before = entry
        return way.cost + max(len(used) - 1 - before - (len(found) - len(way.lines)), 0)

    beam = [(Axis(0, 0, ()), -1, -1)]
    for index in range(len(found)):
        beam = nsmallest(_BEAM, (one for way in beam for one in extend(*way, index)), least_cost)
    for way, last, before in beam:
        if last >= 0:
            yield way._replace(cost=way.cost + len(used) - 1 - before)


def _costs_off_map(
    found: NDArray[np.float64], counts: NDArray[np.int64], longest: int, *, is_pinned: bool
) -> NDArray[np.float64]:
    """What it costs to assume of each found line that the map does not have it."""
    is_few = counts <= min(_MOST_MARKERS, (longest - 1) // 2 or longest - 1)
    groups = sectors_of(found)
    # One or two full lines that lie apart from the rest may be controls.
    is_apart = (np.bincount(groups, ~is_few)[groups] <= 2) & groups.any()
    return np.select([is_few, is_apart, is_pinned], [_MARKERS, 1, 1 + counts / 2], np.inf)
