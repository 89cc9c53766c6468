"""Assembling a reduced picture from a file's blocks, and mapping what they lack."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.grid import Box
from wsi_pipeline.slide.colour import Table, convert
from wsi_pipeline.slide.readers.source import Piece, Source
from wsi_pipeline.slide.resample import Reducer, Scale

Colour = tuple[int, int, int]
WHITE = (255, 255, 255)


class Pixels(NamedTuple):
    """A picture, and maps of the squares that the file has no pixels for."""

    rgb: NDArray[np.uint8]
    missing: NDArray[np.bool_]
    """The squares that are transparent, because they were not scanned."""
    damaged: NDArray[np.bool_]
    """The squares in file tiles that cannot be decoded."""


def read_reduced(
    source: Source,
    level: int,
    scale: Scale,
    box: Box,
    square_px: int,
    table: Table | None,
    *,
    wanted: NDArray[np.bool_] | None = None,
    fill: Colour = WHITE,
    missing_over: float = 0.0,
) -> Pixels:
    """Read a box of a reduced level. The box starts on a square's corner.

    A square is missing if more than the share ``missing_over`` of it is unscanned.
    """
    squares = box.coarser(square_px)
    wanted = np.ones(squares.shape, bool) if wanted is None else wanted
    if wanted.shape != squares.shape:
        raise ValueError(
            f"wanted has the shape {wanted.shape}, but the squares have {squares.shape}"
        )
    block = source.levels[level].block
    gaps = _Gaps(Scale(scale.rows * square_px, scale.columns * square_px, scale.extent), squares)
    reducer = Reducer(scale, box, block)
    band = -1
    for piece in source.read(level, _blocks(scale.to_source(box), block, gaps, wanted)):
        if piece.box.top // block[0] != band:
            band = piece.box.top // block[0]
            reducer.start_band(band * block[0])
        if piece.rgb is not None:
            reducer.add(piece.box, piece.rgb, piece.origin)
        elif missing_over:
            reducer.add(piece.box, np.full((*piece.box.shape, 3), 255, np.uint8), piece.box[:2])
        if piece.rgb is None or piece.transparent is not None:
            gaps.add(piece)
    rgb = reducer.finish()
    if table is not None:
        convert(rgb, table)
    missing, damaged = gaps.missing(missing_over) & wanted, gaps.damaged & wanted
    _paint(rgb, ~wanted | missing | damaged, square_px, fill)
    return Pixels(rgb, missing, damaged)


def _square_ranges(
    starts: NDArray[np.int64], stops: NDArray[np.int64], step: tuple[int, int], first: int
) -> list[slice]:
    """For ranges of source pixels along one axis, the squares that they have a share in."""
    size, unit = step
    lows, highs = starts * unit // size - first, -(-stops * unit // size) - first
    return [slice(max(a, 0), b) for a, b in zip(lows.tolist(), highs.tolist(), strict=True)]


def _cuts(start: int, stop: int, side: int) -> NDArray[np.int64]:
    return np.arange(start - start % side, stop + side, side).clip(start, stop)


def _blocks(
    area: Box, block: tuple[int, int], gaps: "_Gaps", wanted: NDArray[np.bool_]
) -> Iterator[Box]:
    """The parts of ``area``, one for each block under a wanted square, row by row."""
    if not area.area:
        return
    ys, xs = _cuts(area.top, area.bottom, block[0]), _cuts(area.left, area.right, block[1])
    down = _square_ranges(ys[:-1], ys[1:], gaps.scale.rows.as_integer_ratio(), gaps.squares.top)
    across = _square_ranges(
        xs[:-1], xs[1:], gaps.scale.columns.as_integer_ratio(), gaps.squares.left
    )
    columns = list(zip(xs[:-1].tolist(), xs[1:].tolist(), across, strict=True))
    for top, bottom, rows in zip(ys[:-1].tolist(), ys[1:].tolist(), down, strict=True):
        needed = np.logical_or.reduce(wanted[rows]).tolist()
        for left, right, squares in columns:
            if any(needed[squares]):
                yield Box(top, left, bottom, right)


class _Gaps:
    """Collects, square by square, the unscanned and damaged source pixels."""

    def __init__(self, scale: Scale, squares: Box) -> None:
        self.scale, self.squares = scale, squares
        self.damaged = np.zeros(squares.shape, bool)
        self._unscanned = np.zeros(squares.shape, np.int32)
        self._has_gaps = np.zeros(squares.shape[0], bool)
        # A source pixel that lies across a border between squares counts for both.
        self._rows = self._spans(squares.top, squares.bottom, axis=0)
        self._columns = self._spans(squares.left, squares.right, axis=1)

    def _spans(self, low: int, high: int, axis: int) -> NDArray[np.int64]:
        size, unit = (self.scale.rows, self.scale.columns)[axis].as_integer_ratio()
        edges = np.arange(low, high + 1) * size
        return np.minimum([edges[:-1] // unit, -(-edges[1:] // unit)], self.scale.extent[axis])

    def add(self, piece: Piece) -> None:
        touched = self.scale.to_reduced(piece.box).clipped(self.squares).relative_to(self.squares)
        down, across = touched.slices
        if piece.damaged:
            self.damaged[down, across] = True
            return
        self._has_gaps[down] = True
        top, bottom = (self._rows[:, down] - piece.box.top).clip(0, piece.box.shape[0])
        left, right = (self._columns[:, across] - piece.box.left).clip(0, piece.box.shape[1])
        if piece.transparent is None:
            self._unscanned[down, across] += np.outer(bottom - top, right - left)
        else:
            sums = np.pad(piece.transparent.cumsum(0, np.int32).cumsum(1, np.int32), (1, 0))
            bands = sums[bottom] - sums[top]
            self._unscanned[down, across] += bands[:, right] - bands[:, left]

    def missing(self, over: float) -> NDArray[np.bool_]:
        (heights,), (widths,) = np.diff(self._rows, axis=0), np.diff(self._columns, axis=0)
        missing = np.logical_or.outer(heights == 0, widths == 0)  # Past a rounded level's edge.
        for row in np.flatnonzero(self._has_gaps):
            missing[row] |= self._unscanned[row] > over * heights[row] * widths
        return missing


def _paint(
    rgb: NDArray[np.uint8], squares: NDArray[np.bool_], square_px: int, fill: Colour
) -> None:
    """Fill the marked squares, a horizontal run at a time."""
    if not squares.any():
        return
    if square_px == 1:
        rgb[squares] = fill
        return
    line = np.tile(np.array(fill, np.uint8), (rgb.shape[1], 1))
    rows, edges = np.nonzero(np.diff(squares, axis=1, prepend=False, append=False))
    runs = np.stack([rows[::2], edges[::2], edges[1::2]], axis=1) * square_px
    for top, left, right in runs.tolist():
        rgb[top : top + square_px, left:right] = line[left:right]
