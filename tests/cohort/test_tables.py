import re
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely

from tests.cohort.stored import random_nuclei, store_outcome, store_slide
from wsi_pipeline import UsageError, open_results, summarize
from wsi_pipeline.cli.main import main
from wsi_pipeline.cohort.columns import is_own_column
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.measure.columns import distributions, list_columns
from wsi_pipeline.measure.tally import STATISTICS
from wsi_pipeline.regions.regions import Region, Regions
from wsi_pipeline.store import layout

H_DAB = ("hematoxylin", "dab")
SECTION_TABLES = ["slides", "regions", "patients", "patient_classes"]
REGIONS = Regions(
    [
        Region("left", "Tumor", shapely.box(0, 0, 1200, 1000)),
        Region("right", "Tumor", shapely.box(800, 0, 2000, 1000)),
        Region("below", "Stroma", shapely.box(0, 1000, 2000, 2000)),
    ]
)


def read(results, table):
    """A table as text, so that an empty entry is ""."""
    frame = pd.read_csv(results / f"{table}.csv", dtype=str, keep_default_na=False)
    return frame.set_index(frame.columns[0])


def of(patient, **columns):
    return {"metadata": {"patient_id": patient, **columns}}


def test_a_patients_nuclei_have_equal_weight(tmp_path):
    small, large = random_nuclei(2000, area_um2=20), random_nuclei(300, area_um2=60, seed=1)
    store_slide(tmp_path, "a", small, analysed_mm2=3.0, vectors=np.eye(3)[:2], **of("007"))
    store_slide(tmp_path, "b", large, analysed_mm2=4.0, vectors=np.eye(3)[1:], **of("007"))
    summarize(tmp_path)
    patient = read(tmp_path, "patients").loc["007"]
    areas = pd.concat([small.to_pandas(), large.to_pandas()]).query("~touches_edge").area_um2
    expected = {
        "nuclei": 2300,
        "slides_pooled": 2,
        "nuclei_per_mm2": 2300 / 7,
        "area_um2_mean": areas.mean(),
        "area_um2_sd": areas.std(),
        "area_um2_median": areas.median(),
        "area_um2_p90": areas.quantile(0.9),
        "ink_mm2": 0.5,
        "artefact_share": 0.2,
        "hematoxylin_vector_r": 3 / 5,
        "hematoxylin_vector_g": 4 / 5,
    }
    assert patient[list(expected)].astype(float).to_dict() == pytest.approx(expected, rel=0.003)


def test_what_was_not_measured_is_empty(tmp_path):
    store_slide(tmp_path, "fine", random_nuclei(50), present=(True, False), **of("1"))
    store_slide(tmp_path, "stroma", random_nuclei(0), **of("2"))
    store_outcome(tmp_path, "broken", "failed", reason="Cut short.", **of("1"))
    store_outcome(tmp_path, "lost", "failed", reason="lost: no such file.", **of("3"))
    store_outcome(tmp_path, "blank", "no_tissue", nuclei=0, analysed_mm2=0, **of("4"))
    (tmp_path / "running" / layout.PRIVATE).mkdir(parents=True)
    (tmp_path / "notes").mkdir()
    results = summarize(tmp_path)

    slides = read(tmp_path, "slides")
    shown = ["run_status", "nuclei", "nuclei_per_mm2", "area_um2_median", "eosin_vector_g"]
    assert slides.loc[["blank", "broken", "running"], shown].to_numpy().tolist() == [
        ["no_tissue", "0", "", "", ""],
        ["failed", "", "", "", ""],
        ["unfinished", "", "", "", ""],
    ]
    assert slides.loc["stroma", shown[:4]].tolist() == ["ok", "0", "0.0", ""]
    assert slides.loc["fine", "eosin_vector_g"] == ""
    assert "notes" not in slides.index
    assert read(tmp_path, "patients")[["run_status", "nuclei", "reason"]].to_numpy().tolist() == [
        ["partial", "50", "broken: Cut short."],
        ["ok", "0", ""],
        ["failed", "", "lost: no such file."],
        ["no_tissue", "", "blank: no_tissue"],
    ]
    assert ["running" in warning for warning in results.warnings] == [True]


def test_a_damaged_result_costs_only_its_own_row(tmp_path):
    for name in "abc":
        store_slide(tmp_path, name, random_nuclei(20), **of("1"))
    (tmp_path / "b" / layout.STATISTICS).write_text('{"measu')
    (tmp_path / "c" / layout.THUMBNAIL).write_text("not an image")
    summarize(tmp_path)
    assert read(tmp_path, "slides")["run_status"].tolist() == ["ok", "unfinished", "ok"]
    patient = read(tmp_path, "patients").loc["1"]
    assert (patient.run_status, patient.nuclei) == ("partial", "40")
    assert "statistics.json is missing or damaged" in patient.reason


