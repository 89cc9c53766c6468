"""Later stages are done again from what is stored, and give the bytes of a fresh run."""

import json
import shutil
import signal

import numpy as np
import pandas as pd
import pytest
import shapely

import wsi_pipeline
from tests.runs import sabotage, snapshot
from wsi_pipeline import Specimen, UsageError
from wsi_pipeline.cli.main import main
from wsi_pipeline.pipeline.slide_model import read_model
from wsi_pipeline.pipeline.stages import detect, fit
from wsi_pipeline.slide import slide as slide_module
from wsi_pipeline.synthetic.specimen import DAB, HEMATOXYLIN

SMALL_SHARDS = "execution.shard_px=512"
THRESHOLD, RING = "stain.positive_threshold_od=0.7", "measure.ring_um=6"


@pytest.fixture(scope="module")
def ki67(tmp_path_factory):
    path = tmp_path_factory.mktemp("ki67") / "ki67.tiff"
    stained = {"vectors": (HEMATOXYLIN, DAB), "positive_share": 0.4}
    wsi_pipeline.write_slide(path, Specimen(shape=(700, 2300), tissue_share=0.7, **stained))
    return path


def run(slide, folder, *settings, **options):
    settings = [SMALL_SHARDS, *settings]
    return wsi_pipeline.run(slide, folder, stains="h-dab", settings=settings, **options)["ki67"]


