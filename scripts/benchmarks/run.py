"""Time whole runs, each beside its baseline, against the targets in docs/methods/speed.md.

    python scripts/benchmarks/run.py [NAME...] [--folder DIR] [--peers DIR] [--repeats N]

Slides are built once from ../shared/data, into the folder. A missed target gives status 1.
"""

import argparse
import itertools
import json
import os
import select
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openslide
import pandas as pd
import psutil
import tifffile
from dask.system import CPU_COUNT
from llvmlite import binding
from mosaic_slides import BLOCK_PX, SIDE_PX, Mosaic, repeated
from PIL import Image
from shared_data import DATA
from timeline import Timeline, record

from wsi_pipeline.core.grid import Box

CMU = DATA / "slides" / "CMU-1-Small-Region.svs"
BREAST = DATA / "stains/ucsb_breast_he/ytma49_072303_malignant1_ccd.png"
TISSUE_200_MPX = Mosaic(48, (20480, 20480))
TISSUE_268_MPX = Mosaic(64, (22528, 22528))
TISSUE_400_MPX = Mosaic(96, (26624, 28672))
TISSUE_1_GPX = Mosaic(240, (40960, 45056))
TISSUE_1_GPX_20X = Mosaic(240, (40960, 45056), mpp=0.5)
SPARSE = Mosaic(48, (100_000, 200_000))
TISSUE_300_MPX = Mosaic(72, (24576, 24576))
TISSUE_3_GPX = Mosaic(720, (75_000, 134_000), sections=2)
TISSUE_4_GPX = Mosaic(960, (77_824, 77_824))
BARE_IMPORTS = "distributed, numba, onnxruntime, openslide, pandas, scipy.ndimage, shapely, zarr"
HAS_VNNI = any("vnni" in name and has for name, has in binding.get_host_cpu_features().items())


class Timing(NamedTuple):
    seconds: float
    peak_mb: float
    """The memory of all its processes together, in which a page that they share counts once."""


class Bench:
    """Runs commands, and keeps score."""

    def __init__(self, folder: Path, peers: Path = Path(), repeats: int = 1) -> None:
        self.folder, self.peers, self.repeats = folder, peers, repeats
        self.results = folder / "results"
        self.missed = 0

    def command(self, *words: object, cores: int = CPU_COUNT, **environment: str) -> Timing:
        allowed = sorted(os.sched_getaffinity(0))[:cores]
        with tempfile.TemporaryFile("w+") as log:
            start, peak = time.perf_counter(), 0
            process = psutil.Popen(
                list(map(str, words)),
                stdout=log,
                stderr=log,
                env=os.environ | environment,
                preexec_fn=lambda: os.sched_setaffinity(0, allowed),
            )
            ended = os.pidfd_open(process.pid)
            # Looking for child processes takes CPU from the run, so it is done seldom.
            while not select.select([ended], [], [], 0.5)[0]:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(member.memory_full_info().pss for member in family))
            seconds = time.perf_counter() - start
            os.close(ended)
            if process.wait():
                log.seek(0)
                sys.exit(f"{words} failed:\n{log.read()}")
        return Timing(seconds, peak / 1e6)

    def cli(self, *words: object, **options: object) -> Timing:
        return self.command(sys.executable, "-m", "wsi_pipeline", *words, **options)

    def run(self, slide: Path | str, *words: object, **options: object) -> Timing:
        shutil.rmtree(self.results, ignore_errors=True)
        return self.cli("run", slide, "-o", self.results, *words, **options)

    def medians(self, *measures: Callable[[], Sequence[float]]) -> list[list[float]]:
        """Take turns, so that a noisy spell falls on all alike."""
        rounds = [[measure() for measure in measures] for _ in range(self.repeats)]
        return [
            [statistics.median(values) for values in zip(*samples, strict=True)]
            for samples in zip(*rounds, strict=True)
        ]

    def check(self, what: str, value: float, *, most: float = 1e99, least: float = 0) -> None:
        met = least <= value <= most
        self.missed += not met
        target = f"at least {least:g}" if least else f"at most {most:g}"
        print(f"  {what}: {value:,.2f} ({target}: {'met' if met else 'MISSED'})", flush=True)


