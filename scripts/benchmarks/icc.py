"""Measure what applying an ICC profile does to the agreement between images.

    python scripts/benchmarks/icc.py

The MoNuSeg fields come from TCGA's Aperio scans, and stand in for the raw colours of the Aperio
AT2 whose profile is in ../shared/data. No tissue there was scanned twice.
"""

import csv

import imagecodecs
import numpy as np
import openslide
from numpy.typing import NDArray
from PIL import Image
from shared_data import DATA

from wsi_pipeline.pipeline.in_memory import analyse_image
from wsi_pipeline.pipeline.settings import load_settings
from wsi_pipeline.slide.colour import choose_colours, convert
from wsi_pipeline.stain.fit import fit_stains

PROPHOTO = imagecodecs.cms_profile(
    "rgb",
    whitepoint=[0.3457, 0.3585, 1],
    primaries=[0.7347, 0.2653, 1, 0.1596, 0.8404, 1, 0.0366, 0.0001, 1],
    gamma=1.8,
)

Fields = list[tuple[NDArray[np.uint8], float]]


def load(name: str) -> Fields:
    folder = DATA / "nuclei" / name
    rows = list(csv.DictReader((folder / "index.csv").read_text().splitlines()))[::2]
    images = (Image.open(next(folder.glob(f"{row['name']}.???"))).convert("RGB") for row in rows)
    return [(np.array(image), float(row["mpp"])) for image, row in zip(images, rows, strict=True)]


def applied(fields: Fields, profile: bytes) -> Fields:
    _, table = choose_colours(profile, "all")
    copies = [(rgb.copy(), mpp) for rgb, mpp in fields]
    for rgb, _ in copies:
        convert(rgb, table)
    return copies


def median_stains(fields: Fields) -> NDArray[np.float64]:
    vectors = np.median([fit_stains(rgb).vectors for rgb, _ in fields], axis=0)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def angles(one: NDArray[np.float64], other: NDArray[np.float64]) -> str:
    return " / ".join(f"{a:.1f}°" for a in np.degrees(np.arccos((one * other).sum(1).clip(0, 1))))


def counts(fields: Fields) -> NDArray[np.int64]:
    return np.array([len(analyse_image(rgb, load_settings(), mpp=m).nuclei) for rgb, m in fields])


def main() -> None:
    raw = load("monuseg_train")
    stains, found = median_stains(raw), counts(raw)

    def describe(name: str, fields: Fields) -> None:
        change = np.abs(counts(fields) / found - 1).mean()
        print(f"  {name}: H / E move {angles(median_stains(fields), stains)}, counts {change:.1%}")

    print("Saved as ProPhoto RGB, against the original")
    srgb = imagecodecs.cms_profile("srgb")
    options = {"colorspace": "rgb", "outcolorspace": "rgb", "intent": 1}
    saved = [(imagecodecs.cms_transform(rgb, srgb, PROPHOTO, **options), mpp) for rgb, mpp in raw]
    describe("profile not applied", saved)
    describe("profile applied", applied(saved, PROPHOTO))

    print("The scanner's profile applied, against the original")
    with openslide.OpenSlide(DATA / "slides" / "luna-1065626.svs") as slide:
        shown = applied(raw, slide.color_profile.tobytes())
    describe("profile applied", shown)
    before, after = (np.mean([(rgb[..., 0] == 255).mean() for rgb, _ in f]) for f in (raw, shown))
    print(f"  pixels whose red is clipped: {before:.1%} before, {after:.1%} after")
    shown_stains = median_stains(shown)
    for name in ("tnbc", "consep", "crchisto_points"):
        other = median_stains(load(name))
        print(f"  H / E from {name}: {angles(stains, other)}, then {angles(shown_stains, other)}")


if __name__ == "__main__":
    main()
