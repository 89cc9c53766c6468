"""Pyramidal TIFF files, written from a stream of blocks in bounded memory."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from dask.system import CPU_COUNT
from isal import isal_zlib
from numpy.typing import NDArray
from PIL import Image

from wsi_pipeline.core.grid import Box

TILE_PX = 256
FACTOR = 4
"""Each level is this many times smaller than the one before."""

Encoded = bytes | bytearray
Blocks = Iterable[tuple[Box, NDArray[Any]]]
"""Boxes and their pixels, of shape (rows, columns, channels), in any order and without overlap.

A box starts at a multiple of the tile size, and ends at one or at the image's edge.
"""


class Tile(NamedTuple):
    """One tile of level 0, ready to be stored."""

    row: int
    column: int
    planes: list[Encoded]
    reduced: NDArray[Any]
    """The tile's share of the next level."""


class TileEncoder(NamedTuple):
    """Cuts pixels into a TIFF's encoded tiles. Safe in several threads, and can be pickled."""

    jpeg_quality: int | None = None
    tile_px: int = TILE_PX

    def encode(
        self,
        box: Box,
        pixels: NDArray[Any],
        recolour: Callable[[NDArray[Any]], NDArray[Any]] = np.asarray,
    ) -> list[Tile]:
        """The tiles of one of some `Blocks`. ``recolour`` must treat each pixel alone."""
        tiles: list[Tile] = []
        last = None
        for part in box.tiles(self.tile_px):
            own = self._whole(pixels[part.relative_to(box).slices])
            # Scanners fill what they skip with one colour, so tiles often repeat.
            if last is None or not (np.array_equal(own[0], last[0]) and np.array_equal(own, last)):
                last, shown = own, recolour(own)
                planes, reduced = self._planes(shown), _reduce(shown)
            tiles.append(Tile(*part.coarser(self.tile_px)[:2], planes, reduced))
        return tiles

    def encode_all(self, blocks: Blocks, shape: tuple[int, int]) -> Iterator[Tile]:
        with ThreadPoolExecutor(CPU_COUNT) as pool:
            for box, pixels in blocks:
                if (
                    box != box.aligned(self.tile_px).clipped(Box.of_shape(shape))
                    or box.shape != pixels.shape[:2]
                ):
                    raise ValueError(
                        f"{box} with pixels {pixels.shape} is not whole {self.tile_px} px tiles"
                    )
                parts = list(box.tiles(2 * self.tile_px))
                pieces = (pixels[part.relative_to(box).slices] for part in parts)
                for tiles in pool.map(self.encode, parts, pieces):
                    yield from tiles

    def _whole(self, tile: NDArray[Any]) -> NDArray[Any]:
        """Repeating the edge keeps padding from bleeding into JPEG blocks and coarser levels."""
        short = [(0, self.tile_px - side) for side in tile.shape[:2]]
        is_whole = tile.shape[:2] == (self.tile_px,) * 2
        return np.ascontiguousarray(tile if is_whole else np.pad(tile, [*short, (0, 0)], "edge"))

    def _planes(self, tile: NDArray[Any]) -> list[Encoded]:
        if self.jpeg_quality:
            return [imagecodecs.jpeg8_encode(tile, level=self.jpeg_quality)]
        if tile.dtype != np.uint8:
            return [isal_zlib.compress(plane.tobytes(), 1) for plane in np.moveaxis(tile, 2, 0)]
        steps = tile.copy()  # TIFF's predictor, several times as fast as imagecodecs' own.
        steps[:, 1:] -= tile[:, :-1]
        return [isal_zlib.compress(steps.data, 1)]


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
    encoder = TileEncoder(jpeg_quality, tile_px)
    tiles = encoder.encode_all(blocks, shape)
    write_tiles(path, tiles, encoder, shape=shape, pixel_um=pixel_um, fill=fill, pyramid=pyramid)