def _read_squares(path: Path, boxes: Sequence[Box]) -> None:
    with openslide.OpenSlide(path) as slide:
        for box in boxes:
            slide.read_region((box.left, box.top), 0, (BLOCK_PX, BLOCK_PX))


def the_read(path: Path, boxes: Sequence[Box]) -> tuple[float]:
    """Fetch the tissue once with OpenSlide, on all cores, and throw it away."""
    with ProcessPoolExecutor(CPU_COUNT) as pool:
        list(pool.map(time.sleep, [0.1] * CPU_COUNT))
        start = time.perf_counter()
        shares = [boxes[core::CPU_COUNT] for core in range(CPU_COUNT)]
        list(pool.map(partial(_read_squares, path), shares))
        return (time.perf_counter() - start,)


def against_read(bench: Bench, mosaic: Mosaic, most: float, detector: str = "network") -> None:
    path = mosaic.build(bench.folder)
    (read,), (seconds, peak) = bench.medians(
        partial(the_read, path, mosaic.tissue()), partial(bench.run, path, "--detector", detector)
    )
    nuclei = json.loads(next(bench.results.glob("*/summary.json")).read_text())["nuclei"]
    print(f"  {nuclei:,} nuclei in {seconds:.1f} s; the read takes {read:.1f} s")
    print(f"  {seconds / (mosaic.tissue_px * mosaic.mpp**2 / 1e6):.2f} s per mm²")
    bench.check("run / read", seconds / read, most=most)
    bench.check("MB a worker", peak / CPU_COUNT, most=600)
    command = [sys.executable, "-m", "wsi_pipeline", "inspect", path, "--json"]
    command += ["--detector", detector]
    inspected = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[0]
    disk = sum(file.stat().st_size for file in bench.results.rglob("*") if file.is_file())
    bench.check("error of the time forecast", abs(inspected["seconds"] / seconds - 1), most=0.3)
    bench.check(
        "results / the slide's file",
        disk / path.stat().st_size,
        most=1.8 * (mosaic.mpp / 0.25) ** 2,
    )
    bench.check("error of the disk forecast", abs(inspected["disk_bytes"] / disk - 1), most=0.3)


def jpeg_2000(bench: Bench) -> None:
    """Without a pyramid, and all tissue."""
    path = repeated(bench.folder / "j2k.svs", BREAST, mpp=0.25, jpeg2000=True)
    boxes = list(Box(0, 0, SIDE_PX, SIDE_PX).tiles(BLOCK_PX))
    (read,), (seconds, _) = bench.medians(partial(the_read, path, boxes), partial(bench.run, path))
    print(f"  {seconds:.1f} s; the read takes {read:.1f} s")
    bench.check("run / read", seconds / read, most=1.5)


def small_images(bench: Bench) -> None:
    """174 real images of 512 px, against one slide of 268 Mpx."""
    (folder := bench.folder / "small").mkdir(exist_ok=True)
    for file in sorted(DATA.glob("nuclei/nuinsseg/*.jpg"))[::2][:174]:
        shutil.copy(file, folder)
    many, one = bench.medians(
        partial(bench.run, folder, "--mpp", 0.25),
        partial(bench.run, TISSUE_268_MPX.build(bench.folder)),
    )
    print(f"  the images: {many[0]:.1f} s; the slide: {one[0]:.1f} s")
    bench.check("the images / the slide", many[0] / one[0], most=1.3)


def normalize(bench: Bench) -> None:
    path, output = TISSUE_200_MPX.build(bench.folder), bench.folder / "normalized.tif"
    (read,), (seconds, _) = bench.medians(
        partial(the_read, path, TISSUE_200_MPX.tissue()),
        partial(bench.cli, "normalize", path, "--to", CMU, "-o", output, "--overwrite"),
    )
    print(
        f"  {seconds:.1f} s for {output.stat().st_size / 1e6:.0f} MB; the read takes {read:.1f} s"
    )
    output.unlink()
    bench.check("normalize / read", seconds / read, most=3)


