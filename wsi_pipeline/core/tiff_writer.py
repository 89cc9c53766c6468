"""Pyramidal TIFF files, written from a stream of blocks in bounded memory."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO, Any

import imagecodecs
import numpy as np
import tifffile
from dask.system import CPU_COUNT
from numpy.typing import NDArray

from wsi_pipeline.core.grid import Box

TILE_PX = 256
FACTOR = 4
"""Each level is this many times smaller than the one before."""

Encoded = bytes | bytearray
Blocks = Iterable[tuple[Box, NDArray[Any]]]
"""Boxes and their pixels, of shape (rows, columns, channels), in any order and without overlap.

A box starts at a multiple of the tile size, and ends at one or at the image's edge.
"""


def write_pyramid(
    path: str | Path,
    blocks: Blocks,
    *,
    shape: tuple[int, int],
    pixel_um: tuple[float, float] | None,
    jpeg_quality: int | None = 90,
    fill: Sequence[int] = (255, 255, 255),
    tile_px: int = TILE_PX,
    pyramid: bool = True,
) -> None:
    """Write uint8 RGB blocks as a tiled TIFF that OpenSlide opens with its pixel size.

    Pairs are (row, column). What no block covers is ``fill``. Without a ``jpeg_quality`` the file
    is lossless.
    """
    compression = "jpeg" if jpeg_quality else "adobe_deflate"
    encode = partial(imagecodecs.jpeg8_encode, level=jpeg_quality) if jpeg_quality else _deflate
    with tempfile.TemporaryFile(dir=Path(path).parent) as spool:
        levels = _Levels(spool, shape, np.array(fill, np.uint8), [encode], tile_px, pyramid)
        levels.add_all(blocks)
        with tifffile.TiffWriter(path, bigtiff=True, ome=False) as tiff:
            for level, level_shape in enumerate(levels.shapes):
                tiff.write(
                    levels.encoded(level),
                    shape=(*level_shape, 3),
                    dtype=np.uint8,
                    photometric="rgb",
                    compression=compression,
                    metadata=None,
                    **_level_tags(level, tile_px, pixel_um),
                )


def write_channel_pyramid(
    path: str | Path,
    blocks: Blocks,
    *,
    shape: tuple[int, int],
    pixel_um: tuple[float, float],
    names: Sequence[str],
    colours: Sequence[Sequence[int]],
    description: str = "",
) -> None:
    """Write float32 blocks as a lossless pyramidal OME-TIFF with named, RGB-coloured channels.

    What no block covers is 0.
    """
    encoders = [lambda tile, c=c: _deflate(tile[..., c]) for c in range(len(names))]
    metadata = {
        "axes": "CYX",
        "Description": description,
        "PhysicalSizeY": pixel_um[0],
        "PhysicalSizeX": pixel_um[1],
        "Channel": {
            "Name": list(names),
            "Color": [int.from_bytes(bytes([*rgb, 255]), signed=True) for rgb in colours],
        },
    }
    with tempfile.TemporaryFile(dir=Path(path).parent) as spool:
        levels = _Levels(spool, shape, np.zeros(len(names), np.float32), encoders, TILE_PX, True)
        levels.add_all(blocks)
        with tifffile.TiffWriter(path, bigtiff=True, ome=True) as tiff:
            for level, level_shape in enumerate(levels.shapes):
                tiff.write(
                    levels.encoded(level),
                    shape=(len(names), *level_shape),
                    dtype=np.float32,
                    photometric="minisblack",
                    compression="adobe_deflate",
                    metadata=None if level else metadata,
                    subifds=None if level else len(levels.shapes) - 1,
                    **_level_tags(level, TILE_PX, pixel_um),
                )


def _deflate(pixels: NDArray[Any]) -> Encoded:
    return imagecodecs.deflate_encode(pixels.tobytes(), level=1)


def _level_tags(level: int, tile_px: int, pixel_um: tuple[float, float] | None) -> dict[str, Any]:
    tags: dict[str, Any] = {"tile": (tile_px, tile_px), "subfiletype": min(level, 1)}
    if pixel_um is not None:
        tags["resolution"] = [1e4 / (um * FACTOR**level) for um in reversed(pixel_um)]
        tags["resolutionunit"] = "centimeter"
    return tags


def _reduce(tile: NDArray[Any]) -> NDArray[Any]:
    """Means of squares of ``FACTOR`` pixels."""
    rows = tile.reshape(-1, FACTOR, *tile.shape[1:]).sum(axis=1, dtype=np.float32)
    means = np.divide(sum(rows[:, offset::FACTOR] for offset in range(FACTOR)), FACTOR**2)
    return means if tile.dtype == np.float32 else np.rint(means).astype(tile.dtype)


class _Levels:
    """The encoded tiles of every level, kept in a spool file because TIFF wants them in order.

    A coarser tile stays in memory only until its last finer tile has arrived.
    """

    def __init__(
        self,
        spool: IO[bytes],
        shape: tuple[int, int],
        fill: NDArray[Any],
        plane_encoders: Sequence[Callable[..., Encoded]],
        tile_px: int,
        pyramid: bool,
    ) -> None:
        self.shapes = [shape]
        while pyramid and max(self.shapes[-1]) > 2 * tile_px:
            self.shapes.append(Box.of_shape(self.shapes[-1]).coarser(FACTOR).shape)
        self._spool, self._encoders, self._tile_px = spool, plane_encoders, tile_px
        self._blank = np.tile(fill, (tile_px, tile_px, 1))
        blank_spans = self._store(self._prepare(self._blank)[0])
        grids = [Box.of_shape(shape).coarser(tile_px).shape for shape in self.shapes]
        self._spans = [np.tile(blank_spans, (*grid, 1, 1)) for grid in grids]
        self._open: dict[tuple[int, int, int], tuple[NDArray[Any], int]] = {}

    def add_all(self, blocks: Blocks) -> None:
        size, image = self._tile_px, Box.of_shape(self.shapes[0])
        with ThreadPoolExecutor(CPU_COUNT) as pool:
            for box, pixels in blocks:
                whole_tiles = box.coarser(size).finer(size).clipped(image)
                if box != whole_tiles or box.shape != pixels.shape[:2]:
                    raise ValueError(
                        f"{box} with pixels {pixels.shape} is not whole {size} px tiles"
                    )
                parts = list(box.tiles(size))
                tiles = (pixels[part.relative_to(box).slices] for part in parts)
                for part, prepared in zip(parts, pool.map(self._prepare, tiles), strict=True):
                    self._place(0, part.top // size, part.left // size, *prepared)
        while self._open:
            key = min(self._open)
            self._add(*key, self._open.pop(key)[0])

    def encoded(self, level: int) -> Iterator[bytes]:
        """A level's tiles, plane by plane and row by row."""
        for offset, length in self._spans[level].transpose(2, 0, 1, 3).reshape(-1, 2):
            self._spool.seek(offset)
            yield self._spool.read(length)

    def _prepare(self, tile: NDArray[Any]) -> tuple[list[Encoded], NDArray[Any]]:
        """A tile's encoded planes, and its share of the next level. Threads may call this."""
        if tile.shape != self._blank.shape:
            # Repeating the edge keeps padding from bleeding into JPEG blocks and coarser levels.
            short = np.subtract(self._blank.shape, tile.shape)
            tile = np.pad(tile, [(0, extra) for extra in short], mode="edge")
        tile = np.ascontiguousarray(tile)
        return [encode(tile) for encode in self._encoders], _reduce(tile)

    def _store(self, planes: Sequence[Encoded]) -> list[tuple[int, int]]:
        """Offset and length in the spool, for each plane."""
        return [(self._spool.tell(), self._spool.write(plane)) for plane in planes]

    def _add(self, level: int, row: int, column: int, tile: NDArray[Any]) -> None:
        (rows, columns), size = self.shapes[level], self._tile_px
        inside = tile[: rows - row * size, : columns - column * size]
        self._place(level, row, column, *self._prepare(inside))

    def _place(
        self, level: int, row: int, column: int, planes: Sequence[Encoded], reduced: NDArray[Any]
    ) -> None:
        self._spans[level][row, column] = self._store(planes)
        if level + 1 == len(self.shapes):
            return
        position = Box(row, column, row + 1, column + 1)
        family = position.coarser(FACTOR).finer(FACTOR)
        key = (level + 1, row // FACTOR, column // FACTOR)
        if key not in self._open:
            children = family.clipped(Box.of_shape(self._spans[level].shape)).area
            self._open[key] = self._blank.copy(), children
        parent, awaited = self._open.pop(key)
        parent[position.relative_to(family).finer(len(reduced)).slices] = reduced
        if awaited > 1:
            self._open[key] = parent, awaited - 1
        else:
            self._add(*key, parent)
