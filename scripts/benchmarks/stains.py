"""Measure the stain fit and normalisation, beside HistomicsTK, for docs/methods/stain-accuracy.md.

    python scripts/benchmarks/stains.py [NAME...] [--peers DIR]

Each NAME prints one table. Real images come from ../shared/data.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from shared_data import DATA

from wsi_pipeline import make_normalizer, stains
from wsi_pipeline.stain.colour import angle_deg, unit
from wsi_pipeline.stain.fit import fit_stains
from wsi_pipeline.stain.settings import StainSettings
from wsi_pipeline.stain.unmix import render, unmix, unmix_fixed

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.cases.stain_cases import (
    CASES,
    H_E_SETS,
    MACENKO,
    RUIFROK,
    Rgb,
    colour_difference,
    jpeg,
    real_images,
    rendered,
    two_labs,
)

ROOT = Path(__file__).resolve().parents[2]
SEEDS = range(8)
Peer = Callable[..., Any]


def ask_peer(folder: Path, task: str, images: Sequence[Rgb], glasses: Any = 255) -> Any:
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, *images, glasses=np.broadcast_to(glasses, (len(images), 3)))
        command = [
            folder / "bin" / "python",
            ROOT / "scripts" / "benchmarks" / "peer_stains.py",
            task,
            file.name,
        ]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def row(*entries: object) -> None:
    print("|", " | ".join(map(str, entries)), "|", flush=True)


def header(*entries: str) -> None:
    row(*entries)
    row(*["---"] * len(entries))


def degrees(angles: Any) -> str:
    """The median, then the worst."""
    return f"{np.median(angles):.1f} ({np.max(angles):.1f})"


def halves(images: Iterable[Rgb]) -> list[Rgb]:
    return [half for rgb in images for half in np.array_split(rgb, 2)]


def between_halves(vectors: Any) -> Any:
    return angle_deg(vectors[::2], vectors[1::2])


def known_vectors(peer: Peer) -> None:
    """Error in degrees on rendered slides. Macenko is told the true glass, and we are not."""
    header("case", "ours", "Macenko")
    for name, case in CASES.items():
        images, specimens = zip(*(rendered(seed, **case) for seed in SEEDS), strict=True)
        truth = [specimen.unit_vectors for specimen in specimens]
        ours = [stains(rgb, stains=case.get("preset")).vectors for rgb in images]
        theirs = "two stains only"
        if "preset" not in case:
            theirs = degrees(angle_deg(peer("fit", images, [s.glass for s in specimens]), truth))
        row(name, degrees(angle_deg(ours, truth)), theirs)


def real_halves(peer: Peer) -> None:
    """Degrees between the top and bottom half of each real H&E image, and faults in whole ones."""
    methods = "ours", "Macenko, our glass", "Macenko, white glass"
    header("set", *(f"{stain}: {method}" for stain in "HE" for method in methods))
    pooled, models = [], []
    for folder in H_E_SETS:
        images = real_images(DATA / folder)
        models += map(stains, images)
        parts = halves(images)
        ours = list(map(stains, parts))
        glasses = [model.background for model in ours]
        fits = [m.vectors for m in ours], peer("fit", parts, glasses), peer("fit", parts)
        pooled.append(np.array([between_halves(fit) for fit in fits]))
        row(Path(folder).name, *(degrees(a[:, stain]) for stain in (0, 1) for a in pooled[-1]))
    row("all", *(degrees(a[:, stain]) for stain in (0, 1) for a in np.hstack(pooled)))
    vectors = np.array([model.vectors for model in models])
    print(
        f"\n{len(models)} whole images: least component {vectors.min():.3f}, "
        f"{(vectors.min((1, 2)) < 0.031).sum()} at the floor of 0.03, "
        f"{(vectors[:, 0, 0] <= vectors[:, 1, 0]).sum()} swapped, "
        f"{sum(not all(model.present) for model in models)} with a stain taken for absent, "
        f"{sum(bool(model.warnings) for model in models)} with a warning"
    )


def bin_counts(_: Peer) -> None:
    """The paper's section VI-B: the matrix's change with the bins, over that between images."""
    images = real_images(DATA / H_E_SETS[0])
    fits = {
        bins: np.array([fit_stains(rgb, StainSettings(hue_bins=bins)).vectors for rgb in images])
        for bins in range(90, 721, 90)
    }
    usual = fits.pop(360)
    between = np.abs(usual[:, None] - usual).sum((0, 1)) / (len(usual) * (len(usual) - 1))
    header("bins", *map(str, fits))
    row(
        "worst element", *(f"{(abs(f - usual).mean(0) / between).max():.4f}" for f in fits.values())
    )


def stages(_: Peer) -> None:
    """What is lost when one stage of the default is left out."""
    variants = {
        "default": {},
        "single pixels": {"block_px": 1},
        "no weights from the mixture": {"weigh_by_mixture": False},
        "one step of EM and NMF": {"iterations": 1},
        "no tightening": {"tighten_cone": False},
        "no least separation": {"min_separation_deg": 0},
        "paper.toml": tomllib.loads((ROOT / "conf" / "paper.toml").read_text())["stain"],
    }
    groups = [
        [rendered(seed, **case) for case in CASES.values() if keep(case) for seed in SEEDS[:4]]
        for keep in (lambda c: not {"foreign", "preset"} & set(c), lambda c: "foreign" in c)
    ]
    parts = halves(rgb for folder in H_E_SETS for rgb in real_images(DATA / folder, step=3))
    header("variant", "rendered", "with foreign colours", "real halves", "with a zero", "narrowest")
    for name, changes in variants.items():
        fit = partial(fit_stains, settings=StainSettings(**changes))
        errors = [[angle_deg(fit(rgb).vectors, s.unit_vectors) for rgb, s in g] for g in groups]
        real = np.array([fit(rgb).vectors for rgb in parts])
        narrowest = angle_deg(real[:, 0], real[:, 1]).min()
        zeros = f"{(real.min((1, 2)) < 0.0099).sum()} of {len(real)}"
        row(name, *map(degrees, errors), degrees(between_halves(real)), zeros, f"{narrowest:.0f}")


def lone_stains(_: Peer) -> None:
    """Real tissue rendered in one stain, at JPEG quality 80, and real slides of another preset."""
    images = [rgb[:512, :512] for folder in H_E_SETS for rgb in real_images(DATA / folder, step=3)]
    header("slide", "reported")
    for stain, name in enumerate(("haematoxylin only", "eosin only")):
        right = [
            fit_stains(jpeg(render(depth, unit(dyes)[[stain]], (242, 242, 242)), 80)).present
            == (stain == 0, stain == 1)
            for depth in (unmix(rgb, fit_stains(rgb))[[stain]] for rgb in images)
            for dyes in (RUIFROK, MACENKO)
        ]
        row(name, f"{sum(right)} of {len(right)}")
    others = {"H&E as h-dab": (images, "h-dab")} | {
        f"{folder} as h-e": (real_images(DATA / f"stains/{folder}"), "h-e")
        for folder in ("h_dab", "papanicolaou", "trichrome", "pas", "giemsa_blood")
    }
    for name, (slides, preset) in others.items():
        warned = [bool(stains(rgb, stains=preset).warnings) for rgb in slides]
        row(name, f"{sum(warned)} of {len(warned)}")


def normalisation(_: Peer) -> None:
    """Mean CIEDE2000 between one tissue in two labs' stains: mean over images, and the worst."""
    images = [rgb[:768, :768] for folder in H_E_SETS for rgb in real_images(DATA / folder, step=3)]
    header("depths from", "before", "after", "images under 2")
    for name, vectors in {"each image's own fit": None, "Ruifrok's vectors": RUIFROK}.items():
        before, after = np.transpose(
            [
                [colour_difference(a, x) for x in (b, make_normalizer(b, a)(b))]
                for a, b in (two_labs(rgb, vectors) for rgb in images)
            ]
        )
        means = (f"{values.mean():.1f} ({values.max():.1f})" for values in (before, after))
        row(name, *means, f"{(after < 2).sum()} of {len(after)}")
    own = max(colour_difference(rgb, make_normalizer(rgb, rgb)(rgb)) for rgb in images)
    print(f"\nAn image normalised to itself moves by at most {own:.2f}")


