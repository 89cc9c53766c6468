"""What every kind of image file offers: a few facts, and its pixels piece by piece."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import Box

MAX_SIDE_PX = 1_000_000
MAX_SLIDE_PX = 200_000_000_000
MAX_BLOCK_PX = 120_000_000
"""Most pixels that are decoded in one go: a whole PNG or JPEG, or one strip of a TIFF."""

TILING_ADVICE = "Save it as a tiled TIFF, for example with `vips tiffsave --tile --pyramid`."


class Level(NamedTuple):
    """One level of a pyramid. Pairs are (row, column)."""

    shape: tuple[int, int]
    block: tuple[int, int]
    """The unit of reading: the file's tile, or a few small ones."""
    downsample: tuple[float, float] = (1.0, 1.0)
    is_stored: bool = True
    """False for a level that is made by decoding level 0 at a reduced size."""

    def shows(self, full: tuple[int, int]) -> bool:
        """Whether it has the slide's proportions. OpenSlide can take a label for a level."""
        return all(
            abs(size - extent / downsample) <= 1 + size / 50
            for size, extent, downsample in zip(self.shape, full, self.downsample, strict=True)
        )


class Piece(NamedTuple):
    """A part of one block. Its arrays are valid until the next piece is asked for."""

    box: Box
    rgb: NDArray[np.uint8] | None = None
    """Writable, C-contiguous pixels that cover the box; None if it is unscanned or damaged."""
    origin: tuple[int, int] = (0, 0)
    """Where ``rgb[0, 0]`` lies in the level."""
    transparent: NDArray[np.bool_] | None = None
    """Unscanned pixels, which are white in ``rgb``. It has the shape of the box."""
    damaged: bool = False


class Source(ABC):
    """An open image. Threads may share it."""

    format: str
    levels: tuple[Level, ...]
    stated_um: tuple[float, float] | None = None
    """The pixel height and width that the file states, plausible or not."""
    stated_in: str = "file"
    objective_power: float | None = None
    bounds: Box | None = None
    """The scanned part of level 0, if the file names one."""
    warnings: tuple[str, ...] = ()

    @abstractmethod
    def read(self, level: int, boxes: Iterable[Box]) -> Iterator[Piece]:
        """Pieces that cover ``boxes``, in their order. No box crosses a border between blocks."""

    def icc_profile(self) -> bytes | None:
        return None

    def close(self) -> None:  # noqa: B027 - most sources hold nothing open.
        """Release files and caches. A later read takes them up again."""


def check_size(path: str | Path, shape: tuple[int, int]) -> None:
    """Refuse an image that is empty or past the stated limits."""
    rows, columns = shape
    if min(shape) < 1:
        raise SlideError(f"{path}: the image has no pixels. Export it again.")
    if max(shape) > MAX_SIDE_PX or rows * columns > MAX_SLIDE_PX:
        raise SlideError(
            f"{path}: {columns:,} x {rows:,} px is past the limit of {MAX_SIDE_PX:,} px a side "
            f"and {MAX_SLIDE_PX // 10**9} Gpx in all. Export it in parts."
        )


def not_brightfield(path: Path, found: str) -> SlideError:
    return SlideError(
        f"{path}: this is {found}, not a brightfield RGB image. "
        "Stains can be separated only in colour scans by transmitted light; leave this file out."
    )


def over_white(rgba: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Composite pixels with straight (not premultiplied) alpha over white."""
    ink = (255 - rgba[..., :3]).astype(np.uint16) * rgba[..., 3:]
    return (255 - (ink + 127) // 255).astype(np.uint8)


def piece_of(box: Box, pixels: NDArray[np.uint8], origin: tuple[int, int]) -> Piece:
    """The piece for a box out of RGB or straight RGBA pixels that start at ``origin``."""
    if pixels.shape[2] == 3 and pixels.flags.c_contiguous and pixels.flags.writeable:
        return Piece(box, pixels, origin)
    part = pixels[box.relative_to(Box(*origin, *origin)).slices]
    if part.shape[2] == 3:
        return Piece(box, np.array(part, order="C"), box[:2])
    return Piece(box, np.ascontiguousarray(over_white(part)), box[:2], part[..., 3] == 0)
