import gzip
import json
import shutil

import geopandas
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
import tifffile

from tests.sample_results import REGIONS, SCRIPT, sample_results
from wsi_pipeline import SlideResult, UsageError, export
from wsi_pipeline.cli.main import main

BOX = (401, 333.5, 1300, 905)


@pytest.fixture
def results(tmp_path_factory):
    return sample_results(tmp_path_factory)


@pytest.fixture
def table(results):
    return geopandas.read_parquet(results / "ki67" / "nuclei.parquet")


def features_of(path):
    return json.loads(path.read_bytes())["features"]


def test_geojson_has_every_nucleus_as_a_qupath_detection(results, table, tmp_path):
    features = features_of(export(results / "ki67", tmp_path / "a.geojson"))
    outlines = [shapely.geometry.shape(feature["geometry"]) for feature in features]
    assert shapely.is_valid(outlines).all()
    assert shapely.equals_exact(outlines, table.geometry.values, 0.008).all()
    properties = pd.json_normalize([feature["properties"] for feature in features])
    assert set(properties.objectType) == {"detection"}
    assert list(properties.name) == list(map(str, table.nucleus_id))
    assert list(properties["classification.name"] == "Positive") == list(table.positive)
    assert set(properties["classification.color"].map(len)) == {3}
    assert list(properties["metadata.region"]) == list(table.region)
    for name in ("area_um2", "orientation_deg", "dab_ring_mean"):
        assert np.allclose(properties[f"measurements.{name}"], table[name], rtol=0, atol=1e-4)


def test_geojson_leaves_out_null_measurements(results, tmp_path):
    folder = shutil.copytree(results / "plain", tmp_path / "plain")
    nuclei = pq.read_table(folder / "nuclei.parquet").slice(0, 2)
    column = nuclei.schema.get_field_index("eosin_ring_mean")
    nuclei = nuclei.set_column(column, "eosin_ring_mean", pa.array([None, 0.5], pa.float32()))
    pq.write_table(nuclei, folder / "nuclei.parquet")
    first, second = features_of(export(folder, tmp_path / "a.geojson"))
    assert "eosin_ring_mean" not in first["properties"]["measurements"]
    assert second["properties"]["measurements"]["eosin_ring_mean"] == 0.5


@pytest.mark.parametrize(("origin", "shift"), [("bounds", (30, 20)), ("canvas", (0, 0))])
def test_geojson_counts_from_qupaths_origin(results, table, tmp_path, origin, shift):
    summary = SlideResult(results / "ki67").summary.model_copy(deep=True)
    summary.slide.update(format="mirax", bounds=[20, 30, 1200, 1800])
    summary.settings["slide"]["geojson_origin"] = origin
    first = features_of(export(SlideResult(results / "ki67", summary), tmp_path / "a.json"))[0]
    expected = np.subtract(table.geometry[0].exterior.coords, shift)
    assert np.allclose(first["geometry"]["coordinates"][0], expected, atol=0.006)


def test_csv_holds_the_table_and_no_formula(results, table, tmp_path):
    read = pd.read_csv(export(results / "ki67", tmp_path / "a.csv.gz"))
    expected = pd.DataFrame(table.drop(columns="geometry"))
    assert {"=1+1", SCRIPT} < set(expected.region)
    expected["region"] = expected.region.replace("=1+1", "'=1+1")
    pd.testing.assert_frame_equal(read, expected, check_dtype=False)


@pytest.mark.parametrize("region", [None, "left", "Tumour"])
@pytest.mark.parametrize("box", [None, BOX])
def test_boxes_regions_and_classes_select_by_centroid(results, table, tmp_path, region, box):
    area = shapely.union_all([one for key, one in REGIONS.items() if region in (None, *key)])
    area = area if box is None else area & shapely.box(*box)
    expected = table.nucleus_id[shapely.contains_xy(area, table.x_px, table.y_px)]
    read = pd.read_csv(export(results / "ki67", tmp_path / "a.csv", region=region, box=box))
    assert len(read) > 10
    assert list(read.nucleus_id) == list(expected)


