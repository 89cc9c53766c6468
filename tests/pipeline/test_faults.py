"""Whatever stops a run, the same command goes on to the result of an undisturbed one."""

import gc
import os
import shutil
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pytest

import wsi_pipeline
from tests.runs import COMMAND, assert_same_result, command, sabotage, snapshot
from tests.slide.slide_files import spoil
from wsi_pipeline.nuclei.built_in import Sgms
from wsi_pipeline.nuclei.sgms.settings import DetectionSettings
from wsi_pipeline.synthetic.render import write_slide
from wsi_pipeline.synthetic.specimen import Specimen

SMALL_SHARDS = "execution.shard_px=512"


def processes_of(results):
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("MARK_OF_THIS_RUN") == str(results)
    ]


def stop_while_detecting(slide, results, *words):
    """Returns the files of the three shards that were done."""
    sabotage(
        "SIGKILL",
        "store.detections.DetectionStore.write",
        4,
        slide,
        results,
        "--workers",
        1,
        *words,
    )
    records = sorted(results.glob("section/.wsi-pipeline/*/result/detections/*.arrow"))
    assert len(records) == 3
    return records


@pytest.mark.parametrize(
    ("target", "count"),
    [
        ("pipeline.stages.fit.fit_stains", 1),
        ("store.ome_zarr.images.ImageWriter.write_shard", 3),
        ("pipeline.stages.measure.write_batch", 2),
        ("pipeline.stages.describe.write_table", 1),
        ("core.folder.Folder.move", 3),
    ],
    ids=["fit", "detect", "measure", "tabulate", "publishing"],
)
def test_sigkill_in_each_phase(slide, undisturbed, tmp_path, target, count):
    assert sabotage("SIGKILL", target, count, slide, tmp_path).returncode == -signal.SIGKILL
    assert not (tmp_path / "section/summary.json").exists()
    wsi_pipeline.run(slide, tmp_path, settings=[SMALL_SHARDS])
    assert_same_result(tmp_path / "section", undisturbed)
    assert not list(tmp_path.glob("section/.wsi-pipeline/*/*"))


def test_only_shards_with_whole_records_are_reused(slide, undisturbed, tmp_path):
    records = stop_while_detecting(slide, tmp_path)
    records[0].write_bytes(records[0].read_bytes()[:20])
    os.truncate(records[1], records[1].stat().st_size - 100)
    stamps = {record: record.stat().st_mtime_ns for record in records}

    class Witness(wsi_pipeline.Progress):
        def advance(self, slide_id, share):
            self.redone = [r.stat().st_mtime_ns != stamps[r] for r in records if r.exists()] or (
                self.redone
            )

    witness = Witness()
    wsi_pipeline.run(slide, tmp_path, settings=[SMALL_SHARDS], tile_size=256, progress=witness)
    assert witness.redone == [True, True, False]
    assert_same_result(tmp_path / "section", undisturbed)


def test_interrupted_overwrite_keeps_the_old_result_and_leaves_nothing_stale(
    slide, undisturbed, tmp_path
):
    shutil.copytree(undisturbed, tmp_path / "section")
    stop_while_detecting(slide, tmp_path, "--overwrite", "--set", "measure.max_radius_um=9")
    assert_same_result(tmp_path / "section", undisturbed)
    wsi_pipeline.run(
        slide, tmp_path, settings=[SMALL_SHARDS, "measure.max_radius_um=none"], overwrite=True
    )
    assert_same_result(tmp_path / "section", undisturbed)
    assert not list(tmp_path.glob("section/.wsi-pipeline/*/*"))


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -signal.SIGKILL)])
def test_no_worker_outlives_its_run(slide, undisturbed, tmp_path, name, status):
    words = ["--workers", 2, "--set", "execution.mode=processes"]
    done = sabotage(name, "cli.progress.ConsoleProgress.advance", 3, slide, tmp_path, *words)
    assert done.returncode == status
    assert "Traceback" not in done.stderr
    psutil.wait_procs(processes_of(tmp_path), timeout=1 if name == "SIGINT" else 60)
    assert processes_of(tmp_path) == []
    wsi_pipeline.run(slide, tmp_path, settings=[SMALL_SHARDS])
    assert_same_result(tmp_path / "section", undisturbed)


def test_a_killed_worker_costs_nothing(slide, tmp_path):
    fuse = tmp_path / "fuse"
    fuse.touch()

    @dataclass
    class Fatal:
        inner: object
        name = "sgms, fatal once"

        def fit(self, sample, stains, *, mpp):
            return Fatal(self.inner.fit(sample, stains, mpp=mpp))

        reach_px = property(lambda self: self.inner.reach_px)

        def describe(self):
            return {}

        def label(self, tile):
            if tile.origin[1] > 512 and fuse.exists():
                fuse.unlink(missing_ok=True)
                os.kill(os.getpid(), signal.SIGKILL)
            return self.inner.label(tile)

    detector = Fatal(Sgms(DetectionSettings()))
    settings = [SMALL_SHARDS, "execution.mode=processes"]
    wsi_pipeline.run(slide, tmp_path, settings=settings, workers=2, detector=detector)
    assert not fuse.exists()
    wsi_pipeline.run(slide, tmp_path / "plain", detector="sgms")
    assert_same_result(tmp_path / "section", tmp_path / "plain/section")


