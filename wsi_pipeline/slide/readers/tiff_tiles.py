"""Decoding the tiles or strips of one image in a TIFF file."""

import io
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import Box
from wsi_pipeline.slide.readers.source import MAX_BLOCK_PX, TILING_ADVICE, Level, Piece, piece_of

_STRIP_ROWS = 32
_KEEP_OVER_PX = 4_000_000
_ADOBE_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"
_JPEG_2000 = (COMPRESSION.JPEG2000, COMPRESSION.APERIO_JP2000_RGB, COMPRESSION.APERIO_JP2000_YCBC)
_CODESTREAM, _SUBSAMPLING_BYTE = b"\xff\x4f\xff\x51", 46


class DamagedError(Exception):
    """A tile or strip cannot be decoded."""


class TiffTiles:
    """One RGB image of a TIFF. It holds no file open, and threads may share it.

    A segment is a tile or strip, of one colour if the file has planes. A block is a tile with all
    its planes, or a few strips.
    """

    def __init__(self, path: Path, page: TiffPage) -> None:
        self.path = path
        self.shape = (page.imagelength, page.imagewidth)
        self.span = 256
        """Samples of more than 8 bits are scaled so that this value would be 256."""
        self._planes, self._samples = page.shaped[0], page.shaped[-1]
        self._alpha = page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
        self._offsets = np.array(page.dataoffsets, np.int64)
        self.sizes = np.array(page.databytecounts, np.int64)
        """Bytes of each segment."""
        self._file_size = page.parent.filehandle.size
        self.is_cut_short = bool((self._offsets + self.sizes > self._file_size).any())
        self._decode_with_tifffile: Callable[..., Any] = page.decode
        self._is_ycbcr_jpeg_2000 = page.compression == COMPRESSION.APERIO_JP2000_YCBC
        self._tables = page.jpegtables
        self.is_jpeg = (
            page.compression == COMPRESSION.JPEG and self._samples == 3 and page.dtype == np.uint8
        )
        # A decoder that sees the tile alone must be told the tables, and what its channels are.
        transform = bytes([page.photometric == PHOTOMETRIC.YCBCR])
        self._header = b"\xff\xd8" + _ADOBE_MARKER + transform + (self._tables or b"")[2:-2]

        self._raw_type: np.dtype[Any] | None = None
        if page.is_tiled:
            self._segment = self.block = (page.tilelength, page.tilewidth)
        else:
            self._segment = (min(page.rowsperstrip, self.shape[0]), self.shape[1])
            if page.is_final and page.bitspersample in (8, 16):
                self._cut_into_rows(np.dtype(f"{page.parent.byteorder}u{page.bitspersample // 8}"))
            rows = self._segment[0]
            self.block = (rows * max(_STRIP_ROWS // rows, 1), self.shape[1])
        if self.block[0] * self.block[1] > MAX_BLOCK_PX:
            raise SlideError(
                f"{path}: its pixels are compressed in parts past the limit of "
                f"{MAX_BLOCK_PX // 10**6} Mpx. {TILING_ADVICE}"
            )
        self._down, self._across = (
            -(-extent // side) for extent, side in zip(self.shape, self._segment, strict=True)
        )
        if not len(self._offsets) == len(self.sizes) == self._planes * self._down * self._across:
            raise ValueError("its list of tiles does not fit its size")
        self._is_kept = self.block[0] * self.block[1] > _KEEP_OVER_PX
        self._is_direct = self.is_jpeg and page.is_tiled and not self._is_kept
        is_jpeg_2000 = (
            page.compression in _JPEG_2000 and page.shaped[-1] == 3 and page.bitspersample == 8
        )
        self.has_eighths = (self._is_direct or (is_jpeg_2000 and page.is_tiled)) and not any(
            side % 8 for side in self.block
        )
        self._lock = threading.Lock()
        self._kept: dict[tuple[int, int], NDArray[np.uint8] | None] = {}

    def _cut_into_rows(self, dtype: np.dtype[Any]) -> None:
        """Uncompressed pixels can be read a few rows at a time, however large the strips."""
        rows, columns = self.shape
        row_bytes = columns * self._samples * dtype.itemsize
        tops = np.arange(0, rows, _STRIP_ROWS)
        first_rows = np.add.outer(np.arange(self._planes) * rows, tops).ravel()
        self._offsets = self._offsets[0] + first_rows * row_bytes
        self.sizes = np.tile(np.diff(tops, append=rows), self._planes) * row_bytes
        self._segment, self._raw_type = (_STRIP_ROWS, columns), dtype

    def level(self, full: tuple[int, int]) -> Level:
        return Level(self.shape, self.block, (full[0] / self.shape[0], full[1] / self.shape[1]))

    def telling_blocks(self, count: int) -> list[Box]:
        """The largest block, which has most detail, of each of ``count`` stretches of the file."""
        sizes = self.sizes[: self._down * self._across]
        stretches = np.array_split(np.arange(len(sizes)), min(count, len(sizes)))
        rows, columns = self.block
        boxes = set()
        for index in (int(stretch[sizes[stretch].argmax()]) for stretch in stretches):
            top = index // self._across * self._segment[0] // rows * rows
            left = index % self._across * columns
            boxes.add(Box(top, left, top + rows, left + columns).clipped(Box.of_shape(self.shape)))
        return sorted(boxes)

    def spans(self, box: Box) -> Iterator[tuple[int, int]]:
        """Where in the file the blocks under a box start and end."""
        (height, width), rows = self._segment, self.block[0]
        top, bottom = max(box.top, 0) // rows * rows, -(-box.bottom // rows) * rows
        for plane in range(self._planes):
            for row in range(top // height, min(bottom // height, self._down)):
                for column in range(
                    max(box.left, 0) // width, min(-(-box.right // width), self._across)
                ):
                    index = (plane * self._down + row) * self._across + column
                    yield (start := self._offsets.item(index)), start + self.sizes.item(index)

    def open(self) -> BinaryIO:
        return self.path.open("rb", buffering=0)

    def read(
        self, boxes: Iterable[Box], *, starts: set[bytes] | None = None, eighth: bool = False
    ) -> Iterator[Piece]:
        """A piece for each box, which lies within one block.

        With ``starts``, JPEG tiles whose first marker is another count as damaged. With
        ``eighth``, boxes and pieces are of tiles decoded at an eighth of their size.
        """
        with self.open() as file:
            if self._is_direct:
                yield from self._read_jpeg(file, boxes, starts, 8 if eighth else 1)
                return
            if eighth:
                yield from (self._read_jpeg_2000_eighth(file, box) for box in boxes)
                return
            for box in boxes:
                origin = (box.top - box.top % self.block[0], box.left - box.left % self.block[1])
                try:
                    pixels = self._block(file, origin)
                except DamagedError:
                    yield Piece(box, damaged=True)
                else:
                    yield Piece(box) if pixels is None else piece_of(box, pixels, origin)

    def _read_jpeg(
        self, file: BinaryIO, boxes: Iterable[Box], starts: set[bytes] | None, factor: int
    ) -> Iterator[Piece]:
        """The usual case, with little Python a tile and one buffer that stays in the cache."""
        rows, columns = self.block[0] // factor, self.block[1] // factor
        buffer = np.empty(self.block[0] * self.block[1] * 3, np.uint8)
        last, rgb = None, None
        for box in boxes:
            row, column = box.top // rows, box.left // columns
            try:
                data = self._bytes(file, row * self._across + column)
                if data and data != last:  # Runs of blank tiles are often the same bytes.
                    last = None
                    if starts is not None and data[:4] not in starts:
                        raise DamagedError
                    rgb = self._decode_jpeg(data, row, buffer, factor)
                    last = data
            except DamagedError:
                yield Piece(box, damaged=True)
            else:
                yield Piece(box, rgb, (row * rows, column * columns)) if data else Piece(box)

    def _read_jpeg_2000_eighth(self, file: BinaryIO, box: Box) -> Piece:
        """A tile's coarse wavelet levels alone take a twelfth of the time."""
        rows, columns = self.block[0] // 8, self.block[1] // 8
        row, column = box.top // rows, box.left // columns
        index = row * self._across + column
        try:
            if not (data := self._bytes(file, index)):
                return Piece(box)
            try:
                image = Jpeg2KImageFile(io.BytesIO(data))
                image.reduce = 3
                pixels = self._as_rgb(np.array(image), data)
            except (OSError, SyntaxError, ValueError):  # It may have fewer levels.
                pixels = np.empty(0, np.uint8)
            if pixels.shape != (rows, columns, 3):
                pixels = np.array(Image.fromarray(self._decode(data, index)).reduce(8))
        except DamagedError:
            return Piece(box, damaged=True)
        return Piece(box, pixels, (row * rows, column * columns))

    def first_bytes(self, box: Box) -> bytes:
        with self.open() as file:
            index = box.top // self._segment[0] * self._across + box.left // self._segment[1]
            return self._bytes(file, index)[:4]

    def samples(self, file: BinaryIO, origin: tuple[int, int]) -> NDArray[Any] | None:
        """The block that starts at a pixel, as stored; None if the file leaves it out."""
        height, column = self._segment[0], origin[1] // self._segment[1]
        rows = range(origin[0] // height, min((origin[0] + self.block[0]) // height, self._down))
        planes = []
        for plane in range(self._planes):
            indices = [(plane * self._down + row) * self._across + column for row in rows]
            if not self.sizes[indices].all():
                return None
            parts = [self._decode(self._bytes(file, index), index) for index in indices]
            planes.append(parts[0] if len(parts) == 1 else np.concatenate(parts))
        return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)

    def forget(self) -> None:
        self._kept = {}

    def _block(self, file: BinaryIO, origin: tuple[int, int]) -> NDArray[np.uint8] | None:
        if not self._is_kept:
            return self._to_8_bit(self.samples(file, origin))
        with self._lock:  # An image in one strip would else be decoded for every read.
            kept = self._kept
            if origin not in kept:
                kept.clear()
                kept[origin] = self._to_8_bit(self.samples(file, origin))
            return kept[origin]

    def _to_8_bit(self, samples: NDArray[Any] | None) -> NDArray[np.uint8] | None:
        """Pixels as 8-bit RGB, or as RGBA with straight alpha."""
        if samples is None:
            return None
        if samples.dtype != np.uint8:
            samples = (
                ((samples.astype(np.uint32) << 8) // self.span).clip(None, 255).astype(np.uint8)
            )
        if self._alpha == EXTRASAMPLE.UNSPECIFIED:
            return np.require(samples[..., :3], requirements=["C", "W"])
        if self._alpha == EXTRASAMPLE.ASSOCALPHA:
            alpha = samples[..., 3:4]
            rgb = (samples[..., :3] * np.uint16(255) + alpha // 2) // alpha.clip(1)
            return np.dstack([rgb.clip(None, 255).astype(np.uint8), alpha])
        return samples[..., :4]

    def _bytes(self, file: BinaryIO, index: int) -> bytes:
        offset, size = self._offsets.item(index), self.sizes.item(index)
        if offset < 0 or size < 0 or offset + size > self._file_size:
            raise DamagedError
        file.seek(offset)
        data = file.read(size)
        if len(data) < size:  # Unlike damage, this may pass, so it must not shape a result.
            raise OSError(0, "it has changed since it was opened")
        return data

    def _rows_needed(self, row: int) -> int:
        return min(self._segment[0], self.shape[0] - row * self._segment[0])

    def _decode_jpeg(
        self, data: bytes, row: int, buffer: NDArray[np.uint8], factor: int = 1
    ) -> NDArray[np.uint8]:
        """Strict, as OpenSlide is: a lenient decoder hands out corrupt tiles as garbage."""
        least = 1 if factor > 1 else 0
        try:
            rgb = simplejpeg.decode_jpeg(
                self._header + data[2:], buffer=buffer, min_height=least, min_width=least
            )
        except ValueError as error:
            raise DamagedError from error
        rows, columns, _ = rgb.shape
        if rows * factor < self._rows_needed(row) or columns * factor != self._segment[1]:
            raise DamagedError
        return rgb

    def _decode(self, data: bytes, index: int) -> NDArray[Any]:
        row = index // self._across % self._down
        if self._raw_type:
            return np.frombuffer(data, self._raw_type).reshape(-1, self.shape[1], self._samples)
        if self.is_jpeg:
            buffer = np.empty(self._segment[0] * self._segment[1] * 3, np.uint8)
            return self._decode_jpeg(data, row, buffer)[: self._rows_needed(row)]
        try:
            pixels = self._decode_with_tifffile(data, index, jpegtables=self._tables)[0][0]
        except (ValueError, RuntimeError, IndexError) as error:  # Codecs raise RuntimeErrors.
            raise DamagedError(str(error)) from error
        left = index % self._across * self._segment[1]
        columns = min(self._segment[1], self.shape[1] - left)
        if len(pixels) < self._rows_needed(row) or pixels.shape[1] < columns:
            raise DamagedError
        return self._as_rgb(pixels, data)

    def _as_rgb(self, pixels: NDArray[Any], data: bytes) -> NDArray[Any]:
        if self._is_ycbcr_jpeg_2000 and data[:4] == _CODESTREAM and data[_SUBSAMPLING_BYTE] == 1:
            # The decoder converts colours only if they are subsampled.
            planes = [Image.fromarray(plane) for plane in np.moveaxis(pixels, 2, 0)]
            return np.array(Image.merge("YCbCr", planes).convert("RGB"))
        return pixels
