"""Measure the tissue mask on the real images in ../shared/data, for docs/tissue.md.

    python scripts/measure_artefacts.py [clean] [stains] [pens] [found] [speed]

A missed target gives status 1.
"""

import argparse
import io
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.spatial.transform import Rotation
from skimage.measure import regionprops

from wsi_pipeline import load_settings, open_slide
from wsi_pipeline.evaluation.dataset import find_examples
from wsi_pipeline.pipeline.global_pass import start_sample, start_survey
from wsi_pipeline.pipeline.job import Job
from wsi_pipeline.pipeline.local import analyse_image
from wsi_pipeline.pipeline.tasks import InlineTasks
from wsi_pipeline.slide.grid import CELL_PX, Box
from wsi_pipeline.slide.tissue import Cell, TissueModel, classify_cells
from wsi_pipeline.synthetic import marks
from wsi_pipeline.synthetic.marks import PENS, Picture, stroke

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SETS = ("monuseg_train", "tnbc", "consep", "crchisto_points")
PRESETS = {
    "h_dab": "h-dab",
    "trichrome": "trichrome",
    "papanicolaou": "papanicolaou",
    "pas": "pas",
    "giemsa_blood": "giemsa",
}
MPP = 0.5


def restained(rgb: Picture, *, strength: float = 1, axis: tuple[float, ...] = (0, 0, 0)) -> Picture:
    """With densities scaled, and turned by 8° about a unit axis."""
    turn = strength * Rotation.from_rotvec(np.radians(8) * np.array(axis)).as_matrix()
    depth = np.log(245 / np.maximum(rgb, 1).astype(np.float32)) @ turn.T.astype(np.float32)
    return np.rint(245 * np.exp(-depth)).clip(0, 255).astype(np.uint8)


def as_jpeg(rgb: Picture, quality: int) -> Picture:
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, "jpeg", quality=quality)
    return np.array(Image.open(file))


VARIANTS: dict[str, Callable[[Picture], Picture]] = {
    "as scanned": np.array,
    "stain x0.6": partial(restained, strength=0.6),
    "stain x1.5": partial(restained, strength=1.5),
    "turned 8° to blue": partial(restained, axis=(0, 0.37, -0.93)),
    "turned 8° to grey": partial(restained, axis=(0.93, -0.37, 0)),
    "JPEG 70": partial(as_jpeg, quality=70),
    "blur of 0.5 µm": lambda rgb: marks.with_blur(rgb, np.ones(rgb.shape[:2], "f4"), sigma_px=1),
}