def test_full_disk(slide, undisturbed, tmp_path):
    def mount(options):
        words = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", tmp_path]
        return shutil.which("mount") and subprocess.run(words, capture_output=True).returncode == 0

    if not mount("size=600k"):
        pytest.skip("needs the right to mount a small file system")
    try:
        done = command("run", slide, "-o", tmp_path, "--set", SMALL_SHARDS)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
        assert "No space left" in done.stderr
        assert not (tmp_path / "section/summary.json").exists()
        assert mount("remount,size=50m")
        wsi_pipeline.run(slide, tmp_path, settings=[SMALL_SHARDS])
        assert_same_result(tmp_path / "section", undisturbed)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_two_runs_on_one_folder(slide, undisturbed, tmp_path):
    words = [*COMMAND, "run", slide, "-o", tmp_path, "--overwrite", "--set"]
    runs = [subprocess.Popen([*words, f"execution.shard_px={side}"]) for side in (512, 1024)]
    assert [run.wait(120) for run in runs] == [0, 0]
    assert_same_result(tmp_path / "section", undisturbed)


def test_a_corrupt_tile_costs_its_own_area(slide, undisturbed, tmp_path):
    broken = Path(shutil.copy(slide, tmp_path))
    spoil(broken, 8, "zero")
    with pytest.raises(wsi_pipeline.SlideError, match="cannot be decoded"):
        wsi_pipeline.run(broken, tmp_path / "results")
    settings = {"output.max_damaged_share": 0.2}
    result = wsi_pipeline.run(broken, tmp_path / "results", settings=settings)["section"]
    whole, lost_mm2 = wsi_pipeline.open_results(undisturbed), (256 * 0.5 / 1000) ** 2
    assert result.summary.areas_mm2["damaged"] == pytest.approx(lost_mm2)
    assert result.summary.analysed_mm2 == pytest.approx(whole.summary.analysed_mm2 - lost_mm2)
    assert any("cannot be decoded" in warning for warning in result.summary.warnings)
    box = (512, 256, 768, 512)
    assert result.nuclei(box=box).empty
    expected = whole.summary.nuclei - len(whole.nuclei(box=box))
    assert result.summary.nuclei == pytest.approx(expected, rel=0.03)


def test_tissue_that_cannot_be_decoded_is_not_a_blank_slide(tmp_path):
    slide = tmp_path / "lost.tiff"
    write_slide(slide, Specimen(shape=(2304, 2304), tissue_share=0.1, jpeg_quality=80))
    for tile in range(9, 72):
        spoil(slide, tile, "zero")
    with pytest.raises(wsi_pipeline.SlideError, match="cannot be decoded"):
        wsi_pipeline.run(slide, tmp_path / "results")


def test_fifty_slides_leave_memory_and_open_files_level(tmp_path):
    write_slide(tmp_path / "small.tiff", Specimen(shape=(300, 400), jpeg_quality=90))
    rows = "".join(f"small.tiff,s{index}\n" for index in range(50))
    (tmp_path / "m.csv").write_text(f"path,slide_id\n{rows}")
    process, levels = psutil.Process(), []

    class Gauge(wsi_pipeline.Progress):
        def finish(self, outcome):
            levels.append((process.memory_info().rss / 1e6, process.num_fds()))

    gc.collect()
    wsi_pipeline.run(tmp_path / "m.csv", tmp_path / "results", progress=Gauge(), workers=2)
    megabytes, files = np.median(levels[-10:], axis=0) - np.median(levels[10:20], axis=0)
    assert megabytes < 40
    assert files < 8
    tables = snapshot(tmp_path / "results")
    assert len({tables[path] for path in tables if path.name == "nuclei.parquet"}) == 1


def test_interrupted_overwrite_of_a_cohort_goes_on(tmp_path):
    write_slide(tmp_path / "small.tiff", Specimen(shape=(300, 400)))
    (tmp_path / "m.csv").write_text("path,slide_id\nsmall.tiff,a\nsmall.tiff,b\n")

    class Listener(wsi_pipeline.Progress):
        def __init__(self, *, interrupt=False):
            self.interrupt, self.skipped = interrupt, []

        def finish(self, outcome):
            self.skipped.append(outcome.skipped)
            if self.interrupt:
                raise KeyboardInterrupt

    def skipped(**options):
        listener = Listener(**options)
        wsi_pipeline.run(tmp_path / "m.csv", tmp_path / "out", overwrite=True, progress=listener)
        return listener.skipped

    with pytest.raises(KeyboardInterrupt):
        skipped(interrupt=True)
    assert skipped() == [True, False]
    assert skipped() == [False, False]


@pytest.mark.parametrize("shard_px", [512, 4096], ids=["in shards", "a small image"])
def test_every_file_is_on_the_disk_before_the_summary_vouches_for_it(
    shard_px, tmp_path, monkeypatch
):
    slide, fsync, synced = tmp_path / "field.tiff", os.fsync, {}
    write_slide(slide, Specimen(shape=(600, 600)))

    def slow_fsync(descriptor):
        time.sleep(0.005)
        fsync(descriptor)
        synced[os.fstat(descriptor).st_ino] = time.monotonic_ns()

    monkeypatch.setattr(os, "fsync", slow_fsync)
    wsi_pipeline.run(slide, tmp_path / "results", settings={"execution.shard_px": shard_px})
    files = [one for one in (tmp_path / "results/field").rglob("*") if one.is_file()]
    files = [one for one in files if one.stat().st_size]
    assert len(files) > 15
    assert max(files, key=lambda one: synced[one.stat().st_ino]).name == "summary.json"