def test_patients_keep_the_columns_that_are_constant_for_them(tmp_path):
    rows = {"a": "1,A,x,12", "b": "1,B,x,", "c": "2,A,x,30", "d": "2,B,y,30", "e": "3,A,y,"}
    for name, row in (rows | {"orphan": ",A,x,1"}).items():
        patient, block, site, months = row.split(",")
        columns = of(patient, block=block, site=site, months=months)
        store_slide(tmp_path, name, random_nuclei(5), **columns)
    results = summarize(tmp_path)
    patients = read(tmp_path, "patients")
    assert "block" not in patients
    assert patients[["site", "months"]].to_numpy().tolist() == [["x", "12"], ["", "30"], ["y", ""]]
    assert ["orphan" in warning for warning in results.warnings] == [True]


@pytest.mark.parametrize(
    ("difference", "warning"),
    [
        ({"settings_digest": "other"}, "different analysis settings"),
        ({"regions": REGIONS}, "whole"),
    ],
)
def test_slides_analysed_differently_are_not_pooled(tmp_path, caplog, difference, warning):
    store_slide(tmp_path, "a", random_nuclei(100), **of("1"))
    store_slide(tmp_path, "b", random_nuclei(40), **of("1"), **difference)
    summarize(tmp_path)
    patients = read(tmp_path, "patients")
    assert patients["nuclei"].tolist() == ["100", "40"]
    assert patients["warnings"].str.contains("different ways").all()
    assert warning in caplog.text
    assert warning in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_slides_pool_only_within_one_organ(tmp_path):
    slides = {
        "a": ("m1", "Liver", 100, "high", "2"),
        "b": ("m1", "liver", 50, "", "2"),
        "c": ("m1", "kidney", 400, "", "0"),
        "d": ("m2", "liver", 30, "low", "1"),
        "e": ("m2", "thymus", 900, "", ""),
    }
    for name, (animal, organ, count, dose, lesion) in slides.items():
        columns = of(animal, organ=organ, dose=dose, lesion=lesion)
        store_slide(tmp_path, name, random_nuclei(count), **columns)
    store_outcome(tmp_path, "f", "failed", reason="Cut short.", **of("m2", organ="kidney"))
    assert summarize(tmp_path).warnings == []
    shown = ["organ", "nuclei_per_mm2", "slides_listed", "run_status", "dose", "lesion"]
    assert read(tmp_path, "patients")[shown].reset_index().to_numpy().tolist() == [
        ["m1", "kidney", "400.0", "1", "ok", "high", "0"],
        ["m1", "Liver", "75.0", "2", "ok", "high", "2"],
        ["m2", "kidney", "", "1", "failed", "low", ""],
        ["m2", "liver", "30.0", "1", "ok", "low", "1"],
        ["m2", "thymus", "900.0", "1", "ok", "low", ""],
    ]


def test_classes_count_overlaps_once_and_regions_count_all_they_hold(tmp_path):
    tables = [random_nuclei(900, stains=H_DAB, seed=seed) for seed in (0, 1)]
    for name, table in zip("ab", tables, strict=True):
        store_slide(tmp_path, name, table, regions=REGIONS, **of("1"))
    results = summarize(tmp_path)
    first = tables[0].to_pandas().query("y_px < 1000")
    regions = results.regions.set_index(["slide_id", "region"])
    assert regions.loc["a", "nuclei"].tolist() == [
        (first.x_px < 1200).sum(),
        (first.x_px >= 800).sum(),
        900 - len(first),
    ]
    tumour = pd.concat([table.to_pandas() for table in tables]).query("y_px < 1000")
    row = results.patient_classes.set_index("region_class").loc["Tumor"]
    assert (row.nuclei, row.analysed_mm2, row.nuclei_per_mm2) == (len(tumour), 1, len(tumour))
    assert row.positive_fraction == pytest.approx(tumour.positive.mean(), abs=1e-6)
    assert row.dab_mean_median == pytest.approx(tumour.dab_mean.median(), abs=0.001)


def test_a_region_on_glass_has_no_count(tmp_path):
    on_glass = Regions([*REGIONS.regions, Region("glass", "Fat", shapely.box(-9, -9, -1, -1))])
    areas = {
        "regions": {"left": 0.3, "right": 0.3, "below": 0.5, "glass": 0.0},
        "classes": {"Tumor": 0.5, "Stroma": 0.5, "Fat": 0.0},
    }
    store_slide(
        tmp_path, "a", random_nuclei(9), regions=on_glass, region_areas_mm2=areas, **of("1")
    )
    summarize(tmp_path)
    for table in ("regions", "patient_classes"):
        row = read(tmp_path, table).query("region_class == 'Fat'").iloc[0]
        assert (row.run_status, row.nuclei, row.nuclei_per_mm2) == ("no_tissue", "", "")


