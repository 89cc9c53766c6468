"""Time every command and public function, on small, large and awkward inputs.

    python scripts/benchmarks/interfaces.py [functions] [inputs] [--folder DIR] [--remote URL]

Commands are timed whole, start-up included; functions once imported. Needs the `test` extra.
"""

import argparse
import itertools
import json
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from mosaic_slides import FIELDS, SIDE_PX, repeated
from run import BREAST, CMU, TISSUE_200_MPX, Bench, the_read
from shared_data import DATA

import wsi_pipeline as wp
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Box


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def many_regions(path: Path) -> Path:
    rng = np.random.default_rng(0)
    centres = shapely.points(rng.uniform(4000, 16000, (5000, 2)))
    circles = shapely.buffer(centres, rng.uniform(50, 300, len(centres)), quad_segs=12)
    path.write_text(json.dumps([circle.__geo_interface__ for circle in circles]))
    return path


def many_slides(path: Path) -> Path:
    pictures = itertools.cycle(sorted(DATA.glob("stains/ucsb_breast_he/*.png")))
    rows = [f"{next(pictures)},s{index},0.25" for index in range(500)]
    path.write_text("\n".join(["path,slide_id,mpp", *rows]))
    return path


def inputs(bench: Bench, remote: str | None) -> None:
    """`run` on each, through both interfaces, beside the read of the same pixels."""
    folder, plain = bench.folder, TISSUE_200_MPX.build(bench.folder)
    lymphoid = FIELDS / "TCGA-RD-A8N9-01A-01-TS1.png"
    smear = min(DATA.glob("stains/papanicolaou/*.png"))
    cases: dict[str, tuple[Path, dict[str, object]]] = {
        "JPEG, 40x": (plain, {}),
        "no pyramid": (repeated(folder / "flat.svs", BREAST, mpp=0.25), {}),
        "20x, no pyramid": (repeated(folder / "20x.svs", BREAST, mpp=0.5), {}),
        "JPEG 2000": (repeated(folder / "j2k.svs", BREAST, mpp=0.25, jpeg2000=True), {}),
        "dense lymphoid": (repeated(folder / "lymphoid.svs", lymphoid, mpp=0.25), {}),
        "three stains": (repeated(folder / "pap.svs", smear, mpp=0.25), {"stains": "papanicolaou"}),
        "5,000 regions": (plain, {"regions": many_regions(folder / "regions.geojson")}),
        "500 tiny slides": (many_slides(folder / "tiny.csv"), {}),
    }
    print("| input | command | function | the read | nuclei |")
    for name, (path, options) in cases.items():
        words = [word for key, value in options.items() for word in (f"--{key}", value)]
        command = bench.run(path, *words).seconds
        shutil.rmtree(bench.results)
        function = seconds(partial(wp.run, path, bench.results, **options))
        nuclei = wp.open_results(bench.results).slides.nuclei.sum()
        whole = list(Box(0, 0, SIDE_PX, SIDE_PX).tiles(2048))
        boxes = TISSUE_200_MPX.tissue() if path == plain else whole
        read = "" if path.suffix == ".csv" else f"{the_read(path, boxes)[0]:.1f}"
        print(f"| {name} | {command:.1f} | {function:.1f} | {read} | {nuclei:,} |", flush=True)
    if remote is not None:
        place = Folder(remote) / uuid.uuid4().hex
        command = bench.cli("run", plain, "-o", place / "a").seconds
        function = seconds(partial(wp.run, plain, str(place / "b")))
        place.remove()
        print(f"| JPEG, 40x, to {remote} | {command:.1f} | {function:.1f} | | |")


def time_functions(bench: Bench, slide: Path, scratch: Path) -> dict[str, list[float]]:
    """Seconds of the command, if there is one, and of the function."""
    results = scratch / "results"
    times = {"run": [bench.run(slide).seconds, seconds(partial(wp.run, slide, results))]}
    (result,) = wp.open_results(results).values()
    stored = str(result.folder)
    commands = {
        "inspect": (["inspect", slide], partial(wp.inspect, slide)),
        "stains": (["stains", slide], partial(wp.stains, slide)),
        "summarize": (["summarize", results], partial(wp.summarize, results)),
        "normalize": (
            ["normalize", slide, "--to", results, "-o", scratch / "a.tif"],
            partial(wp.normalize, slide, results, scratch / "b.tif"),
        ),
    }
    for suffix in ("geojson", "csv", "h5ad", "ome.tif"):
        words = ["export", stored, "-o", scratch / f"a.{suffix}"]
        commands[f"export .{suffix}"] = words, partial(wp.export, stored, scratch / f"b.{suffix}")
    for name, (words, function) in commands.items():
        times[name] = [bench.cli(*words).seconds, seconds(function)]
    functions = {
        "open_slide().to_dask(), all read": lambda: wp.open_slide(slide).to_dask().max().compute(),
        "open_normalized, all read": lambda: wp.open_normalized(slide, results).max().compute(),
        "make_normalizer": lambda: wp.make_normalizer(slide, results),
        "analyse_image": lambda: wp.analyse_image(slide),
        "open_results().nuclei(), all read": lambda: wp.open_results(results).nuclei().compute(),
        "depths(), all read": lambda: result.depths().max().compute(),
        "labels(), all read": lambda: result.labels().max().compute(),
        "map": lambda: result.map("area_um2", smooth_um=100),
        "plot": lambda: result.plot().savefig(scratch / "plot.png"),
    }
    return times | {name: [seconds(function)] for name, function in functions.items()}


def functions(bench: Bench) -> None:
    columns = []
    for slide in (CMU, CMU, TISSUE_200_MPX.build(bench.folder)):  # The first round only imports.
        with tempfile.TemporaryDirectory() as scratch:
            columns.append(time_functions(bench, slide, Path(scratch)))
    print("| command / function | CMU-1 region | 200 Mpx of tissue |")
    for name in columns[0]:
        entries = (" / ".join(f"{value:.2f}" for value in column[name]) for column in columns[1:])
        print(f"| {name} |", " | ".join(entries), "|")
    fields = FIELDS.with_name("tnbc")
    command, function = bench.cli("evaluate", fields), seconds(partial(wp.evaluate, fields))
    print(f"evaluate on 28 fields: {command.seconds:.2f} / {function:.2f}")
    with tempfile.TemporaryDirectory() as scratch:
        command = bench.cli("demo", "-o", f"{scratch}/a")
        print(f"demo: {command.seconds:.2f} / {seconds(partial(wp.demo, f'{scratch}/b')):.2f}")
    rgb = wp.open_slide(CMU).read((1000, 700, 2000, 1700))
    print(f"detect_nuclei on 1 Mpx: {seconds(partial(wp.detect_nuclei, rgb, mpp=0.5)):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "wsi-benchmark"))
    parser.add_argument("--remote", metavar="URL", help="also time a run into this object store")
    arguments = parser.parse_args()
    parts = {"functions": functions, "inputs": partial(inputs, remote=arguments.remote)}
    bench = Bench(arguments.folder)
    bench.run(TISSUE_200_MPX.build(bench.folder))
    wp.run(CMU, bench.results)
    for name in arguments.names or parts:
        parts[name](bench)


if __name__ == "__main__":
    main()
