"""Which position of the map each found core has, or why that is not certain."""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.regions.tma.array_map import TURNS_DEG, ArrayMap, Orientation, core_key
from wsi_pipeline.regions.tma.matching import (
    GAP_STEPS,
    MARGIN,
    OFF_MAP,
    Found,
    Way,
    is_within,
    list_ways,
)
from wsi_pipeline.regions.tma.seams import slipped_parts

IN_QUPATH = "with QuPath's TMA dearrayer, export them as GeoJSON, and give that file to --tma"
_MOST_MARKERS = 4
"""More cores than this right beside the map's lines mean that the grid was misread."""
_ORIENTATIONS = [Orientation(flip=f, turn_deg=deg) for f in (False, True) for deg in TURNS_DEG]


class Doubt(Exception):
    """The cause and the next step, without the slide's name."""

    def __init__(
        self,
        message: str,
        readings: list[NDArray[np.intp]] | None = None,
        ringed: tuple[int, int] | None = None,
    ) -> None:
        super().__init__(message)
        self.readings = readings or []
        """Each is a position for every found row and column."""
        self.ringed = ringed


def place_on_map(found: Found, array: ArrayMap) -> tuple[Way, NDArray[np.intp]]:
    """The one way that fits, and the map's table as the scan shows it. Raises `Doubt`."""
    is_filled = _is_filled(array)
    table = (array.orientation or Orientation()).apply(array.table())
    pins = _pins(found, array, table)
    ways = list_ways(found, is_filled[table], pins)
    empty = int(np.count_nonzero(~is_filled[without_blank_lines(table, array)]))
    fits = bool(ways) and (bool(array.anchors) or _fits(found, ways[0], max(empty // 2, 1)))

    if array.orientation is None and not (fits and ways[0].cost < 1):
        _refuse_turned(found, array, ways[0] if fits else None)
    if not fits:
        raise _misfit(found, array, ways[:1], table)
    best = _only_way(found, array, ways, table)
    own = best.positions(table)
    for part in slipped_parts(found, is_filled[own]):
        if not any(part[*place] for place, _ in pins):
            raise _slipped(found, array, own, part)
    return best, table


def _only_way(found: Found, array: ArrayMap, ways: list[Way], table: NDArray[np.intp]) -> Way:
    """The best way, unless one that is nearly as good gives some core to another patient."""
    best, own = ways[0], ways[0].positions(table)
    # A map that is wrong about some places is a weaker witness about the others.
    close = [one for one in ways if one.cost < best.cost + MARGIN + best.on_empty // 2]
    for way in close[1:]:
        other = way.positions(table)
        # Any core could be a marker where the map's is lost, but only a gap is reason to ask.
        is_asked = way.odd_gaps != best.odd_gaps and not array.anchors
        differs = found.present & (other != own) & ((np.minimum(own, other) != OFF_MAP) | is_asked)
        if differs.any():
            raise _several_ways(found, array, [own, other], differs)
    return min(close, key=lambda one: one.odd_gaps)  # Cores beyond a gap need their own anchor.


def _fits(found: Found, way: Way, most_on_empty: int) -> bool:
    """Whether a way has a place for all cores but a few markers, and those that lie apart."""
    is_mapped = rows, columns = way.rows != OFF_MAP, way.columns != OFF_MAP
    is_near = [
        np.abs(lines[:, None] - lines[own]).min(axis=1) < GAP_STEPS
        for lines, own in zip(found.lines, is_mapped, strict=True)
    ]
    is_inner = map(is_within, is_mapped)
    unplaced = (found.cores == 1) & ~np.outer(rows, columns)
    near, within = (unplaced[np.ix_(*lines)].sum() for lines in (is_near, is_inner))
    return way.on_empty <= most_on_empty and near <= _MOST_MARKERS and within <= 1


def without_blank_lines(table: NDArray[np.intp], array: ArrayMap) -> NDArray[np.intp]:
    """The rows and columns of a map's table in which there is a core."""
    filled = _is_filled(array)[table]
    return table[np.ix_(filled.any(axis=1), filled.any(axis=0))]


def _is_filled(array: ArrayMap) -> NDArray[np.bool_]:
    """Whether each position has a core, and a last False for `OFF_MAP`."""
    return np.array([*(not one.is_empty for one in array.positions), False])


def _pins(
    found: Found, array: ArrayMap, table: NDArray[np.intp]
) -> list[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    pins, keys = [], [core_key(one.core) for one in array.positions]
    for anchor in array.anchors:
        distances = np.linalg.norm(found.centres_px - (anchor.x_px, anchor.y_px), axis=2)
        if distances.min() > found.reach_px:
            raise Doubt(
                f"no core lies at x {anchor.x_px:.0f}, y {anchor.y_px:.0f}, where the anchor "
                f"{anchor.core} is. Give the middle of a core, in level-0 pixels."
            )
        known = np.argwhere(table == keys.index(core_key(anchor.core)))[0]
        pins.append((np.argwhere(distances == distances.min())[0], known))
    return pins


def _refuse_turned(found: Found, array: ArrayMap, upright: Way | None) -> None:
    better = []
    for orientation in _ORIENTATIONS[1:]:
        table = orientation.apply(array.table())
        pins = _pins(found, array, table)
        for way in list_ways(found, _is_filled(array)[table], pins)[:1]:
            if _fits(found, way, 1) if upright is None else way.cost <= upright.cost - 1:
                better.append((way.cost, orientation, way.positions(table)))
    if better:
        least = min(cost for cost, _, _ in better)
        likeliest = [one for one in better if one[0] == least]
        raise Doubt(
            "they fit the map better when that is turned or flipped. Compare the picture with "
            f"the map, then give {' or '.join(str(one[1]) for one in likeliest)}; or --tma-turn 0 "
            "if the map does lie as the scan shows the array.",
            [likeliest[0][2]] if len(likeliest) == 1 else [],
        )


def _misfit(found: Found, array: ArrayMap, ways: list[Way], table: NDArray[np.intp]) -> Doubt:
    rows, columns = without_blank_lines(table, array).shape
    cause = (
        f"{ways[0].on_empty:.0f} lie where the map is empty"
        if ways and ways[0].on_empty > 1
        else "the scan has {} rows and {} columns".format(*found.present.shape)
        + f", and the map {rows} and {columns}"
    )
    ringed = _middle(found.cores == 1)
    advice = (
        f"Check the anchors. If they are right, place the cores {IN_QUPATH}"
        if array.anchors
        else "Check that it is this slide's map. If it is right, name the ringed core with "
        f"--tma-anchor {_anchor('CORE', found, ringed)}"
    )
    return Doubt(
        f"they do not fit the map: {cause}. {advice}.",
        [way.positions(table) for way in ways],
        ringed,
    )


def _several_ways(
    found: Found, array: ArrayMap, readings: list[NDArray[np.intp]], differs: NDArray[np.bool_]
) -> Doubt:
    on_map = differs & (np.min(readings, axis=0) != OFF_MAP)
    ringed = _middle(on_map if on_map.any() else differs)
    names = [array.positions[one[ringed]].core for one in readings if one[ringed] != OFF_MAP]
    return Doubt(
        "they fit the map at more than one offset, as when a row at the edge is lost. "
        f"The ringed core could be {' or '.join(names)}. Compare the picture with the map, then "
        f"name it: --tma-anchor {' or '.join(_anchor(name, found, ringed) for name in names)}"
        + ", besides the anchors so far" * bool(array.anchors)
        + "."
        + " If it is not on the map, name any core that is." * (len(names) == 1),
        readings,
        ringed,
    )


def _slipped(
    found: Found, array: ArrayMap, reading: NDArray[np.intp], part: NDArray[np.bool_]
) -> Doubt:
    ringed = _middle(part)
    anchor = _anchor(array.positions[reading[ringed]].core, found, ringed)
    return Doubt(
        "those around the ringed core are out of line with the rest, as beside a tear, and could "
        f"be one place off. If the picture's labels are right, add --tma-anchor {anchor}. If not, "
        f"place the cores {IN_QUPATH}.",
        [reading],
        ringed,
    )


def _middle(marked: NDArray[np.bool_]) -> tuple[int, int]:
    places = np.argwhere(marked)
    row, column = places[np.linalg.norm(places - places.mean(axis=0), axis=1).argmin()]
    return int(row), int(column)


def _anchor(name: str, found: Found, place: tuple[int, int]) -> str:
    return "{}@{:.0f},{:.0f}".format(name.replace(" ", "-"), *found.centres_px[place])
