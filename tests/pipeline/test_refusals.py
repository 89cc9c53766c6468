"""Bad input gets one line with the next step, and nothing is lost."""

import json
import shutil

import pytest

import wsi_pipeline
from tests.runs import snapshot
from wsi_pipeline.cli.main import main
from wsi_pipeline.core.tiff_writer import write_pyramid


@pytest.fixture
def cli(capsys):
    def call(*words):
        status = main(["run", *map(str, words)])
        return status, capsys.readouterr().err.strip()

    return call


@pytest.fixture
def done(undisturbed, tmp_path):
    """A results folder with the slide finished."""
    shutil.copytree(undisturbed, tmp_path / "results/section")
    return tmp_path / "results"


def test_missing_file(cli, tmp_path):
    status, said = cli(tmp_path / "absent.svs", "-o", tmp_path / "results")
    assert (status, said.count("\n")) == (2, 0)
    assert "absent.svs: no such file" in said
    assert not (tmp_path / "results").exists()


def test_not_a_slide_fails_alone_and_keeps_its_file_name_private(cli, slide, tmp_path):
    (tmp_path / "Smith-1961.svs").write_text("a letter")
    (tmp_path / "m.csv").write_text(f"path,slide_id\nSmith-1961.svs,bad\n{slide},good\n")
    status, said = cli(tmp_path / "m.csv", "-o", tmp_path / "results")
    assert status == 1
    assert "Smith-1961.svs" in said
    results = wsi_pipeline.open_results(tmp_path / "results")
    assert [one.summary.run_status for one in results.values()] == ["failed", "ok"]
    assert not any(b"Smith" in content for content in snapshot(tmp_path / "results").values())
    assert cli(tmp_path / "m.csv", "-o", tmp_path / "results", "--allow-failed")[0] == 0
    with pytest.raises(wsi_pipeline.SlideError, match="1 of 2 slides failed"):
        wsi_pipeline.run(tmp_path / "m.csv", tmp_path / "results")


def test_no_pixel_size(cli, tmp_path):
    write_pyramid(tmp_path / "bare.tiff", [], shape=(300, 300), pixel_um=None)
    status, said = cli(tmp_path / "bare.tiff", "-o", tmp_path / "results")
    assert (status, said.count("\n")) == (1, 0)
    assert "bare.tiff" in said
    assert "--mpp" in said
    assert cli(tmp_path / "bare.tiff", "-o", tmp_path / "results", "--mpp", 0.5)[0] == 0
    status, said = cli(tmp_path / "bare.tiff", "-o", tmp_path / "results", "--mpp", 0.25)
    assert status == 2
    assert "another pixel size" in said


def test_a_manifests_pixel_size_in_nanometres_is_refused_before_work(cli, slide, tmp_path):
    (tmp_path / "m.csv").write_text(f"path,slide_id,mpp\n{slide},a,0.25\n{slide},b,250\n")
    status, said = cli(tmp_path / "m.csv", "-o", tmp_path / "results")
    assert status == 2
    assert "row 3: A pixel size of 250 µm" in said
    assert not (tmp_path / "results").exists()


def test_unwritable_folder(cli, slide, tmp_path):
    (tmp_path / "file").write_text("mine")
    status, said = cli(slide, "-o", tmp_path / "file/results")
    assert (status, said.count("\n")) == (2, 0)
    assert "cannot be written" in said


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--set", "measure.rign_um=3"], "did you mean measure.ring_um"),
        (["--workers", "0"], "1 or more"),
        (["--workers", "2", "--scheduler", "tcp://127.0.0.1:1"], "Give one of them"),
        (["--mpp", "nan"], "Give it in µm"),
        (["--tile-size", "5"], "tile_px"),
        (["--cluster", "absent.toml"], "absent.toml"),
    ],
)
def test_wrong_calls(cli, slide, tmp_path, words, expected):
    status, said = cli(slide, "-o", tmp_path / "results", *words)
    assert (status, said.count("\n")) == (2, 0)
    assert expected in said
    assert not (tmp_path / "results").exists()


def test_finished_slide_is_skipped_however_it_would_be_run(cli, slide, done):
    before = snapshot(done / "section")
    nowhere = "tcp://127.0.0.1:1"
    assert cli(slide, "-o", done, "--tile-size", 512, "--scheduler", nowhere, "--mpp", 0.5)[0] == 0
    assert snapshot(done / "section") == before


def test_results_of_other_settings_or_another_slide_stay(cli, slide, done, tmp_path):
    before = snapshot(done)
    status, said = cli(slide, "-o", done, "--set", "tissue.max_hole_um=30")
    assert (status, said.count("\n")) == (2, 0)
    assert "tissue.max_hole_um was 200.0" in said
    assert "--overwrite" in said
    write_pyramid(tmp_path / "section.tiff", [], shape=(300, 300), pixel_um=(0.5, 0.5))
    status, said = cli(tmp_path / "section.tiff", "-o", done)
    assert status == 2
    assert "another slide" in said
    assert snapshot(done) == before


def test_overwrite_spares_users_files(cli, slide, done):
    mine = ["notes.txt", "stains.ome.zarr/labels/glands/zarr.json", "stains.ome.zarr/tables/a.csv"]
    for name in mine:
        (done / "section" / name).parent.mkdir(exist_ok=True)
        (done / "section" / name).write_text("mine")
    assert cli(slide, "-o", done, "--set", "slide.analysis_mpp=1", "--overwrite")[0] == 0
    assert [(done / "section" / name).read_text() for name in mine] == ["mine"] * 3
    assert wsi_pipeline.open_results(done / "section").labels().shape == (450, 700)
    assert not (done / "section/stains.ome.zarr/2").exists()


def test_failed_overwrite_keeps_the_old_result(cli, done, tmp_path):
    before = snapshot(done / "section")
    (tmp_path / "section.tiff").write_text("not a slide")
    status, said = cli(tmp_path / "section.tiff", "-o", done, "--overwrite")
    assert status == 1
    assert "earlier result is kept" in said
    assert snapshot(done / "section") == before


def test_somebody_elses_files_are_not_overwritten(cli, slide, tmp_path):
    (tmp_path / "section").mkdir()
    (tmp_path / "section/report.html").write_text("mine")
    status, said = cli(slide, "-o", tmp_path, "--overwrite")
    assert status == 2
    assert "not written by wsi-pipeline" in said
    assert list(snapshot(tmp_path).values()) == [b"mine"]


def test_newer_format_is_left_alone(cli, slide, done):
    (done / "section/summary.json").write_text(json.dumps({"format_version": 99}))
    status, said = cli(slide, "-o", done)
    assert status == 2
    assert "Upgrade" in said
