"""Time reading slides and regions on one core, in CPU time.

    python scripts/benchmarks/reading.py [--folder DIR]

Slides are built once from ../shared/data and kept in the folder.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import openslide
import shapely
from mosaic_slides import BLOCK_PX, Mosaic
from shared_data import DATA

from wsi_pipeline.core.grid import Box
from wsi_pipeline.regions.files import read_regions
from wsi_pipeline.slide.settings import SlideSettings
from wsi_pipeline.slide.slide import open_slide
from wsi_pipeline.slide.view import View, analysis_grid

SLIDES = DATA / "slides"
SPARSE = Mosaic(9, (100_000, 200_000))


def cpu_ms(work: Callable[[], object]) -> float:
    """The least of three runs, so that neither compiling nor a cold disk counts."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1000 * min(times)


def compare(name: str, path: Path, boxes: list[Box], mpp: float) -> None:
    def baseline() -> None:
        with openslide.OpenSlide(path) as slide:
            for box in boxes:
                slide.read_region((box.left, box.top), 0, box.shape[::-1])

    def ours(fast: bool) -> float:
        settings = SlideSettings(force_mpp=True, fast_decode=fast)
        slide = open_slide(path, mpp=mpp, settings=settings)
        view = View(slide, analysis_grid(slide))

        def work() -> None:
            slide.close()  # Empties OpenSlide's cache.
            for box in boxes:
                view.read(Box(*(int(edge / view.grid.step[0]) for edge in box)))

        return cpu_ms(work)

    mpx = sum(box.area for box in boxes) / 1e6
    times = (cpu_ms(baseline), ours(False), ours(True))
    print(f"{name:28}", *(f"{ms / mpx:14.1f}" for ms in times))


def time_regions(path: Path, folder: Path) -> None:
    rng = np.random.default_rng(0)
    slide = open_slide(path)
    grid = analysis_grid(slide)
    centres = shapely.points(rng.uniform(10_000, 90_000, (5000, 2)))
    circles = shapely.buffer(centres, rng.uniform(100, 800, len(centres)), quad_segs=25)
    file = folder / "regions.geojson"
    file.write_text(json.dumps([shapely.geometry.mapping(circle) for circle in circles]))
    regions, mask = read_regions(file, slide.info), np.ones(grid.squares.shape, bool)
    x, y = rng.uniform(10_000, 90_000, (2, 1_000_000))
    print("5,000 overlapping regions of 100 vertices:")
    print(f"  read {cpu_ms(lambda: read_regions(file, slide.info)):.0f} ms")
    print(f"  assign a million points {cpu_ms(lambda: regions.assign(x, y)):.0f} ms")
    print(f"  areas {cpu_ms(lambda: regions.areas_mm2(mask, grid)):.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "wsi-slides"))
    folder = parser.parse_args().folder
    sparse = SPARSE.build(folder)
    print(
        f"{'ms per level-0 Mpx':28}", *(f"{n:>14}" for n in ("read_region", "fast off", "default"))
    )
    for name, mpp in (("40x, halved", 0.25), ("20x", 0.5), ("0.23 µm, by 13/6", 0.23)):
        compare(f"JPEG TIFF, {name}", sparse, SPARSE.tissue(), mpp)
    square = [Box(0, 0, BLOCK_PX, BLOCK_PX)]
    compare("SVS, JPEG", SLIDES / "CMU-1-Small-Region.svs", square, 0.25)
    compare("SVS, JPEG 2000 RGB", SLIDES / "tcga-cr-7395-01a-01-ts1.svs", square, 0.25)
    compare("SVS, JPEG 2000 YCbCr, glass", SLIDES / "luna-1065626.svs", square, 0.25)
    print(f"Opening 200,000 x 100,000 px: {cpu_ms(lambda: open_slide(sparse)):.0f} ms")
    time_regions(sparse, folder)


if __name__ == "__main__":
    main()
