"""Images that are held whole: arrays, and files such as PNG and JPEG."""

import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import Box
from wsi_pipeline.slide.readers.source import (
    MAX_BLOCK_PX,
    TILING_ADVICE,
    Level,
    Piece,
    Source,
    not_brightfield,
    piece_of,
)

_BLOCK = (512, 512)

# Image.open would apply Pillow's own, process-wide size limit in place of ours.
IMAGE_FILES = {
    b"\x89PNG": PngImagePlugin.PngImageFile,
    b"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
}
"""Pillow's readers by a file's first bytes."""

# Crops that OpenSlide made carry the scanner's ICC profile, which is past Pillow's 1 MB.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 32 * 2**20)

_DECODER_ERRORS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError)


class ArraySource(Source):
    """An (h, w, 3) or (h, w, 4) array of uint8."""

    format = "array"

    def __init__(self, pixels: NDArray[np.uint8]) -> None:
        self._pixels = pixels
        self.levels = (Level((pixels.shape[0], pixels.shape[1]), _BLOCK),)

    def read(self, level: int, boxes: Iterable[Box]) -> Iterator[Piece]:
        return (piece_of(box, self._pixels, (0, 0)) for box in boxes)


class ImageSource(Source):
    """A PNG, JPEG or BMP file, decoded at the first read.

    Its dpi describes a screen or a print, so it states no pixel size. An EXIF rotation is not
    applied: coordinates are those of the stored pixels.
    """

    def __init__(self, path: Path, reader: type[Image.Image]) -> None:
        self._path, self._reader = path, reader
        self._lock = threading.Lock()
        self._pixels: NDArray[np.uint8] | None = None
        self.format = str(reader.format).lower()
        try:
            with reader(path) as image:  # type: ignore[call-arg]
                (width, height), mode = image.size, image.mode
                self._profile = image.info.get("icc_profile")
        except _DECODER_ERRORS as error:
            raise self._unreadable(error) from error
        if mode not in ("RGB", "RGBA", "P"):
            raise not_brightfield(path, "a CMYK image" if mode == "CMYK" else "a grey image")
        if width * height > MAX_BLOCK_PX:
            raise SlideError(
                f"{path}: {width:,} x {height:,} px is past the limit of "
                f"{MAX_BLOCK_PX // 10**6} Mpx for an image without tiles. {TILING_ADVICE}"
            )
        self.levels = (Level((height, width), _BLOCK),)

    def read(self, level: int, boxes: Iterable[Box]) -> Iterator[Piece]:
        pixels = self._decoded()
        return (piece_of(box, pixels, (0, 0)) for box in boxes)

    def icc_profile(self) -> bytes | None:
        return self._profile

    def close(self) -> None:
        self._pixels = None

    def _decoded(self) -> NDArray[np.uint8]:
        with self._lock:
            if self._pixels is None:
                try:
                    self._pixels = self._decode()
                except _DECODER_ERRORS as error:
                    raise self._unreadable(error) from error
            return self._pixels

    def _decode(self) -> NDArray[np.uint8]:
        if self.format == "png":  # libpng takes two thirds of Pillow's time.
            pixels = imagecodecs.png_decode(self._path.read_bytes())
            return pixels if pixels.dtype == np.uint8 else (pixels >> 8).astype(np.uint8)
        with self._reader(self._path) as image:  # type: ignore[call-arg]
            return np.asarray(image.convert("RGB"))

    def _unreadable(self, error: Exception) -> SlideError:
        return SlideError(
            f"{self._path}: this {self.format.upper()} file is cut short or damaged ({error}). "
            "Copy it again."
        )
