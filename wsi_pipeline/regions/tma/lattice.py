"""Sorting cores into rows and columns, through tilt and drift, without the help of a map."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from wsi_pipeline.regions.tma.discs import Discs

Points = NDArray[np.float64]
"""Points as distances down and across, of shape (n, 2)."""

ON_A_LINE = 0.33
"""A core this near a row or column, in steps between neighbours, belongs to it."""
_LONGEST_LINK = 3.4
_BEND_STEPS = 2.5
"""About the shortest distance over which a row can bend."""


class Lattice(NamedTuple):
    """Rows and columns that hold at least one whole core."""

    lines: tuple[NDArray[np.float64], NDArray[np.float64]]
    """Where the rows lie and where the columns do, ascending, in steps between neighbours."""
    straighten: Callable[[Points], Points]
    """The function that turns pixels into the coordinates of ``lines``."""
    steps: NDArray[np.float64]
    """The pixels from a core to the next below, and to the next on its right, as (2, 2)."""

    @property
    def skew_deg(self) -> float:
        """How far the rows and the columns are from a right angle."""
        down, across = self.steps / np.hypot(*self.steps.T)[:, None]
        return float(np.degrees(np.arcsin(abs(down @ across))))

    def nearest(self, points: Points) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """The row and column of each point, and its distance from the farther of the two."""
        offsets = [
            np.abs(own[:, None] - lines)
            for own, lines in zip(self.straighten(points).T, self.lines, strict=True)
        ]
        places = np.stack([one.argmin(axis=1) for one in offsets], axis=1)
        return places, np.maximum(*(one.min(axis=1) for one in offsets))

    def pixels(self, straight: Points) -> Points:
        """The inverse of ``straighten``."""
        points = straight @ self.steps
        for _ in range(12):
            points += 0.7 * (straight - self.straighten(points)) @ self.steps
        return points


def fit_lattice(discs: Discs) -> Lattice:
    """The lattice of the whole cores. Scraps have no say, since dirt looks the same."""
    whole = discs.centres[discs.is_whole]
    steps = _steps(whole, discs.diameter)
    inverse = np.linalg.inv(steps)
    bends = [_fit_bend(whole @ inverse, axis) for axis in (0, 1)]

    def straighten(points: Points) -> Points:
        level = points @ inverse
        return level - np.stack([bend(level) for bend in bends], axis=1)

    rows, columns = map(_lines, straighten(whole).T)
    return Lattice((rows, columns), straighten, steps)


def _steps(centres: Points, diameter: float) -> NDArray[np.float64]:
    """The steps to the next core below and to the next on the right, for a tilt of up to 45°."""
    nearest = centres[KDTree(centres).query(centres, [min(len(centres), 2)])[1][:, 0]] - centres
    tilt = np.angle(np.exp(4j * np.arctan2(*nearest.T)).sum()) / 4
    turn = np.array([[np.cos(tilt), np.sin(tilt)], [-np.sin(tilt), np.cos(tilt)]])
    apart = (centres[:, None] - centres).reshape(-1, 2) @ turn
    apart = apart[np.hypot(*apart.T) > 0.8 * diameter]
    found: list[Points] = []
    for axis in (0, 1):
        ahead = apart[np.abs(apart[:, 1 - axis]) < 0.42 * apart[:, axis]]
        ahead = ahead[np.argsort(ahead[:, axis], kind="stable")]
        if len(ahead):
            short = ahead[min(len(centres), len(ahead)) // 8, axis]
            found.append(np.median(ahead[ahead[:, axis] < 1.4 * short], axis=0))
        else:
            found.append(np.full(2, np.nan))
    down, across = found
    if np.isnan(across[0]):  # A single row or column, or a single core.
        down = np.array([1.5 * diameter, 0]) if np.isnan(down[0]) else down
        across = np.array([-down[1], down[0]])
    return np.array([[across[1], -across[0]] if np.isnan(down[0]) else down, across]) @ turn.T


def bend_shapes(points: Points, axis: int, shortest: float) -> Callable[[Points], Points]:
    """The function that gives, at any points, a column for each smooth shift along ``axis``.

    They cover ``points``, and the narrowest is a bump that is about ``shortest`` steps wide.
    """
    low, high = points.min(axis=0), points.max(axis=0)
    spacing = max(shortest, float(np.sqrt(np.prod(high - low) / 200)))
    knots = np.stack(np.meshgrid(*map(np.arange, low - 1, high + spacing, [spacing] * 2)), axis=-1)

    def shapes(at: Points) -> NDArray[np.float64]:
        beside, along = (at - (low + high) / 2).T[[axis, 1 - axis]]
        bumps = np.exp(-((at[:, None] - knots.reshape(-1, 2)) ** 2).sum(axis=2) / spacing**2)
        return np.column_stack([along, along * beside / 10, along**2 / 10, bumps])

    return shapes


def _fit_bend(points: Points, axis: int) -> Callable[[Points], NDArray[np.float64]]:
    """A smooth shift along ``axis`` that makes neighbours in a line lie level with each other."""
    basis = bend_shapes(points, axis, _BEND_STEPS)
    first, second = KDTree(points).query_pairs(_LONGEST_LINK, output_type="ndarray").T
    rise, run = (points[second] - points[first]).T[[axis, 1 - axis]]
    design = basis(points)
    design, weights = design[second] - design[first], np.zeros(design.shape[1])
    # Near neighbours are linked first, and farther ones once the bend between them is known.
    # It starts stiff, or it would follow the first false link and then find more.
    for reach, stiffness in ((1.4, 8), (2.4, 8), (_LONGEST_LINK, 2), (_LONGEST_LINK, 0.5)):
        off = rise - design @ weights
        trust = (np.abs(run) < reach) * np.clip(1 - (off / 0.4) ** 2, 0, None) ** 2
        normal = design.T * trust @ design + stiffness * np.eye(len(weights))
        weights = np.linalg.solve(normal, design.T * trust @ rise)
    return lambda at: basis(at) @ weights


def _lines(places: NDArray[np.float64]) -> NDArray[np.float64]:
    """The best attended places first, each at least two thirds of a step from the others."""
    near = np.exp(-(((places[:, None] - places) / 0.2) ** 2))
    lines: list[float] = []
    for index in np.argsort(-near.sum(axis=1), kind="stable"):
        place = float(np.average(places, weights=near[index]))
        if all(abs(place - line) > 2 * ON_A_LINE for line in lines):
            lines.append(place)
    return np.sort(lines)