def test_every_column_is_documented_and_closed_to_manifests(tmp_path):
    store_slide(tmp_path, "a", random_nuclei(50, stains=H_DAB), regions=REGIONS, **of("1"))
    summarize(tmp_path)
    page = (Path(__file__).parents[2] / "docs/reference/cohort-tables.md").read_text(
        encoding="utf-8"
    )
    documented = {}
    for entries, tables in re.findall(r"^\| (`.+?`) \| (.+?) \|", page, re.MULTILINE):
        documented |= dict.fromkeys(re.findall(r"`(\w+)`", entries), tables)
    measures = {column.name for column in distributions(list_columns())}
    for table, letter in zip(SECTION_TABLES, "SRPC", strict=True):
        for column in pd.read_csv(tmp_path / f"{table}.csv"):
            assert is_own_column(column) or column in ("slide_id", "patient_id")
            name = re.sub(f"^({'|'.join(H_DAB)})_(?!grade)", "STAIN_", column)
            measure, _, statistic = name.rpartition("_")
            if statistic not in STATISTICS or measure not in measures:
                assert letter in documented[name], (table, column)


def test_text_stays_text(tmp_path):
    store_slide(tmp_path, "=1+1", random_nuclei(5), **of("007", **{"@note": "<script>"}))
    store_outcome(tmp_path, "NA", "failed", reason="-x: gone", **of("1.10", **{"@note": "+A1"}))
    results = summarize(tmp_path)
    assert read(tmp_path, "slides").reset_index().iloc[:, :5].to_dict("list") == {
        "slide_id": ["'=1+1", "NA"],
        "patient_id": ["007", "1.10"],
        "'@note": ["<script>", "'+A1"],
        "run_status": ["ok", "failed"],
        "reason": ["", "'-x: gone"],
    }
    assert results.slides.iloc[:, :2].to_numpy().tolist() == [["=1+1", "007"], ["NA", "1.10"]]


def test_stale_tables_are_removed(tmp_path):
    store_slide(tmp_path, "a", random_nuclei(5), regions=REGIONS, **of("1"))
    store_slide(tmp_path, "b", random_nuclei(5))
    summarize(tmp_path)
    assert len(list(tmp_path.glob("*.csv"))) == 5
    shutil.rmtree(tmp_path / "a")
    summarize(tmp_path)
    assert [file.name for file in tmp_path.glob("*.csv")] == ["slides.csv"]
    assert read(tmp_path, "slides").index.tolist() == ["b"]


@pytest.mark.parametrize("name", ["slides.csv", "patients.csv", "report.html"])
def test_a_users_own_file_is_neither_replaced_nor_removed(tmp_path, name):
    store_slide(tmp_path, "a", random_nuclei(5))
    (tmp_path / name).write_text("path,slide_id\n")
    with pytest.raises(UsageError, match=f"{name} is in the way"):
        summarize(tmp_path)
    assert (tmp_path / name).read_text() == "path,slide_id\n"


def test_the_last_of_concurrent_calls_leaves_all_slides_in_the_tables(tmp_path):
    def finish_a_slide(index):
        store_slide(tmp_path, f"s{index}", random_nuclei(10 + index), **of("1"))
        summarize(tmp_path)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(finish_a_slide, range(8)))
    assert read(tmp_path, "slides")["nuclei"].tolist() == [str(10 + index) for index in range(8)]
    assert read(tmp_path, "patients").loc["1", "slides_pooled"] == "8"


def test_results_at_a_url_give_the_same_files(tmp_path):
    remote = Folder(f"memory://{uuid.uuid4().hex}")
    for place in (tmp_path, remote):
        for name in ("a[1]", "b"):
            store_slide(place, name, random_nuclei(300), regions=REGIONS, **of("1"))
        summarize(str(place))
        summarize(str(place))
    for name in (*(f"{table}.csv" for table in SECTION_TABLES), "report.html"):
        assert (remote / name).read_bytes() == (tmp_path / name).read_bytes()
    assert len(open_results(str(remote)).nuclei(["x_px"]).compute()) == 600
    remote.remove()


def test_the_command_says_what_it_found_or_what_is_wrong(tmp_path, capsys):
    store_slide(tmp_path / "results", "a", random_nuclei(1200))
    assert main(["summarize", str(tmp_path / "results")]) == 0
    assert "1 slide, 1,200 nuclei in 1.00 mm²" in capsys.readouterr().out
    wrong = {"results/a": "folder above", "gone": "no results", ".": "no results"}
    for place, cause in wrong.items():
        assert main(["summarize", str(tmp_path / place)]) == 2
        assert cause in capsys.readouterr().err
    assert [entry.name for entry in tmp_path.iterdir()] == ["results"]
