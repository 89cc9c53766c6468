"""Time `summarize` on 500 slides, and the statistics that each slide's finish computes for it.

    python scripts/benchmarks/summarize.py [--slides N] [--regions N]

One generated slide is run, with regions, and its result stands for every slide of the cohort. Its
nuclei are also laid side by side into a table of millions. A missed target gives status 1.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import shapely

import wsi_pipeline
from wsi_pipeline.cohort.slide_result import SlideResult
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.measure.columns import list_columns
from wsi_pipeline.store import layout
from wsi_pipeline.store.batches import Batches
from wsi_pipeline.store.statistics import describe_nuclei
from wsi_pipeline.store.summary import Origin, write_summary
from wsi_pipeline.synthetic.render import write_slide
from wsi_pipeline.synthetic.specimen import Specimen

SIDE_PX = 4096
SHARDS_ACROSS = 14
MAX_SECONDS, MAX_REPORT_MB, MAX_US_PER_NUCLEUS = 10, 20, 1


def run_one_slide(folder: Path, regions: int) -> SlideResult:
    write_slide(folder / "slide.tif", Specimen(shape=(SIDE_PX, SIDE_PX), jpeg_quality=85))
    width = SIDE_PX / regions
    features = [
        {
            "type": "Feature",
            "geometry": shapely.box(at * width, 0, (at + 1) * width, SIDE_PX).__geo_interface__,
            "properties": {"classification": {"name": ("Tumor", "Stroma")[at % 2]}},
        }
        for at in range(regions)
    ]
    drawn = folder / "regions.geojson"
    drawn.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return wsi_pipeline.run(folder / "slide.tif", folder / "one", regions=drawn)["slide"]


def copy_as_cohort(result: SlideResult, folder: Path, slides: int) -> None:
    """Two slides to a patient, with ten more columns in the manifest."""
    for index in range(slides):
        slide_id, patient = f"slide-{index:04}", index // 2
        columns = {f"column_{groups}": f"group {patient % groups}" for groups in range(2, 12)}
        update = {"slide_id": slide_id, "metadata": {"patient_id": str(patient), **columns}}
        # A density that varies gives the analysis of variance work to do.
        update["analysed_mm2"] = result.summary.analysed_mm2 * (1 + index % 17 / 100)
        update["origin"] = Origin(fingerprint=slide_id)
        write_summary(Folder(folder / slide_id), result.summary.model_copy(update=update))
        for name in (layout.STATISTICS, layout.THUMBNAIL):
            shutil.copy((result.folder / name).path, folder / slide_id / name)


def seconds_to_summarize(folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "wsi_pipeline", "summarize", folder], check=True)
    return time.perf_counter() - start


def time_statistics(result: SlideResult, folder: Path) -> tuple[int, float]:
    """The number of nuclei, and the CPU seconds that describing them takes."""
    shard = result.dataset().to_table().drop_columns(["geometry", "region", "region_class"])
    folder.mkdir()
    for index in range(SHARDS_ACROSS**2):
        moved = shard
        for name, place in zip(("y_px", "x_px"), divmod(index, SHARDS_ACROSS), strict=True):
            column = pc.add(shard[name], place * SIDE_PX)
            moved = moved.set_column(shard.column_names.index(name), name, column)
        with pa.ipc.new_file(folder / f"{index:04}.arrow", moved.schema) as writer:
            writer.write_table(moved)
    columns = [
        one
        for one in list_columns(result.summary.stain_model.names)
        if one.name in shard.column_names
    ]
    batches = Batches([Folder(file) for file in sorted(folder.iterdir())])
    start = time.process_time()
    found = describe_nuclei(batches, columns, None, result.summary.cell_types)
    return found["slide"]["nuclei"], time.process_time() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--slides", type=int, default=500)
    parser.add_argument("--regions", type=int, default=10, help="on each slide")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        result = run_one_slide(folder, arguments.regions)
        copy_as_cohort(result, folder / "cohort", arguments.slides)
        one, many = seconds_to_summarize(folder / "one"), seconds_to_summarize(folder / "cohort")
        report_mb = (folder / "cohort/report.html").stat().st_size / 1e6
        nuclei, seconds = time_statistics(result, folder / "parts")
    each_us = seconds / nuclei * 1e6
    print(f"summarize, 1 slide: {one:.2f} s, start-up included")
    print(f"summarize, {arguments.slides} slides: {many:.1f} s (target {MAX_SECONDS})")
    print(f"its report: {report_mb:.1f} MB (target {MAX_REPORT_MB})")
    print(f"statistics of {nuclei:,} nuclei: {each_us:.2f} µs each (target {MAX_US_PER_NUCLEUS})")
    return int(many > MAX_SECONDS or report_mb > MAX_REPORT_MB or each_us > MAX_US_PER_NUCLEUS)


if __name__ == "__main__":
    sys.exit(main())
