import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from tests.cases.cohorts import PLANTED, simulate_cohort
from tests.cohort.stored import random_nuclei, store_outcome, store_slide, typed_nuclei
from wsi_pipeline import UsageError, compare
from wsi_pipeline.cli.main import main
from wsi_pipeline.statistics import figures

SURVIVAL = {"time": "months", "event": "died"}


@pytest.fixture
def study(tmp_path, monkeypatch):
    """`compare`, with the forest plots alone, since drawing takes most of its time."""
    monkeypatch.setattr(figures, "FEATURE_FIGURES", 0)
    return lambda table, **options: compare(table, tmp_path / "study", **options)


def store_patient(results, patient, nuclei, slide="", **columns):
    store_slide(results, patient + slide, nuclei, metadata={"patient_id": patient, **columns})


def svg_texts(file):
    return ["".join(one.itertext()) for one in ElementTree.parse(file).iterfind(".//{*}text")]


def test_more_lymphocytes_do_not_make_tumour_nuclei_smaller(study, tmp_path):
    rng = np.random.default_rng(0)
    for index in range(16):
        tils, lymphocytes = (("poor", 60), ("rich", 400))[index % 2]
        nuclei = typed_nuclei(
            seed=index,
            epithelial=(rng.poisson(300), rng.normal(45, 2)),
            inflammatory=(rng.poisson(lymphocytes), rng.normal(20, 1)),
        )
        store_patient(tmp_path / "results", f"p{index}", nuclei, tils=tils)
    found = study(tmp_path / "results", group="tils")
    table = found.comparison.set_index("feature")
    assert set(table.query("q < 0.05").index) == {
        "inflammatory_nuclei_per_mm2",
        "inflammatory_share_of_nuclei",
        "epithelial_share_of_nuclei",
    }
    assert table.loc["inflammatory_nuclei_per_mm2", "effect"] == pytest.approx(340, abs=20)
    assert "epithelial_area_um2_median" in table.index
    assert "area_um2_median" not in table.index
    assert found.warnings == []

    mixed = study(tmp_path / "results", group="tils", feature="area_um2_median")
    assert mixed.comparison["ci_high"][0] < 0
    assert "mix of cell types" in mixed.warnings[0]


def test_groups_that_differ_only_by_lab_are_warned_of(study):
    table = simulate_cohort(0, features=5)
    table["lab"] = np.repeat([1, 2, 1, 2], [25, 5, 5, 25])
    table[PLANTED] += 12 * table["lab"]
    naive = study(table, group="group")
    assert naive.comparison["q"][0] < 0.05
    assert "group is confounded with lab: 25 of 30 with group g0 have lab 1" in naive.warnings[0]
    adjusted = study(table, group="group", adjust="lab")
    assert adjusted.comparison["q"].min() > 0.05
    assert adjusted.warnings == []
    assert "adjusted for lab (categorical)" in adjusted.methods

    table["Scanner model"] = table["group"].map({"g0": "GT450", "g1": "S360"})
    hopeless = study(table, group="group", adjust="scanner_model")
    assert hopeless.comparison.empty
    assert any("completely confounded with Scanner model" in one for one in hopeless.warnings)
    assert any("Nothing could be tested" in one for one in hopeless.warnings)


def test_survival_is_warned_of_labs_few_events_and_blanks_that_may_mean_alive(study):
    table = simulate_cohort(0, features=2)
    table["months"] *= np.where(table["lab"] == "north", 0.1, 1)
    assert "Survival is confounded with lab" in study(table, **SURVIVAL).warnings[0]
    table["died"] = ["x"] * 8 + [""] * 52
    warnings = " ".join(study(table, **SURVIVAL, adjust=["age", "lab"]).warnings)
    assert "too few events: 8, where a Cox model of 3 terms needs about 30" in warnings
    assert "If an empty entry means no event" in warnings
    assert "52 patients were left out of survival" in warnings


