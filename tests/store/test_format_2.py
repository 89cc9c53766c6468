"""Results of format version 2 open, whole, in every release. Never regenerate the fixture.

It holds three generated slides and their study. "he" has an exclusion and taught types, and
"blurred", of the same patient, is rejected. "array" is a Ki-67 microarray with a map that was
turned by 180°, a threshold of 0.25 and one rejected core.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely

import wsi_pipeline
from tests.classification.scenes import write_examples
from wsi_pipeline.cohort.study.record import Study
from wsi_pipeline.core.folder import Folder

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-2"
TABLES = ("slides", "slide_types", "cores", "patients", "patient_types", "regions")


@pytest.fixture
def study(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "copy") / "study"


def table(folder, name):
    return pd.read_csv(folder / f"{name}.csv", dtype={"patient_id": str})


def test_every_part_opens():
    results = wsi_pipeline.open_results(FIXTURE / "study")
    for name, count in {"he": 81, "blurred": 24, "array": 177}.items():
        nuclei, labels = results[name].nuclei(), results[name].labels().compute()
        assert len(nuclei) == results[name].summary.nuclei == count
        assert np.unique(labels)[1:].tolist() == sorted(nuclei.nucleus_id)
        assert results[name].depths().sum().compute() > 0
    assert set(results["he"].nuclei().cell_type) == {"Tumor", "Lymphocyte", "Stroma"}


def test_it_is_summarized_as_it_was(study):
    wsi_pipeline.summarize(study)
    for name in TABLES:
        stored = table(FIXTURE / "study", name).drop(columns="warnings", errors="ignore")
        pd.testing.assert_frame_equal(table(study, name)[stored.columns], stored)


def test_it_is_exported_without_what_was_rejected(study, tmp_path):
    wsi_pipeline.export(study, tmp_path / "all.csv")
    counts = pd.read_csv(tmp_path / "all.csv").slide_id.value_counts().to_dict()
    assert counts == {"he": 81, "array": 177 - 34}


def test_it_is_scored_again_with_its_turn_and_its_review(study):
    slides = study.with_name("slides")
    settings = ["stain.positive_threshold_od=0.1"]
    wsi_pipeline.run(
        slides / "array.tiff", study, stains="h-dab", tma=slides / "map.csv", settings=settings
    )
    before, after = (table(one, "cores").set_index("core") for one in (FIXTURE / "study", study))
    kept = ["patient_id", "nuclei", "qc_status", "qc_reason"]
    pd.testing.assert_frame_equal(after[kept], before[kept])
    assert after.positive_nuclei.sum() > before.positive_nuclei.sum()


def test_it_takes_a_new_exclusion_and_keeps_its_taught_types(study):
    before = wsi_pipeline.open_results(study)["he"].nuclei()
    write_examples(
        study / "review/exclusions/he.geojson", [("Ignore*", shapely.box(0, 0, 100, 320))]
    )
    after = wsi_pipeline.run(study.with_name("slides") / "he.csv", study)["he"].nuclei()
    assert after.nucleus_id.tolist() == before.nucleus_id[before.x_px > 100].tolist()
    assert set(after.cell_type) == {"Tumor", "Lymphocyte", "Stroma"}


def test_a_further_exclusion_keeps_its_numbers_and_one_taken_back_is_measured(study):
    before, file = wsi_pipeline.open_results(study)["he"], study / "review/exclusions/he.geojson"
    nuclei, marks = before.nuclei(), json.loads(file.read_text())
    marks["features"].append(
        {"type": "Feature", "geometry": shapely.box(300, 0, 400, 320).__geo_interface__}
    )
    file.write_text(json.dumps(marks))
    after = wsi_pipeline.summarize(study)["he"]
    assert after.summary.settings_digest == before.summary.settings_digest
    assert after.nuclei(nuclei.columns).equals(nuclei[nuclei.x_px < 300].reset_index(drop=True))
    file.unlink()
    whole = wsi_pipeline.summarize(study)["he"]
    assert whole.summary.nuclei > len(nuclei) and "Tumor" in whole.summary.cell_types


def test_its_former_defaults_are_not_taken_for_the_users_choices(study):
    record = Study(Folder(study))
    assert record.choices("blurred").settings == {}
    assert record.choices("array").settings["stain.positive_threshold_od"] == 0.25


def test_its_review_and_its_turn_follow_a_renamed_slide(study):
    slides = study.with_name("slides")
    (slides / "new.csv").write_text("path,slide_id\narray.tiff,tma-1\n")
    before = table(study, "cores").set_index("core")[["patient_id", "qc_status", "core_x_px"]]
    wsi_pipeline.run(slides / "new.csv", study)
    after = table(study, "cores").set_index("core")
    assert set(after.slide_id) == {"tma-1"}
    pd.testing.assert_frame_equal(after[before.columns], before, atol=20)


def test_its_classifier_is_learnt_again_as_the_message_says(study, tmp_path, caplog):
    slides, old = study.with_name("slides") / "he.csv", study / "review/classifier.json"
    with pytest.raises(wsi_pipeline.UsageError, match=r"first network.*--overwrite.*examples"):
        wsi_pipeline.run(slides, tmp_path / "new", classifier=old)
    renewed = wsi_pipeline.run(slides, study, overwrite=True)["he"].nuclei()
    assert "learnt on the first network" in caplog.text
    assert "Tumor" not in set(renewed.cell_type)
    wsi_pipeline.classify(study, examples=study / "review/examples", output=tmp_path / "new.json")
    assert "Tumor" in set(wsi_pipeline.open_results(study)["he"].nuclei().cell_type)


def test_its_slides_are_not_pooled_with_the_second_networks(study):
    slides = study.with_name("slides")
    shutil.copy(slides / "he.tiff", slides / "later.tiff")
    (slides / "later.csv").write_text("path,patient_id\nlater.tiff,007\n")
    wsi_pipeline.run(slides / "later.csv", study, classifier="none")
    wsi_pipeline.classify(study, classifier="none")
    assert table(study, "patients").query("patient_id == '007'").slides_pooled.tolist() == [1, 1]
