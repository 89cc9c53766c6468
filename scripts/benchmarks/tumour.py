"""The figures of docs/methods/tumour.md: rendered sections, breast fields, Ki-67, and the cost.

python scripts/benchmarks/tumour.py [rendered] [tils] [ki67] [cost] [--folder DIR]
"""

import argparse
import logging
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from run import TISSUE_3_GPX, Bench
from scipy.spatial import KDTree
from shared_data import DATA

import wsi_pipeline
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.pipeline.settings import Settings
from wsi_pipeline.pipeline.stages.map import map_slide
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.store.batches import Batches
from wsi_pipeline.store.result import StoredSlide

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.cases.tumours import TYPES, carcinoma, render
from tests.classification.scenes import write_examples, write_scene
from tests.spatial.sections import dice

MATCH_UM, APART_UM = 4, 6
"""A nucleus is an annotated cell within the first of its dot, and none beyond the second."""


def rendered(scratch: Path, _: Path) -> None:
    """Sections of 1.5 mm, with the built-in types and with types taught on the first."""
    cases = (3000, 60), (300, 60), (1500, 35), (6000, 90), (12_000, 50)
    sections = {
        f"s{seed}": carcinoma(tils_per_mm2=density, nest_um=nest, seed=seed)
        for seed, (density, nest) in enumerate(cases)
    }
    for name, section in sections.items():
        write_scene(scratch / f"slides/{name}.tif", render(section))
    first = sections["s0"]
    marks = [(name, 2 * first.centres[first.kinds == at][::10]) for at, name in enumerate(TYPES)]
    file = write_examples(scratch / "s0.geojson", [(n, shapely.MultiPoint(p)) for n, p in marks])

    def show(results: wsi_pipeline.Results) -> None:
        for (name, section), row in zip(sections.items(), results.slides.itertuples(), strict=True):
            found = results[name].tumour_map()
            outline, *aggregates = shapely.transform(
                [found.outline, *(one.outline for one in found.aggregates)], lambda xy: xy / 2
            )
            hits = sum(any(dice(a, b) > 0.7 for a in aggregates) for b in section.aggregates)
            print(
                f"  {row.tumour_source}: "
                f"Dice {dice(outline, section.tumour & section.tissue):.3f}; "
                f"TILs {row.stromal_til_percent:.1f} for {section.til_percent:.1f}; "
                f"{hits} of 2 aggregates, and {len(aggregates) - hits} others"
            )

    show(wsi_pipeline.run(scratch / "slides", scratch / "results"))
    show(wsi_pipeline.classify(scratch / "results", scratch / "t.json", examples=file).results)


def tils(scratch: Path, _: Path) -> None:
    """The score against the annotators' dots, with our own outline and with the field as tumour."""
    whole = write_examples(scratch / "field.geojson", [("Tumor", shapely.box(0, 0, 9999, 9999))])
    for folder, dots in (("nuclei", "types"), ("model_labelled", "centres")):
        fields, counts = DATA / folder / "brca_m2c", {}
        for file in (fields / dots).glob("*.csv"):
            counts[file.stem] = pd.read_csv(file).type.value_counts()
        counts = pd.DataFrame(counts).T.fillna(0)
        truths = {
            "lymphocytes": counts.inflammatory,
            "their share of all dots": counts.inflammatory / counts.sum(axis=1),
            "of those in stroma": counts.inflammatory / (counts.inflammatory + counts.stromal),
        }
        images = [one for one in fields.glob("*.*g") if one.stem in counts.index]
        for tumour in (None, whole):
            slides = wsi_pipeline.run(images, scratch / folder, mpp=0.5, tumour=tumour).slides
            score = slides.set_index("slide_id").stromal_til_percent
            ranks = (
                f"{score.corr(one, 'spearman'):.2f} with {name}" for name, one in truths.items()
            )
            how = "drawn" if tumour else "epithelium"
            print(f"  {folder}, {how}: {score.count()} of {len(score)} scored;", ", ".join(ranks))


