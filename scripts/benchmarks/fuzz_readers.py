"""Feed the slide and region readers mangled copies of the files in ../shared/data.

    python scripts/benchmarks/fuzz_readers.py [--rounds N] [--seed N]

Each must be read soundly or refused with a one-line SlideError, within seconds. Copies that are
not are kept, and the exit status is 1.
"""

import argparse
import random
import re
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
import tifffile
from shared_data import DATA

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import Box
from wsi_pipeline.regions.files import read_regions
from wsi_pipeline.slide.discover import find_slides
from wsi_pipeline.slide.slide import Slide, open_slide
from wsi_pipeline.slide.view import View, analysis_grid

CANVAS = Slide.from_array(np.broadcast_to(np.uint8(255), (120_000, 150_000, 3)), mpp=1.0)
WORDS = b'null true [] {} [[ ]] "" 0 -1 1e308 NaN 1e-320 99999 "\\ud800" <V/> &amp; \xff'.split()
SLOW_S = 5


def mangle_text(data: bytes, rng: random.Random) -> bytes:
    """Mostly one number or word for another, so that many copies get past the parser."""
    tokens = re.findall(rb"[\w.]+|\s+|.", data)
    numbers = [i for i, token in enumerate(tokens) if token[:1].isdigit()]
    words = [i for i, token in enumerate(tokens) if token[:1].isalpha()]
    for _ in range(rng.randint(1, 4)):
        places = rng.choice([numbers, numbers, numbers, words])
        tokens[rng.choice(places)] = tokens[rng.choice(places)]
    if rng.random() < 0.5:
        at = rng.choice(rng.choice([numbers, words])) + rng.choice([0, 0, 1, 4])
        tokens[at % len(tokens)] = rng.choice([b"", *WORDS])
    return b"".join(tokens)


def mangle_bytes(data: bytes, rng: random.Random) -> bytes:
    """Mostly near the start, the end and a TIFF's first directory, where the structure is."""
    if rng.random() < 0.1:
        return data[: rng.randrange(len(data))]
    directory = int.from_bytes(data[4:8], "big" if data[:2] == b"MM" else "little")
    mangled = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        start = rng.choice([0, directory, directory, len(data) - 600, rng.randrange(len(data))])
        at = (start + rng.randrange(rng.choice([200, 600]))) % len(data)
        mangled[at] = rng.choice([0, 1, 255, rng.randrange(256)])
    return bytes(mangled)


def try_regions(path: Path) -> None:
    regions, grid = read_regions(path, CANVAS), analysis_grid(CANVAS.info)
    assert all(one.geometry.is_valid and one.geometry.area > 0 for one in regions.regions)
    assert type(regions).from_json(regions.to_json()).to_json() == regions.to_json()
    corner = grid.model_copy(update={"shape": (16_000, 16_000)})
    regions.areas_mm2(np.ones(corner.squares.shape, bool), corner)


def try_slide(path: Path) -> None:
    with open_slide(path) as slide:
        view = View(slide, analysis_grid(slide, need_mpp=False))
        view.read(view.grid.box.clipped(Box(0, 0, 600, 600)))
        view.overview(view.grid.squares.clipped(Box(0, 0, 40, 40)))


def odd_tiffs(folder: Path) -> list[Path]:
    rgb = np.random.default_rng(0).integers(0, 256, (150, 200, 3), np.uint8)
    tifffile.imwrite(folder / "raw.tif", rgb * np.uint16(16), photometric="rgb")
    tifffile.imwrite(folder / "strips.tif", rgb, rowsperstrip=9, compression="lzw")
    tifffile.imwrite(folder / "planes.tif", rgb.T, tile=(32, 32), photometric="rgb", compression=8)
    return sorted(folder.glob("*.tif"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=200, help="copies of each file")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, outcomes = random.Random(arguments.seed), Counter[str]()
    folder = Path(tempfile.mkdtemp(prefix="fuzz-"))
    slides = [path for path in find_slides(DATA / "slides") if path.stat().st_size < 3e5]
    jobs = [(path, mangle_bytes, try_slide) for path in slides + odd_tiffs(folder)]
    jobs += [(path, mangle_text, try_regions) for path in sorted(DATA.glob("regions/*-*"))]
    for original, mangle, attempt in jobs:
        data = original.read_bytes()
        for number in range(arguments.rounds):
            copy = Path(tempfile.mkdtemp(dir=folder), f"{number}-{original.name}")
            copy.write_bytes(mangle(data, rng))
            start, outcome = time.process_time(), "read"
            try:
                attempt(copy)
            except SlideError as error:
                outcome = "FAULT" if "\n" in str(error) else "refused"
            except Exception:
                outcome = "FAULT"
                traceback.print_exc(limit=-2)
            outcome = "FAULT" if time.process_time() - start > SLOW_S else outcome
            outcomes[f"{attempt.__name__.removeprefix('try_')} {outcome}"] += 1
            if outcome == "FAULT":
                print("kept", copy)
            else:
                copy.unlink()
                copy.parent.rmdir()
    print(dict(outcomes))
    return any("FAULT" in outcome for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
