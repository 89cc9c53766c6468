"""What a TIFF file holds: which of its pages is the slide, its pyramid and its pixel size."""

import errno
import itertools
import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple
from xml.etree import ElementTree

from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage, TiffPages

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.slide.readers.source import check_size, not_brightfield
from wsi_pipeline.slide.readers.tiff_tiles import TiffTiles

_MAX_PAGES = 256
_UM_PER_RESOLUTION_UNIT = {2: 25_400.0, 3: 10_000.0, 4: 1000.0, 5: 1.0}
_UM_PER_UNIT = {
    **dict.fromkeys(("µm", "μm", "um", "micron", "microns", "\\u00B5m"), 1.0),
    **{"pm": 1e-6, "Å": 1e-4, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6},
}

_parsing = threading.local()
# tifffile's complaints quote the file's own text, which may name a patient.
logging.getLogger("tifffile").addFilter(lambda _: not getattr(_parsing, "active", False))


class UnparsedTiffError(SlideError):
    """tifffile can make no sense of the file."""


class UnconvertedTiffError(SlideError):
    """A TIFF's colours are YCbCr, in a compression whose decoder leaves them so."""


class TiffContent(NamedTuple):
    levels: list[TiffTiles]
    format: str
    stated_um: tuple[float, float] | None
    stated_in: str
    profile: bytes | None
    is_deep: bool
    """Samples have more than 8 bits."""
    is_plain: bool
    """Nothing in it is of a kind that OpenSlide's generic reader is known to misread."""
    warnings: tuple[str, ...]


def read_tiff(path: Path) -> TiffContent:
    """Parse a TIFF, and refuse it unless its largest image is one whole RGB plane."""
    with path.open("rb") as file, parsing(path, file) as tiff:
        pages = list_pages(tiff.pages)
        main = max(pages, key=_area)
        check_size(path, _shape(main))
        alike = [p for p in pages if (_shape(p), p.is_tiled) == (_shape(main), main.is_tiled)]
        _check_rgb(path, main, alike)
        below = list_pages(TiffPages(main)) if main.subifds else []
        # In an OME-TIFF, a smaller page that is not marked as reduced is another scene.
        beside = [page for page in pages if page.is_reduced or not tiff.is_ome]
        reduced = [page for page in below + beside if _is_reduction(page, main)]
        levels = [TiffTiles(path, page) for page in (main, *sorted(reduced, key=_area)[::-1])]
        if levels[0].is_cut_short:
            raise SlideError(f"{path}: the file is cut short; tiles are missing. Copy it again.")
        others = [p for p in pages if p is not main and p not in reduced and _is_large(p, main)]
        warnings = []
        if others:
            warnings.append(
                f"Only the file's largest image is analysed; it has {len(others)} more."
            )
        if _lacks_pages(tiff) or any(level.is_cut_short for level in levels):
            warnings.append("The file is cut short, but its full-resolution image is whole.")
        stated_um, stated_in = _pixel_size(tiff, main)
        return TiffContent(
            levels,
            format="ome-tiff" if tiff.is_ome else "tiff",
            stated_um=stated_um,
            stated_in=stated_in,
            profile=main.iccprofile,
            is_deep=main.bitspersample > 8,
            is_plain=not (tiff.is_ome or below) and main is pages[0] and _is_plain(main),
            warnings=tuple(warnings),
        )


@contextmanager
def parsing(path: Path, file: IO[bytes]) -> Iterator[TiffFile]:
    _parsing.active = True
    try:
        # The suffix must not choose how the file is parsed.
        with TiffFile(file, name="slide.tif") as tiff:
            yield tiff
    except SlideError:
        raise
    except Exception as error:  # A damaged directory makes tifffile fail in any way at all.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # The disk's fault, and not the file's.
        raise UnparsedTiffError(
            f"{path}: this TIFF file is cut short or damaged; its directory of images cannot be "
            "read. Copy it again."
        ) from error
    finally:
        _parsing.active = False


def list_pages(pages: TiffPages) -> list[TiffPage]:
    return [page.aspage() for page in itertools.islice(pages, _MAX_PAGES)]


