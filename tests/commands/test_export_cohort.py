"""A whole cohort in one file. scripts/check-scverse opens these with squidpy and spatialdata."""

import csv
import shutil

import geopandas
import h5py
import numpy as np
import pandas as pd
import pytest

import wsi_pipeline
from tests.sample_results import sample_results
from wsi_pipeline import UsageError


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The sample results, under a manifest that says more, and with an id like a formula."""
    samples = sample_results(tmp_path_factory)
    folder = shutil.copytree(samples.parent, tmp_path_factory.mktemp("cohort") / "study")
    (folder / "slides.csv").write_text(
        "path,slide_id,stains,regions,patient_id,=arm/site\nplain.tiff,,,,P1,=A1\n"
        "ki67.tiff,,h-dab,ki67.geojson,P2,\nblank.tiff,,,,P3,B\nbroken.tiff,,,,P3,B\n"
        "twin.tiff,=twin,,,P4,B\n"
    )
    wsi_pipeline.write_slide(folder / "twin.tiff", wsi_pipeline.Specimen())
    return wsi_pipeline.run(folder / "slides.csv", folder / "results", allow_failed=True)


def test_parquet_has_every_nucleus_with_its_labels(results, tmp_path, caplog):
    table = geopandas.read_parquet(
        wsi_pipeline.export(results.folder.url, tmp_path / "all.parquet")
    )
    assert "broken has no result" in caplog.text
    assert table.cell_id.is_unique and len(table) == results.slides.nuclei.sum()
    for name in ("slide_id", "patient_id", "=arm/site", "cell_type", "region_class"):
        assert table[name].dtype == "category"
    plain, own = table.query("slide_id == 'plain'"), results["plain"].nuclei()
    assert set(plain.patient_id) == {"P1"} and plain.positive.isna().all()
    assert np.allclose(
        plain[["x_um", "y_um"]], own[["x_px", "y_px"]].to_numpy() * (0.23, 0.27), rtol=1e-4
    )
    assert table.query("slide_id == 'ki67'")["=arm/site"].isna().all()


def test_csv_holds_no_formula(results, tmp_path):
    with wsi_pipeline.export(results, tmp_path / "all.csv").open(encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert len(rows) == results.slides.nuclei.sum()
    assert not [entry for row in (header, *rows) for entry in row if entry.startswith("=")]
    assert rows[0][0].startswith("'=twin:")


def test_h5ad_has_categories_and_microns(results, tmp_path):
    table = pd.read_parquet(wsi_pipeline.export(results, tmp_path / "all.parquet"))
    with h5py.File(wsi_pipeline.export(results, tmp_path / "all.h5ad")) as file:
        assert list(file["obs/_index"].asstr()) == list(table.cell_id)
        assert np.array_equal(file["obsm/spatial"], table[["x_um", "y_um"]])
        area = list(file["var/_index"].asstr()).index("area_um2")
        assert np.array_equal(file["X"][:, area], table.area_um2)
        assert np.array_equal(file["obs/positive/codes"], table.positive.fillna(-1).astype(int))
        patients = file["obs/patient_id/categories"].asstr()[:][file["obs/patient_id/codes"][:]]
        assert list(patients) == list(table.patient_id)


def test_rejected_slides_and_other_regions_are_left_out(results, tmp_path):
    folder = shutil.copytree(results.folder.url, tmp_path / "results")
    (folder / "review.csv").write_text("slide_id,qc_status\nplain,rejected\n")
    kept = pd.read_parquet(wsi_pipeline.export(folder, tmp_path / "kept.parquet"))
    assert set(kept.slide_id) == {"ki67", "=twin"}
    stroma = pd.read_parquet(wsi_pipeline.export(folder, tmp_path / "stroma.pq", region="Stroma"))
    assert list(stroma.cell_id) == list(kept.query("region_class == 'Stroma'").cell_id)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a.geojson", {}, "is for one slide"),
        ("a.csv", {"box": (0, 0, 9, 9)}, "is for one slide"),
        ("a.csv", {"region": "Necrosis"}, "no slide that counts has a region"),
        ("slides.csv", {"overwrite": True}, "part of the results"),
    ],
)
def test_refusals(name, options, cause, results):
    with pytest.raises(UsageError, match=cause):
        wsi_pipeline.export(results, str(results.folder / name), **options)
