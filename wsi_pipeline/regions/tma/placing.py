"""Which position of the map each found core has, or why that is not certain."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.regions.tma.array_map import TURNS_DEG, ArrayMap, Orientation, core_key
from wsi_pipeline.regions.tma.matching import MARGIN, OFF_MAP, Way, list_ways

_ORIENTATIONS = [Orientation(flip=f, turn_deg=deg) for f in (False, True) for deg in TURNS_DEG]


class Found(NamedTuple):
    """The array on the scan, by its own rows and columns."""

    present: NDArray[np.bool_]
    lines: tuple[NDArray[np.float64], NDArray[np.float64]]
    centres_px: NDArray[np.float64]
    """Shape (rows, columns, 2): x and y."""
    reach_px: float
    """About half the way from a core to the next."""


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
    is_filled = np.array([*(not one.is_empty for one in array.positions), False])
    own = array.orientation or Orientation()
    table = own.apply(array.table())
    ways = list_ways(found.present, found.lines, is_filled[table], _pins(found, array, table))
    empty = int(np.count_nonzero(~is_filled[_without_blank_lines(table, is_filled)]))
    fits = bool(ways) and (bool(array.anchors) or ways[0].on_empty <= max(empty // 2, 1))

    if array.orientation is None and not array.anchors and not (fits and ways[0].cost == 0):
        _refuse_turned(found, array, is_filled, ways[0] if fits else None)
    if not fits:
        raise _misfit(found, array, ways[:1], table, is_filled)
    best = ways[0].positions(table)
    for way in (one for one in ways[1:] if one.cost < ways[0].cost + MARGIN):
        if (differs := found.present & (way.positions(table) != best)).any():
            raise _several_ways(found, array, [best, way.positions(table)], differs)
    return ways[0], table


def _without_blank_lines(table: NDArray[np.intp], is_filled: NDArray[np.bool_]) -> NDArray[np.intp]:
    return table[np.ix_(is_filled[table].any(axis=1), is_filled[table].any(axis=0))]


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


def _refuse_turned(
    found: Found, array: ArrayMap, is_filled: NDArray[np.bool_], upright: Way | None
) -> None:
    better = []
    for orientation in _ORIENTATIONS[1:]:
        table = orientation.apply(array.table())
        for way in list_ways(found.present, found.lines, is_filled[table])[:1]:
            if upright is None:
                is_better = way.on_empty <= 1
            else:
                is_better = way.cost < upright.cost and (
                    way.on_empty < upright.on_empty or way.cost <= upright.cost - MARGIN
                )
            better += [(way.cost, orientation, way.positions(table))] * is_better
    if better:
        least = min(cost for cost, _, _ in better)
        likeliest = [one for one in better if one[0] == least]
        raise Doubt(
            "its cores fit the map better when that is turned or flipped. Compare the picture with "
            f"the map, then give {' or '.join(str(one[1]) for one in likeliest)}; or --tma-turn 0 "
            "if the map does lie as the scan shows the array.",
            [likeliest[0][2]] if len(likeliest) == 1 else [],
        )


def _misfit(
    found: Found,
    array: ArrayMap,
    ways: list[Way],
    table: NDArray[np.intp],
    is_filled: NDArray[np.bool_],
) -> Doubt:
    rows, columns = _without_blank_lines(table, is_filled).shape
    cause = (
        f"{ways[0].on_empty} cores lie where the map is empty"
        if ways
        else "the scan has {} rows and {} columns".format(*found.present.shape)
        + f", and the map {rows} and {columns}"
    )
    advice = "Check the anchors" if array.anchors else "Check that it is this slide's map"
    ringed = _middle(found.present)
    return Doubt(
        f"its cores do not fit the map: {cause}. {advice}. If it is right, name the ringed core "
        f"with --tma-anchor {_anchor('CORE', found, ringed)}.",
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
        "its cores fit the map at more than one offset, as when a row at the edge is lost. "
        f"The ringed core could be {' or '.join(names)}. Compare the picture with the map, then "
        f"name it: --tma-anchor {' or '.join(_anchor(name, found, ringed) for name in names)}"
        + ", besides the anchors so far" * bool(array.anchors)
        + ".",
        readings,
        ringed,
    )


def _middle(marked: NDArray[np.bool_]) -> tuple[int, int]:
    places = np.argwhere(marked)
    row, column = places[np.linalg.norm(places - places.mean(axis=0), axis=1).argmin()]
    return int(row), int(column)


def _anchor(name: str, found: Found, place: tuple[int, int]) -> str:
    return "{}@{:.0f},{:.0f}".format(name.replace(" ", "-"), *found.centres_px[place])