def _lacks_pages(tiff: TiffFile) -> bool:
    """Whether the last page that can be found points on to another."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize))


def _shape(page: TiffPage) -> tuple[int, int]:
    return page.imagelength, page.imagewidth


def _area(page: TiffPage) -> int:
    return page.imagelength * page.imagewidth


def _is_rgb(page: TiffPage) -> bool:
    converted = (COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.APERIO_JP2000_RGB)
    return page.samplesperpixel >= 3 and (
        page.photometric == PHOTOMETRIC.RGB
        or (page.photometric == PHOTOMETRIC.YCBCR and page.compression in converted)
    )


def _check_rgb(path: Path, main: TiffPage, planes: list[TiffPage]) -> None:
    if main.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        channels = len(planes) * main.samplesperpixel
        if channels == 3:
            raise SlideError(
                f"{path}: it holds 3 separate grey channels, as fluorescence scans do, not "
                "brightfield RGB. If they are red, green and blue, export it again as RGB."
            )
        found = f"a stack of {channels} grey channels, as in fluorescence"
        raise not_brightfield(path, found if channels > 1 else "a grey image")
    if not _is_rgb(main):
        kind = UnconvertedTiffError if main.photometric == PHOTOMETRIC.YCBCR else SlideError
        raise kind(f"{path}: its colours are not stored as RGB. Export it as RGB.")
    if main.dtype is None or main.dtype.char not in "BH" or main.bitspersample < 8:
        raise SlideError(
            f"{path}: its samples are not unsigned 8- to 16-bit integers. Export it as 8-bit RGB."
        )
    if (count := sum(page.imagedepth for page in planes if _is_rgb(page))) > 1:
        raise SlideError(
            f"{path}: it holds {count} images of one size: focal planes, time points or fields. "
            "Export the one to analyse as a file of its own."
        )


def _is_reduction(page: TiffPage, main: TiffPage) -> bool:
    """A label or macro image is never taken for a level: it has other proportions, or strips."""
    if not (_is_rgb(page) and page.dtype == main.dtype and 0 < _area(page) < _area(main)):
        return False
    skew = abs(page.imagelength * main.imagewidth - page.imagewidth * main.imagelength)
    is_level = page.is_tiled if main.is_tiled else page.is_reduced
    return is_level and skew <= main.imagewidth + main.imagelength


def _is_large(page: TiffPage, main: TiffPage) -> bool:
    """Too large for a thumbnail or label, and no level of some other image's pyramid."""
    return _is_rgb(page) and not page.is_reduced and _area(page) > max(_area(main) / 20, 2**22)


def _is_plain(page: TiffPage) -> bool:
    # Bio-Formats calls YCbCr tiles RGB; only their own JFIF header tells the truth.
    mislabelled = page.photometric == PHOTOMETRIC.RGB and page.is_jfif
    upright = page.tags.valueof("Orientation", 1) == 1
    colours_only = page.samplesperpixel == 3 or any(page.extrasamples)
    return page.bitspersample == 8 and upright and colours_only and not mislabelled


def _pixel_size(tiff: TiffFile, page: TiffPage) -> tuple[tuple[float, float] | None, str]:
    with suppress(KeyError, ValueError, ElementTree.ParseError):
        if tiff.is_ome and "<!DOCTYPE" not in (text := tiff.ome_metadata or ""):
            for pixels in ElementTree.fromstring(text).iterfind(".//{*}Pixels"):
                if (int(pixels.attrib["SizeY"]), int(pixels.attrib["SizeX"])) == _shape(page):
                    y, x = (
                        float(pixels.attrib[f"PhysicalSize{axis}"])
                        * _UM_PER_UNIT[pixels.get(f"PhysicalSize{axis}Unit", "µm")]
                        for axis in "YX"
                    )
                    return (y, x), "OME-XML"
    if found := re.match(r"Aperio.*\|\s*MPP\s*=\s*(\d*\.?\d+)\s*(\||$)", page.description, re.S):
        return (float(found[1]), float(found[1])), "scanner"
    unit = _UM_PER_RESOLUTION_UNIT.get(page.resolutionunit)
    if tiff.is_imagej and not unit:
        unit = _UM_PER_UNIT.get((tiff.imagej_metadata or {}).get("unit", ""))
    with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
        if unit:
            (ny, dy), (nx, dx) = (page.tags[f"{axis}Resolution"].value for axis in "YX")
            return (unit * dy / ny, unit * dx / nx), "TIFF resolution"
    return None, "file"
