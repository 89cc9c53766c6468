"""From the network's maps to nuclei: pixels vote for centres, and each peak of votes is one.

All of it is in integers, and of bounded reach.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.core.grid import Box
from wsi_pipeline.nuclei.network.layers import (
    COLUMN_OFFSET,
    FOREGROUND,
    OUTPUT_STEP,
    OUTPUT_ZERO,
    ROW_OFFSET,
    decode_offset,
)

_LEAP_PX, _STROLL_PX = 32, 28
"""The longest first hop of a pixel, and how far its other hops may lead from there."""
_FAR_PX, _MOST_HOPS = 10, 6
"""A pixel that has come this far is in a large nucleus, whose offsets fall short, and hops on."""

RADIUS_PX = _LEAP_PX + _STROLL_PX
"""No pixel of a nucleus lies farther from its peak, in rows or columns."""

LEAST_FOREGROUND = OUTPUT_ZERO
LEAST_PX = 20
"""5 µm². Smaller objects are nuclear dust, or slivers that few would count."""

_CLIMB_PX, _CLIMBS = 2, 3
_SMOOTHING = np.array([1, 2, 1], np.int32)
_SPREAD = len(_SMOOTHING) // 2
_BORDER = _CLIMB_PX + _SPREAD
_MERGE_PX, _MERGE_PERCENT = 14, 12
"""Peaks are one nucleus if the square of their distance is under this percentage of their pixels.
For two discs that touch, it is 64."""

VOTE_REACH_PX = RADIUS_PX + 2 * _MERGE_PX + (_CLIMBS + 1) * _CLIMB_PX + _SPREAD
"""How far from a peak the maps decide which pixels it has."""

_OFFSETS = np.rint(decode_offset((np.arange(256) - OUTPUT_ZERO) * OUTPUT_STEP))
_OFFSETS = _OFFSETS.clip(-_LEAP_PX, _LEAP_PX).astype(np.int32)


class Ballot(NamedTuple):
    """The pixels of each peak. A peak's pixels may still be in several pieces."""

    peaks: NDArray[np.int64]
    """Each peak's row and column, of shape (peaks, 2)."""
    starts: NDArray[np.int64]
    """Peak i has the pixels ``starts[i]:starts[i + 1]``."""
    pixels: NDArray[np.int32]
    """Each voting pixel's row and column, of shape (pixels, 2)."""


def count_votes(maps: NDArray[np.uint8], within: Box) -> Ballot:
    """Sort the foreground of ``maps`` (rows, columns, 4) by the peak that each pixel votes for.

    Only the peaks ``within`` a box are kept.
    """
    rows, columns = maps.shape[:2]
    pixels = np.empty(
        (np.count_nonzero(maps[..., FOREGROUND] >= LEAST_FOREGROUND) + 1, 2), np.int32
    )
    _list_foreground(maps, LEAST_FOREGROUND, pixels)
    pixels = pixels[:-1]
    stride = columns + 2 * _BORDER
    targets = np.empty(len(pixels), np.int32)
    _find_targets(maps, pixels, _OFFSETS, LEAST_FOREGROUND, stride, targets)
    peaks = _find_peaks(targets, stride, (rows + 2 * _BORDER) * stride)
    places = np.stack(np.divmod(peaks, stride), axis=1) - _BORDER
    sizes, joins = np.zeros(len(peaks), np.int64), np.arange(len(peaks))
    _merge_peaks(places, np.lexsort(places.T[::-1]), targets, sizes, joins)
    return _group(pixels, targets, places, within)


@kernel
def _list_foreground(maps: NDArray[np.uint8], least: int, pixels: NDArray[np.int32]) -> None:
    count = np.uintp(0)
    for y in range(maps.shape[0]):
        line = maps[y]
        for x in range(maps.shape[1]):
            pixels[count, 0], pixels[count, 1] = y, x
            count += np.uintp(line[x, FOREGROUND] >= least)


@kernel
def _find_targets(
    maps: NDArray[np.uint8],
    pixels: NDArray[np.int32],
    offsets: NDArray[np.int32],
    least: int,
    stride: int,
    targets: NDArray[np.int32],
) -> None:
    """Each pixel follows its offset, then that of the pixel it lands on, which knows better."""
    flat, (rows, columns, size) = maps.reshape(-1), maps.shape
    for index in range(len(pixels)):
        y, x = pixels[index, 0], pixels[index, 1]
        at = (y * columns + x) * size
        row = first_row = min(max(y + offsets[flat[np.uintp(at + ROW_OFFSET)]], 0), rows - 1)
        column = first_column = min(
            max(x + offsets[flat[np.uintp(at + COLUMN_OFFSET)]], 0), columns - 1
        )
        for _ in range(_MOST_HOPS - 1):
            at = (row * columns + column) * size
            is_inside = flat[np.uintp(at + FOREGROUND)] >= least
            row += is_inside * offsets[flat[np.uintp(at + ROW_OFFSET)]]
            column += is_inside * offsets[flat[np.uintp(at + COLUMN_OFFSET)]]
            row = min(max(row, first_row - _STROLL_PX, 0), first_row + _STROLL_PX, rows - 1)
            column = max(column, first_column - _STROLL_PX, 0)
            column = min(column, first_column + _STROLL_PX, columns - 1)
            if max(abs(row - y), abs(column - x)) < _FAR_PX:
                break
        targets[index] = (row + _BORDER) * stride + column + _BORDER


