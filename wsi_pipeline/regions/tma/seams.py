"""Parts of an array that may have slipped so far that each core is read as its neighbour.

A slip of 0.8 steps down looks like one of 0.2 up. So the cores' shifts from their lines are fitted
with a smooth bend, and a part is sought that jumps out of it and would fit the map one step back.
Evidence is counted in the logarithm of the odds. The text speaks of columns that have slipped down,
and the other three directions are views of the same arrays.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.special import log_ndtr

from wsi_pipeline.regions.tma.lattice import bend_shapes
from wsi_pipeline.regions.tma.matching import GAP_STEPS, Found, is_within, sectors_of

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_BENDS = ((4, 0.12), (2, 0.025))
"""The width and the usual height of a section's wide bends and of its narrow ones, in steps."""
_LINE_STEPS = _LEAST_SCATTER_STEPS = 0.02
"""The usual shift of a whole line along itself, and the least that is assumed of each core."""
_LEAST_JUMP_STEPS = 0.1
"""A slip that is nearer than this to a whole step cannot be told from none."""
_FAR_STEPS = 0.4
"""A core this far from where all the others put it is in doubt, whatever the map says."""
_PLACED, _MOST_OF_A_CORE = 5, 3.5
"""The evidence of a core that the move puts on the map, and the most of one that is out of line."""
_ACROSS_GAP, _TORN_OUT, _LEFT_BEHIND = -2, -3, -6
"""The evidence of a core that must cross a gap, and of a column's foot or head that moves alone."""
_STRAIGHT_ON = 1 / 3
"""How much of the last two counts for a tear that goes straight on from the column before."""
_DOUBT = 2.6
"""A part with more evidence than this is asked about. Few whole arrays have one."""
_BEAM = 50


class _Sums(NamedTuple):
    """What a part's evidence is made from. Each adds up over the part's places."""

    prior: Floats
    """The evidence of the map, and of the part's shape."""
    cores: Floats
    misfit: Floats
    weight: Floats
    explained: Floats
    """On a last axis, the terms whose squares add up to the weight that bends can explain."""

    def evidence(self) -> Floats:
        """How much likelier a slip of less than a step is than none."""
        error = np.maximum(self.weight - (self.explained**2).sum(axis=-1), 1) ** -0.5
        jump = -self.misfit * error**2
        of_slip = log_ndtr((jump - _LEAST_JUMP_STEPS) / error)
        of_none = np.log(np.maximum(0.4 / error, 1)) - (jump / error) ** 2 / 2
        return self.prior + np.minimum(of_slip - of_none, _MOST_OF_A_CORE * self.cores)


def slipped_parts(found: Found, filled: Mask) -> Iterator[Mask]:
    """Masks of the whole cores that could be one place off. To ask for more confirms the last.

    Args:
        found: The array on the scan.
        filled: Whether the map has a core in each of its rows and columns.
    """
    confirmed: list[Mask] = []
    placed = filled & (found.cores == 1)
    while True:
        free = placed & ~np.any(confirmed, axis=0)
        parts = (one for axis in (0, 1) for one in _doubts(found, filled, free, confirmed, axis))
        if not (part := max(parts, key=lambda one: one[0], default=None)):
            return
        confirmed.append(part[1] & free)
        yield confirmed[-1]


def _doubts(
    found: Found, filled: Mask, free: Mask, confirmed: list[Mask], axis: int
) -> Iterator[tuple[float, Mask]]:
    """The parts that may have slipped along one axis, each with its evidence and a free core."""
    misfit, weight, explained = _fit(found, confirmed, axis)
    far = np.abs(misfit) > _FAR_STEPS * (weight - (explained**2).sum(axis=-1))
    if (far & free).any():
        yield _DOUBT, far
    sectors = sectors_of(found.lines[1 - axis])
    # A core beside the array may be a marker, but one on no place within it is odd.
    rows, columns = (is_within(one.sum(axis=1) > 0) for one in (filled, filled.T))
    fits = 2.0 * filled - (rows[:, None] & columns)
    for sign in (1, -1):
        places = np.arange(filled.size).reshape(filled.shape).swapaxes(0, axis)[::sign]
        cores = found.cores.flat[places]
        gain = -cores * np.diff(fits.flat[places], axis=0, prepend=0)
        # A sector may be offset by any distance, so only the map can vouch for it.
        for sector in range(sectors[-1] + 1) if sectors[-1] else ():
            own = sectors == sector
            for top in np.flatnonzero(np.append(True, cores[:-1, own].max(axis=1) < 1)):
                part = _mask(filled.shape, places[top:, own])
                if gain[top:, own].sum() >= min(top, 1) and (part & free).any():
                    yield np.inf, part

        is_gap = np.abs(np.diff(found.lines[axis][::sign], prepend=np.nan)) > GAP_STEPS
        prior = _PLACED * gain + _ACROSS_GAP * (is_gap[:, None] & (cores == 1))
        terms: tuple[Floats, ...] = free.astype(np.float64), sign * misfit, weight, explained
        sums = _Sums(prior, *(one.reshape(filled.size, *one.shape[2:])[places] for one in terms))
        for is_head in (False, True):
            evidence, moved = _likeliest(sums, cores == 1, gain, is_head=is_head)
            if evidence > _DOUBT:
                yield evidence, _mask(filled.shape, places[moved])


