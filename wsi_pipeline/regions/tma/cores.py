"""From a slide's tissue mask and its map to the outline and the status of every core."""

import math
from collections.abc import Iterator

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_pipeline.core.grid import SQUARE_PX, Box, Grid
from wsi_pipeline.regions.tma.array_map import ArrayMap, Core, MapMismatch, Position, Status
from wsi_pipeline.regions.tma.discs import DIAMETERS_UM, Discs, find_discs
from wsi_pipeline.regions.tma.lattice import ON_A_LINE, Lattice, fit_lattice
from wsi_pipeline.regions.tma.matching import OFF_MAP, Found, Way
from wsi_pipeline.regions.tma.picture import draw_doubt
from wsi_pipeline.regions.tma.placing import IN_QUPATH, Doubt, place_on_map, without_blank_lines
from wsi_pipeline.regions.tma.territories import by_size, find_territories
from wsi_pipeline.tissue.classes import Square, sum_blocks

_MOST_ASTRAY, _MOST_SKEW_DEG = 0.2, 18
_MAP_PX = 1500
_TISSUE = (Square.TISSUE, Square.FOLD, Square.BLUR, Square.DAMAGED)


def drawn_cores(
    array: ArrayMap, mask: NDArray[np.uint8], grid: Grid, corner: tuple[int, int]
) -> list[Core]:
    """The cores of a file from QuPath, as they were placed there."""
    outlines = [shapely.Polygon(np.add(one.outline, corner)) for one in array.positions]
    areas = np.array([np.isin(squares_in(one, mask, grid)[1], _TISSUE).sum() for one in outlines])
    is_there = np.array([not one.is_missing for one in array.positions])
    if is_there.any() and np.count_nonzero(areas[is_there]) < is_there.sum() / 2:
        raise MapMismatch("most cores of its map lie on glass. Check that it is this slide's map.")
    usual = float(np.median(areas[areas > 0])) if areas.any() else 1.0
    return [
        _core(position, by_size(area / usual), outline.centroid.coords[0], outline)
        for position, outline, area in zip(array.positions, outlines, areas, strict=True)
    ]


def squares_in(
    outline: shapely.Geometry, mask: NDArray[np.uint8], grid: Grid
) -> tuple[Box, NDArray[np.uint8]]:
    """The squares that an outline touches, and their mask: glass where their centre is outside."""
    height, width = np.multiply(grid.step, SQUARE_PX)
    left, top, right, bottom = np.divide(outline.bounds, (width, height) * 2)
    box = Box(int(top), int(left), math.ceil(bottom), math.ceil(right)).clipped(grid.squares)
    rows, columns = np.mgrid[box.slices] + 0.5
    return box, mask[box.slices] * shapely.contains_xy(outline, columns * width, rows * height)


def find_cores(array: ArrayMap, mask: NDArray[np.uint8], grid: Grid) -> list[Core]:
    """Raises `MapMismatch`, without the slide's name, rather than guess whose a core is."""
    scan = _Scan(mask, grid)
    discs = find_discs(scan.tissue, scan.pixel_um, sum(not one.is_empty for one in array.positions))
    if discs is None:
        raise MapMismatch(
            "no cores were found on it: it has no round pieces of tissue that are {} to {} µm "
            "wide. Check its pixel size, and that it is a microarray.".format(*DIAMETERS_UM)
        )
    lattice = fit_lattice(discs)
    found, sites, astray = _sort_discs(discs, lattice, scan)
    try:
        if astray > _MOST_ASTRAY or lattice.skew_deg > _MOST_SKEW_DEG:
            raise Doubt(
                "they lie in no rectangular grid, as when rows are staggered, the section is torn, "
                f"or cores differ in size. Place them {IN_QUPATH}."
            )
        way, table = place_on_map(found, array)
    except Doubt as doubt:
        picture = draw_doubt(scan.tissue, sites, discs.diameter, found.present, doubt, array)
        seen = f"{discs.is_whole.sum()} cores of {discs.diameter * scan.pixel_um / 1000:.1f} mm"
        raise MapMismatch(f"{seen} were found, but {doubt}", picture) from None

    expected = lattice.pixels(_expected_places(way, table, lattice, len(array.positions)))
    # A blank line of the map only marks a gap, and takes no tissue.
    sited = np.setdiff1d(without_blank_lines(table, array), [OFF_MAP])
    tissues, in_found_lines = {}, set(way.positions(table).flat)
    for site, status, outline in find_territories(scan.tissue, expected[sited], discs, lattice):
        if status != "missing" and sited[site] not in in_found_lines:
            status = "displaced"  # A scrap where a whole line is lost may be anybody's.
        outline = shapely.transform(outline, scan.to_level_0)
        tissues[sited[site]] = status, outline.centroid.coords[0], outline
    for index in _in_displaced_lines(table, {at: one[0] for at, one in tissues.items()}):
        tissues[index] = "displaced", *tissues[index][1:]
    return [
        _core(position, *tissues.get(index, ("missing", scan.to_level_0(expected[index]), None)))
        for index, position in enumerate(array.positions)
    ]