def write_tiles(
    path: str | Path,
    tiles: Iterable[Tile],
    encoder: TileEncoder,
    *,
    shape: tuple[int, int],
    pixel_um: tuple[float, float] | None,
    fill: Sequence[int],
    pyramid: bool = True,
) -> None:
    """`write_pyramid`, of blocks that ``encoder`` has encoded elsewhere."""
    with tempfile.TemporaryFile(dir=Path(path).parent) as spool:
        levels = _Levels(spool, shape, np.array(fill, np.uint8), encoder, pyramid)
        levels.add_all(tiles)
        with tifffile.TiffWriter(path, bigtiff=True, ome=False) as tiff:
            for level, level_shape in enumerate(levels.shapes):
                tiff.write(
                    levels.encoded(level),
                    shape=(*level_shape, 3),
                    dtype=np.uint8,
                    photometric="rgb",
                    compression="jpeg" if encoder.jpeg_quality else "adobe_deflate",
                    predictor=not encoder.jpeg_quality,
                    metadata=None,
                    **_level_tags(level, encoder.tile_px, pixel_um),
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
    encoder = TileEncoder()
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
        levels = _Levels(spool, shape, np.zeros(len(names), np.float32), encoder, True)
        levels.add_all(encoder.encode_all(blocks, shape))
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


def _level_tags(level: int, tile_px: int, pixel_um: tuple[float, float] | None) -> dict[str, Any]:
    tags: dict[str, Any] = {"tile": (tile_px, tile_px), "subfiletype": min(level, 1)}
    if pixel_um is not None:
        tags["resolution"] = [1e4 / (um * FACTOR**level) for um in reversed(pixel_um)]
        tags["resolutionunit"] = "centimeter"
    return tags


def _reduce(tile: NDArray[Any]) -> NDArray[Any]:
    """Means of squares of ``FACTOR`` pixels."""
    if tile.dtype == np.uint8:
        return np.asarray(Image.fromarray(tile).reduce(FACTOR))
    rows = tile.reshape(-1, FACTOR, *tile.shape[1:]).sum(axis=1, dtype=np.float32)
    return np.divide(sum(rows[:, offset::FACTOR] for offset in range(FACTOR)), FACTOR**2)


class _Levels:
    """The encoded tiles of every level, kept in a spool file because TIFF wants them in order.

    A coarser tile stays in memory only until its last finer tile has arrived.
    """

    def __init__(
        self,
        spool: IO[bytes],
        shape: tuple[int, int],
        fill: NDArray[Any],
        encoder: TileEncoder,
        pyramid: bool,
    ) -> None:
        self.shapes, tile_px = [shape], encoder.tile_px
        while pyramid and max(self.shapes[-1]) > 2 * tile_px:
            self.shapes.append(Box.of_shape(self.shapes[-1]).coarser(FACTOR).shape)
        self._spool, self._encoder, self._tile_px = spool, encoder, tile_px
        self._blank = np.tile(fill, (tile_px, tile_px, 1))
        blank_spans = self._store(
            encoder.encode(Box.of_shape(self._blank.shape), self._blank)[0].planes
        )
        grids = [Box.of_shape(shape).coarser(tile_px).shape for shape in self.shapes]
        self._spans = [np.tile(blank_spans, (*grid, 1, 1)) for grid in grids]
        self._open: dict[tuple[int, int, int], tuple[NDArray[Any], int]] = {}

    def add_all(self, tiles: Iterable[Tile]) -> None:
        for tile in tiles:
            self._place(0, *tile)
        while self._open:
            key = min(self._open)
            self._add(*key, self._open.pop(key)[0])

    def encoded(self, level: int) -> Iterator[bytes]:
        """A level's tiles, plane by plane and row by row."""
        for offset, length in self._spans[level].transpose(2, 0, 1, 3).reshape(-1, 2):
            self._spool.seek(offset)
            yield self._spool.read(length)

    def _store(self, planes: Sequence[Encoded]) -> list[tuple[int, int]]:
        """Write planes to the spool, and give each one's offset and length."""
        return [(self._spool.tell(), self._spool.write(plane)) for plane in planes]

    def _add(self, level: int, row: int, column: int, tile: NDArray[Any]) -> None:
        (rows, columns), size = self.shapes[level], self._tile_px
        inside = tile[: rows - row * size, : columns - column * size]
        (encoded,) = self._encoder.encode(Box.of_shape(inside.shape), inside)
        self._place(level, row, column, encoded.planes, encoded.reduced)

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
