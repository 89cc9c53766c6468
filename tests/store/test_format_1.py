"""Results of format version 1 open, whole, in every release. Never regenerate the fixture.

It is the run of three generated slides: one with a drawn region, a blank one and a broken one.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely

import wsi_pipeline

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
