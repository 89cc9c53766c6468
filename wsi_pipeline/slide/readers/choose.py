"""Choosing the reader for a file, by its content."""

from contextlib import suppress
from pathlib import Path

from openslide import OpenSlide

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import Box
from wsi_pipeline.slide.readers.image_source import IMAGE_FILES, ImageSource
from wsi_pipeline.slide.readers.openslide_source import OpenSlideSource
from wsi_pipeline.slide.readers.source import Source
from wsi_pipeline.slide.readers.tiff_metadata import (
    UnconvertedTiffError,
    UnparsedTiffError,
    read_tiff,
)
from wsi_pipeline.slide.readers.tiff_source import SAMPLED_BLOCKS, FastTiffSource, TiffSource
from wsi_pipeline.slide.settings import SlideSettings

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PLAIN_TILE_GRIDS = ("aperio", "philips")


def open_source(path: Path, settings: SlideSettings) -> Source:
    """A reader of a slide's main file. Raises ``SlideError`` with the cause if there is none."""
    with path.open("rb") as file:
        start = file.read(132)
    if not start:
        raise SlideError(f"{path}: the file is empty. Copy it again.")
    # A read that fails once looks like a format that OpenSlide does not know.
    vendor = OpenSlide.detect_format(path) or OpenSlide.detect_format(path)
    if vendor not in (None, "generic-tiff", *PLAIN_TILE_GRIDS):
        return _open_with_openslide(path)
    if start[128:] == b"DICM" and not vendor:
        raise SlideError(
            f"{path}: this DICOM file is cut short, or is no whole-slide image. "
            "Copy the slide's whole series again."
        )
    if start.startswith(TIFF_STARTS):
        return _open_tiff(path, vendor, settings)
    if path.suffix.lower() == ".mrxs":  # By its content it is a JPEG: the preview.
        raise SlideError(
            f"{path}: a MIRAX slide keeps its pixels in the folder {path.stem!r} beside it, which "
            "is missing or lacks Slidedat.ini. Copy or rename the folder too."
        )
    for signature, reader in IMAGE_FILES.items():
        if start.startswith(signature):
            return ImageSource(path, reader)
    raise SlideError(
        f"{path}: not a slide or image in a format that can be read. "
        "Export it as RGB OME-TIFF, with QuPath or the scanner's software."
    )


def _open_with_openslide(path: Path) -> Source:
    """Opening proves little: OpenSlide opens half of a DICOM file, and then reads no frame."""
    source = OpenSlideSource(path)
    rows, columns = source.levels[0].shape
    diagonal = [
        (rows * i // SAMPLED_BLOCKS, columns * i // SAMPLED_BLOCKS) for i in range(SAMPLED_BLOCKS)
    ]
    if _decodes(source, [Box(y, x, y + 1, x + 1) for y, x in diagonal]):
        return source
    raise SlideError(
        f"{path}: its pixels cannot be decoded; it is cut short or damaged. Copy it again."
    )


def _open_tiff(path: Path, vendor: str | None, settings: SlideSettings) -> Source:
    """OpenSlide where it reads the file rightly, else tifffile."""
    try:
        content = read_tiff(path)
    except UnconvertedTiffError:
        if vendor:
            return _open_with_openslide(path)
        raise
    except UnparsedTiffError:
        if vendor in PLAIN_TILE_GRIDS:
            return _open_with_openslide(path)
        raise
    sample = content.levels[0].telling_blocks(SAMPLED_BLOCKS)
    source: Source
    if vendor in PLAIN_TILE_GRIDS or (vendor and content.is_plain):
        with suppress(SlideError):
            source = (
                FastTiffSource(path, content) if settings.fast_decode else OpenSlideSource(path)
            )
            if vendor == "generic-tiff":
                source.stated_um, source.stated_in = content.stated_um, content.stated_in
            source.warnings = content.warnings
            # OpenSlide opens some files of which it can read no tile: raw ones of 240 px, say.
            if _decodes(source, sample):
                return source
    if _decodes(source := TiffSource(content), sample):
        return source
    raise SlideError(
        f"{path}: its pixels cannot be decoded; it is damaged, or compressed in an unknown way. "
        "Copy it again, or export it with JPEG, Deflate or LZW compression."
    )


def _decodes(source: Source, boxes: list[Box]) -> bool:
    return any(not piece.damaged for piece in source.read(0, boxes))