def speed(peer: Peer) -> None:
    """Median CPU time on the 896 x 768 UCSB images, once imported and compiled."""
    images = real_images(DATA / H_E_SETS[0])
    patches = [np.ascontiguousarray(rgb[:256, :256]) for rgb in images]

    def milliseconds(function: Callable[[Any], object], inputs: Sequence[Any]) -> str:
        function(inputs[0])
        seconds = []
        for rgb in inputs:
            start = time.process_time()
            function(rgb)
            seconds.append(time.process_time() - start)
        return f"{1000 * np.median(seconds):.2f}"

    header("job", "ours, ms", "HistomicsTK, ms")
    row("`stains`", milliseconds(stains, images), f"{1000 * peer('time-fit', images):.0f}")
    paths = sorted((DATA / H_E_SETS[0]).glob("*.png"))
    row("`stains`, decoding the PNG file too", milliseconds(stains, paths), "")
    row("`fit_stains` alone", milliseconds(fit_stains, images), "")
    row("exact depths", milliseconds(partial(unmix_fixed, model=stains(images[0])), images), "")
    ours = milliseconds(make_normalizer(*images[:2]), patches)
    row("normalise a 256 px patch", ours, f"{1000 * peer('time-normalize', patches):.1f}")


def main() -> None:
    benchmarks = known_vectors, real_halves, bin_counts, stages, lone_stains, normalisation, speed
    by_name = {benchmark.__name__: benchmark for benchmark in benchmarks}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(by_name))
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", metavar="DIR")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(by_name):
        parser.error(f"no benchmark is named {', '.join(unknown)}")
    if not (arguments.peers / "bin" / "python").exists():
        parser.error(f"{arguments.peers} holds no environment. Run scripts/setup-peers.")
    for name in arguments.names or by_name:
        print(f"\n{name}: {by_name[name].__doc__}\n")
        by_name[name](partial(ask_peer, arguments.peers))


if __name__ == "__main__":
    main()
