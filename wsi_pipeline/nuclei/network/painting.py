"""From the pixels of each peak to a label in one piece without holes, and the sums over it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.nuclei.network.layers import FOREGROUND, INNER, TYPE_PX
from wsi_pipeline.nuclei.network.maps import Maps
from wsi_pipeline.nuclei.network.votes import LEAST_FOREGROUND, LEAST_PX, RADIUS_PX, count_votes

DRIFT_PX = 10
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
    _paint_all(
        *ballot, *Maps._make(map(np.ascontiguousarray, maps)), LEAST_FOREGROUND, LEAST_PX, painted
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
    painted: Painted,
) -> None:
    """Each peak is worked out on a canvas: its bounding box, with a border of two pixels."""
    canvas, stack = np.empty(_CANVAS_PX**2, np.int16), np.empty(_CANVAS_PX**2, np.int32)
    for index in range(len(peaks)):
        own = pixels[starts[index] : starts[index + 1]]
        top, left = own[0, 0] - 2, own[:, 1].min() - 2
        rows, columns = own[-1, 0] + 3 - top, own[:, 1].max() + 3 - left
        canvas[: rows * columns] = _EMPTY
        for at in range(len(own)):
            canvas[(own[at, 0] - top) * columns + own[at, 1] - left] = _OWN
        if _keep_largest_piece(canvas[: rows * columns], columns, stack) < least_px:
            continue
        _mark_outside(canvas, rows, columns, stack)
        area = row_sum = column_sum = enclosed = 0
        for y in range(2, rows - 2):
            for x in range(2, columns - 2):
                state = canvas[y * columns + x]
                if state != _OUTSIDE:
                    area, row_sum, column_sum = area + 1, row_sum + y, column_sum + x
                    enclosed += (
                        state == _EMPTY and maps[top + y, left + x, FOREGROUND] >= least_foreground
                    )
        down = row_sum + (top - peaks[index, 0]) * area
        across = column_sum + (left - peaks[index, 1]) * area
        # A ring around what may be another nucleus is dropped, so that no two labels overlap.
        if enclosed < least_px and max(abs(down), abs(across)) <= DRIFT_PX * area:
            _add_up(canvas, (top, left, rows, columns), maps, types, features, index + 1, painted)
            _look_beyond(canvas, (top, left, rows, columns), maps, index + 1, painted)


@kernel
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


@kernel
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


@kernel
def _mark_outside(
    canvas: NDArray[np.int16], rows: int, columns: int, stack: NDArray[np.int32]
) -> None:
    """What stays empty is a hole. The outer border keeps the flood on the canvas."""
    canvas[:columns] = canvas[(rows - 1) * columns : rows * columns] = _OUTSIDE
    for y in range(rows):
        canvas[y * columns] = canvas[(y + 1) * columns - 1] = _OUTSIDE
    _flood(canvas, columns + 1, (-columns, -1, 1, columns), _OUTSIDE, stack)


@kernel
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
    for y in range(top + 2, top + rows - 2):
        run, line = 0, canvas[(y - top) * columns :]
        for x in range(left + 2, left + columns - 2):
            if line[x - left] != _OUTSIDE:
                labels[y, x] = label
                foreground[label] += maps[y, x, FOREGROUND]
                deepest[label] = max(deepest[label], maps[y, x, INNER])
                run += 1
            if run and (x % TYPE_PX == TYPE_PX - 1 or x == left + columns - 3):
                for channel in range(types.shape[2]):
                    type_sums[label, channel] += run * types[y // TYPE_PX, x // TYPE_PX, channel]
                for channel in range(features.shape[2]):
                    feature_sums[label, channel] += (
                        run * features[y // TYPE_PX, x // TYPE_PX, channel]
                    )
                areas[label] += run
                run = 0


@kernel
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
            sides *= canvas[at] == _OUTSIDE
            edges += sides
            beyond += sides * line[min(max(left + x, 0), maps.shape[1] - 1), INNER]
    painted.edges[label], painted.beyond[label] = edges, beyond