@pytest.fixture(scope="module")
def first(ki67, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    run(ki67, folder)
    return folder


@pytest.fixture
def done(first, tmp_path):
    return shutil.copytree(first, tmp_path / "done")


def contents(folder, *, without=()):
    """Every file of the slide's result. Of the summary, all but the time that it took."""
    files = {
        str(path.relative_to(folder / "ki67")): data
        for path, data in snapshot(folder / "ki67").items()
    }
    files["summary.json"] = json.loads(files["summary.json"]) | {"seconds": None}
    if without:
        del files["summary.json"]["sizes"]
    return {name: data for name, data in files.items() if not name.startswith((".", *without))}


def differences(one, other, **options):
    one, other = contents(one, **options), contents(other, **options)
    return sorted(name for name in one.keys() | other.keys() if one.get(name) != other.get(name))


def forbid(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail(f"{name} was called"))


def draw(path, *shapes):
    features = [
        {
            "type": "Feature",
            "geometry": outline.__geo_interface__,
            "properties": {"classification": {"name": name}},
        }
        for name, outline in shapes
    ]
    path.write_text(json.dumps(features))
    return path


@pytest.mark.parametrize(("change", "column"), [(THRESHOLD, "positive"), (RING, "dab_ring_mean")])
def test_a_later_setting_gives_a_fresh_runs_bytes_without_the_slide(
    ki67, first, done, tmp_path, monkeypatch, change, column
):
    run(ki67, tmp_path / "fresh", change)
    forbid(monkeypatch, slide_module, "open_source")
    after, before = run(ki67, done, change).nuclei(), pd.read_parquet(first / "ki67/nuclei.parquet")
    assert differences(done, tmp_path / "fresh") == []
    assert (done / "slides.csv").read_bytes() == (tmp_path / "fresh/slides.csv").read_bytes()
    assert not after[column].equals(before[column])
    assert after.geometry.equals(before.geometry)


def test_the_command_says_what_it_redoes(ki67, done, capsys):
    assert main(["run", str(ki67), "-o", str(done), "--stains", "h-dab", "--set", RING]) == 0
    said = capsys.readouterr().err
    assert "measure.ring_um was 2.0, and is now 6.0" in said
    assert "Done again: measure, score, assign" in said


def test_regions_come_and_go_without_detecting_again(ki67, first, done, tmp_path, monkeypatch):
    drawn = draw(tmp_path / "drawn.geojson", ("Tumor", shapely.Point(520, 350).buffer(200)))
    run(ki67, tmp_path / "fresh", regions=drawn)
    forbid(monkeypatch, detect, "detect_shard")
    result = run(ki67, done, regions=drawn)
    # What was detected beyond the regions stays, for the next edit.
    kept = ("detections", *(f"stains.ome.zarr/{level}" for level in range(4)))
    assert differences(done, tmp_path / "fresh", without=kept) == []
    assert np.unique(result.labels().compute())[1:].tolist() == sorted(result.nuclei().nucleus_id)
    run(ki67, done, regions="none")
    assert differences(done, first) == []


def test_regions_beyond_what_was_searched_need_overwrite(ki67, tmp_path):
    left, right = (("Tumor", shapely.box(x, 250, x + 200, 450)) for x in (300, 1700))
    run(ki67, tmp_path, regions=draw(tmp_path / "a.geojson", left))
    before = contents(tmp_path)
    for regions in (draw(tmp_path / "a.geojson", left, right), "none"):
        with pytest.raises(UsageError, match=r"reach beyond.*--overwrite"):
            run(ki67, tmp_path, regions=regions)
    assert contents(tmp_path) == before


def test_an_exclusion_keeps_its_patient_in_one_row(ki67, done, tmp_path, monkeypatch):
    (second := tmp_path / "second.tiff").write_bytes(ki67.read_bytes() + b"another slide")
    run(second, done)
    draw(tmp_path / "fold.geojson", ("Ignore*", cut := shapely.box(900, 200, 1200, 500)))
    rows = f"{ki67},ki67,p,Ki-67,fold.geojson\n{second},second,p,Ki-67,\n"
    (tmp_path / "m.csv").write_text(f"path,slide_id,patient_id,antibody,regions\n{rows}")
    forbid(monkeypatch, detect, "detect_shard")
    results = run(tmp_path / "m.csv", done) and wsi_pipeline.open_results(done)
    whole = results["second"].nuclei()
    excluded = shapely.contains_xy(cut, whole.x_px, whole.y_px).sum()
    assert excluded > 20
    assert results.patients.nuclei.tolist() == [2 * len(whole) - excluded]
    assert results.warnings == []


@pytest.mark.parametrize("change", [THRESHOLD, RING])
@pytest.mark.parametrize(
    ("target", "count", "is_new"),
    [
        ("pipeline.stages.tabulate.write_fields", 1, False),
        ("store.workspace._outdated", 6, True),
        ("core.folder.Folder.move", 2, True),
    ],
    ids=["working", "clearing", "moving"],
)
def test_a_killed_redo_leaves_the_old_result_or_the_new(
    ki67, first, done, tmp_path, change, target, count, is_new
):
    words = "--stains", "h-dab", "--set", change
    assert sabotage("SIGKILL", target, count, ki67, done, *words).returncode == -signal.SIGKILL
    assert wsi_pipeline.open_results(done)["ki67"].summary.run_status == "ok"
    expected = shutil.copytree(first, tmp_path / "expected")
    if is_new:
        run(ki67, expected, change)
    assert differences(done, expected) == []


def test_the_folder_remembers_its_detector_and_its_scoring(ki67, slide, tmp_path):
    one = run(ki67, tmp_path, THRESHOLD, detector="sgms").summary
    before = contents(tmp_path)
    other = wsi_pipeline.run([ki67, slide], tmp_path, stains="h-dab")["section"].summary
    assert contents(tmp_path) == before
    assert (other.detector["name"], other.stain_model.positive_threshold_od) == ("sgms", 0.7)
    assert other.settings_digest == one.settings_digest
    with pytest.raises(UsageError, match=r"another detector \(sgms\)"):
        run(ki67, tmp_path, detector="network")
    assert run(ki67, tmp_path).summary.detector["name"] == "sgms"


@pytest.mark.parametrize("detector", ["network", "sgms"])
def test_a_saved_model_serves_for_detecting_again(ki67, tmp_path, monkeypatch, detector):
    fresh = run(ki67, tmp_path / "fresh", RING, detector=detector)
    result = run(ki67, tmp_path / "late", "output.images=false", detector=detector)
    assert read_model(result.folder).stains.vectors == fresh.summary.stain_model.vectors
    forbid(monkeypatch, fit, "survey_slide")
    run(ki67, tmp_path / "late", RING, "output.images=true")
    assert differences(tmp_path / "late", tmp_path / "fresh") == []


@pytest.mark.parametrize("name", ["nuclei.parquet", "statistics.json", "report.html"])
def test_a_lost_file_is_made_again_as_it_was(ki67, first, done, monkeypatch, name):
    (done / "ki67" / name).unlink()
    forbid(monkeypatch, slide_module, "open_source")
    run(ki67, done)
    assert differences(done, first) == []