def ki67(scratch: Path, _: Path) -> None:
    """Taught on seven fields, and scored on the other six. Eight draws of the fields."""
    fields, folder = DATA / "nuclei/bcdata", scratch / "results"
    results = wsi_pipeline.run(sorted(fields.glob("*.jpg")), folder, mpp=0.25, stains="h-dab")
    matched, index = {}, pd.Series(dtype=float)
    for name, result in results.items():
        dots, nuclei = pd.read_csv(fields / f"{name}.points.csv"), result.nuclei(["x_px", "y_px"])
        far, nearest = KDTree(dots[["x", "y"]] + 0.5).query(nuclei)
        truth = np.where(far / 4 < MATCH_UM, dots["class"][nearest], "unsure")
        matched[name] = nuclei.assign(truth=np.where(far / 4 > APART_UM, "other", truth))
        index[name] = (dots["class"] == "positive").mean()
    every = results.slides.set_index("slide_id").positive_fraction
    print(f"  all cells: {100 * (every - index).abs().mean():.1f} points off in a field")
    own = pd.Series(
        {
            name: results[name].nuclei().positive[one.truth.isin(["positive", "negative"])].mean()
            for name, one in matched.items()
        }
    )
    print(f"  the annotators' tumour cells: {100 * (own - index).abs().mean():.1f}")

    rows = []
    for seed in range(8):
        names, examples = (
            np.random.default_rng(seed).permutation(list(matched)),
            scratch / f"{seed}",
        )
        for name in names[:7]:
            own = matched[name]
            classes = {
                "Tumour": own.truth.isin(["positive", "negative"]),
                "Other": own.truth == "other",
            }
            marks = [
                (kind, shapely.MultiPoint(own[at].iloc[:, :2].to_numpy()))
                for kind, at in classes.items()
                if at.any()
            ]
            write_examples(examples / f"{name}.geojson", marks)
        results = wsi_pipeline.classify(folder, f"{examples}.json", examples=examples).results
        called = pd.concat(
            matched[n].assign(kept=results[n].nuclei().cell_type == "Tumour") for n in names[7:]
        )
        kept, slides = (
            100 * called.groupby("truth").kept.mean(),
            results.slides.set_index("slide_id"),
        )
        errors = 100 * (slides.tumour_positive_fraction - index)[names[7:]]
        rows.append(
            {
                **{f"kept of {name}": kept[name] for name in ("positive", "negative", "other")},
                "gap": abs(kept.positive - kept.negative),
                "fields scored": errors.count(),
                "error of a field": errors.abs().mean(),
                "error of their mean": abs(errors.mean()),
            }
        )
    print(pd.DataFrame(rows).agg(["mean", "min", "max"]).round(1).to_string())


def cost(scratch: Path, slides: Path) -> None:
    """On 3 Gpx of tissue: the stage's share of a run, its memory, and a new margin or outline."""
    bench, slide = Bench(slides), TISSUE_3_GPX.build(slides)
    bench.results = scratch / "results"
    whole = bench.run(slide).seconds
    (result,) = wsi_pipeline.open_results(bench.results).values()
    seconds = result.summary.seconds["map"]
    print(
        f"  {result.summary.nuclei:,} nuclei in {whole:.1f} s, of which the map takes {seconds} s"
    )
    bench.check("the stage / the rest, in %", 100 * seconds / (whole - seconds), most=8)

    copy = StoredSlide(scratch / "copy", result.summary)
    (copy.folder / "tissue.png").write_bytes((result.folder / "tissue.png").read_bytes())
    rows = Batches(table=result.folder / "nuclei.parquet")
    tracemalloc.start()
    map_slide(Task(None, Settings()), rows, [], copy, Folder(scratch / "parts"))
    bench.check(
        "the stage's arrays at their peak, MB", tracemalloc.get_traced_memory()[1] / 1e6, most=300
    )
    tracemalloc.stop()

    height, width = TISSUE_3_GPX.shape
    outline = shapely.Point(width / 4, height / 2).buffer(height / 5, quad_segs=500)
    drawn = write_examples(scratch / "drawn.geojson", [("Tumor", outline)])
    for what, words in {
        "margin": ("--set", "map.margin_um=300"),
        "outline": ("--tumour", drawn),
    }.items():
        again = bench.cli("run", slide, "-o", bench.results, *words).seconds
        bench.check(f"a new {what} / a run, in %", 100 * again / whole, most=20)
    seconds, peak = bench.cli("export", bench.results, "-o", scratch / "t.parquet", "--tiles", 112)
    print(f"  tiles of 112 µm: {seconds:.1f} s, {peak:,.0f} MB")


def main() -> None:
    parts = {part.__name__: part for part in (rendered, tils, ki67, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(parts))
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "wsi-benchmark"))
    arguments = parser.parse_args()
    logging.disable()
    for name in arguments.names or parts:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), arguments.folder)


if __name__ == "__main__":
    main()
