"""Reading through OpenSlide, which defines the pixels of every format that it reads rightly."""

import ctypes
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from openslide import OpenSlideError, lowlevel

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import Box
from wsi_pipeline.slide.readers.source import Level, Piece, Source, not_brightfield

_BLOCK_PX = 256
_UNTILED_BLOCK_PX = 512


@kernel
def _flatten(argb: NDArray[np.uint32], rgb: NDArray[np.uint8]) -> int:
    """Composite flat, premultiplied ARGB over white. Returns the number of transparent pixels."""
    transparent = 0
    for i in range(argb.size):
        pixel = argb[i]
        clear = 255 - (pixel >> 24)
        transparent += clear == 255
        rgb[3 * i] = (pixel >> 16) + clear
        rgb[3 * i + 1] = (pixel >> 8) + clear
        rgb[3 * i + 2] = pixel + clear
    return transparent


class OpenSlideSource(Source):
    """A slide in one of OpenSlide's formats.

    One failed read spoils a handle for every thread, so each read borrows a handle of its own.
    """

    stated_in = "scanner"

    def __init__(self, path: Path) -> None:
        self._path = path
        handle = self._open()
        self._idle = [handle]

        def number(name: str) -> float | None:
            with suppress(TypeError, ValueError):
                return float(lowlevel.get_property_value(handle, f"openslide.{name}"))
            return None

        self.format = lowlevel.get_property_value(handle, "openslide.vendor")
        if self.format == "mirax":
            _check_mirax(path, handle)
        self.objective_power = number("objective-power")
        mpp_y, mpp_x = number("mpp-y"), number("mpp-x")
        if mpp_y and mpp_x:
            self.stated_um = (mpp_y, mpp_x)
        x, y, width, height = (number(f"bounds-{n}") for n in ("x", "y", "width", "height"))
        if x is not None and y is not None and width and height:
            self.bounds = Box(int(y), int(x), int(y + height), int(x + width))

        levels, self._tiles = [], []
        for index in range(lowlevel.get_level_count(handle)):
            columns, rows = lowlevel.get_level_dimensions(handle, index)
            height, width = (number(f"level[{index}].tile-{n}") for n in ("height", "width"))
            tile = (int(height), int(width)) if height and width else None
            block = (_whole_tiles(tile[0]), _whole_tiles(tile[1])) if tile else None
            downsample = (lowlevel.get_level_downsample(handle, index),) * 2
            levels.append(Level((rows, columns), block or (_UNTILED_BLOCK_PX,) * 2, downsample))
            self._tiles.append(tile)
        self.levels = tuple(levels)

    def read(self, level: int, boxes: Iterable[Box]) -> Iterator[Piece]:
        tile = self._tiles[level]
        for box in boxes:
            near = self._level_0_box(level, box.grown(2))
            if self.bounds and not near.clipped(self.bounds).area:
                yield Piece(box)
                continue
            piece = self._read(level, box)
            if piece.damaged and tile and tile != self.levels[level].block:
                yield from (self._read(level, part) for part in split(box, tile))
            else:
                yield piece

    def icc_profile(self) -> bytes | None:
        handle = self._borrow()
        try:
            profile = lowlevel.read_icc_profile(handle)
        except OpenSlideError:
            return b""  # There is a profile, but no usable one.
        self._idle.append(handle)
        return profile

    def close(self) -> None:
        self._idle.clear()  # A handle closes with its last reference.

    def _open(self) -> Any:
        with suppress(OpenSlideError):  # A passing fault must not change which reader is used.
            return lowlevel.open(self._path)
        try:
            return lowlevel.open(self._path)
        except OpenSlideError as error:
            cause = " ".join(str(error).split())
            advice = "Copy it again with any files that belong to it, or export it as RGB OME-TIFF."
            if lowlevel.detect_vendor(self._path) == "ventana":
                advice = "It cannot read some Ventana scans, such as the DP 200's. Export a TIFF."
            raise SlideError(
                f"{self._path}: OpenSlide cannot open it ({cause}). {advice}"
            ) from error

    def _borrow(self) -> Any:
        try:
            return self._idle.pop()
        except IndexError:
            return self._open()

    def _level_0_box(self, level: int, box: Box) -> Box:
        downsample = self.levels[level].downsample[0]
        return Box(*(round(edge * downsample) for edge in box))

    def _read(self, level: int, box: Box) -> Piece:
        area = box
        if self._tiles[level] is None:
            # Such formats place their images at fractions of a pixel, and we cannot tell which
            # of them a read touches. Fixed blocks make pixels and damage the same for any box.
            area = box.coarser(_UNTILED_BLOCK_PX).finer(_UNTILED_BLOCK_PX)
        rows, columns = area.shape
        top, left, _, _ = self._level_0_box(level, area)
        argb = np.empty(rows * columns, np.uint32)
        pointer = argb.ctypes.data_as(ctypes.POINTER(ctypes.c_uint32))
        # OpenSlide reports a passing fault of the disk as it does damage. Only damage recurs.
        for get_handle in (self._borrow, self._open):
            handle = get_handle()
            try:
                # The C function itself: the wrapper would convert the pixels twice more for Pillow.
                lowlevel._read_region(handle, pointer, left, top, level, columns, rows)
                break
            except OpenSlideError:
                lowlevel.close(handle)
        else:
            return Piece(box, damaged=True)
        self._idle.append(handle)
        rgb = np.empty((rows, columns, 3), np.uint8)
        unscanned = _flatten(argb, rgb.reshape(-1))
        if unscanned == argb.size:
            return Piece(box)
        inside = argb.reshape(rows, columns)[box.relative_to(area).slices]
        return Piece(box, rgb, area[:2], inside < 1 << 24 if unscanned else None)


def split(box: Box, tile: tuple[int, int]) -> Iterator[Box]:
    """The parts that a grid of tiles cuts a box into."""
    rows, columns = tile
    for top in range(box.top - box.top % rows, box.bottom, rows):
        for left in range(box.left - box.left % columns, box.right, columns):
            yield Box(top, left, top + rows, left + columns).clipped(box)


def _whole_tiles(side: int) -> int:
    """Small tiles are read a few at a time, unless that could split a 2 x 2 mean on damage."""
    return side if side % 2 else side * max(_BLOCK_PX // side, 1)


def _check_mirax(path: Path, handle: Any) -> None:
    """OpenSlide hands out fluorescence as ordinary RGB, and opens a slide that lacks files."""
    if "FLUORESCEN" in (lowlevel.get_property_value(handle, "mirax.GENERAL.SLIDE_TYPE") or ""):
        raise not_brightfield(path, "a fluorescence scan")
    for key in lowlevel.get_property_names(handle):
        if re.fullmatch(r"mirax\.DATAFILE\.FILE_\d+", key):
            name = lowlevel.get_property_value(handle, key)
            if not (path.with_suffix("") / name).exists():
                raise SlideError(f"{path}: its folder lacks {name}. Copy the whole folder again.")