def redo(bench: Bench) -> None:
    """A new threshold and a new ring, on a finished slide."""
    path, stains = TISSUE_400_MPX.build(bench.folder), ("--stains", "h-dab")

    def again(change: str) -> Timing:
        return bench.cli("run", path, "-o", bench.results, *stains, "--set", change)

    changes = "stain.positive_threshold_od=0.3", "measure.ring_um=3"
    whole, threshold, ring = bench.medians(
        partial(bench.run, path, *stains), *(partial(again, change) for change in changes)
    )
    print(
        f"  a run: {whole[0]:.1f} s; a new threshold: {threshold[0]:.1f}; a new ring: {ring[0]:.1f}"
    )
    bench.check("a new threshold / a run", threshold[0] / whole[0], most=0.3)


def classify(bench: Bench) -> None:
    """Learning from 420 points, and applying that, on a finished slide."""
    bench.run(TISSUE_1_GPX.build(bench.folder))
    nuclei = pd.read_parquet(next(bench.results.glob("*/nuclei.parquet")))
    marks = [
        {
            "type": "Feature",
            "geometry": {"type": "Point", "coordinates": [one.x_px, one.y_px]},
            "properties": {"classification": {"name": one.cell_type}},
        }
        for one in nuclei.sample(420, random_state=0).itertuples()
    ]
    examples, own = bench.folder / "examples.geojson", bench.folder / "classifier.json"
    examples.write_text(json.dumps(marks))
    both = bench.cli("classify", bench.results, "--examples", examples, "-o", own, "--overwrite")
    bench.cli("classify", bench.results, "--classifier", "none")
    applying = bench.cli("classify", bench.results, "--classifier", own)
    print(
        f"  {len(nuclei):,} nuclei; applying takes {applying.seconds:.1f} s, "
        f"{applying.peak_mb:.0f} MB"
    )
    bench.check("learning, s", both.seconds - applying.seconds, most=10)
    bench.check("applying, s a million nuclei", 1e6 * applying.seconds / len(nuclei), most=5)


def remote(bench: Bench) -> None:
    """From a web server on loopback that adds 30 ms to each request, and shares our cores."""
    sys.path.insert(0, str(Path(__file__).parents[2]))
    from tests.web_server import serving

    path = TISSUE_1_GPX.build(bench.folder)
    with tifffile.TiffFile(path) as tiff:
        sizes = np.reshape(tiff.pages[0].databytecounts, tiff.pages[0].chunked[:2])
    tissue = sum(sizes[box.coarser(256).slices].sum() for box in TISSUE_1_GPX.tissue())
    with serving(bench.folder) as server:
        server.delay_seconds = 0.03
        near, far = bench.medians(
            partial(bench.run, path), partial(bench.run, f"{server.url}/{path.name}")
        )
    print(f"  {near[0]:.1f} s from the disk; {far[0]:.1f} s from the server")
    bench.check("from the server / from the disk", far[0] / near[0], most=1.5)
    bench.check("bytes fetched / the tissue's", sum(server.sent) / bench.repeats / tissue, most=1.5)


def cohort_export(bench: Bench) -> None:
    """One slide's result under 23 ids."""
    bench.run(TISSUE_1_GPX.build(bench.folder))
    first = next(bench.results.glob("*/summary.json")).parent
    for number in range(22):
        shutil.copytree(first, bench.results / f"copy-{number}", copy_function=os.link)
    print(f"  {23 * json.loads((first / 'summary.json').read_text())['nuclei']:,} nuclei")
    for suffix in ("parquet", "csv", "h5ad"):
        seconds, peak = bench.cli(
            "export", bench.results, "-o", file := bench.folder / f"all.{suffix}"
        )
        bench.check(f"MB for {suffix}, in {seconds:.0f} s", peak, most=1000)
        file.unlink()