def test_h5ad_rows_match_the_table(results, table, tmp_path):
    with h5py.File(export(results / "ki67", tmp_path / "a.h5ad")) as file:
        names = list(file["var/_index"].asstr())
        assert {"area_um2", "dab_mean"} < set(names)
        assert np.array_equal(file["X"], table[names], equal_nan=True)
        assert np.array_equal(file["obsm/spatial"], table[["x_px", "y_px"]])
        region = file["obs/region"]
        assert list(region["categories"].asstr()[:][region["codes"][:]]) == list(table.region)
        picture = file["uns/spatial/ki67"]
        scale = picture["scalefactors/tissue_hires_scalef"][()]
        assert picture["images/hires"].shape[:2] == pytest.approx(
            (1290 * scale, 1810 * scale), 0.01
        )


@pytest.mark.parametrize("slide", ["ki67", "blank"])
def test_anndata_opens_the_h5ad(results, tmp_path, slide):
    anndata = pytest.importorskip("anndata")
    table = pd.read_parquet(results / slide / "nuclei.parquet")
    data = anndata.read_h5ad(export(results / slide, tmp_path / "a.h5ad"))
    assert list(data.obs_names) == list(map(str, table.nucleus_id))
    assert np.array_equal(data.to_df().area_um2, table.area_um2)
    assert list(data.obs.slide_id.cat.categories) == list(data.uns["spatial"]) == [slide]


@pytest.mark.parametrize(("box", "part"), [(None, np.s_[:]), (BOX, np.s_[:, 179:488, 185:600])])
def test_ome_tiff_holds_the_stored_depths(results, tmp_path, box, part):
    with tifffile.TiffFile(export(results / "plain", tmp_path / "a.ome.tif", box=box)) as tiff:
        stored = SlideResult(results / "plain").depths()[part].compute()
        assert np.array_equal(tiff.asarray(), stored)
        image = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
    pixels = image["Pixels"]
    assert ("x = 400.8333333, y = 332.4285714" if box else "x = 0, y = 0") in image["Description"]
    assert (pixels["PhysicalSizeY"], pixels["PhysicalSizeX"]) == pytest.approx(
        (0.27 * 13 / 7, 0.23 * 13 / 6)
    )
    assert [channel["Name"] for channel in pixels["Channel"]] == ["hematoxylin", "eosin"]


def test_a_blank_slide_exports_empty_tables_and_no_maps(results, tmp_path):
    packed = export(results / "blank", tmp_path / "a.geojson.gz").read_bytes()
    assert json.loads(gzip.decompress(packed))["features"] == []
    read = pd.read_csv(export(results / "blank", tmp_path / "a.csv"))
    assert len(read) == 0
    assert "area_um2" in read
    with pytest.raises(UsageError, match="no tissue"):
        export(results / "blank", tmp_path / "a.ome.tif")


@pytest.mark.parametrize(
    ("slide", "words", "message"),
    [
        ("nothing", [], "holds no results"),
        ("broken", [], "it failed"),
        ("plain", ["--format", "h5ad"], "is named as csv"),
        ("plain", ["--region", "left"], "without regions"),
        ("ki67", ["--region", "Tumor"], "Try 'Tumour'"),
        ("ki67", ["--box", "500", "500", "100", "100"], "not a width and height"),
        ("ki67", ["--box", "5000", "0", "6000", "100"], "misses the slide"),
        ("ki67", ["--box", "0", "0", "50", "50", "--region", "Stroma"], "misses the region"),
    ],
)
def test_wrong_calls_get_one_line_and_no_file(results, tmp_path, capsys, slide, words, message):
    assert main(["export", str(results / slide), "-o", str(tmp_path / "a.csv"), *words]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_a_file_is_replaced_only_on_request_and_by_a_whole_one(results, tmp_path):
    target = tmp_path / "out" / "a.ome.tif"
    target.parent.mkdir()
    target.write_text("mine")
    with pytest.raises(UsageError, match="--overwrite"):
        export(results / "plain", target)
    tables_only = shutil.copytree(
        results / "plain", tmp_path / "plain", ignore=shutil.ignore_patterns("*.zarr")
    )
    with pytest.raises(UsageError, match=r"output\.images"):
        export(tables_only, target, overwrite=True)
    assert [path.read_text() for path in target.parent.iterdir()] == ["mine"]
    assert main(["export", str(results / "plain"), "-o", str(target), "--overwrite"]) == 0
    assert tifffile.imread(target).shape == (2, 694, 835)
