"""What the tests of whole runs share."""

import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq

from wsi_pipeline.cohort.slide_result import SlideResult

COMMAND = [sys.executable, "-m", "wsi_pipeline"]


def command(*words, **options):
    """Run the real command line in a process of its own."""
    words = [*COMMAND, *map(str, words)]
    return subprocess.run(words, capture_output=True, text=True, timeout=240, **options)


def assert_same_result(one, other):
    """Two slides' folders hold the same nuclei, labels, depths and tissue."""
    one, other = SlideResult(one), SlideResult(other)
    tables = [
        pq.read_table((result.folder / "nuclei.parquet").open()).sort_by("nucleus_id")
        for result in (one, other)
    ]
    assert len(tables[0]) > 0
    assert tables[0].equals(tables[1])
    for layer in ("labels", "depths", "tissue"):
        for level in (0, 1):
            images = [getattr(result, layer)(level).compute() for result in (one, other)]
            assert np.array_equal(*images), (layer, level)
    assert one.summary.analysed_mm2 == other.summary.analysed_mm2
    assert one.statistics == other.statistics


def snapshot(folder):
    """The content of every file below a folder."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
