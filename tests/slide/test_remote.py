"""Slides at URLs, from a web server and from S3 on loopback."""

import itertools
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from urllib.parse import quote

import numpy as np
import pytest

import wsi_pipeline
from tests.microarrays import save_slide
from tests.runs import assert_same_result, command, s3_bucket, snapshot
from tests.web_server import serving
from wsi_pipeline import SlideError, UsageError
from wsi_pipeline.core import remote
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.slide.remote import mirror, scratch
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import Specimen

SECRET = "s3cr3t%2Fsignature"


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(remote, "FIRST_PAUSE_SECONDS", 0.01)
    yield folder
    mirror.forget_mirrors()


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """A folder with one slide, most of whose bytes are of noisy glass, and that slide's result."""
    folder = tmp_path_factory.mktemp("archive")
    rgb = np.random.default_rng(0).normal(243, 1.2, (5000, 6000, 1)).astype(np.uint8).repeat(3, 2)
    rgb[1000:2200, 1500:3000] = render_image(Specimen(shape=(1200, 1500))).rgb
    save_slide(folder / "case 1.tiff", rgb, quality=97)
    return folder, wsi_pipeline.run(folder, tmp_path_factory.mktemp("local"))["case 1"].folder


def left_in(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size]


def test_a_signed_link_gives_the_local_result_and_leaks_nothing(archive, tmp_path, scratch_folder):
    with serving(archive[0]) as server:
        url = f"{server.url.replace('//', '//me:s3cr3t@')}/case%201.tiff?sig={SECRET}"
        (tmp_path / "list.csv").write_text(f"path\n{url}\n{url.replace('case', 'gone')}\n")
        done = command(
            "run",
            tmp_path / "list.csv",
            "-o",
            tmp_path / "results",
            "--verbose",
            "--set",
            "execution.mode=processes",
        )
    assert done.returncode == 1 and "gone%201.tiff: no such file" in done.stdout + done.stderr
    assert_same_result(archive[1], tmp_path / "results/case 1")
    written = b"".join(snapshot(tmp_path / "results").values()).decode("latin-1")
    assert "s3cr3t" not in done.stdout + done.stderr + written
    assert not left_in(scratch_folder)


@pytest.mark.parametrize(
    "words",
    [
        "stains {slide} --stains hdab",
        "inspect {slide} {gone}",
        "normalize {gone} --to {slide} -o {out}.tif",
        "normalize {slide} --to {fit} -o {out}.tif",
        "normalize {slide} --to {bare} -o {out}.tif",
        "export {result} --slide {gone} --format spatialdata -o {out}.zarr",
    ],
)
def test_other_commands_keep_a_signature_out_of_their_messages(words, archive, tmp_path):
    names = {"slide": "case%201.tiff", "gone": "gone.tiff", "fit": "fit.json", "bare": "download"}
    with serving(archive[0]) as server:
        urls = {key: f"{server.url}/{name}?sig={SECRET}" for key, name in names.items()}
        places = urls | {"out": tmp_path / "out", "result": archive[1]}
        done = command(*(word.format(**places) for word in words.split()))
    said = done.stdout + done.stderr
    assert "127.0.0.1" in said and "s3cr3t" not in said and "Traceback" not in said, said


def test_glass_is_not_fetched_and_passing_errors_are_retried(archive, tmp_path):
    with serving(archive[0]) as server:
        count, server.signature = itertools.count(), SECRET
        server.fault = lambda: 503 * (next(count) % 9 in (0, 1))
        wsi_pipeline.run(f"{server.url}/case 1.tiff?sig={SECRET}", tmp_path)
    assert_same_result(archive[1], tmp_path / "case 1")
    assert sum(server.sent) < 0.45 * (archive[0] / "case 1.tiff").stat().st_size


def test_neighbouring_tiles_come_in_one_request(archive):
    with (
        serving(archive[0]) as server,
        wsi_pipeline.open_slide(f"{server.url}/case 1.tiff") as slide,
    ):
        server.sent.clear()
        pixels = slide.read((1024, 1024, 2048, 3072))
    assert np.array_equal(
        pixels, wsi_pipeline.open_slide(archive[0] / "case 1.tiff").read((1024, 1024, 2048, 3072))
    )
    assert 0 < len(server.sent) <= 8  # For 32 tiles in 4 rows, less those that opening fetched.


