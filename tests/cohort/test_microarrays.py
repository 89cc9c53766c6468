"""Whole runs of tissue microarrays."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image

import wsi_pipeline
from tests.microarrays import (
    DIAMETER_PX,
    MAP,
    POSITIVE,
    change_from_alone,
    write_map,
    write_microarray,
)
from wsi_pipeline import SlideError
from wsi_pipeline.cli.main import main
from wsi_pipeline.pipeline.stages import detect


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("microarray")
    centres = write_microarray(folder / "array.tiff")
    wsi_pipeline.run(
        folder / "array.tiff", folder / "results", stains="h-dab", tma=write_map(folder / "map.csv")
    )
    return folder, centres


@pytest.fixture
def study(first_run, tmp_path, monkeypatch):
    """Works in a copy of that run, in which nothing can be detected. Gives the cores' centres."""
    monkeypatch.chdir(shutil.copytree(first_run[0], tmp_path / "study"))
    monkeypatch.setattr(detect, "detect_shard", None)
    return first_run[1]


def run(**options):
    return wsi_pipeline.run("array.tiff", "results", stains="h-dab", **options)


def test_each_core_has_its_patients_tissue(study):
    cores = pd.read_csv("results/cores.csv", keep_default_na=False, na_values=[""])
    assert list(cores.patient_id.fillna("")) == [name for row in MAP for name in row]
    assert dict(cores.query("core_status != 'ok'").set_index("core").core_status) == {
        "A4": "empty",
        "B2": "missing",
        "C2": "empty",
    }
    assert np.abs(cores[["core_x_px", "core_y_px"]].to_numpy() - study.reshape(-1, 2)).max() < 30
    present = cores.query("core_status == 'ok'")
    assert list(present.positive_fraction) == pytest.approx(
        list(present.patient_id.map(POSITIVE)), abs=0.1
    )
    assert list(present.analysed_mm2) == pytest.approx([np.pi * 0.14**2] * 9, rel=0.12)
    assert present.nuclei.sum() == len(pd.read_parquet("results/array/nuclei.parquet"))


def shown(page, table, column):
    """A column of one of a report's tables, by the first entry of each row."""
    names = page.locator(f"#{table} .id").all_inner_texts()
    entries = page.locator(f'#{table} [data-label="{column}"]').all_inner_texts()
    return dict(zip(names, entries, strict=True))


def test_both_reports_give_each_patients_and_cores_index_and_none_for_the_array(study, page):
    def percents(table, names):
        shares = table.positive_fraction.map("{:.1%}".format).replace("nan%", "–")
        return dict(zip(names, shares, strict=True))

    results = wsi_pipeline.Results("results")
    cores, patients = results.cores.query("core_status != 'empty'"), results.patients
    pooled = f"{results.slides.positive_fraction[0]:.1%}"
    for report, prefix in (("array/report.html", ""), ("report.html", "array ")):
        page.goto(Path("results", report).absolute().as_uri())
        assert shown(page, "patients", "Positive") == percents(patients, patients.patient_id)
        assert shown(page, "cores", "Positive") == percents(cores, prefix + cores.core)
        scores = list(map(int, shown(page, "patients", "H-score").values()))
        assert scores == list(patients.h_score.round())
        assert pooled not in page.inner_text("main")
    assert page.locator('figure[data-feature="positive_fraction"] .dot').count() == 9
    assert "Of 10 cores, 1 had been lost, leaving 9." in page.inner_text("#methods")

    Path("results/review.csv").write_text("slide_id,core,qc_status\narray,B1,rejected\n")
    wsi_pipeline.summarize("results")
    page.reload()
    assert shown(page, "patients", "Positive")["P3"] == "–"
    page.get_by_role("link", name="array A1").click()
    page.locator("#patients").get_by_role("button", name="Positive").dblclick()
    assert list(shown(page, "patients", "Positive")) == ["P5", "P4", "P3", "P2", "P1"]
    labels = page.locator("#array text").all_text_contents()
    assert len(labels) == 10 and "".join(labels[4].split()) == "B2P3missing"
    methods = page.inner_text(".methods")
    assert all(words in methods for words in ("Each core", "hot spot", "H-score", "Allred"))


def test_only_sgms_warns_that_cores_depend_on_each_other(first_run, tmp_path):
    folder = first_run[0]
    results = wsi_pipeline.run(
        folder / "array.tiff", tmp_path, stains="h-dab", tma=folder / "map.csv", detector="sgms"
    )
    assert "depend on the other cores" in results.slides.warnings[0]
    assert not wsi_pipeline.open_results(folder / "results")["array"].summary.warnings


def test_cores_pool_exactly_across_slides(study):
    shutil.copytree("results/array", "results/again")
    folder = Path("results/again")
    summary = json.loads((folder / "summary.json").read_bytes())
    summary["origin"]["fingerprint"] = "another section"
    (folder / "summary.json").write_bytes(json.dumps(summary).encode())
    results = wsi_pipeline.summarize("results")
    nuclei = pd.read_parquet(wsi_pipeline.export("results", "all.parquet"))
    expected = nuclei.groupby("patient_id", observed=True).agg(
        nuclei=("positive", "size"), positive=("positive", "sum"), area=("area_um2", "mean")
    )
    patients = results.patients.set_index("patient_id").loc[expected.index]
    assert list(patients.nuclei) == list(expected.nuclei)
    assert list(patients.positive_nuclei) == list(expected.positive)
    assert list(patients.area_um2_mean) == pytest.approx(list(expected.area), abs=1e-4)
    assert list(patients.loc["P3", ["slides_pooled", "cores_listed", "cores_pooled"]]) == [2, 4, 2]


