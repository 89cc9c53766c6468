"""From the pixels of each peak to a label in one piece without holes, and the sums over it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel, subkernel
from wsi_pipeline.nuclei.network.layers import FOREGROUND, INNER, TYPE_PX
from wsi_pipeline.nuclei.network.maps import Maps
from wsi_pipeline.nuclei.network.votes import LEAST_FOREGROUND, LEAST_PX, RADIUS_PX, count_votes

DRIFT_PX = 13
"""An object whose centroid is farther than this from its peak is no nucleus."""

_EMPTY, _OWN, _OUTSIDE, _FIRST_PIECE = range(4)
"""What a pixel of the canvas can be. Pieces are numbered upwards."""
_CANVAS_PX = 2 * RADIUS_PX + 5


class Painted(NamedTuple):
    """Labels, and by label the sums over their pixels. Label i + 1 is peak i, if it is used."""

    labels: NDArray[np.int32]
    areas: NDArray[np.int32]
    foreground: NDArray[np.int32]
    deepest: NDArray[np.int32]
    """The greatest inner distance."""
    edges: NDArray[np.int32]
    """The sides of pixels that make its boundary."""
    beyond: NDArray[np.int32]
    """The inner distance across those: high where it was cut out of something larger."""
    types: NDArray[np.int32]
    features: NDArray[np.int32]


def paint_nuclei(maps: Maps) -> Painted:
    """Count the votes, then paint each peak's largest piece and fill its holes."""
    ballot = count_votes(maps.pixels)
    count = len(ballot.peaks) + 1
    painted = Painted(
        np.zeros(maps.pixels.shape[:2], np.int32),
        *np.zeros((5, count), np.int32),
        *(np.zeros((count, part.shape[2]), np.int32) for part in (maps.types, maps.features)),
    )
    limits = LEAST_FOREGROUND, LEAST_PX
    room = np.empty(_CANVAS_PX**2, np.int16), np.empty(_CANVAS_PX**2, np.int32)
    _paint_all(*ballot, *Maps._make(map(np.ascontiguousarray, maps)), *limits, *room, painted)
    return painted


@kernel
def _paint_all(
    peaks: NDArray[np.int64],
    starts: NDArray[np.int64],
    pixels: NDArray[np.int32],
    maps: NDArray[np.uint8],
    types: NDArray[np.uint8],
    features: NDArray[np.uint8],
    least_foreground: int,
    least_px: int,
    canvas: NDArray[np.int16],
    stack: NDArray[np.int32],
    painted: Painted,
) -> None:
    """Each peak is worked out on a canvas: its bounding box, with a border of two pixels."""
    for index in range(len(peaks)):
        own = pixels[starts[index] : starts[index + 1]]
        first = last = own[0, 1]
        for at in range(len(own)):
            first, last = min(first, own[at, 1]), max(last, own[at, 1])
        top, left = own[0, 0] - 2, first - 2
        rows, columns = own[-1, 0] + 3 - top, last + 3 - left
        if not _draw(own, top, left, canvas[: rows * columns], columns):
            if _keep_largest_piece(canvas[: rows * columns], columns, stack) < least_px:
                continue
            _mark_outside(canvas, rows, columns, stack)
        area = row_sum = column_sum = enclosed = 0
        for y in range(2, rows - 2):
            line, map_line = canvas[y * columns :], maps[top + y, left + 2 :]
            for x in range(columns - 4):
                is_inside = line[x + 2] != _OUTSIDE
                area, row_sum = area + is_inside, row_sum + is_inside * y
                column_sum += is_inside * (x + 2)
                enclosed += (line[x + 2] == _EMPTY) & (map_line[x, FOREGROUND] >= least_foreground)
        down = row_sum + (top - peaks[index, 0]) * area
        across = column_sum + (left - peaks[index, 1]) * area
        # A ring around what may be another nucleus is dropped, so that no two labels overlap.
        if enclosed < least_px and max(abs(down), abs(across)) <= DRIFT_PX * area:
            _add_up(canvas, (top, left, rows, columns), maps, types, features, index + 1, painted)
            _look_beyond(canvas, (top, left, rows, columns), maps, index + 1, painted)


@subkernel
def _draw(
    own: NDArray[np.int32], top: int, left: int, canvas: NDArray[np.int16], columns: int
) -> bool:
    """Draw pixels that are in raster order. True if they are plainly one piece without holes.

    That is so, and it nearly always is, if each row has one run, and that touches the row above.
    """
    for at in range(len(canvas)):
        canvas[at] = _OUTSIDE
    runs = joined_rows = 0
    last_joined = -1
    for index in range(len(own)):
        at = (own[index, 0] - top) * columns + own[index, 1] - left
        canvas[np.uintp(at)] = _OWN
        runs += canvas[np.uintp(at - 1)] != _OWN
        if canvas[np.uintp(at - columns)] == _OWN and last_joined != own[index, 0]:
            joined_rows, last_joined = joined_rows + 1, own[index, 0]
    return runs == joined_rows + 1 == own[-1, 0] + 1 - own[0, 0]