def test_a_bucket_is_a_folder_and_can_hold_the_manifest(archive, tmp_path, scratch_folder):
    with s3_bucket() as bucket:
        (Folder(bucket) / "slides/2020/case 1.tiff").write_bytes(
            (archive[0] / "case 1.tiff").read_bytes()
        )
        (Folder(bucket) / "lists/a.csv").write_bytes(
            b"path,patient_id\n../slides/2020/case 1.tiff,P1\n"
        )
        assert list(wsi_pipeline.run(f"{bucket}/slides", tmp_path)) == ["case 1"]
        assert list(wsi_pipeline.run(f"{bucket}/lists/a.csv", tmp_path).patients.patient_id) == [
            "P1"
        ]
        with pytest.raises(UsageError, match="nothing: No such file"):
            wsi_pipeline.run(f"{bucket}/nothing", tmp_path)
    assert_same_result(archive[1], tmp_path / "case 1")
    assert not left_in(scratch_folder)


def test_a_server_without_ranges_sends_the_slide_once(archive, tmp_path):
    with serving(archive[0]) as server:
        server.has_ranges = False
        wsi_pipeline.run(server.url, tmp_path)
    assert_same_result(archive[1], tmp_path / "case 1")
    assert len(server.sent) == 2  # The first is the probe, which hangs up at once.


@pytest.mark.parametrize(
    "name",
    [
        "CMU-1-Small-Region.svs",
        "luna-1065626.svs",
        "tcga-cr-7395-01a-01-ts1.svs",
        "OS-1-detail.ome.tif",
        "CMU-0-small.tiff",
        "boxes.tiff",
        "dicom-camelyon-jpeg",
    ],
)
def test_scanners_files_read_as_they_do_from_a_disk(name, shared_data, monkeypatch):
    monkeypatch.setattr(mirror, "_SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(mirror, "_READ_AHEAD_BYTES", 1)
    monkeypatch.setattr(mirror, "_PAGE_BYTES", 64)
    with serving(shared_data / "slides") as server:
        far, near = (
            wsi_pipeline.open_slide(f"{root}/{quote(name)}")
            for root in (server.url, shared_data / "slides")
        )
        assert (far.info, far.source.levels) == (near.info, near.source.levels)
        assert np.array_equal(far.read((0, 0, 3000, 3000)), near.read((0, 0, 3000, 3000)))
        assert far.fingerprint() == near.fingerprint()


def test_an_object_that_changes_is_noticed(archive, tmp_path):
    file = shutil.copytree(archive[0], tmp_path / "archive") / "case 1.tiff"
    with serving(file.parent) as server:
        url, count = f"{server.url}/case 1.tiff", itertools.count()
        server.fault = lambda: os.utime(file, (1, 1)) if next(count) == 175 else None
        with pytest.raises(SlideError, match="changed while it was analysed"):
            wsi_pipeline.run(url, tmp_path / "results")
        wsi_pipeline.run(url, tmp_path / "results")
        os.utime(file, (9, 9))
        with pytest.raises(UsageError, match="before its file changed"):
            wsi_pipeline.run(url, tmp_path / "results")


@pytest.mark.parametrize(("status", "cause"), [(403, "access is refused"), (500, "answers 500")])
def test_a_lasting_error_is_named_without_the_signature(status, cause, archive, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "wsi_pipeline")
    with serving(archive[0]) as server, pytest.raises(SlideError, match=cause) as raised:
        server.fault = lambda: status
        wsi_pipeline.run(f"{server.url}/case 1.tiff?sig={SECRET}", tmp_path)
    assert "s3cr3t" not in str(raised.value) + caplog.text


def test_scratch_is_bounded_and_a_killed_runs_is_cleaned(archive, scratch_folder, monkeypatch):
    with serving(archive[0]) as server:
        url = f"{server.url}/case 1.tiff"
        script = f"import os, wsi_pipeline; slide = wsi_pipeline.open_slide({url!r}); os._exit(0)"
        subprocess.run([sys.executable, "-c", script], check=True)
        assert left_in(scratch_folder)
        scratch.sweep()
        assert not left_in(scratch_folder)
        monkeypatch.setattr(scratch, "SPARE_BYTES", 1 << 60)
        with pytest.raises(SlideError, match=r"no room .* TMPDIR"):
            wsi_pipeline.open_slide(url)
