"""The figures of docs/methods/accuracy.md, as Markdown tables. All go through the passes of `run`.

python scripts/benchmarks/detection.py [NAME...] [--detector NAME] [--peers DIR]

`paper` and `stages` are always of sgms, and `figures` and `calibration` need a network.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from collections.abc import Iterable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import openslide
import pandas as pd
from PIL import Image
from shared_data import DATA

from wsi_pipeline.cluster.allocator import keep_freed_memory
from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.tiff_writer import write_pyramid
from wsi_pipeline.evaluation.scoring import Score, labels_at, match_labels
from wsi_pipeline.nuclei.built_in import Sgms
from wsi_pipeline.nuclei.detector import Tile
from wsi_pipeline.nuclei.sgms.candidates import evened, fit_finder
from wsi_pipeline.nuclei.sgms.detector import SgmsModel
from wsi_pipeline.nuclei.sgms.population import TYPICAL
from wsi_pipeline.pipeline.detectors import DetectorChoice, choose_detector
from wsi_pipeline.pipeline.settings import Settings, load_settings
from wsi_pipeline.stain.fit import fit_stains
from wsi_pipeline.stain.unmix import unmix_fixed

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.cases.figures import FIGURES, judge_figures
from tests.cases.nucleus_cases import (
    CHANGES,
    OUTLINED_SETS,
    RENDERED,
    SETS,
    Field,
    annotated_fields,
    bare_fields,
    find_nuclei,
    giant_field,
    mosaic,
    paint_nuclei,
    rendered_field,
    score_field,
)

ROOT = Path(__file__).resolve().parents[2]
PAPER = ROOT / "conf" / "paper.toml"

# The paper's chain, given the nuclear stain, three classes and a smoothed distance transform.
CHAIN = {
    "iterations": 5,
    "threshold_share": 1.0,
    "background_share": 0.0,
    "depth_weight_um": 0.0,
    "coarse_um": 0.0,
    "hollows": False,
    "fit_outlines": False,
    "smoothing_um": 1.0,
    "min_area_um2": 8.0,
}
FILTERS = {
    "watershed alone": {"iterations": 0},
    "plain mean shift": {"guide_weight": 0},
    "SGMS": {},
}
LEFT_OUT = {
    "mean shift": {"iterations": 0},
    "the guide colours": {"guide_weight": 0},
    "the coarse watershed": {"coarse_um": 0},
    "hollows": {"hollows": False},
    "fitted outlines (and those two)": {"fit_outlines": False},
    "all evidence but the five tests": {"refinement": "tests"},
    "all Bayes refinement": {"refinement": "none"},
}


@cache
def fields_of(name: str, every: int = 1) -> list[Field]:
    return annotated_fields(DATA / "nuclei" / name, every)


class Unadapted(Sgms):
    """Judges by typical nuclei, not by the slide's own."""

    def fit(self, *arguments, **options) -> SgmsModel:
        model = super().fit(*arguments, **options)
        judge = model.judge.model_copy(update={"population": TYPICAL})
        return model.model_copy(update={"judge": judge})


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("\n|", " | ".join(header), "|\n|", " | ".join(["---"] * len(header)), "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)


def brief(score: Score) -> str:
    return " / ".join(f"{x:.3f}" for x in (score.f1, score.panoptic_quality) if x is not None)


def pooled(
    fields: Iterable[Field], settings: Settings | None = None, detector: DetectorChoice = "sgms"
) -> Score:
    return sum((score_field(field, settings, detector=detector) for field in fields), Score())


def detection(changes: dict[str, object]) -> Settings:
    return load_settings(None, {f"detection.{key}": value for key, value in changes.items()})


def by_set(settings: Settings | None = None, detector: DetectorChoice = "sgms") -> list[str]:
    return [brief(pooled(fields_of(name), settings, detector)) for name in SETS]


def painted(field: Field, detector: str) -> np.ndarray:
    return paint_nuclei(field, find_nuclei(field, detector=detector))


def matched_areas(field: Field, found: np.ndarray) -> np.ndarray:
    """Each true nucleus's area in µm², and its match's, which is NaN if it has none."""
    true_areas, matches = (
        np.bincount(field.truth.labels.ravel()),
        match_labels(found, field.truth.labels),
    )
    areas = np.full(len(true_areas), np.nan)
    areas[matches.truth] = np.bincount(found.ravel())[matches.found]
    return np.stack([true_areas, areas])[:, 1:] * field.mpp**2


def recall_and_bias(areas: np.ndarray) -> tuple[str, str]:
    true, found = areas
    return f"{np.mean(~np.isnan(found)):.2f}", f"{np.nanmedian(found / true) - 1:+.1%}"


def dense_tissue() -> np.ndarray:
    """Sixteen fields of tumour, as 4 Mpx of 0.5 µm."""
    squares = [Image.fromarray(one.rgb).reduce(2) for one in fields_of(SETS[0])[:16]]
    return np.vstack([np.hstack(squares[row::4]) for row in range(4)])


def scores(detector: str) -> None:
    rates = "precision", "recall", "f1", "f1_iou", "panoptic_quality", "dice", "count_error"
    rows, sizes = [], []
    for name in SETS:
        pairs = [(field, painted(field, detector)) for field in fields_of(name)]
        score = sum((field.truth.score(found) for field, found in pairs), Score()).rates()
        values = ("" if score[rate] is None else f"{score[rate]:.3f}" for rate in rates)
        rows.append([name, *values, brief(pooled([mosaic(fields_of(name))], None, detector))])
        if name in OUTLINED_SETS:
            areas = np.hstack([matched_areas(*pair) for pair in pairs])
            least = np.quantile(areas[0], 0.9)
            largest = recall_and_bias(areas[:, areas[0] >= least])
            sizes.append([name, *recall_and_bias(areas), f"{least:.0f} µm²", *largest])
    table(["set", *rates, "as one mosaic"], rows)
    table(["set", "recall", "area bias", "largest tenth, from", "recall", "area bias"], sizes)

    fine = (one for name in OUTLINED_SETS for one in fields_of(name)[::2] if one.mpp < 0.3)
    enlarged = (one._replace(mpp=2 * one.mpp) for one in fine)
    areas = np.hstack([matched_areas(one, painted(one, detector)) for one in enlarged])
    recall, bias = recall_and_bias(areas[:, areas[0] > 200])
    print(f"\nShown at twice their size, nuclei over 200 µm²: recall {recall}, area bias {bias}")


def paper() -> None:
    rows = [["conf/paper.toml", *by_set(load_settings(PAPER))]]
    for name, changes in FILTERS.items():
        for suffix, refinement in (("", "none"), (", Bayes tests", "tests")):
            rows.append(
                [name + suffix, *by_set(detection(CHAIN | changes | {"refinement": refinement}))]
            )
    table(["method", *SETS], rows)


def stages() -> None:
    literal = Settings(stain=load_settings(PAPER).stain)
    rows = [["nothing", *by_set()], ["the stain fit's departures", *by_set(literal)]]
    rows += [[name, *by_set(detection(changes))] for name, changes in LEFT_OUT.items()]
    table(
        ["left out", *SETS],
        [*rows, ["the isolated nuclei's statistics", *by_set(None, Unadapted())]],
    )

    rgb = dense_tissue()
    stains = fit_stains(rgb)
    tile = Tile(rgb, unmix_fixed(rgb, stains))

    def row(name: str) -> list[str]:
        settings = detection(FILTERS[name])
        finder = fit_finder([tile], stains, settings.detection, mpp=0.5)
        per_mm2 = len(finder.find(evened(tile, finder.yardstick)).features.area) / (
            rgb.size / 3 * 0.25e-6
        )
        return [name, f"{per_mm2:,.0f}"]

    table(["filter", "hypotheses per mm²"], map(row, FILTERS))


def peers(folder: Path) -> None:
    def score(peer: str, name: str) -> str:
        fields = fields_of(name)
        with tempfile.TemporaryDirectory() as scratch:
            source, target = Path(scratch, "images.npz"), Path(scratch, "labels.npz")
            np.savez(source, *(one.rgb for one in fields), mpps=[one.mpp for one in fields])
            script = ROOT / "scripts" / "benchmarks" / "peer_nuclei.py"
            subprocess.run([folder / "bin" / "python", script, peer, source, target], check=True)
            with np.load(target) as found:
                each = [one.truth.score(found[f"arr_{at}"]) for at, one in enumerate(fields)]
        return brief(sum(each, Score()))

    rows = ([peer, *(score(peer, name) for name in SETS)] for peer in ("opencv", "histomicstk"))
    table(["peer", *SETS], rows)


def steadiness(detector: str) -> None:
    def areas_in(field: Field) -> np.ndarray:
        return find_nuclei(field, detector=detector)["area_um2"].to_numpy()

    fields = [field for name in OUTLINED_SETS for field in fields_of(name, 2)]
    before = list(map(areas_in, fields))

    def row(name: str) -> list[str]:
        after = [areas_in(CHANGES[name](field)) for field in fields]
        old, new = (np.array(list(map(len, areas))) for areas in (before, after))
        area = np.median(np.concatenate(after)) / np.median(np.concatenate(before)) - 1
        moves = abs(new / old.clip(1) - 1)[old >= 100]
        each = (f"{move:.1%}" for move in np.quantile(moves, (0.5, 0.9)))
        return [name, f"{new.sum() / old.sum() - 1:+.1%}", f"{area:+.1%}", *each]

    table(["change", "count", "median area", "median field", "9 in 10 fields"], map(row, CHANGES))


def figures(detector: str) -> None:
    def row(case: str) -> list[str]:
        each = [judge_figures(DATA, case, seed, detector) for seed in range(6)]
        every, shares = pd.concat(each), [one.is_whole.mean() for one in each]
        whole = every[every.is_whole]
        return [
            case,
            f"{every.is_whole.mean():.0%} ({min(shares):.0%} to {max(shares):.0%})",
            f"{whole.iou.median():.2f}",
            f"{whole.area_ratio.median() - 1:+.0%}",
            f"{(whole.cell_type == 'inflammatory').mean():.0%}",
        ]

    table(["case", "whole (by seed)", "median IoU", "area bias", "inflammatory"], map(row, FIGURES))


def calibration(detector: str) -> None:
    """How often an object is right, by its probability. Centre and outline each count half."""
    settings, edges = load_settings(None, {"network.min_probability": 0.2}), (0.2, 0.4, 0.6, 0.8, 1)

    def row(name: str) -> list[str]:
        said, right = [], []
        for field in fields_of(name):
            nuclei = find_nuclei(field, settings, detector=detector)
            found = paint_nuclei(field, nuclei)
            centres = np.bincount(labels_at(found, field.truth.centres), minlength=len(nuclei) + 1)
            marks = (centres == 1) / 2
            marks[match_labels(found, field.truth.labels).found] += 0.5
            said, right = [*said, *nuclei["probability"].to_numpy()], [*right, *marks[1:]]
        means = pd.DataFrame({"said": said, "right": right}).groupby(pd.cut(said, edges)).mean()
        return [name, *(f"{one.said:.2f}: {one.right:.2f}" for one in means.itertuples())]

    table(["set", *(f"to {edge}" for edge in edges[1:])], map(row, OUTLINED_SETS))


def rendered(detector: str) -> None:
    def row(field: Field) -> list[object]:
        found = painted(field, detector)
        score = field.truth.score(found)
        bias = recall_and_bias(matched_areas(field, found))[1] if score.true else ""
        return [field.name, score.true, score.correct, score.found - score.correct, bias]

    fields = [*map(rendered_field, RENDERED), giant_field()]
    table(["rendered slide", "nuclei", "found", "wrong", "area bias"], map(row, fields))
    bare = [one for name in OUTLINED_SETS for one in bare_fields(fields_of(name))]
    counts = sorted(len(find_nuclei(field, detector=detector)) for field in bare)
    print(f"\nDetections in {len(bare)} real squares without nuclei, each fitted alone: {counts}")


def speed(detector: str) -> None:
    """On 4 Mpx of dense tissue, beside OpenSlide reading as many pixels."""
    keep_freed_memory()
    rgb = dense_tissue()
    stains = fit_stains(rgb)
    tile = Tile(rgb, unmix_fixed(rgb, stains))
    patches = [
        Tile(rgb[box.slices].copy(), tile.depths[:, *box.slices].copy())
        for box in Box.of_shape(rgb.shape).tiles(250)
    ]
    fit = partial(choose_detector(detector, Settings()).fit, patches, stains, mpp=0.5)
    label = partial(fit().label, tile)
    with tempfile.TemporaryDirectory() as scratch:
        path, box = Path(scratch, "slide.tiff"), Box.of_shape(rgb.shape)
        write_pyramid(path, [(box, rgb)], shape=box.shape, pixel_um=(0.5, 0.5))

        def read() -> None:
            openslide.OpenSlide(path).read_region((0, 0), 0, box.shape)

        steps = {"read_region": read, "label": label, "fit": fit}
        seconds = {
            name: min(timeit.repeat(step, timer=time.process_time, number=1))
            for name, step in steps.items()
        }
    table(
        ["step", "CPU ms per Mpx"],
        ([name, f"{1e9 * s / box.area:.0f}"] for name, s in seconds.items()),
    )
    tracemalloc.start()
    count = len(np.unique(label())) - 1
    print(f"\n{count} nuclei; {tracemalloc.get_traced_memory()[1] / box.area:.0f} bytes a pixel")


def main() -> None:
    of_any = (scores, steadiness, figures, calibration, rendered, speed)
    benchmarks = {one.__name__: one for one in (*of_any, paper, stages, peers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(benchmarks))
    parser.add_argument("--detector", default="network")
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", metavar="DIR")
    arguments = parser.parse_args()
    names = arguments.names or list(benchmarks)
    if unknown := set(names) - benchmarks.keys():
        parser.error(f"no benchmark is named {min(unknown)}")
    if "peers" in names and not (arguments.peers / "bin" / "python").exists():
        parser.error(f"{arguments.peers} holds no environment. Run scripts/setup-peers.")
    benchmarks["peers"] = partial(peers, arguments.peers)
    for one in of_any:
        benchmarks[one.__name__] = partial(one, arguments.detector)
    for name in names:
        benchmarks[name]()


if __name__ == "__main__":
    main()