def test_each_level_is_compared_with_the_reference(study):
    table = simulate_cohort(0, sizes=(20, 20, 2, 20), features=1, difference=10)
    found = study(table, group="group", reference="G1")
    rows = found.comparison.set_index("group")
    means = table.groupby("group")[PLANTED].mean()
    assert rows["effect"].to_dict() == pytest.approx((means - means["g1"])[["g0", "g3"]].to_dict())
    assert (rows["q"] < 0.05).to_dict() == {"g0": False, "g3": True}
    assert set(found.left_out.query("left_out_of == 'groups'")["reason"]) == {
        "Group g2 has under 3 patients."
    }


def test_each_organ_is_compared_on_its_own(study):
    liver = simulate_cohort(0, features=1, difference=8).assign(organ="liver")
    kidney = simulate_cohort(1, features=1).assign(organ="Kidney")
    both = pd.concat([liver, kidney])
    found = study(both, group="group")
    assert found.comparison["organ"].tolist() == ["liver", "Kidney"]
    assert found.comparison["p"][0] == study(liver, group="group").comparison["p"][0]
    assert "(n = 60)" in found.methods
    with pytest.raises(UsageError, match="Organs of one patient are not independent"):
        study(both, group="organ")
    with pytest.raises(UsageError, match="'P0000' has several rows"):
        study(both.drop(columns="organ"), group="group")


def test_features_that_cannot_be_tested_are_named_and_spoil_no_others(study, tmp_path):
    table = simulate_cohort(0, features=2)
    clean = study(table, group="group", **SURVIVAL)
    table["a_h_score"], table["b_h_score"] = 7, np.nan
    table["c_h_score"] = [1, 2, 3, *[np.nan] * 55, 4, 5]
    table["died"] = table["died"].mask(table["c_h_score"].notna(), 0)
    found = study(table, group="group", **SURVIVAL)
    pd.testing.assert_frame_equal(found.comparison.iloc[:, :2], clean.comparison.iloc[:, :2])
    assert len(found.survival) == 2
    report = (tmp_path / "study/report.html").read_text(encoding="utf-8")
    assert "the same value: a_h_score" in report
    assert "fewer than 3 patients with a value: c_h_score" in report


def test_patients_who_are_left_out_are_named_with_the_reason(study, tmp_path):
    results = tmp_path / "results"
    for index, grade in enumerate(["low", "high"] * 4 + ["", "low", "low", "low"]):
        nuclei = typed_nuclei(seed=index, epithelial=(10 if index == 10 else 90, 40))
        store_patient(results, f"p{index}", nuclei, grade=grade)
    store_patient(results, "p0", typed_nuclei(epithelial=(40, 40)), "b", grade="LOW")
    store_patient(results, "p9", typed_nuclei(epithelial=(40, 40)), "b", grade="high")
    store_outcome(results, "p12", "failed", reason="Cut short.", metadata={"patient_id": "p12"})
    odd = {"metadata": {"patient_id": "p13", "grade": "low"}, "settings_digest": "other"}
    store_slide(results, "p13", typed_nuclei(epithelial=(90, 99)), **odd)
    (results / "review.csv").write_text("slide_id,qc_status,qc_reason\np11,rejected,Folded\n")
    found = study(results, group="grade")
    assert found.comparison["patients"].max() == 8
    reasons = found.left_out.set_index("patient")["reason"]
    expected = {
        "p8": "No entry in grade.",
        "p9": "disagree on grade (low, high)",
        "p10": "30 nuclei",
        "p11": "Folded",
        "p12": "Cut short.",
        "p13": "analysed differently",
    }
    assert {name: text in reasons[name] for name, text in expected.items()} == dict.fromkeys(
        reasons.index, True
    )
    assert "Another 6 were left out" in found.methods


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_tables(study, tmp_path):
    table = simulate_cohort(0, features=2)
    clean = study(table, group="group", **SURVIVAL, adjust="age")
    table["died"] = table["died"].map({0: "Alive", 1: "dead"})
    text = table.rename(columns=str.title).to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "typed.csv").write_text(f"My cohort\n\n{text};;\n")
    typed = study(tmp_path / "typed.csv", group="group", **SURVIVAL, adjust="age")
    for ours, theirs in zip(typed[:2], clean[:2], strict=True):
        pd.testing.assert_frame_equal(ours.iloc[:, 1:7], theirs.iloc[:, 1:7])


