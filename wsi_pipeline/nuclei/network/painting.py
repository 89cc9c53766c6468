"""From the pixels of each peak to a label in one piece without holes, and the sums over it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel, subkernel
from wsi_pipeline.core.grid import Box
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


def paint_nuclei(maps: Maps, centres: Box | None = None) -> Painted:
    """Count the votes, then paint each peak's largest piece and fill its holes.

    Nuclei whose centroid is outside the box of ``centres``, if one is given, may be left out.
    """
    near = (centres or Box.of_shape(maps.pixels.shape)).grown(DRIFT_PX + 2)
    ballot = count_votes(maps.pixels, near)
    count = len(ballot.peaks) + 1
    painted = Painted(
        np.zeros(maps.pixels.shape[:2], np.int32),
        *np.zeros((5, count), np.int32),
        *(np.zeros((count, part.shape[2]), np.int32) for part in (maps.types, maps.features)),
    )
    limits, mended = (LEAST_FOREGROUND, LEAST_PX), np.empty((_CANVAS_PX**2, 2), np.int32)
    room = np.empty(_CANVAS_PX**2, np.int16), np.empty(_CANVAS_PX**2, np.int32)
    _paint_all(
        *ballot, *Maps._make(map(np.ascontiguousarray, maps)), *limits, *room, mended, painted
    )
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
    mended: NDArray[np.int32],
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
        place = top, left, rows, columns
        if not _draw(own, top, left, canvas[: rows * columns], columns):
            if _keep_largest_piece(canvas[: rows * columns], columns, stack) < least_px:
                continue
            _mark_outside(canvas, rows, columns, stack)
            area, enclosed = _list_inside(canvas, place, maps, least_foreground, mended)
            if enclosed >= least_px:
                continue  # It rings what may be another nucleus, and no two labels may overlap.
            own = mended[:area]
        down = across = 0
        for at in range(len(own)):
            down += own[at, 0] - peaks[index, 0]
            across += own[at, 1] - peaks[index, 1]
        if max(abs(down), abs(across)) <= DRIFT_PX * len(own):
            _add_pixels(own, canvas, place, maps, index + 1, painted)
            _add_squares(own, place, types, features, stack, index + 1, painted)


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
    last = last_joined = -1
    for index in range(len(own)):
        y = own[index, 0]
        at = (y - top) * columns + own[index, 1] - left
        canvas[np.uintp(at)] = _OWN
        joins = (canvas[np.uintp(at - columns)] == _OWN) & (last_joined != y)
        runs, joined_rows = runs + (at != last + 1), joined_rows + joins
        last, last_joined = at, y if joins else last_joined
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
def _list_inside(
    canvas: NDArray[np.int16],
    place: tuple[int, int, int, int],
    maps: NDArray[np.uint8],
    least_foreground: int,
    inside: NDArray[np.int32],
) -> tuple[int, int]:
    """List the pixels of a piece with its holes. Returns their count, and the holes' foreground."""
    top, left, rows, columns = place
    area = enclosed = 0
    for y in range(2, rows - 2):
        for x in range(2, columns - 2):
            kind, level = canvas[y * columns + x], maps[top + y, left + x, FOREGROUND]
            inside[area, 0], inside[area, 1] = top + y, left + x
            area += kind != _OUTSIDE
            enclosed += (kind == _EMPTY) & (level >= least_foreground)
    return area, enclosed


@subkernel
def _add_pixels(
    own: NDArray[np.int32],
    canvas: NDArray[np.int16],
    place: tuple[int, int, int, int],
    maps: NDArray[np.uint8],
    label: int,
    painted: Painted,
) -> None:
    """Paint a nucleus, and sum the maps within it and across its boundary."""
    top, left, _, columns = place
    labels, flat, (height, width, size) = painted.labels.reshape(-1), maps.reshape(-1), maps.shape
    foreground = deepest = edges = beyond = 0
    steps = -columns, -1, 1, columns
    for index in range(len(own)):
        y, x = own[index, 0], own[index, 1]
        at, drawn = y * width + x, (y - top) * columns + x - left
        labels[np.uintp(at)] = label
        foreground += flat[np.uintp(size * at + FOREGROUND)]
        deepest = max(deepest, flat[np.uintp(size * at + INNER)])
        above, below = at - width * (y > 0), at + width * (y < height - 1)
        across = above, at - (x > 0), at + (x < width - 1), below
        for side in range(4):
            is_edge = canvas[np.uintp(drawn + steps[side])] == _OUTSIDE
            edges += is_edge
            beyond += is_edge * flat[np.uintp(size * across[side] + INNER)]
    painted.areas[label], painted.foreground[label] = len(own), foreground
    painted.deepest[label], painted.edges[label], painted.beyond[label] = deepest, edges, beyond


@subkernel
def _add_squares(
    own: NDArray[np.int32],
    place: tuple[int, int, int, int],
    types: NDArray[np.uint8],
    features: NDArray[np.uint8],
    counts: NDArray[np.int32],
    label: int,
    painted: Painted,
) -> None:
    """Sum the types and features of each square, as many times as a nucleus has pixels in it."""
    top, left = (place[0] + 2) // TYPE_PX, (place[1] + 2) // TYPE_PX
    rows = (place[0] + place[2] - 3) // TYPE_PX + 1 - top
    columns = (place[1] + place[3] - 3) // TYPE_PX + 1 - left
    for at in range(rows * columns):
        counts[at] = 0
    for index in range(len(own)):
        row, column = own[index, 0] // TYPE_PX - top, own[index, 1] // TYPE_PX - left
        counts[np.uintp(row * columns + column)] += 1
    for sums, values in ((painted.types[label], types), (painted.features[label], features)):
        for row in range(rows):
            for column in range(columns):
                count, levels = counts[row * columns + column], values[top + row, left + column]
                for at in range(len(sums)):
                    sums[at] += count * levels[at]
