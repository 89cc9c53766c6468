import re
from pathlib import Path

import pandas as pd
import pytest

from tests.cohort.stored import random_nuclei, store_slide, typed_nuclei
from wsi_pipeline import summarize
from wsi_pipeline.cohort.features import feature_title

H_DAB = ("hematoxylin", "dab")


def of(patient, **columns):
    return {"metadata": {"patient_id": patient, **columns}}


def test_each_types_features_are_those_of_its_pooled_nuclei(tmp_path):
    slides = [
        typed_nuclei(seed=seed, Tumor=(count, area), **{"Plasma cell": (14, 20)})
        for seed, (count, area) in enumerate([(700, 45), (200, 70)])
    ]
    for name, nuclei in zip("ab", slides, strict=True):
        store_slide(tmp_path, name, nuclei, **of("007", grade="high"))
    summarize(tmp_path)
    (row,) = pd.read_csv(tmp_path / "features.csv", dtype={"patient_id": str}).to_dict("records")
    assert (row["patient_id"], row["grade"]) == ("007", "high")
    tumour = pd.concat(one.to_pandas() for one in slides).query("cell_type == 'Tumor'")
    whole = tumour.query("~touches_edge")
    expected = {
        "tumor_area_um2_median": whole.area_um2.median(),
        "tumor_area_um2_sd": whole.area_um2.std(),
        "tumor_large_fraction": (whole.area_um2.round(1) > 60).mean(),
        "tumor_eccentricity_median": whole.eccentricity.median(),
        "tumor_share_of_nuclei": 900 / 928,
        "plasma_cell_nuclei_per_mm2": 14,
        "plasma_cell_area_um2_median": float("nan"),
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, 0.002, nan_ok=True)


def test_each_antibody_stands_beside_the_h_and_e_of_its_organ(tmp_path):
    stained = {name: random_nuclei(300, stains=H_DAB, seed=seed) for seed, name in enumerate("bcd")}
    store_slide(
        tmp_path, "a", typed_nuclei(epithelial=(99, 40)), **of("1", organ="liver", antibody="HE")
    )
    for name, organ, antibody in (
        ("b", "liver", "Ki-67"),
        ("c", "liver", "CD3"),
        ("d", "lung", "ki67"),
    ):
        columns = of("1", organ=organ, antibody=antibody, ki67_h_score="15")
        store_slide(tmp_path, name, stained[name], settings_digest="ihc", **columns)
    results = summarize(tmp_path)
    assert results.warnings == []
    table = results.features.set_index("organ")
    shares = {name: one["positive"].to_numpy().mean() for name, one in stained.items()}
    assert table["ki67_positive_fraction"].tolist() == pytest.approx(
        [shares["b"], shares["d"]], 1e-5
    )
    assert table.loc["liver", "cd3_positive_per_mm2"] == pytest.approx(300 * shares["c"])
    assert table["epithelial_nuclei_per_mm2"].fillna(-1).tolist() == [99, -1]
    assert table["ki67_h_score_manifest"].tolist() == ["15", "15"]
    assert table["ki67_h_score"].min() > 15

    page = (Path(__file__).parents[2] / "docs/reference/features.md").read_text(encoding="utf-8")
    for name in table.loc[:, "nuclei_per_mm2":]:
        assert feature_title(name)
        assert re.search(rf"`(TYPE_|MARKER_)?{re.sub('^(epithelial|ki67|cd3)_', '', name)}`", page)


def test_a_column_holds_only_slides_that_were_analysed_alike(tmp_path):
    for name, digest, count in (
        ("1a", "x", 50),
        ("2a", "x", 60),
        ("2b", "y", 900),
        ("3a", "y", 70),
        ("4a", "x", 80),
    ):
        store_slide(tmp_path, name, random_nuclei(count), settings_digest=digest, **of(name[0]))
    table = summarize(tmp_path).features
    assert table["nuclei"].fillna(-1).tolist() == [50, 60, -1, 80]
    assert table["reason"].notna().tolist() == [False, True, True, False]
    assert "settings_digest" in table["reason"][2]
