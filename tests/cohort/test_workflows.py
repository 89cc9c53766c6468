import shutil

import pandas as pd
import pytest
import shapely

from tests.classification.scenes import write_examples
from wsi_pipeline import compare, open_results

TRUE_AREA_RATIO = (11.05 / 9.1) ** 2
SIZE = "epithelial_area_um2_median"


def test_the_patient_table_recovers_the_difference_in_size(example_study):
    results = example_study.folder / "results"
    slides = pd.read_csv(results / "slides.csv", index_col="slide_id")
    assert slides["run_status"].value_counts().to_dict() == {"ok": 14, "no_tissue": 1, "failed": 1}
    assert slides.loc["blank", "run_status"] == "no_tissue"
    assert "damaged" in slides.loc["broken", "reason"]

    patients = pd.read_csv(results / "patients.csv", dtype={"patient_id": str})
    assert patients["patient_id"].tolist() == [f"{number:03}" for number in range(1, 13)]
    assert patients["nuclei"].sum() == slides["nuclei"].sum()
    by_grade = patients.groupby("grade")["area_um2_median"]
    assert by_grade.min()["high"] > by_grade.max()["low"]
    assert by_grade.mean()["high"] / by_grade.mean()["low"] == pytest.approx(
        TRUE_AREA_RATIO, rel=0.08
    )
    by_lab = patients.groupby("lab")["area_um2_median"].mean()
    assert by_lab["north"] == pytest.approx(by_lab["south"], rel=0.05)


def test_the_walkthrough_goes_on_to_a_comparison_and_survival_curves(example_study):
    assert "16 slides" in example_study.run("wsi-pipeline summarize")
    assert "of 12 patients" in example_study.run("import wsi_pipeline")
    assert "too few events" in example_study.run("wsi-pipeline compare")
    study = example_study.folder / "study"
    size = pd.read_csv(study / "comparison.csv", index_col="feature").loc[SIZE]
    assert size["q"] < 0.05
    assert 1 + size["effect"] / size["reference_mean"] == pytest.approx(TRUE_AREA_RATIO, rel=0.08)
    assert pd.read_csv(study / "survival.csv", index_col="feature").loc[SIZE, "ci_low"] > 1
    assert "own U-Net" in (study / "report.html").read_text(encoding="utf-8")
    assert SIZE in example_study.run("python workflows/cohort_study.py")
    for file in study.iterdir():
        assert (
            example_study.folder / "results/study" / file.name
        ).read_bytes() == file.read_bytes()


def test_compare_says_that_a_saved_exclusion_has_not_been_applied(example_study, tmp_path):
    results = shutil.copytree(example_study.folder / "results", tmp_path / "results")
    (results / "review").mkdir(exist_ok=True)
    exclusion = [("Ignore*", shapely.box(0, 0, 300, 300))]
    write_examples(results / "review/exclusions/003-A.geojson", exclusion)
    found = compare(results, tmp_path / "study", group="grade", feature=SIZE)
    assert ["new exclusions: 003-A. Run `summarize`" in one for one in found.warnings] == [True]


def test_snakemake_chains_the_slides_into_a_study_and_reruns_only_what_changed(walkthrough):
    walkthrough.run("python workflows/example_cohort.py", extra="--patients 2 --side 384")
    manifest = walkthrough.folder / "example/manifest.csv"
    manifest.write_text(
        "path,slide_id,patient_id,grade\n"
        "slides/001-A.tif,=1+1 <a>,001,low\n"
        "slides/002-A.tif,A.1,002,high\n"
        "slides/gone.tif,,002,high\n"
    )
    walkthrough.run("snakemake")
    results = walkthrough.folder / "results"
    assert pd.read_csv(results / "slides.csv")["run_status"].tolist() == ["ok", "ok", "failed"]
    low, high = pd.read_csv(results / "features.csv")["area_um2_median"]
    assert high > 1.2 * low
    report = results / "study/report.html"
    assert "low has 1, high has 1" in report.read_text(encoding="utf-8")

    table = results / "=1+1 <a>/nuclei.parquet"
    written = table.stat().st_mtime_ns
    manifest.write_text(manifest.read_text().replace("low", "benign"))
    assert walkthrough.run("snakemake").count("wildcards: slide=") == 1
    assert table.stat().st_mtime_ns == written
    assert open_results(results).patients["grade"].tolist() == ["benign", "high"]
    assert "benign has 1" in report.read_text(encoding="utf-8")
