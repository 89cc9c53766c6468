"""Square tiles of any size from the slide's corner: their areas, and sums over their nuclei."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.grid import SQUARE_PX, Box, Grid
from wsi_pipeline.core.windows import Mask
from wsi_pipeline.spatial.lattice import Points

_UNITS = 100_000
"""Values are added up as whole multiples of its inverse, so that their order does not matter."""


class Tiling(NamedTuple):
    """Tiles of whole level-0 pixels. A box of them is counted in rows and columns of tiles."""

    grid: Grid
    height_px: int
    width_px: int

    @classmethod
    def of(cls, grid: Grid, side_um: float) -> Self:
        return cls(grid, *(max(round(side_um / one), 1) for one in grid.level_0_um.tolist()))

    def covering(self, pixels: Box) -> Box:
        """The tiles that cover a box of analysed pixels."""
        edges = np.multiply(pixels, self.grid.step * 2) / (self[1:] * 2)
        return Box(
            *np.floor(edges[:2]).astype(int).tolist(), *np.ceil(edges[2:]).astype(int).tolist()
        )

    def bounds_px(self, tiles: Box) -> NDArray[np.int64]:
        """The xmin, ymin, xmax and ymax of a box of tiles."""
        return np.multiply(tiles, self[1:] * 2)[[1, 0, 3, 2]]

    def tiles_of(self, points: Points, tiles: Box) -> NDArray[np.intp]:
        """The flat index of each point's tile, within a box that holds them all."""
        rows = (points[1] // self.height_px).astype(np.intp) - tiles.top
        return rows * tiles.shape[1] + (points[0] // self.width_px).astype(np.intp) - tiles.left

    def areas_mm2(self, marked: Mask, tiles: Box, within_px: NDArray) -> NDArray[np.float64]:
        """The exact area that each tile shares with some squares, flattened.

        Args:
            marked: A map of the tissue mask's squares.
            within_px: The xmin, ymin, xmax and ymax of all that counts.
        """
        amounts: NDArray = marked
        for axis in (0, 1):
            edges = np.arange(tiles[axis], tiles[axis + 2] + 1) * self[1:][axis]
            edges = edges.clip(within_px[1 - axis], within_px[3 - axis]) / self.grid.step[axis]
            amounts = _between(amounts, edges.clip(0, self.grid.shape[axis]) / SQUARE_PX).T
        return (amounts.ravel() * (SQUARE_PX**2 * np.prod(self.grid.pixel_um) / 1e6)).round(12)


class Means:
    """The running means of some columns in each of a number of groups."""

    def __init__(self, groups: int) -> None:
        self._groups = groups
        self._sums: dict[str, NDArray[np.float64]] = {}

    def add(self, groups: NDArray[np.intp], columns: Mapping[str, NDArray]) -> None:
        """Add nuclei, given the group of each. NaN stands for a value that was not measured."""
        every = np.bincount(groups, minlength=self._groups)
        for name, values in columns.items():
            is_known = ~np.isnan(values)
            amounts = np.rint(np.where(is_known, values, 0).astype(float) * _UNITS)
            sums = self._sums.setdefault(name, np.zeros((2, self._groups)))
            sums[0] += every if is_known.all() else np.bincount(groups, is_known, self._groups)
            sums[1] += np.bincount(groups, amounts, self._groups)

    def of(self, name: str) -> NDArray[np.float64]:
        """A column's mean in each group, or NaN."""
        count, total = self._sums.get(name, np.zeros((2, self._groups)))
        return total / _UNITS / np.where(count > 0, count, np.nan)


def _between(amounts: NDArray, edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """The sums of a map's rows between edges, which may cut rows."""
    rows = edges.astype(np.intp).clip(max=len(amounts) - 1)
    part = amounts[rows[0] : rows[-1] + 1]
    through, rows_in_part = part.cumsum(axis=0, dtype=float), rows - rows[0]
    before = through[rows_in_part] - part[rows_in_part] * (rows + 1 - edges)[:, None]
    return np.diff(before, axis=0).clip(0)
