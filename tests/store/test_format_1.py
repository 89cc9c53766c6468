"""Results of format version 1 open, whole, in every release. Never regenerate the fixture.

It is the run of three generated slides: one with a drawn region, a blank one and a broken one.
"""

import json
import shutil
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely

import wsi_pipeline
from tests.runs import snapshot
from wsi_pipeline.slide.discover import fingerprint

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"


def test_every_part_opens():
    results = wsi_pipeline.open_results(FIXTURE)
    statuses = {name: result.summary.run_status for name, result in results.items()}
    assert statuses == {"a": "ok", "blank": "no_tissue", "broken": "failed"}
    result = results["a"]
    nuclei, labels = result.nuclei(), result.labels().compute()
    assert len(nuclei) == result.summary.nuclei == 35
    assert nuclei.area_um2.sum() == np.count_nonzero(labels) * 0.25 == 1341.25
    assert np.unique(labels)[1:].tolist() == nuclei.nucleus_id.tolist()
    assert shapely.is_valid(shapely.from_wkb(nuclei.geometry)).all()
    assert result.depths().sum().compute() == pytest.approx(24337, abs=1)
    assert result.depths(1).shape == (2, 64, 264)
    assert result.tissue().all().compute()
    assert result.summary.stain_model.names == ("hematoxylin", "eosin")
    assert [region.name for region in result.regions.regions] == ["left"]
    assert result.map().nuclei.sum() == len(results.nuclei().compute()) == 35
    assert results["blank"].nuclei().empty


def test_it_is_summarized_as_it_was_and_serves_other_commands(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "results")
    wsi_pipeline.summarize(folder)
    for name in ("slides.csv", "regions.csv", "patients.csv", "patient_classes.csv"):
        stored, rebuilt = (pd.read_csv(place / name) for place in (FIXTURE, folder))
        pd.testing.assert_frame_equal(rebuilt[stored.columns], stored)
    wsi_pipeline.export(folder / "a", tmp_path / "a.csv")
    assert len(pd.read_csv(tmp_path / "a.csv")) == 35
    pixels = np.array([[120, 60, 140]], np.uint8)
    assert np.array_equal(wsi_pipeline.make_normalizer(folder / "a", folder)(pixels), pixels)


@pytest.fixture
def released(tmp_path):
    """The fixture's slide, with a stand-in for its file: any that has the stored fingerprint."""
    folder = shutil.copytree(FIXTURE, tmp_path / "results")
    wsi_pipeline.write_slide(tmp_path / "a.tiff", wsi_pipeline.Specimen(shape=(128, 528)))
    shutil.copy(folder / "a/regions.json", tmp_path / "a.geojson")
    summary = json.loads((folder / "a/summary.json").read_text())
    summary["origin"]["fingerprint"] = fingerprint(tmp_path / "a.tiff")
    summary["origin"]["regions_digest"] = sha256((tmp_path / "a.geojson").read_bytes()).hexdigest()
    (folder / "a/summary.json").write_text(json.dumps(summary))
    (tmp_path / "m.csv").write_text(
        "path,slide_id,regions,patient_id,site\na.tiff,a,a.geojson,007,north\na.tiff,new\n"
    )
    return tmp_path / "m.csv", folder


def test_it_is_resumed_and_goes_on_with_sgms(released):
    manifest, folder = released
    before = snapshot(folder / "a")
    results = wsi_pipeline.run(manifest, folder)
    assert snapshot(folder / "a") == before
    assert results["new"].summary.detector["name"] == "sgms"
    stored = pd.read_csv(FIXTURE / "slides.csv", nrows=1)
    pd.testing.assert_frame_equal(
        pd.read_csv(folder / "slides.csv", nrows=1)[stored.columns], stored
    )


def test_it_is_scored_again_with_its_numbers_but_not_measured_again(released):
    manifest, folder = released
    old = wsi_pipeline.open_results(FIXTURE / "a")
    with pytest.raises(wsi_pipeline.UsageError, match=r"earlier version.*--overwrite"):
        wsi_pipeline.run(manifest, folder, only=["a"], settings=["measure.ring_um=3"])
    new = wsi_pipeline.run(manifest, folder, settings=["stain.positive_threshold_od=0.3"])["a"]
    assert new.summary.format_version == 3
    values = (one.statistics["slide"]["values"] for one in (new, old))
    np.testing.assert_allclose(*values, atol=1e-5)
    pd.testing.assert_frame_equal(new.nuclei(old.nuclei().columns), old.nuclei())
    assert np.array_equal(new.labels().compute(), old.labels().compute())