def _in_displaced_lines(table: NDArray[np.intp], statuses: dict[int, Status]) -> Iterator[int]:
    """The cores that would count, in lines where at least as many, and three, are displaced.

    Such a line has slipped by about half a step, so a core near a place may be from the next.
    """
    for line in (*table, *table.T):
        own = [at for at in line if statuses.get(at) in ("ok", "small")]
        if sum(statuses.get(at) == "displaced" for at in line) >= max(len(own), 3):
            yield from own


class _Scan:
    """The part of a mask that has tissue, reduced for speed."""

    def __init__(self, mask: NDArray[np.uint8], grid: Grid) -> None:
        tissue = np.isin(mask, _TISSUE)
        box = grid.squares.around(tissue) if tissue.any() else Box(0, 0, 1, 1)
        factor = max(-(-max(box.shape) // _MAP_PX), round(1 / grid.mpp))
        self.tissue = 3 * sum_blocks(tissue[box.slices], factor) >= factor**2
        self.pixel_um = factor * SQUARE_PX * grid.mpp
        self._side_px = np.multiply(grid.step, SQUARE_PX * factor)
        self._corner_px = np.multiply(grid.step, SQUARE_PX) * box[:2]

    def to_level_0(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Turn rows and columns of the map into x and y in level-0 pixels."""
        return ((points + 0.5) * self._side_px + self._corner_px)[..., ::-1]


def _sort_discs(
    discs: Discs, lattice: Lattice, scan: _Scan
) -> tuple[Found, NDArray[np.float64], float]:
    """The array, where on the scan each of its places is, and the share of cores on none."""
    straight = np.stack(np.meshgrid(*lattice.lines, indexing="ij"), axis=-1)
    sites = lattice.pixels(straight.reshape(-1, 2)).reshape(straight.shape)
    places, offsets = lattice.nearest(discs.centres)
    cores, is_on = np.zeros(straight.shape[:2]), offsets <= ON_A_LINE
    cores[*places[is_on & (discs.roundness > discs.roundness.max() / 4)].T] = 0.25
    unbent, errors = np.full(straight.shape, np.nan), np.zeros(cores.shape)
    at = tuple(places[is_kept := is_on & discs.is_whole].T)
    cores[at], errors[at] = 1, discs.errors[is_kept]
    unbent[at] = discs.centres[is_kept] @ np.linalg.inv(lattice.steps)
    reach = np.linalg.norm(np.diff(scan.to_level_0(lattice.steps * [[0], [0.6]]), axis=0))
    found = Found(cores, unbent, errors, lattice.lines, scan.to_level_0(sites), float(reach))
    return found, sites, float(np.mean(~is_on[discs.is_whole]))


def _expected_places(
    way: Way, table: NDArray[np.intp], lattice: Lattice, count: int
) -> NDArray[np.float64]:
    """For each position, its straightened coordinates, also where its whole row is lost."""
    places, axes = np.zeros((count, 2)), []
    for known, found, size in zip((way.rows, way.columns), lattice.lines, table.shape, strict=True):
        lines, shifts = np.arange(size), (found - known)[known != OFF_MAP]
        axes.append(lines + np.interp(lines, known[known != OFF_MAP], shifts))
    places[table[table >= 0]] = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)[table >= 0]
    return places


def _core(
    position: Position,
    status: Status,
    centre: NDArray[np.float64] | tuple[float, ...],
    outline: shapely.Polygon | None,
) -> Core:
    if position.is_empty:
        status = "empty" if status == "missing" else "unexpected"
    elif position.is_missing:
        status = "missing"
    has_tissue = outline is not None and status not in ("missing", "empty")
    return Core(
        **position.model_dump(include={"core", "patient_id", "metadata"}),
        status=status,
        x_px=round(float(centre[0]), 1),
        y_px=round(float(centre[1]), 1),
        outline=shapely.get_coordinates(outline).round(1).tolist() if has_tissue else (),
    )
