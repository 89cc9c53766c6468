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
    """A picture, and maps of the cells that the file has no pixels for."""

    rgb: NDArray[np.uint8]
    missing: NDArray[np.bool_]
    """Transparent: not scanned."""
    damaged: NDArray[np.bool_]
    """In file tiles that cannot be decoded."""


def read_reduced(
    source: Source,
    level: int,
    scale: Scale,
    box: Box,
    cell_px: int,
    table: Table | None,
    *,
    wanted: NDArray[np.bool_] | None = None,
    fill: Colour = WHITE,
    missing_over: float = 0.0,
) -> Pixels:
    """Read a box of a reduced level. The box starts on a cell's corner.

    A cell is missing if more than the share ``missing_over`` of it is unscanned.
    """
    cells = box.coarser(cell_px)
    wanted = np.ones(cells.shape, bool) if wanted is None else wanted
    if wanted.shape != cells.shape:
        raise ValueError(f"wanted has the shape {wanted.shape}, but the cells have {cells.shape}")
    block = source.levels[level].block
    gaps = _Gaps(Scale(scale.rows * cell_px, scale.columns * cell_px, scale.extent), cells)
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
    _paint(rgb, ~wanted | missing | damaged, cell_px, fill)
    return Pixels(rgb, missing, damaged)


def _cell_ranges(
    starts: NDArray[np.int64], stops: NDArray[np.int64], step: tuple[int, int], first: int
) -> list[slice]:
    """For ranges of source pixels along one axis, the cells that they have a share in."""
    size, unit = step
    lows, highs = starts * unit // size - first, -(-stops * unit // size) - first
    return [slice(max(a, 0), b) for a, b in zip(lows.tolist(), highs.tolist(), strict=True)]


def _cuts(start: int, stop: int, side: int) -> NDArray[np.int64]:
    return np.arange(start - start % side, stop + side, side).clip(start, stop)


def _blocks(
    area: Box, block: tuple[int, int], gaps: "_Gaps", wanted: NDArray[np.bool_]
) -> Iterator[Box]:
    """The parts of ``area``, one for each block under a wanted cell, row by row."""
    if not area.area:
        return
    ys, xs = _cuts(area.top, area.bottom, block[0]), _cuts(area.left, area.right, block[1])
    down = _cell_ranges(ys[:-1], ys[1:], gaps.scale.rows.as_integer_ratio(), gaps.cells.top)
    across = _cell_ranges(xs[:-1], xs[1:], gaps.scale.columns.as_integer_ratio(), gaps.cells.left)
    columns = list(zip(xs[:-1].tolist(), xs[1:].tolist(), across, strict=True))
    for top, bottom, rows in zip(ys[:-1].tolist(), ys[1:].tolist(), down, strict=True):
        needed = np.logical_or.reduce(wanted[rows]).tolist()
        for left, right, cells in columns:
            if any(needed[cells]):
                yield Box(top, left, bottom, right)


class _Gaps:
    """Collects, cell by cell, the unscanned and damaged source pixels."""

    def __init__(self, scale: Scale, cells: Box) -> None:
        self.scale, self.cells = scale, cells
        self.damaged = np.zeros(cells.shape, bool)
        self._unscanned = np.zeros(cells.shape, np.int32)
        self._has_gaps = np.zeros(cells.shape[0], bool)
        # A source pixel that lies across a border between cells counts for both.
        self._rows = self._spans(cells.top, cells.bottom, axis=0)
        self._columns = self._spans(cells.left, cells.right, axis=1)

    def _spans(self, low: int, high: int, axis: int) -> NDArray[np.int64]:
        size, unit = (self.scale.rows, self.scale.columns)[axis].as_integer_ratio()
        edges = np.arange(low, high + 1) * size
        return np.minimum([edges[:-1] // unit, -(-edges[1:] // unit)], self.scale.extent[axis])

    def add(self, piece: Piece) -> None:
        touched = self.scale.to_reduced(piece.box).clipped(self.cells).relative_to(self.cells)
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


def _paint(rgb: NDArray[np.uint8], cells: NDArray[np.bool_], cell_px: int, fill: Colour) -> None:
    """Fill the marked cells, a horizontal run at a time."""
    if not cells.any():
        return
    if cell_px == 1:
        rgb[cells] = fill
        return
    line = np.tile(np.array(fill, np.uint8), (rgb.shape[1], 1))
    rows, edges = np.nonzero(np.diff(cells, axis=1, prepend=False, append=False))
    runs = np.stack([rows[::2], edges[::2], edges[1::2]], axis=1) * cell_px
    for top, left, right in runs.tolist():
        rgb[top : top + cell_px, left:right] = line[left:right]
