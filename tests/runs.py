"""What the tests of whole runs share."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq

from wsi_pipeline.cohort.slide_result import SlideResult
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.store.ome_zarr.images import open_level

LAYERS = ("depths", "nuclei", "tissue", "artefacts")
COMMAND = [sys.executable, "-m", "wsi_pipeline"]


def command(*words, **options):
    """Run the real command line in a process of its own."""
    words = [*COMMAND, *map(str, words)]
    return subprocess.run(words, capture_output=True, text=True, timeout=240, **options)


def sabotage(signal_name, target, count, slide, results, *words):
    """Run a slide by the command line, and signal it at the given call of a function."""
    script = Path(__file__).with_name("saboteur.py")
    words = [
        script,
        signal_name,
        f"wsi_pipeline.{target}",
        count,
        "run",
        slide,
        "-o",
        results,
        *words,
    ]
    return subprocess.run(
        [sys.executable, *map(str, words), "--set", "execution.shard_px=512"],
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | {"MARK_OF_THIS_RUN": str(results)},
    )


def assert_same_result(one, other):
    """Two slides' folders hold the same nuclei, labels, depths, tissue and artefacts."""
    one, other = SlideResult(one), SlideResult(other)
    tables = [
        pq.read_table((result.folder / "nuclei.parquet").open()).sort_by("nucleus_id")
        for result in (one, other)
    ]
    assert len(tables[0]) > 0
    assert tables[0].equals(tables[1])
    for layer in LAYERS:
        for level in (0, 1):
            images = [
                open_level(each.folder / "stains.ome.zarr", layer, level)[:]
                for each in (one, other)
            ]
            assert np.array_equal(*images), (layer, level)
    assert one.summary.analysed_mm2 == other.summary.analysed_mm2
    assert one.statistics == other.statistics


def snapshot(folder):
    """The content of every file below a folder."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def running(*words, **options):
    process = subprocess.Popen(list(map(str, words)), stderr=subprocess.DEVNULL, **options)
    try:
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def s3_bucket():
    """The URL of a new bucket on a real S3 server on loopback, which the environment points to."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    aws = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "REGION": "us-east-1"}
    aws |= {"ENDPOINT_URL": f"http://127.0.0.1:{port}", "EC2_METADATA_DISABLED": "true"}
    server = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    with (
        mock.patch.dict(os.environ, {f"AWS_{name}": value for name, value in aws.items()}),
        running(*server, stdout=subprocess.DEVNULL),
    ):
        for _ in range(300):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        Folder("s3://study").fs.clear_instance_cache()  # One may point to an earlier server.
        Folder("s3://study").fs.mkdir("study")
        yield "s3://study"