def _mask(shape: tuple[int, ...], places: NDArray[np.intp]) -> Mask:
    return np.isin(np.arange(np.prod(shape)), places).reshape(shape)


def _fit(found: Found, confirmed: list[Mask], axis: int) -> list[Floats]:
    """The misfit, weight and explained terms of `_Sums` for each place, by weighted least squares.

    The shifts are put down to bends, to each row and column, and to each confirmed part.
    """
    at = np.nonzero(found.cores == 1)
    sites = np.column_stack([lines[own] for lines, own in zip(found.lines, at, strict=True)])
    shifts = found.places[at][:, axis] - sites[:, axis]
    lines = [np.eye(size)[own] for size, own in zip(found.cores.shape, at, strict=True)]
    bends = [height * bend_shapes(sites, axis, width)(sites) for width, height in _BENDS]
    causes = np.column_stack(
        [*bends, lines[axis], _LINE_STEPS * lines[1 - axis], *(one[at] for one in confirmed)]
    )
    shifts, scatter = shifts - shifts.mean(), 2 * _LEAST_SCATTER_STEPS
    for _ in range(3):
        weight = 1 / (scatter**2 + found.errors[at] ** 2)
        weighted = causes.T * weight
        root = np.linalg.cholesky(weighted @ causes + np.eye(len(weighted)))
        explained = solve_triangular(root, weighted, lower=True).T
        misfit = weight * shifts - explained @ (shifts @ explained)
        deviations = np.abs(misfit) / np.sqrt(weight - (explained**2).sum(axis=1))
        scatter = max(scatter * np.sqrt(np.pi / 2) * deviations.mean(), _LEAST_SCATTER_STEPS)
    grids = [np.zeros(found.cores.shape + one.shape[1:]) for one in (misfit, weight, explained)]
    for grid, values in zip(grids, (misfit, weight, explained), strict=True):
        grid[at] = values
    return grids


def _likeliest(sums: _Sums, whole: Mask, gain: Floats, *, is_head: bool) -> tuple[float, Mask]:
    """The evidence and the places of the part that is likeliest to belong one row up.

    A part has the heads or the feet of columns that lie side by side, so a tear may run aslant.
    A foot needs a free place above it, and no column may fit the map worse for the move.
    """
    rows, best = np.arange(len(whole)), (-np.inf, np.zeros_like(whole))
    nothing = np.zeros((1, *whole.shape), bool), [np.zeros((1, *one.shape[2:])) for one in sums]
    parts, totals = nothing
    for column in np.flatnonzero(whole.any(axis=0)):
        own = np.flatnonzero(whole[:, column])[:, None]
        cut = rows <= own[:-1] if is_head else (rows >= own[1:])[np.diff(own[:, 0]) > 1]
        pieces = np.vstack([rows >= 0, cut])
        pieces = pieces[pieces @ gain[:, column] >= 0]
        added = [pieces @ one[:, column] for one in sums]
        grown = _Sums(*(old[:, None] + new for old, new in zip(totals, added, strict=True)))
        is_straight = (parts[:, None, :, column - 1] == pieces).all(axis=-1)
        cuts = ~pieces.all(axis=1) * np.where(is_straight, _STRAIGHT_ON, 1)
        grown.prior[:] += (_LEFT_BEHIND if is_head else _TORN_OUT) * cuts
        # Where the whole array lies is for the matching to say.
        is_part = (grown.cores > 0) & (grown.cores < sums.cores.sum())
        evidence = np.where(is_part, grown.evidence(), -np.inf)
        kept = np.unravel_index(np.argsort(-evidence, None, "stable")[:_BEAM], evidence.shape)
        parts = parts[kept[0]]
        parts[..., column] = pieces[kept[1]]
        if len(parts) and evidence.max() > best[0]:
            best = evidence.max(), parts[0]
        parts = np.concatenate([parts, nothing[0]])
        totals = [np.concatenate([a[kept], b]) for a, b in zip(grown, nothing[1], strict=True)]
    return best