def _find_peaks(targets: NDArray[np.int32], stride: int, area: int) -> NDArray[np.int64]:
    """List the peaks of the smoothed votes, and turn each target into its peak's number, or -1."""
    places, counts, uphill = np.zeros((3, len(targets)), np.int32)
    numbers, votes = np.zeros((2, area), np.int32)
    size = _climb(targets, stride, _SMOOTHING, places, counts, uphill, numbers, votes)
    is_peak = uphill[:size] == np.arange(size)
    peak_numbers = np.where(is_peak, np.cumsum(is_peak, dtype=np.int32) - 1, -1)
    for _ in range(_CLIMBS):
        peak_numbers = peak_numbers.take(uphill[:size])
    targets[:] = peak_numbers.take(targets)
    return places[:size][is_peak].astype(np.int64)


@kernel
def _climb(
    targets: NDArray[np.int32],
    stride: int,
    smoothing: NDArray[np.int32],
    places: NDArray[np.int32],
    counts: NDArray[np.int32],
    uphill: NDArray[np.int32],
    numbers: NDArray[np.int32],
    votes: NDArray[np.int32],
) -> int:
    """Number the places that have votes, and find the highest near each. Returns their count."""
    size = 0
    for index in range(len(targets)):
        at = np.uintp(targets[index])
        if not numbers[at]:
            places[size] = at
            size += 1
            numbers[at] = size
        targets[index] = numbers[at] - 1
        counts[numbers[at] - 1] += 1
    for place in range(size):
        for y in range(len(smoothing)):
            for x in range(len(smoothing)):
                at = places[place] + (y - _SPREAD) * stride + x - _SPREAD
                votes[np.uintp(at)] += counts[place] * smoothing[y] * smoothing[x]

    for place in range(size):
        best = highest = 0
        for y in range(-_CLIMB_PX, _CLIMB_PX + 1):
            for x in range(-_CLIMB_PX, _CLIMB_PX + 1):
                at = places[place] + y * stride + x
                height = votes[np.uintp(at)] * (numbers[np.uintp(at)] > 0)
                best, highest = (at, height) if height > highest else (best, highest)
        uphill[place] = numbers[best] - 1
    return size


@kernel
def _merge_peaks(
    peaks: NDArray[np.int64],
    by_row: NDArray[np.intp],
    owners: NDArray[np.int32],
    sizes: NDArray[np.int64],
    joins: NDArray[np.int64],
) -> None:
    """A peak's pixels go to the largest peak that is too near to be another nucleus."""
    for owner in owners:
        if owner >= 0:
            sizes[owner] += 1
    for place in range(len(by_row)):
        one = by_row[place]
        for other in by_row[place + 1 :]:
            down, across = peaks[other, 0] - peaks[one, 0], peaks[other, 1] - peaks[one, 1]
            if down > _MERGE_PX:
                break
            if abs(across) > _MERGE_PX:
                continue
            if 100 * (down**2 + across**2) < _MERGE_PERCENT * (sizes[one] + sizes[other]):
                large, small = (one, other) if sizes[one] >= sizes[other] else (other, one)
                if joins[small] == small or sizes[large] > sizes[joins[small]]:
                    joins[small] = large
    for index in range(len(owners)):
        if owners[index] >= 0:
            owners[index] = joins[owners[index]]


def _group(
    pixels: NDArray[np.int32], owners: NDArray[np.int32], peaks: NDArray[np.int64], within: Box
) -> Ballot:
    """A counting sort of the pixels that lie near enough to their peak."""
    sizes, following = np.zeros(len(peaks), np.int64), np.full(len(peaks), -1)
    _count_near(pixels, owners, peaks, sizes)
    is_within = ((peaks >= within[:2]) & (peaks < within[2:])).all(axis=1)
    kept = np.flatnonzero(is_within & (sizes >= LEAST_PX))
    starts = np.append(0, np.cumsum(sizes[kept]))
    following[kept], grouped = starts[:-1], np.empty((starts[-1], 2), np.int32)
    _deal_out(pixels, owners, following, grouped)
    return Ballot(peaks[kept], starts, grouped)


@kernel
def _count_near(
    pixels: NDArray[np.int32],
    owners: NDArray[np.int32],
    peaks: NDArray[np.int64],
    sizes: NDArray[np.int64],
) -> None:
    """Count each peak's pixels, and disown those that are too far from it."""
    for index in range(len(pixels)):
        peak = owners[index]
        if peak >= 0:
            down, across = pixels[index, 0] - peaks[peak, 0], pixels[index, 1] - peaks[peak, 1]
            if max(abs(down), abs(across)) <= RADIUS_PX:
                sizes[peak] += 1
            else:
                owners[index] = -1


@kernel
def _deal_out(
    pixels: NDArray[np.int32],
    owners: NDArray[np.int32],
    following: NDArray[np.int64],
    grouped: NDArray[np.int32],
) -> None:
    """Put each pixel in the next free row of its peak."""
    for index in range(len(pixels)):
        peak = owners[index]
        if peak >= 0 and following[peak] >= 0:
            grouped[following[peak], 0] = pixels[index, 0]
            grouped[following[peak], 1] = pixels[index, 1]
            following[peak] += 1