@subkernel
def _flood(
    canvas: NDArray[np.int16],
    start: int,
    steps: tuple[int, ...],
    new: int,
    stack: NDArray[np.int32],
) -> int:
    """Set what is joined to ``start`` by steps, and like it, to ``new``. Returns its size."""
    old, canvas[start], stack[0] = canvas[start], new, start
    done, size = 0, 1
    while done < size:
        for step in steps:
            at = np.uintp(stack[done] + step)
            if canvas[at] == old:
                canvas[at], stack[size] = new, at
                size += 1
        done += 1
    return size


@subkernel
def _keep_largest_piece(canvas: NDArray[np.int16], columns: int, stack: NDArray[np.int32]) -> int:
    piece, best, largest = _FIRST_PIECE, 0, 0
    for at in range(len(canvas)):
        if canvas[at] == _OWN:
            size = _flood(canvas, at, (-columns, -1, 1, columns), piece, stack)
            best, largest = (piece, size) if size > largest else (best, largest)
            piece += 1
    for at in range(len(canvas)):
        canvas[at] = _OWN if canvas[at] == best else _EMPTY
    return largest


@subkernel
def _mark_outside(
    canvas: NDArray[np.int16], rows: int, columns: int, stack: NDArray[np.int32]
) -> None:
    """What stays empty is a hole. The outer border keeps the flood on the canvas."""
    for x in range(columns):
        canvas[x] = canvas[(rows - 1) * columns + x] = _OUTSIDE
    for y in range(rows):
        canvas[y * columns] = canvas[(y + 1) * columns - 1] = _OUTSIDE
    _flood(canvas, columns + 1, (-columns, -1, 1, columns), _OUTSIDE, stack)


@subkernel
def _add_up(
    canvas: NDArray[np.int16],
    place: tuple[int, int, int, int],
    maps: NDArray[np.uint8],
    types: NDArray[np.uint8],
    features: NDArray[np.uint8],
    label: int,
    painted: Painted,
) -> None:
    top, left, rows, columns = place
    labels, areas, foreground, deepest, _, _, type_sums, feature_sums = painted
    own_types, own_features = type_sums[label], feature_sums[label]
    total = greatest = 0
    for band in range((top + 2) // TYPE_PX, (top + rows - 3) // TYPE_PX + 1):
        for square in range((left + 2) // TYPE_PX, (left + columns - 3) // TYPE_PX + 1):
            count = np.int32(0)
            for y in range(max(band * TYPE_PX, top), min((band + 1) * TYPE_PX, top + rows)):
                for x in range(
                    max(square * TYPE_PX, left), min((square + 1) * TYPE_PX, left + columns)
                ):
                    if canvas[np.uintp((y - top) * columns + x - left)] != _OUTSIDE:
                        row, column = np.uintp(y), np.uintp(x)
                        labels[row, column] = label
                        total += maps[row, column, FOREGROUND]
                        greatest = max(greatest, maps[row, column, INNER])
                        count += np.int32(1)
            _add_times(own_types, types[band, square], count)
            _add_times(own_features, features[band, square], count)
            areas[label] += count
    foreground[label], deepest[label] = total, greatest


@subkernel
def _add_times(sums: NDArray[np.int32], values: NDArray[np.uint8], times: np.int32) -> None:
    for at in range(len(sums)):
        sums[at] += times * values[at]


@subkernel
def _look_beyond(
    canvas: NDArray[np.int16],
    place: tuple[int, int, int, int],
    maps: NDArray[np.uint8],
    label: int,
    painted: Painted,
) -> None:
    top, left, rows, columns = place
    edges = beyond = 0
    for y in range(1, rows - 1):
        line = maps[min(max(top + y, 0), maps.shape[0] - 1)]
        for x in range(1, columns - 1):
            at, sides = y * columns + x, 0
            for step in (-columns, -1, 1, columns):
                sides += canvas[np.uintp(at + step)] != _OUTSIDE
            sides *= canvas[np.uintp(at)] == _OUTSIDE
            edges += sides
            beyond += sides * line[np.uintp(min(max(left + x, 0), maps.shape[1] - 1)), INNER]
    painted.edges[label], painted.beyond[label] = edges, beyond
