"""Positivity on real Ki-67, other stains, pigment, membranes and focus, against their targets.

    python scripts/benchmarks/immunostains.py [ki67] [cases] [focus] [--detector NAME] [--seeds N]

docs/methods/accuracy.md has the figures. The cases are drawn by ../shared/cases/more_slides.py.
A missed target gives status 1.
"""

import argparse
import csv
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from shared_data import DATA

import wsi_pipeline
from wsi_pipeline.evaluation.truth import Truth
from wsi_pipeline.pipeline.in_memory import fit_here
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.stain.swapped import SWAPPED

sys.path.insert(0, str(Path(__file__).parents[2]))
sys.path.insert(0, str(DATA.parent / "cases"))
import more_slides

from tests.cases.nucleus_cases import SETS, annotated_fields, find_nuclei
from tests.cases.positivity import count_calls, index_error

STAINS = ("methyl_green", "neutral_red", "red_chromogen", "dual_ihc")
CLUTTER = ("golden_pigment", "brown_red_cells")
MEMBRANES = ("large_membranes", "mixed_membranes")

Result = tuple[str, bool]
"""A line to print, and whether it meets its target."""


def ki67(options: argparse.Namespace) -> Iterator[Result]:
    for name in ("bcdata", "shidc_ki67"):
        folder, tables = DATA / "nuclei" / name, []
        for field in annotated_fields(folder):
            with (folder / f"{field.name}.points.csv").open() as file:
                marked = np.array([row["class"] == "positive" for row in csv.DictReader(file)])
            found = find_nuclei(field._replace(stains="h-dab"), detector=options.detector)
            found_um = (np.column_stack([found["x_px"], found["y_px"]]) - 0.5) * field.mpp
            marked_um = field.truth.centres * field.mpp
            tables.append(count_calls(found_um, found["positive"].to_numpy(), marked_um, marked))
        pooled, errors = sum(tables), 100 * np.array([index_error(one) for one in tables])
        right, seen = (part / pooled.sum(1) for part in (pooled.diagonal(), pooled[:, :2].sum(1)))
        yield (
            f"{name}: of the negatives {seen[0]:.1%} found, {right[0]:.1%} right; "
            f"of the positives {seen[1]:.1%} found, {right[1]:.1%} right; index off by "
            f"{abs(errors).mean():.1f} points an image, {100 * index_error(pooled):+.1f} pooled",
            right.min() >= 0.8 and abs(errors).mean() <= 4,
        )


def cases(options: argparse.Namespace) -> Iterator[Result]:
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as folder:
            bench = more_slides.Bench.load(DATA, Path(folder), seed)
            for name in (*STAINS, *CLUTTER, *MEMBRANES, "cervical_smear"):
                getattr(more_slides, name)(bench)
                line, is_met = _case(name, Path(folder), options.detector)
                yield f"{name}, seed {seed}: {line}", is_met


def _case(name: str, folder: Path, detector: str) -> Result:
    stains = {"cervical_smear": "papanicolaou"} | {one: folder / f"{one}.json" for one in STAINS}
    overrides = {"score.compartment": "membrane"} if name in MEMBRANES else {}
    settings = wsi_pipeline.load_settings(None, overrides, stains=stains.get(name, "h-dab"))
    analysis = wsi_pipeline.analyse_image(folder / f"{name}.tif", settings, detector=detector)
    if name == "cervical_smear":
        x, y = np.transpose(json.loads((folder / f"truth/{name}.json").read_text())) // 2
        found = np.count_nonzero(analysis.labels[y, x])
        return f"{found} of {len(x)} epithelial nuclei", found >= 0.8 * len(x)
    nuclei = analysis.nuclei.to_pandas()
    shares = nuclei.filter(regex="positive$").mean()
    line = " and ".join(f"{share:.1%}" for share in shares) + " positive"
    if name in CLUTTER:
        return line, shares.max() < 0.015
    if name == "large_membranes":
        h_score = 100 * nuclei.dab_grade.mean()
        return f"{line}, H-score {h_score:.0f}", h_score >= 270
    truth = Truth.of_labels(np.array(Image.open(folder / f"truth/{name}.png"), np.int32))
    f1 = truth.score(np.unique(analysis.labels, return_inverse=True)[1].astype(np.int32)).f1
    return f"{line}, F1 {f1:.3f}", f1 >= 0.8 and abs(shares - 0.3).max() <= 0.05


def focus(_options: argparse.Namespace) -> Iterator[Result]:
    """The warnings of blur and of swapped colours, on the annotated H&E fields."""
    fields = [one for name in SETS for one in annotated_fields(DATA / "nuclei" / name)]

    def warnings(rgb: np.ndarray, mpp: float) -> str:
        task = Task(np.ascontiguousarray(rgb), wsi_pipeline.load_settings(), mpp)
        return " ".join(fit_here(task).model.warnings)

    for sigma_um, least, most in ((0, 0, 0.02), (0.5, 0, 1), (0.75, 0, 1), (1, 0.98, 1)):
        blurred = (
            (ndimage.gaussian_filter(one.rgb, sigma_um / one.mpp, axes=(0, 1)), one.mpp)
            for one in fields
        )
        share = np.mean(["out of focus" in warnings(*one) for one in blurred])
        yield f"σ {sigma_um} µm: {share:.0%} of {len(fields)} warned of", least <= share <= most
    plain, swapped = (
        np.mean([SWAPPED in warnings(one.rgb[..., ::order], one.mpp) for one in fields])
        for order in (1, -1)
    )
    yield f"red and blue: {swapped:.0%} warned of if swapped, {plain:.0%} if not", swapped > 0.9


def main() -> int:
    parts = {part.__name__: part for part in (ki67, cases, focus)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(parts))
    parser.add_argument("--detector", default="network")
    parser.add_argument("--seeds", type=int, default=3)
    options, missed = parser.parse_args(), 0
    for name in options.names or parts:
        for line, is_met in parts[name](options):
            missed += not is_met
            print(line if is_met else f"{line} (MISSED)", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
