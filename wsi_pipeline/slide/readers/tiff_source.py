"""TIFF files: those that OpenSlide cannot read, and a fast path through those that it can."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from wsi_pipeline.core.grid import Box
from wsi_pipeline.slide.readers.openslide_source import OpenSlideSource, split
from wsi_pipeline.slide.readers.source import TILING_ADVICE, Level, Piece, Source
from wsi_pipeline.slide.readers.tiff_metadata import TiffContent
from wsi_pipeline.slide.readers.tiff_tiles import DamagedError, TiffTiles

logger = logging.getLogger(__name__)

CHECKED_TILES = 4
SAMPLED_BLOCKS = 12
_WIDE_STRIP_PX = 20_000
_USUAL_WHITE = 246


class TiffSource(Source):
    """A TIFF in strips, with 16 bits, with OME-XML or with a codec that OpenSlide lacks."""

    def __init__(self, content: TiffContent) -> None:
        self._images, self._profile = content.levels, content.profile
        self.format, self.warnings = content.format, content.warnings
        self.stated_um, self.stated_in = content.stated_um, content.stated_in
        full = self._images[0]
        self.levels = tuple(image.level(full.shape) for image in self._images)
        self.levels += _eighth_level(full, self.levels)
        if content.is_deep:
            span = _span_in_use(full)
            for image in self._images:
                image.span = span
            if span < 1 << 16:
                self.warnings += (f"Its samples seem to reach only {span:,}, and were scaled so.",)
        if full.block[1] > _WIDE_STRIP_PX:
            self.warnings += (f"So wide an image in strips is slow to read. {TILING_ADVICE}",)

    def read(self, level: int, boxes: Iterable[Box]) -> Iterator[Piece]:
        if level == len(self._images):
            return self._images[0].read(boxes, eighth=True)
        return self._images[level].read(boxes)

    def icc_profile(self) -> bytes | None:
        return self._profile

    def close(self) -> None:
        for image in self._images:
            image.forget()


def _span_in_use(image: TiffTiles) -> int:
    """Cameras put 10, 12 or 14 bits into 16 without saying so, or expose dimly.

    Brightfield has some near-white. Pure white is filler, and says nothing.
    """
    brightest = 0
    with image.open() as file:
        for box in image.telling_blocks(SAMPLED_BLOCKS):
            with suppress(DamagedError):
                if (samples := image.samples(file, box[:2])) is not None:
                    own = samples[: box.shape[0], : box.shape[1], :3]
                    brightest = int(own.max(initial=brightest, where=own < 0xFFFF))
    span = 1 << (max(brightest.bit_length(), 8) if brightest else 16)
    return span if 4 * brightest > 3 * span or not brightest else brightest * 256 // _USUAL_WHITE


def _eighth_level(full: TiffTiles, levels: tuple[Level, ...]) -> tuple[Level, ...]:
    """A level at an eighth of the size, which JPEG and JPEG 2000 tiles give cheaply."""
    if len(levels) > 1 or not full.has_eighths:
        return ()
    shape, block = (Box.of_shape(one).coarser(8).shape for one in (full.shape, full.block))
    return (Level(shape, block, (8, 8), is_stored=False),)


class FastTiffSource(OpenSlideSource):
    """OpenSlide's pixels, from the file's tiles directly.

    The first read compares a few tiles with OpenSlide's; if one differs, OpenSlide reads all.
    OpenSlide also has the last word on each tile that is absent or fails to decode.
    """

    def __init__(self, path: Path, content: TiffContent) -> None:
        super().__init__(path)
        by_shape = {image.shape: image for image in content.levels}
        self._images = [by_shape.get(level.shape) for level in self.levels]
        self._starts: set[bytes] = set()
        if full := self._images[0]:
            if self.format == "aperio" and not full.sizes.all():
                # OpenSlide distrusts the pyramid above absent tiles, and renders it anew.
                self._images[1:] = [None] * (len(self._images) - 1)
            if self._tiles[0] == self.levels[0].block and (self.is_fast or not full.is_jpeg):
                self.levels += _eighth_level(full, self.levels)

    @cached_property
    def is_fast(self) -> bool:
        image = self._images[0]
        if image is None or image.block != self._tiles[0]:
            return False
        boxes = image.telling_blocks(CHECKED_TILES)
        for ours, theirs in zip(image.read(boxes), super().read(0, boxes), strict=True):
            if theirs.rgb is None:
                continue
            part = ours.box.relative_to(Box(*ours.origin, *ours.origin)).slices
            if ours.rgb is None or not np.array_equal(ours.rgb[part], theirs.rgb):
                logger.debug("%s: its tiles decode differently; OpenSlide reads them", image.path)
                return False
            self._starts.add(image.first_bytes(ours.box))
        return bool(self._starts)

    def read(self, level: int, boxes: Iterable[Box]) -> Iterator[Piece]:
        if level == len(self._images) and self._images[0]:
            yield from self._images[0].read(boxes, eighth=True)
            return
        image = self._images[level]
        if image is None or not self.is_fast:
            yield from super().read(level, boxes)
            return
        if image.block != self.levels[level].block:
            boxes = (part for box in boxes for part in split(box, image.block))
        for piece in image.read(boxes, starts=self._starts):
            if piece.rgb is None:
                yield from super().read(level, [piece.box])
            else:
                yield piece
