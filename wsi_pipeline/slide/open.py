"""Choosing the reader for a file, by its content."""

from contextlib import suppress
from pathlib import Path

from openslide import OpenSlide

from wsi_pipeline.errors import SlideError
from wsi_pipeline.slide.discover import main_file, unreadable
from wsi_pipeline.slide.image_source import IMAGE_FILES, ImageSource
from wsi_pipeline.slide.openslide_source import OpenSlideSource
from wsi_pipeline.slide.settings import DEFAULTS, SlideSettings
from wsi_pipeline.slide.slide import Slide
from wsi_pipeline.slide.source import Source
from wsi_pipeline.slide.tiff_metadata import read_tiff
from wsi_pipeline.slide.tiff_source import FastTiffSource, TiffSource, check_decodable

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PLAIN_TILE_GRIDS = ("aperio", "philips")
_EXPORT = "Export it as RGB OME-TIFF, with QuPath or the scanner's software."


def open_slide(
    path: str | Path, *, mpp: float | None = None, settings: SlideSettings = DEFAULTS
) -> Slide:
    """Open a slide or an ordinary image, or raise ``SlideError`` with the cause.

    ``mpp`` is the pixel size, in µm, to use if the file's own is missing or implausible.
    A folder that holds one DICOM series stands for that slide.
    """
    path = Path(path)
    try:
        return Slide(_open_source(main_file(path), settings), path, mpp, settings)
    except OSError as error:
        raise unreadable(path, error) from error


def _open_source(path: Path, settings: SlideSettings) -> Source:
    with path.open("rb") as file:
        start = file.read(132)
    if not start:
        raise SlideError(f"{path}: the file is empty. Copy it again.")
    vendor = OpenSlide.detect_format(path)
    if vendor in _PLAIN_TILE_GRIDS:
        return _open_scanner_tiff(path, settings)
    if vendor not in (None, "generic-tiff"):
        return OpenSlideSource(path)
    if start[128:] == b"DICM":
        raise SlideError(
            f"{path}: this DICOM file is cut short, or is no whole-slide image. "
            "Copy the slide's whole series again."
        )
    if start.startswith(_TIFF_STARTS):
        return _open_other_tiff(path, settings, try_openslide=bool(vendor))
    if path.suffix.lower() == ".mrxs":  # By its content it is a JPEG: the preview.
        raise SlideError(
            f"{path}: a MIRAX slide keeps its pixels in the folder {path.stem!r} beside it, which "
            "is missing or lacks Slidedat.ini. Copy or rename the folder too."
        )
    for signature, reader in IMAGE_FILES.items():
        if start.startswith(signature):
            return ImageSource(path, reader)
    raise SlideError(f"{path}: not a slide or image in a format that can be read. {_EXPORT}")


def _open_scanner_tiff(path: Path, settings: SlideSettings) -> Source:
    content = read_tiff(path)
    return FastTiffSource(path, content) if settings.fast_decode else OpenSlideSource(path)


def _open_other_tiff(path: Path, settings: SlideSettings, *, try_openslide: bool) -> Source:
    content = read_tiff(path)
    if try_openslide and content.is_plain:
        with suppress(SlideError):  # tifffile knows more codecs.
            source = (
                FastTiffSource(path, content) if settings.fast_decode else OpenSlideSource(path)
            )
            source.stated_um, source.stated_in = content.stated_um, content.stated_in
            source.warnings = content.warnings
            return source
    own = TiffSource(content)
    check_decodable(own, content)
    return own
