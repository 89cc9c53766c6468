"""Time the viewer in Chromium, with its layers on, on a slide with 3 Gpx of tissue.

python scripts/benchmarks/viewer.py [--jumps N] [--small]

A missed target gives status 1.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil
from playwright.sync_api import Page, sync_playwright
from run import TISSUE_1_GPX, TISSUE_3_GPX, Bench

DRAWN = """async address => {
  const frame = () => new Promise(requestAnimationFrame), map = document.getElementById("map");
  const start = performance.now();
  location.hash = address;
  await new Promise(done => addEventListener("hashchange", done, {once: true}));
  do await frame(); while (map.ariaBusy !== "false");
  return performance.now() - start;
}"""


def seconds_to_open(page: Page, url: str) -> float:
    start = time.perf_counter()
    page.goto(url)
    page.wait_for_selector("#zoom")
    page.wait_for_selector("#map[aria-busy=false]")
    return time.perf_counter() - start


def seconds_to_show_layers(page: Page) -> float:
    """Turn on the map of density, the tumour, its zones and the aggregates."""
    start = time.perf_counter()
    page.select_option("#heat", "density")
    for layer in ("tumour", "zones", "aggregates"):
        page.check(f"#{layer}")
    page.wait_for_selector("#map[aria-busy=false]")
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jumps", type=int, default=1000)
    parser.add_argument("--small", action="store_true", help="use 1 Gpx of tissue")
    arguments, bench = parser.parse_args(), Bench(Path(tempfile.gettempdir(), "wsi-benchmark"))
    slide = (TISSUE_1_GPX if arguments.small else TISSUE_3_GPX).build(bench.folder)
    results = bench.folder / f"viewed-{slide.stem}"
    bench.cli("run", slide, "-o", results)
    nuclei = pd.read_parquet(next(results.glob("*/nuclei.parquet")), columns=["x_px", "y_px"])
    print(f"{len(nuclei):,} nuclei")
    command = [sys.executable, "-m", "wsi_pipeline", "view", results, slide, "--no-browser"]
    server = psutil.Popen(command, stdout=subprocess.PIPE, text=True)
    try:
        url = server.stdout.readline().split()[1]
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page()
            bench.check("first picture, s", seconds_to_open(page, url), most=2)
            print(f"the layers, at first: {seconds_to_show_layers(page):.1f} s")
            places = nuclei.sample(arguments.jumps, random_state=0).itertuples()
            times = [page.evaluate(DRAWN, f"x={p.x_px}&y={p.y_px}&scale=1") for p in places]
        bench.check(
            "a jump, with outlines and layers, median ms", statistics.median(times), most=300
        )
        bench.check("the server afterwards, MB", server.memory_info().rss / 1e6, most=500)
    finally:
        server.kill()
    return int(bench.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
