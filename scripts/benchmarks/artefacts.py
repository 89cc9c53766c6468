"""Measure the tissue mask on the real images in ../shared/data, for docs/methods/tissue.md.

    python scripts/benchmarks/artefacts.py [clean] [stains] [pens] [found] [speed]

A missed target gives status 1.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from shared_data import DATA

from wsi_pipeline import load_settings, open_slide
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.pipeline.in_memory import Analysis, analyse_image, fit_here
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.stain.colour import angle_deg
from wsi_pipeline.tissue.classes import Square
from wsi_pipeline.tissue.mask import TissueModel, classify_squares

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.cases import marks
from tests.cases.marks import PENS, Coverage, Picture, stroke
from tests.cases.nucleus_cases import CHANGES, SETS, Field, annotated_fields

MPP = 0.5
PRESETS = ("h-dab", "trichrome", "papanicolaou", "pas", "giemsa")
VARIANTS = {"as scanned": lambda field: field} | {
    name: change for name, change in CHANGES.items() if not name.endswith("µm/px")
}


@cache
def fields(name: str) -> list[tuple[Field, NDArray[np.intp]]]:
    """A set's images at about 0.5 µm a pixel, each with the rows and columns of its nuclei."""
    found = []
    for field in annotated_fields(DATA / "nuclei" / name):
        step = round(MPP / field.mpp)
        rgb = np.array(Image.fromarray(field.rgb).reduce(step))
        centres = (field.truth.centres[:, ::-1] // step).astype(np.intp).clip(0, len(rgb) - 1)
        found.append((Field(field.name, rgb, step * field.mpp), centres.T))
    return found


def mosaic(name: str) -> Picture:
    """Nine fields of a set side by side, with glass to their right."""
    images = [field.rgb[:496, :496] for field, _ in fields(name)]
    rows = [np.hstack(images[first : first + 3]) for first in (0, 3, 6)]
    return np.pad(np.vstack(rows), ((0, 0), (0, 512), (0, 0)), constant_values=244)


def fit(task: Task) -> TissueModel:
    return fit_here(task).model.tissue


def classes(field: Field) -> NDArray[np.uint8]:
    """The Square of every pixel."""
    task = Task(field.rgb, load_settings(stains=field.stains), field.mpp)
    squares = classify_squares(task.view.read(task.view.grid.box), fit(task))
    sides = zip(field.rgb.shape, task.view.grid.step, strict=False)
    rows, columns = ((np.arange(size) / (step * SQUARE_PX)).astype(int) for size, step in sides)
    return squares.take(rows, 0, mode="clip").take(columns, 1, mode="clip")


def clean() -> Iterator[bool]:
    print("Annotated nuclei outside TISSUE, %:", *SETS)
    for variant, change in VARIANTS.items():
        lost = [
            np.hstack([classes(change(field))[*at] != Square.TISSUE for field, at in fields(name)])
            for name in SETS
        ]
        print(f"  {variant:22}", *(f"{100 * part.mean():6.2f}" for part in lost))
        yield max(part.mean() for part in lost) < 0.01


def stains() -> Iterator[bool]:
    print("Other stains under their presets, % of the stained area taken for ink (worst variant)")
    for preset in PRESETS:
        paths = DATA.glob(f"stains/{preset.replace('-', '_')}*/*.png")
        images = [np.array(Image.open(path).convert("RGB")) for path in paths]
        shares = []
        for change in VARIANTS.values():
            changed = (change(Field(preset, rgb, MPP, stains=preset)) for rgb in images)
            squares = np.hstack([classes(field).ravel() for field in changed])
            shares.append(np.mean(squares[squares != Square.GLASS] == Square.INK))
        print(f"  {preset:14} {100 * shares[0]:.2f} ({100 * max(shares):.2f})")
        # The blood smears are at a far finer scale than is assumed here, so they set no target.
        yield max(shares) < 0.01 or preset == "giemsa"


def two_strokes(shape: tuple[int, ...], width_px: int) -> Coverage:
    """One across the tissue, and one on the glass at the right."""
    line = partial(stroke, shape, width_px=width_px, soft_px=20)
    across = line(through=(0.72 * shape[0], 0.5 * shape[1]), angle_deg=20)
    return np.maximum(across, line(through=(0, 0.93 * shape[1]), angle_deg=92))


def harm(before: Analysis, inked: Picture) -> tuple[float, int, float]:
    after = analyse_image(inked, mpp=MPP)
    old, new = (
        tuple(one.nuclei[axis].to_numpy().astype(int) for axis in ("y_px", "x_px"))
        for one in (before, after)
    )
    away = two_strokes(inked.shape, 320) == 0
    return (
        angle_deg(np.array(before.stains.vectors), np.array(after.stains.vectors)).max(),
        np.sum(two_strokes(inked.shape, 120)[new] > 0.25),
        100 * abs(away[new].sum() / away[old].sum() - 1),
    )


def pens() -> Iterator[bool]:
    print("Strokes of 60 µm over and beside tissue: turn of the stains, nuclei under the ink,")
    print("change of the count over 50 µm away; the worse of transparent and opaque ink")
    with open_slide(DATA / "slides" / "CMU-1-Small-Region.svs") as slide:
        skin = slide.read(Box.of_shape(slide.shape))
    for name, rgb in {"CMU-1": skin, "colon": mosaic("crchisto_points")}.items():
        ink, before = two_strokes(rgb.shape, 120), analyse_image(rgb, mpp=MPP)
        for pen, colour in PENS.items():
            inked = marks.with_dye(rgb, ink, colour), marks.with_paint(rgb, 0.85 * ink, colour)
            turn, under, moved = np.max([harm(before, image) for image in inked], axis=0)
            print(f"  {name:6} {pen:6} {turn:.2f}° {under:3.0f} {moved:.2f}%")
            yield turn < 1 and under == 0 and moved < 1
        turn, _, moved = harm(
            before, marks.with_paint(rgb, two_strokes(rgb.shape, 160), (244,) * 3)
        )
        print(f"  {name:6} no ink, that tissue cut away: {turn:.2f}° {moved:.2f}%")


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
    chosen = [field for name in SETS for field, _ in fields(name) if len(field.rgb) >= 500][::4]
    for kind, (width, spoil) in kinds.items():
        band = stroke((500, 500), through=(250, 250), angle_deg=33, width_px=width, soft_px=6)
        spoilt = (field._replace(rgb=spoil(field.rgb[:500, :500], band)) for field in chosen)
        squares = [classes(CHANGES["JPEG quality 70"](field))[band > 0.5] for field in spoilt]
        print(f"  {kind:28} {100 * np.mean(np.array(squares) != Square.TISSUE):3.0f}")
    yield from ()


def speed() -> Iterator[bool]:
    task = Task(np.tile(mosaic("monuseg_train")[:, :1488], (3, 3, 1)), load_settings(), MPP)
    model, pixels = fit(task), task.view.read(task.view.grid.box)
    start = time.process_time()
    classify_squares(pixels, model)
    cost = 1e9 * (time.process_time() - start) / task.view.grid.box.area
    print(f"classify_squares: {cost:.1f} CPU ms per Mpx")
    yield from ()


def main() -> int:
    measures = {measure.__name__: measure for measure in (clean, stains, pens, found, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(measures))
    met = [ok for name in parser.parse_args().names or measures for ok in measures[name]()]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