def test_the_figures_give_the_numbers_at_risk_and_keep_users_text_as_text(tmp_path, page):
    names = ["=1+1 <b>$x$</b>", "_q \\frac &\x01"]
    table = pd.DataFrame(
        {
            "<i>arm": np.repeat(names, 4),
            "months": [5, 10, 25, 50, 2, 4, 8, 30],
            "died": [1, 0, 1, 0, 1, 1, 1, 1],
            "@../<script>": [3, 1, 4, 1, 5, 9, 2, 6],
        }
    )
    found = compare(table, tmp_path, group="<i>arm", **SURVIVAL, feature="@../<script>")
    texts = svg_texts(tmp_path / "survival-by-group.svg")
    at_risk = [text for text in texts[texts.index(names[0]) :] if text.isdigit()]
    assert at_risk == [*"432111", *"411100"]
    assert "@../<script>" in svg_texts(tmp_path / "groups-script.svg")
    row = pd.read_csv(tmp_path / "comparison.csv").iloc[0]
    assert (row.feature, row.reference) == ("'@../<script>", f"'{names[0]}")

    page.goto(f"file://{found.report}")
    assert page.locator("b, i, script").count() == 0
    assert "@../<script>" in page.locator("#groups td").first.inner_text()
    drawn = page.evaluate("[...document.images].filter(image => image.naturalWidth).length")
    assert drawn == len(list(tmp_path.glob("*.svg"))) == 5


def test_an_earlier_comparison_is_replaced_and_nothing_else(study, tmp_path):
    table, folder = simulate_cohort(0, features=1), tmp_path / "study"
    study(table, **SURVIVAL)
    (folder / "figure-2.svg").write_bytes((folder / "survival.svg").read_bytes())
    study(table, group="group")
    names = {file.name for file in folder.iterdir()}
    assert names == {"comparison.csv", "groups.svg", "report.html", "figure-2.svg"}
    (folder / "report.html").write_text("Mine")
    with pytest.raises(UsageError, match=r"report\.html is in the way"):
        study(table, **SURVIVAL)
    assert {file.name for file in folder.iterdir()} == names


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "Say what to compare"),
        ("--time months", "Say what to compare"),
        ("--group grup", "The nearest are group"),
        ("--group age", "2 to 12 groups"),
        ("--group group --adjust group", "two roles"),
        ("--group group --adjust patient_id", "too many to adjust for"),
        ("--group group --feature lab", "for patient P0000"),
        ("--time months --event lab", "for patient P0000"),
    ],
)
def test_the_command_says_what_is_wrong(tmp_path, capsys, options, cause):
    simulate_cohort(0, features=1).to_csv(file := tmp_path / "table.csv", index=False)
    assert main(["compare", str(file), "-o", str(tmp_path / "study"), *options.split()]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "study").exists()


def test_results_that_cannot_be_compared_say_why(study, tmp_path, monkeypatch):
    store_slide(tmp_path / "nobody", "a", random_nuclei(50))
    for slide, tissue in (("a", "tumour"), ("b", "normal")):
        store_patient(tmp_path / "plain", "p1", random_nuclei(50), slide, tissue=tissue, arm="x")
    for folder, group, cause in (
        ("nobody", "arm", "no slide has a patient"),
        ("plain", "tissue", "differs between the slides of patient p1"),
        ("plain", "arm", "no features by cell type"),
        ("plain/p1a", "arm", "folder above"),
    ):
        with pytest.raises(UsageError, match=cause):
            study(tmp_path / folder, group=group)
    monkeypatch.setitem(sys.modules, "statsmodels", None)
    with pytest.raises(UsageError, match=r'pip install "\.\[statistics\]"'):
        study(tmp_path / "plain", group="arm")