@cache
def fields(name: str) -> list[tuple[Picture, NDArray[np.intp]]]:
    """A set's images at about 0.5 µm a pixel, each with the rows and columns of its nuclei."""
    found = []
    for example in find_examples(DATA / "nuclei" / name):
        step = round(MPP / (example.mpp or MPP))
        if example.annotations.suffix == ".csv":
            centres = np.loadtxt(example.annotations, delimiter=",", skiprows=1, ndmin=2)[:, ::-1]
        else:
            labels = np.array(Image.open(example.annotations))
            centres = np.array([region.centroid for region in regionprops(labels)])
        rgb = np.array(Image.open(example.image).convert("RGB").reduce(step))
        found.append((rgb, (centres // step).astype(np.intp).clip(0, len(rgb) - 1).T))
    return found


def mosaic(name: str, side: int = 3) -> Picture:
    """Fields of a set side by side, with glass to their right."""
    images = [rgb[:496, :496] for rgb, _ in fields(name)]
    rows = [np.hstack(images[row * side : (row + 1) * side]) for row in range(side)]
    return np.pad(np.vstack(rows), ((0, 0), (0, 512), (0, 0)), constant_values=244)


def fit(job: Job) -> TissueModel:
    tasks = InlineTasks()
    return start_sample(job, start_survey(job, tasks), tasks, patches=64).tissue


def classes(rgb: Picture, preset: str = "h-e") -> NDArray[np.uint8]:
    """The Cell of every pixel."""
    job = Job(rgb, load_settings(stains=preset), MPP)
    cells = classify_cells(job.view.read(job.view.grid.box), fit(job))
    return cells.repeat(CELL_PX, 0).repeat(CELL_PX, 1)[: rgb.shape[0], : rgb.shape[1]]


def clean() -> Iterator[bool]:
    print("Annotated nuclei outside TISSUE, %:", *SETS)
    for variant, change in VARIANTS.items():
        lost = [
            np.concatenate([classes(change(rgb))[*at] != Cell.TISSUE for rgb, at in fields(name)])
            for name in SETS
        ]
        print(f"  {variant:18}", *(f"{100 * part.mean():6.2f}" for part in lost))
        yield max(part.mean() for part in lost) < 0.01


def stains() -> Iterator[bool]:
    print("Other stains under their presets, % of the stained area taken for ink (worst variant)")
    for folder, preset in PRESETS.items():
        images = [
            np.array(Image.open(p).convert("RGB")) for p in DATA.glob(f"stains/{folder}/*.png")
        ]
        shares = []
        for change in VARIANTS.values():
            cells = np.concatenate([classes(change(rgb), preset).ravel() for rgb in images])
            shares.append(np.mean(cells[cells != Cell.GLASS] == Cell.INK))
        print(f"  {preset:14} {100 * shares[0]:.2f} ({100 * max(shares):.2f})")
        yield max(shares) < 0.01


def pens() -> Iterator[bool]:
    print("Strokes of 60 µm over and beside tissue: turn of the stains, nuclei under the ink,")
    print("change of the count over 50 µm away; the worse of transparent and opaque ink")
    with open_slide(DATA / "slides" / "CMU-1-Small-Region.svs") as slide:
        skin = slide.read(Box.of_shape(slide.shape))
    for name, rgb in {"CMU-1": skin, "CRC": mosaic("crchisto_points")}.items():
        rows, columns = shape = rgb.shape[:2]
        lines = (((0.72 * rows, 0.5 * columns), 20), ((0, 0.93 * columns), 92))
        ink, near = (
            np.maximum(
                *(
                    stroke(shape, through=p, angle_deg=a, width_px=width, soft_px=20)
                    for p, a in lines
                )
            )
            for width in (120, 320)
        )
        before = analyse_image(rgb, mpp=MPP)
        for pen, colour in PENS.items():
            results = []
            for inked in (
                marks.with_dye(rgb, ink, colour),
                marks.with_paint(rgb, 0.85 * ink, colour),
            ):
                after = analyse_image(inked, mpp=MPP)
                old, new = (
                    tuple(one.nuclei[axis].to_numpy().astype(int) for axis in ("y_px", "x_px"))
                    for one in (before, after)
                )
                cosines = np.multiply(before.stains.vectors, after.stains.vectors).sum(axis=1)
                cosines /= np.linalg.norm(
                    [before.stains.vectors, after.stains.vectors], axis=2
                ).prod(0)
                moved = np.sum(near[new] == 0) / np.sum(near[old] == 0) - 1
                turn = np.degrees(np.arccos(min(cosines.min(), 1)))
                results.append((turn, np.sum(ink[new] > 0.25), 100 * abs(moved)))
            turn, under, moved = np.max(results, axis=0)
            print(f"  {name:6} {pen:6} {turn:.2f}° {under:3.0f} {moved:.2f}%")
            yield turn < 1 and under == 0 and moved < 1


def found() -> Iterator[bool]:
    print("Bands over every fourth annotated field of 500 px, % of the band left out")
    kinds: dict[str, tuple[int, Callable[..., Picture]]] = {}
    for pen, colour in PENS.items():
        dye = partial(marks.with_dye, colour=colour)
        kinds[f"{pen} pen, 60 µm"], kinds[f"{pen} pen, 25 µm"] = (120, dye), (50, dye)
        kinds[f"{pen} pen, half strength"] = 120, lambda rgb, band, dye=dye: dye(rgb, band / 2)
    kinds["fold, 40 µm"] = 80, marks.with_fold
    kinds["dark grey line, 10 µm"] = 20, partial(marks.with_dye, colour=(60, 60, 60))
    for sigma in (2, 3, 6, 12):
        kinds[f"blur of {sigma * MPP} µm"] = 160, partial(marks.with_blur, sigma_px=sigma)
    images = [rgb for name in SETS for rgb, _ in fields(name) if len(rgb) >= 500][::4]
    for kind, (width, spoil) in kinds.items():
        shares = []
        for rgb in images:
            band = stroke(rgb.shape, through=(250, 250), angle_deg=33, width_px=width, soft_px=6)
            shares.append(
                np.mean(classes(as_jpeg(spoil(rgb, band), 85))[band > 0.5] != Cell.TISSUE)
            )
        print(f"  {kind:28} {100 * np.mean(shares):3.0f}")
    yield from ()


def speed() -> Iterator[bool]:
    job = Job(np.tile(mosaic("monuseg_train")[:, :1488], (3, 3, 1)), load_settings(), MPP)
    model, pixels = fit(job), job.view.read(job.view.grid.box)
    times = []
    for _ in range(5):
        start = time.process_time()
        classify_cells(pixels, model)
        times.append(time.process_time() - start)
    print(f"classify_cells: {1e9 * min(times) / job.view.grid.box.area:.1f} CPU ms per Mpx")
    yield from ()


def main() -> int:
    measures = {measure.__name__: measure for measure in (clean, stains, pens, found, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(measures))
    met = [ok for name in parser.parse_args().names or measures for ok in measures[name]()]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