def test_a_corrected_map_detects_nothing_again_and_a_bare_run_keeps_it(study, tmp_path):
    corrected = write_map(
        tmp_path / "new.csv", [[name.replace("P5", "P6") for name in row] for row in MAP]
    )
    before = pd.read_csv("results/patients.csv").nuclei
    assert list(run(tma=corrected).patients.patient_id) == ["P1", "P2", "P3", "P4", "P6"]
    assert list(run().patients.nuclei) == list(before)
    assert run(tma="none").cores.empty and "core" not in pd.read_parquet(
        "results/array/nuclei.parquet"
    )


def test_a_turned_map_stops_with_a_picture_and_leaves_no_patient_wrong(study, tmp_path, capsys):
    turned = write_map(tmp_path / "turned.csv", [row[::-1] for row in MAP[::-1]])
    words = ["run", "array.tiff", "-o", "results", "--stains", "h-dab", "--tma", str(turned)]
    assert main(words) == 1
    said = " ".join("".join(capsys.readouterr()).split())
    assert "--tma-turn 180" in said and Image.open(re.search(r"\S+\.png", said)[0]).width > 300
    assert wsi_pipeline.Results("results").patients.empty
    assert main([*words, "--tma-turn", "180"]) == 0
    patients = pd.read_csv("results/patients.csv")
    assert list(patients.positive_fraction) == pytest.approx(list(POSITIVE.values()), abs=0.08)


def test_a_first_run_that_stops_keeps_what_it_detected(first_run, tmp_path, monkeypatch):
    slide, options = first_run[0] / "array.tiff", {"stains": "h-dab"}
    longer = write_map(tmp_path / "longer.csv", [["P7"] * 4] * 4)
    with pytest.raises(SlideError, match="more than one offset") as stop:
        wsi_pipeline.run(slide, tmp_path / "results", tma=longer, **options)
    assert "data:image/png" in (tmp_path / "results/array/report.html").read_text()
    monkeypatch.setattr(detect, "detect_shard", None)
    anchor = re.search(r"\w+@\d+,\d+", str(stop.value))[0]
    cores = wsi_pipeline.run(
        slide, tmp_path / "results", tma=longer, tma_anchor=anchor, **options
    ).cores
    assert dict(cores.core_status.value_counts()) == {"ok": 9, "missing": 7}
    assert not (tmp_path / "results/array/tma-doubt.png").exists()


def test_a_rejected_core_and_an_excluded_area_leave_the_patient_and_the_export(study, tmp_path):
    before = wsi_pipeline.Results("results").cores.set_index("core")
    (review := tmp_path / "study/results/review/exclusions").mkdir(parents=True)
    (review.parents[1] / "review.csv").write_text("slide_id,core,qc_status\narray,a-1,rejected\n")
    (x, y), reach = study[1, 0], DIAMETER_PX * 0.6
    half = {
        "type": "Feature",
        "geometry": shapely.box(x - reach, y - reach, x, y + reach).__geo_interface__,
    }
    (review / "array.geojson").write_text(json.dumps([half]))
    exported = pd.read_csv(wsi_pipeline.export("results", "all.csv")).patient_id.value_counts()
    results = run()
    patients, cores = results.patients.set_index("patient_id"), results.cores.set_index("core")
    assert patients.nuclei["P1"] == before.nuclei["A2"] and cores.qc_status["A1"] == "rejected"
    assert cores.excluded_mm2["B1"] == pytest.approx(before.analysed_mm2["B1"] / 2, rel=0.05)
    assert dict(exported) == dict(patients.nuclei)
    assert len(results.nuclei(["area_um2"])) == exported.sum()


@pytest.mark.parametrize("option", ["tma", "regions"])
def test_qupaths_cores_keep_their_case_ids_and_missing_flags(option, study, tmp_path):
    features = [
        {
            "type": "Feature",
            "geometry": shapely.Point(centre).buffer(0.6 * DIAMETER_PX).__geo_interface__,
            "properties": {
                "objectType": "tmaCore",
                "name": f"A-{n + 1}",
                "isMissing": n == 1,
                "metadata": {"Case ID": f"Q{n}"},
            },
        }
        for n, centre in enumerate(study[0, :3])
    ]
    (tmp_path / "cores.geojson").write_text(json.dumps(features))
    before = wsi_pipeline.Results("results").cores.nuclei
    results = run(**{option: tmp_path / "cores.geojson"})
    assert list(results.cores.core_status) == ["ok", "missing", "ok"]
    assert dict(results.patients.set_index("patient_id").nuclei.dropna()) == {
        "Q0": before[0],
        "Q2": before[2],
    }


def test_a_real_cores_nuclei_are_as_if_it_were_scanned_alone(shared_data, tmp_path):
    files = sorted((shared_data / "stains/ucsb_breast_he").glob("*.png"))[::5]
    fields = [np.asarray(Image.open(file).convert("RGB")) for file in files]
    assert (change_from_alone(tmp_path, fields, snap_px=16) <= 0.03).all(axis=None)
