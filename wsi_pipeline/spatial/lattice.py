"""The squares that nuclei are counted in, and maps of them as shapes."""

import math
from typing import NamedTuple, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_pipeline.core.grid import SQUARE_PX, Grid
from wsi_pipeline.core.windows import Mask, over_window
from wsi_pipeline.regions.regions import Regions
from wsi_pipeline.tissue.classes import Square, count_pixels, sum_blocks

Points = NDArray[np.float64]
"""Points as x and y in level-0 pixels, of shape (2, n)."""

_REGION_PROBES = 1_000_000
"""At most this many places are tested against drawn regions. Each stands for those around it."""
_STRAIGHTEN_UM = 2.0
_PRECISION_PX = 1 / 4


class Lattice(NamedTuple):
    """Squares of ``factor`` squares of the tissue mask each way, from the slide's corner."""

    grid: Grid
    factor: int

    @classmethod
    def of(cls, grid: Grid, side_um: float) -> Self:
        """The lattice whose squares are nearest to a size."""
        return cls(grid, max(round(side_um / (SQUARE_PX * grid.mpp)), 1))

    @property
    def shape(self) -> tuple[int, int]:
        return self.grid.squares.coarser(self.factor).shape

    @property
    def square_px(self) -> tuple[float, float]:
        """Height and width of a square in level-0 pixels."""
        side = self.factor * SQUARE_PX
        return side * self.grid.step[0], side * self.grid.step[1]

    @property
    def side_um(self) -> float:
        return self.factor * SQUARE_PX * self.grid.mpp

    @property
    def um_per_px(self) -> Points:
        """The factors that turn level-0 positions into µm, of shape (2, 1)."""
        return self.grid.level_0_um[::-1, None]

    @property
    def size_px(self) -> Points:
        """The slide's width and height, of shape (2, 1)."""
        return np.multiply(self.grid.shape, self.grid.step)[::-1, None]

    def squares_of(self, points: Points) -> NDArray[np.intp]:
        """The flat index of each point's square, or of the nearest if it is off the slide."""
        places = (points[::-1] / np.array(self.square_px)[:, None]).astype(np.intp)
        return np.ravel_multi_index(tuple(places), self.shape, mode="clip")

    def centres(self, squares: NDArray[np.intp]) -> Points:
        """The centres of squares, given by flat index. The slide's edge may cut them short."""
        sides = np.array(self.square_px)[::-1, None]
        corners = np.stack(np.divmod(squares, self.shape[1])[::-1]) * sides
        return (corners + np.minimum(corners + sides, self.size_px)) / 2

    def analysed_mm2(self, mask: NDArray[np.uint8], regions: Regions | None) -> NDArray[np.float64]:
        """The analysed tissue in each square, from the slide's mask and its drawn regions."""
        pixels = count_pixels(analysed_squares(mask, regions, self.grid), self.grid, self.factor)
        return pixels * np.float64(math.prod(self.grid.pixel_um) / 1e6)

    def dilate(self, marked: Mask, radius_um: float) -> Mask:
        """The marked squares, and all whose centre is within a radius of one of theirs."""
        return over_disc(np.logical_or, marked, radius_um / self.side_um)

    def close(self, marked: Mask, radius_um: float) -> Mask:
        """The marked squares, and the gaps between them in which no disc of this radius fits."""
        pad = math.ceil(radius_um / self.side_um) + 1
        grown = self.dilate(np.pad(marked, pad), radius_um)
        return ~self.dilate(~grown, radius_um)[pad:-pad, pad:-pad]

    def trace(self, height: NDArray[np.number]) -> shapely.MultiPolygon:
        """Where a map is above zero, as valid polygons in level-0 pixels."""
        from skimage.measure import find_contours

        # What meets the slide's edge goes on past it, and is then cut off there.
        padded = np.pad(np.pad(height, 1, mode="edge"), 1, constant_values=-1)
        rings = [
            shapely.linestrings(((ring - 1.5) * self.square_px)[:, ::-1])
            for ring in find_contours(padded, 0)
        ]
        area = shapely.build_area(shapely.MultiLineString(rings))
        area = shapely.simplify(area, _STRAIGHTEN_UM / self.um_per_px.max())
        frame = shapely.box(0, 0, *self.size_px.ravel())
        return polygons_of(shapely.intersection(area, frame, grid_size=_PRECISION_PX))

    def outline(self, marked: Mask) -> shapely.MultiPolygon:
        """The smoothed outline of the marked squares."""
        if not marked.any():
            return shapely.MultiPolygon()
        return self.trace(2 * blur(np.pad(marked, 1, "edge").view(np.int8))[1:-1, 1:-1] - 15)


def analysed_squares(mask: NDArray[np.uint8], regions: Regions | None, grid: Grid) -> Mask:
    """The mask's squares of clean tissue. One is in a drawn region if its centre is."""
    analysed = mask == Square.TISSUE.value
    if regions is not None:
        stride = math.ceil(math.sqrt(max(int(np.count_nonzero(analysed)), 1) / _REGION_PROBES))
        probes = sum_blocks(analysed, stride) > 0
        rows, columns = np.nonzero(probes)
        y, x = ((at + 0.5) * stride * SQUARE_PX for at in (rows, columns))
        probes[rows, columns] = regions.assign(x * grid.step[1], y * grid.step[0]) >= 0
        analysed &= probes.repeat(stride, 0).repeat(stride, 1)[grid.squares.slices]
    return analysed


def blur(values: NDArray[np.integer]) -> NDArray[np.integer]:
    """Sums over 3 × 3 squares, weighted 1, 2, 1 each way. The weights add up to 16."""
    return over_window(np.add, over_window(np.add, values, 2), 2, mirrored=True)


def over_disc(combine: np.ufunc, values: NDArray, radius: float) -> NDArray:
    """``combine`` (add, logical_or) over a disc around each entry. Beyond the map lie zeros."""
    total, run, half = np.zeros_like(values), values.copy(), 0
    for down in range(int(radius), -1, -1):  # From the disc's shortest row to its longest.
        while (half + 1) ** 2 + down**2 <= radius**2:
            half += 1
            combine(run[:, half:], values[:, :-half], out=run[:, half:])
            combine(run[:, :-half], values[:, half:], out=run[:, :-half])
        if down:
            combine(total[down:], run[:-down], out=total[down:])
            combine(total[:-down], run[down:], out=total[:-down])
    return combine(total, run, out=total)


def patches_holding(marked: Mask, counts: NDArray[np.integer] | Mask, least: float) -> Mask:
    """The connected patches of marked squares whose counts add up to ``least`` or more."""
    from scipy import ndimage

    labels, _ = ndimage.label(marked, np.ones((3, 3)))
    own, kept = labels[marked], np.zeros_like(marked)
    kept[marked] = (np.bincount(own, counts[marked]) >= least)[own]
    return kept


def enclosed(marked: Mask) -> Mask:
    """The holes in the marked squares."""
    rim = np.pad(np.zeros_like(marked), 1, constant_values=True)
    return ~marked & ~patches_holding(~np.pad(marked, 1), rim, 1)[1:-1, 1:-1]


def polygons_of(geometry: shapely.Geometry) -> shapely.MultiPolygon:
    """The parts of a geometry that have an area."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.MultiPolygon(list(parts[shapely.area(parts) > 0]))