def peer(bench: Bench) -> None:
    path = TISSUE_400_MPX.build(bench.folder)
    script = next(bench.peers.glob("lib/*/site-packages/histomicstk/cli/*/NucleiDetection.py"))
    # Its own cluster would listen on every interface; a pool of processes listens on none.
    options = ["--scheduler", "multiprocessing", "--num_workers", CPU_COUNT]
    output = bench.folder / "histomicstk.json"
    theirs = bench.command(bench.peers / "bin/python", script, path, output, *options)
    ours = bench.run(path)
    found = len(json.loads(output.read_text())["elements"])
    print(f"  HistomicsTK: {found:,} nuclei in {theirs.seconds:.0f} s, {theirs.peak_mb:,.0f} MB")
    print(f"  wsi-pipeline: {ours.seconds:.1f} s, {ours.peak_mb:,.0f} MB")
    bench.check("throughput / HistomicsTK's", theirs.seconds / ours.seconds, least=10)


def scaling(bench: Bench) -> None:
    path = TISSUE_1_GPX.build(bench.folder)

    def passes(cores: int) -> tuple[float, ...]:
        whole = bench.run(path, "--workers", cores, cores=cores).seconds
        spent = json.loads(next(bench.results.glob("*/summary.json")).read_text())["seconds"]
        return whole, spent["fit"], spent["detect"] + spent["measure"], spent["score"]

    one, two = bench.medians(partial(passes, 1), partial(passes, 2))
    for cores, row in enumerate((one, two), 1):
        print(
            "  {} core: whole {:.1f} s, fit {:.1f}, shards {:.1f}, rest {:.1f}".format(cores, *row)
        )
    bench.check("shards, two workers / one", one[2] / two[2], least=1.8)
    print(f"  the scheduler takes {_task_cost_ms():.1f} ms a task")


def many_workers(bench: Bench) -> None:
    """What it costs to start the workers of a whole node, and to cut the work for them."""
    path = TISSUE_1_GPX.build(bench.folder)
    few, many = bench.medians(*(partial(bench.run, path, "--workers", n) for n in (2, 16)))
    print(f"  2 workers: {few[0]:.1f} s, {few[1]:,.0f} MB; 16: {many[0]:.1f} s, {many[1]:,.0f} MB")
    bench.check("16 workers / 2", many[0] / few[0], most=1.2)


def whole_node(bench: Bench) -> None:
    """The serial part of a run, and a projection from its timeline to 16 cores."""

    def timeline(mosaic: Mosaic) -> Timeline:
        shutil.rmtree(bench.results, ignore_errors=True)
        processes = "--set", "execution.mode=processes"
        return record("run", mosaic.build(bench.folder), "-o", bench.results, *processes)

    imports = bench.command(sys.executable, "-c", f"import {BARE_IMPORTS}").seconds
    serial = timeline(TISSUE_1_GPX).serial_seconds
    print(f"  at most one task could run for {serial:.1f} s; the imports take {imports:.1f} s")
    bench.check("that time / the bare imports", serial / imports, most=4)
    large = timeline(TISSUE_4_GPX)
    (read,) = the_read(TISSUE_4_GPX.build(bench.folder), TISSUE_4_GPX.tissue())
    projected, read = large.projected_seconds(16), read * CPU_COUNT / 16
    print(f"  4 Gpx: {large.seconds:.0f} s; on 16 cores {projected:.1f} s, the read {read:.1f} s")
    bench.check("run / read, both projected to 16 cores", projected / read, most=2.5)


