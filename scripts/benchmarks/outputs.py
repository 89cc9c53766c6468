"""Time the exports and the report of a slide with two million nuclei.

    python scripts/benchmarks/outputs.py [--nuclei N] [--folder DIR]

The result is a generated field's, repeated. Exports run as whole commands.
"""

import argparse
import io
import itertools
import math
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from PIL import Image

import wsi_pipeline
from wsi_pipeline.cohort.slide_result import SlideResult
from wsi_pipeline.report.slide_report import render_slide_report
from wsi_pipeline.store import layout
from wsi_pipeline.store.summary import write_summary
from wsi_pipeline.synthetic.render import write_slide
from wsi_pipeline.synthetic.specimen import Specimen

FIELD = Specimen(shape=(2048, 2048), density_per_mm2=10_000, jpeg_quality=90)
GROUP = 2
"""Fields along each side of a row group, which makes it as large as a crowded shard's."""


def shifted(table: pa.Table, x: int, y: int, first_id: int) -> pa.Table:
    outlines = shapely.from_wkb(table["geometry"].to_numpy())
    columns = {
        "nucleus_id": np.arange(len(table), dtype=np.uint32) + first_id,
        "geometry": shapely.to_wkb(shapely.transform(outlines, lambda xy: np.add(xy, (x, y)))),
    }
    for name in table.column_names:
        if name.endswith("_px"):
            columns[name] = table[name].to_numpy() + (x if name[0] == "x" else y)
    return pa.table(
        dict(zip(table.column_names, table.columns, strict=True)) | columns, table.schema
    )


def build_result(folder: Path, nuclei: int) -> None:
    write_slide(folder / "large.tiff", FIELD)
    settings = {"output.images": False}
    result = wsi_pipeline.run(folder / "large.tiff", folder, settings=settings)["large"]
    table, squares = pq.read_table(folder / "large" / layout.TABLE), result.mask()
    side = GROUP * math.ceil(math.sqrt(nuclei / len(table)) / GROUP)
    ids = itertools.count(1, len(table))
    with pq.ParquetWriter(
        folder / "large" / layout.TABLE, table.schema, compression="zstd"
    ) as file:
        for corner in itertools.product(range(0, side, GROUP), repeat=2):
            places = (np.indices((GROUP, GROUP)).reshape(2, -1).T + corner) * FIELD.shape[0]
            file.write_table(pa.concat_tables(shifted(table, x, y, next(ids)) for y, x in places))
    picture = io.BytesIO()
    Image.fromarray(np.tile(squares, (side, side))).save(picture, "png")
    (result.folder / layout.MASK).write_bytes(picture.getvalue())
    grid = result.grid.model_copy(update={"shape": (side * FIELD.shape[0],) * 2})
    update = {"grid": grid, "nuclei": side**2 * len(table)}
    write_summary(result.folder, result.summary.model_copy(update=update))


def time_export(result: Path, output: Path) -> None:
    start = time.perf_counter()
    command = [sys.executable, "-m", "wsi_pipeline", "export", result, "-o", output]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"The export to {output.name} failed.")
    print(
        f"{output.name:18} {time.perf_counter() - start:5.1f} s, CPU "
        f"{usage.ru_utime + usage.ru_stime:5.1f} s, peak {usage.ru_maxrss / 1024:4.0f} MB, "
        f"file {output.stat().st_size / 1e6:5.0f} MB"
    )
    output.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nuclei", type=int, default=2_000_000, help="at least this many")
    parser.add_argument("--folder", help="where to put temporary files")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        folder = Path(name)
        # In a process of its own: Linux counts a parent's peak memory towards its children's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(build_result, folder, arguments.nuclei).result()
        result = SlideResult(folder / "large")
        print(f"{result.summary.nuclei:,} nuclei")
        for suffix in ("geojson", "geojson.gz", "csv", "h5ad"):
            time_export(folder / "large", folder / f"nuclei.{suffix}")
        render_slide_report(result)
        start = time.process_time()
        render_slide_report(result)
        print(f"report, without sample fields: CPU {time.process_time() - start:.2f} s")


if __name__ == "__main__":
    main()
