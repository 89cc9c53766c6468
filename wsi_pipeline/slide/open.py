"""Choosing the reader for a file, by its content."""

from pathlib import Path

from openslide import OpenSlide

from wsi_pipeline.errors import SlideError
from wsi_pipeline.slide.image_source import IMAGE_FILES, ImageSource
from wsi_pipeline.slide.openslide_source import OpenSlideSource
from wsi_pipeline.slide.settings import SlideSettings
from wsi_pipeline.slide.slide import Slide
from wsi_pipeline.slide.source import Source


def open_slide(
    path: str | Path, *, mpp: float | None = None, settings: SlideSettings = SlideSettings()
) -> Slide:
    """Open a slide or an ordinary image.

    ``mpp`` is the pixel size, in µm, to use if the file's own is missing or implausible.
    """
    path = Path(path)
    try:
        return Slide(_open_source(path, settings), path, mpp, settings)
    except OSError as error:
        raise SlideError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error


def _open_source(path: Path, settings: SlideSettings) -> Source:
    with path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise SlideError(f"{path}: the file is empty. Copy it again.")
    if OpenSlide.detect_format(path):
        return OpenSlideSource(path)
    for signature, reader in IMAGE_FILES.items():
        if start.startswith(signature):
            return ImageSource(path, reader)
    raise SlideError(f"{path}: not a slide or image in a known format. Export it as RGB OME-TIFF.")
