"""Reading a slide at a URL: a tiled TIFF by ranges, and any other from a whole copy."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

from openslide import OpenSlide
from tifffile import TiffPages

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.remote import Remote
from wsi_pipeline.slide.discover import files_of
from wsi_pipeline.slide.readers.choose import PLAIN_TILE_GRIDS, TIFF_STARTS, open_source
from wsi_pipeline.slide.readers.source import Piece, Source
from wsi_pipeline.slide.readers.tiff_metadata import list_pages, parsing, read_tiff
from wsi_pipeline.slide.readers.tiff_source import CHECKED_TILES, SAMPLED_BLOCKS
from wsi_pipeline.slide.readers.tiff_tiles import TiffTiles
from wsi_pipeline.slide.remote.mirror import Mirror, mirror_of
from wsi_pipeline.slide.settings import SlideSettings


class RemoteSource(Source):
    """The reader of the slide's local stand-in, whose tiles are fetched just before it reads."""

    def __init__(self, remote: Remote, settings: SlideSettings) -> None:
        main, *others = cast(list[Remote], files_of(remote))
        self._mirror = mirror = mirror_of(main)
        self._images: list[TiffTiles] = [] if others else _open_ranges(mirror)
        self._path = mirror.path if self._images else _copy(mirror, others)
        try:
            self._source = source = open_source(self._path, settings)
        except SlideError as error:
            raise SlideError(str(error).replace(str(self._path), str(remote))) from None
        self.format, self.levels, self.bounds = source.format, source.levels, source.bounds
        self.stated_um, self.stated_in = source.stated_um, source.stated_in
        self.objective_power, self.warnings = source.objective_power, source.warnings

    def read(self, level: int, boxes: Iterable[Box]) -> Iterator[Piece]:
        if self._images:
            boxes = list(boxes)
            self._fetch(level, boxes)
        try:
            yield from self._source.read(level, boxes)
        except SlideError as error:
            raise SlideError(
                str(error).replace(str(self._path), str(self._mirror.remote))
            ) from None

    def icc_profile(self) -> bytes | None:
        return self._source.icc_profile()

    def close(self) -> None:
        self._source.close()

    def _fetch(self, level: int, boxes: list[Box]) -> None:
        own = self.levels[level]
        image = next((one for one in self._images if one.shape == own.shape), None)
        if not own.is_stored:
            image, boxes = self._images[0], [box.finer(round(own.downsample[0])) for box in boxes]
        elif level:  # OpenSlide places a reduced level's tiles at fractions of a pixel.
            boxes = [box.grown(2) for box in boxes]
        whole = [(0, self._mirror.size)]
        self._mirror.fill([span for box in boxes for span in image.spans(box)] if image else whole)


def _open_ranges(mirror: Mirror) -> list[TiffTiles]:
    """The levels of a tiled TIFF, with all fetched that opening it reads; else none."""
    with mirror.open() as file:
        if not mirror.has_ranges or not file.read(4).startswith(TIFF_STARTS):
            return []
    with suppress(SlideError):  # The whole file will show the cause.
        if not mirror.is_parsed:
            _fetch_tags(mirror)
        if OpenSlide.detect_format(mirror.path) in (None, "generic-tiff", *PLAIN_TILE_GRIDS):
            full, *reduced = read_tiff(mirror.path).levels
            boxes = [*full.telling_blocks(SAMPLED_BLOCKS), *full.telling_blocks(CHECKED_TILES)]
            mirror.fill(span for box in [Box(0, 0, 1, 1), *boxes] for span in full.spans(box))
            return [full, *reduced]
    return []


def _fetch_tags(mirror: Mirror) -> None:
    with mirror.open() as file, parsing(mirror.path, file) as tiff:
        pages = list_pages(tiff.pages)
        pages += [one for page in pages if page.subifds for one in list_pages(TiffPages(page))]
        mirror.fill(
            (tag.valueoffset, tag.valueoffset + tag.valuebytecount)
            for page in pages
            for tag in page.tags
        )
    mirror.is_parsed = True


def _copy(mirror: Mirror, others: list[Remote]) -> Path:
    """Files that belong together keep their names, by which they find each other."""
    if not mirror.has_ranges and not others:
        return mirror.path
    main, folder = mirror.remote, mirror.scratch.folder / "whole"
    for part in (main, *others):
        is_beside = str(part.parent) == str(main.parent)
        mirror.copy(part, folder / part.name if is_beside else folder / main.stem / part.name)
    return folder / main.name