def many_slides(bench: Bench) -> None:
    """The memory of a cohort of 600 real images of 256 px, against one of 60."""
    files, peaks = sorted(DATA.glob("nuclei/nuinsseg/*.jpg")), []
    for count in (60, 600):
        (folder := bench.folder / f"tiny-{count}").mkdir(exist_ok=True)
        for number, file in zip(range(count), itertools.cycle(files)):
            corner = 256 * (number // len(files))
            tiny = Image.open(file).crop((corner, corner, corner + 256, corner + 256))
            tiny.save(folder / f"{number}.png")
        seconds, peak = bench.run(folder, "--mpp", 0.25)
        print(f"  {count} slides: {seconds:.1f} s, {peak:,.0f} MB")
        peaks.append(peak)
    bench.check("memory, 600 slides / 60", peaks[1] / peaks[0], most=1.25)


def _task_cost_ms() -> float:
    import threading

    from wsi_pipeline.cluster.connect import Where, connect
    from wsi_pipeline.cluster.tasks import ClusterTasks

    with connect(Where(workers=2)) as client:
        tasks, start = ClusterTasks(client, priority=0, stop=threading.Event()), time.perf_counter()
        count = sum(1 for _ in tasks.map(abs, range(1000)))
        return 1000 * (time.perf_counter() - start) / count


def growth(bench: Bench) -> None:
    small, large = (bench.run(m.build(bench.folder)) for m in (TISSUE_300_MPX, TISSUE_3_GPX))
    for name, timing in (("0.3 Gpx of tissue", small), ("3 Gpx on a 10 Gpx slide", large)):
        print(f"  {name}: {timing.seconds:.1f} s, {timing.peak_mb:,.0f} MB")
    bench.check("time, ten times the tissue", large.seconds / small.seconds, most=11)
    bench.check("memory, ten times the tissue", large.peak_mb / small.peak_mb, most=1.2)
    bench.check("MB a worker", large.peak_mb / CPU_COUNT, most=600)
    bench.check("files", sum(file.is_file() for file in bench.results.rglob("*")), most=2000)


def sparse(bench: Bench) -> None:
    paths = [mosaic.build(bench.folder) for mosaic in (TISSUE_200_MPX, SPARSE)]
    (alone, _), (amid_glass, _) = bench.medians(*(partial(bench.run, path) for path in paths))
    print(f"  200 Mpx of tissue: {alone:.1f} s; on 200,000 x 100,000 px: {amid_glass:.1f} s")
    bench.check("with the glass / without", amid_glass / alone, most=1.5)


def start(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as cache:
        first = bench.run(CMU, NUMBA_CACHE_DIR=cache).seconds
    again = partial(bench.cli, "run", CMU, "-o", bench.results)
    warm, skip, help_ = bench.medians(partial(bench.run, CMU), again, partial(bench.cli, "--help"))
    bench.check("the first run's compiling, s", first - warm[0], most=10)
    bench.check("warm run, s", warm[0], most=5)
    bench.check("skipping a finished slide, s", skip[0], most=1)
    bench.check("--help, s", help_[0], most=0.3)


BENCHMARKS: dict[str, Callable[[Bench], None]] = {
    "start": start,
    "400mpx": partial(against_read, mosaic=TISSUE_400_MPX, most=4 if HAS_VNNI else 6),
    "40x": partial(against_read, mosaic=TISSUE_1_GPX, most=2.5 if HAS_VNNI else 4),
    "40x-sgms": partial(against_read, mosaic=TISSUE_1_GPX, most=1.8, detector="sgms"),
    "20x": partial(against_read, mosaic=TISSUE_1_GPX_20X, most=9 if HAS_VNNI else 15),
    "jpeg-2000": jpeg_2000,
    "small-images": small_images,
    "normalize": normalize,
    "redo": redo,
    "classify": classify,
    "scaling": scaling,
    "many-workers": many_workers,
    "whole-node": whole_node,
    "many-slides": many_slides,
    "growth": growth,
    "sparse": sparse,
    "remote": remote,
    "export": cohort_export,
    "peer": peer,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "wsi-benchmark"))
    parser.add_argument("--peers", type=Path, default=Path(__file__).parents[2] / ".venv-peers")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    bench = Bench(arguments.folder, arguments.peers, arguments.repeats)
    bench.run(TISSUE_200_MPX.build(bench.folder))  # Compiles whatever is not cached yet.
    for name in arguments.names or BENCHMARKS:
        print(f"{name}, on {CPU_COUNT} cores", flush=True)
        BENCHMARKS[name](bench)
    return int(bench.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
