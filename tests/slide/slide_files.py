"""Small slide files with known pixels."""

import numpy as np
import tifffile

from wsi_pipeline.slide.settings import SlideSettings
from wsi_pipeline.slide.slide import open_slide
from wsi_pipeline.slide.view import View, analysis_grid


def texture(rows=300, columns=420, seed=0):
    """Colours that vary smoothly enough for JPEG, and noisily enough to show any shift."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:rows, :columns]
    waves = np.dstack([np.sin(x / 9), np.cos(y / 7), np.sin((x + y) / 13)])
    return (150 + 80 * waves + rng.integers(-20, 21, waves.shape)).astype(np.uint8)


def write_tiff(path, pixels, *, mpp=0.5, **options):
    """A tiled RGB TIFF, unless the options say otherwise. ``mpp`` may be (y, x) or None."""
    if mpp is not None:
        y, x = np.broadcast_to(mpp, 2)
        options = {"resolution": (1e4 / x, 1e4 / y), "resolutionunit": "CENTIMETER", **options}
    tifffile.imwrite(
        path, pixels, **{"photometric": "rgb", "tile": (64, 64), "metadata": None, **options}
    )
    return path


def spoil(path, index, how="garble", page=0):
    """Damage one tile or strip in place, and leave the file's directory as it is."""
    with tifffile.TiffFile(path) as tiff:
        offset, size = tiff.pages[page].dataoffsets[index], tiff.pages[page].databytecounts[index]
    with path.open("r+b") as file:
        if how == "zero":
            file.seek(offset)
            file.write(bytes(size))
        else:  # For a JPEG this is an early end, which libjpeg only warns about.
            file.seek(offset + size * 3 // 4)
            file.write(b"\xff\xd9\xff\xd9")


def view_of(path, *, mpp=None, **settings):
    settings = SlideSettings(**settings)
    slide = open_slide(path, mpp=mpp, settings=settings)
    return View(slide, analysis_grid(slide, settings))


def whole(path, **settings):
    with open_slide(path, settings=SlideSettings(**settings)) as slide:
        return slide.read((0, 0, *slide.shape))
