"""What a run writes, judged by other people's readers and by the truth of a rendered slide."""

import json

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
import zarr
from ome_zarr.io import parse_url
from ome_zarr.reader import Reader
from ome_zarr_models import open_ome_zarr
from ome_zarr_models.v05 import Image
from scipy.spatial import KDTree
from skimage.measure import block_reduce, regionprops

import wsi_pipeline
from wsi_pipeline.nuclei.detector import features_of
from wsi_pipeline.pipeline.detectors import choose_detector
from wsi_pipeline.pipeline.plan import stamp_stages
from wsi_pipeline.synthetic.render import render_image, write_slide
from wsi_pipeline.synthetic.specimen import DAB, HEMATOXYLIN, Specimen

SPECIMEN = Specimen(shape=(1100, 4302), mpp=0.25, tissue_share=0.5)


@pytest.fixture(scope="module")
def truth():
    return render_image(SPECIMEN)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("outputs")
    write_slide(root / "a[1].tiff", SPECIMEN)
    wsi_pipeline.run(root / "a[1].tiff", root / "results", settings={"execution.shard_px": 1024})
    return root / "results" / "a[1]"


@pytest.fixture(scope="module")
def result(folder):
    return wsi_pipeline.open_results(folder)


def test_store_is_valid_ome_zarr_and_opens_in_the_reference_reader(folder):
    store = folder / "stains.ome.zarr"
    assert isinstance(open_ome_zarr(zarr.open_group(store, mode="r")), Image)
    nodes = [node for node in Reader(parse_url(store))() if node.data]
    assert [node.data[0].shape for node in nodes] == [(2, 550, 2151)] + 3 * [(550, 2151)]
    assert {len(node.data) for node in nodes} == {4}
    assert nodes[0].metadata["channel_names"] == ["hematoxylin", "eosin"]


def test_table_is_geoparquet_in_level_0_pixels(folder, truth):
    table = geopandas.read_parquet(folder / "nuclei.parquet")
    assert table.crs is None
    assert table.is_valid.all()
    assert np.allclose(table.area * 0.25**2, table.area_um2, rtol=0.15)
    true = np.stack([truth.nuclei.x_px, truth.nuclei.y_px], axis=1)
    found = table[["x_px", "y_px"]].to_numpy()
    distance, nearest = KDTree(true).query(found)
    assert len(table) == pytest.approx(len(true), rel=0.08)
    assert np.mean(distance < 4) > 0.9
    assert np.abs(np.median(found - true[nearest], axis=0)).max() < 0.2


def test_ids_of_labels_and_table_match_one_to_one(folder, result):
    table = pd.read_parquet(folder / "nuclei.parquet").set_index("nucleus_id").sort_index()
    labels = result.labels().compute()
    ids, areas = np.unique(labels[labels > 0], return_counts=True)
    assert ids.tolist() == table.index.tolist()
    assert np.allclose(shapely.area(shapely.from_wkb(table.geometry)) * 0.25**2, table.area_um2)
    assert np.allclose(areas * 0.25, table.area_um2, atol=2)  # Outlines run between pixels.
    rows, columns = np.nonzero(labels)
    outlines = shapely.from_wkb(table.geometry.to_numpy())[ids.searchsorted(labels[rows, columns])]
    assert shapely.intersects_xy(outlines, 2 * columns + 1, 2 * rows + 1).all()


def test_dense_crops_give_back_ids(result):
    dense, ids = result.read_labels((100, 900, 400, 1300))
    assert len(regionprops(dense)) == dense.max() == len(ids) - 1 > 10
    assert np.array_equal(ids[dense], result.labels()[100:400, 900:1300].compute())


def test_depths_are_optical_density(result, truth):
    true = block_reduce(truth.depths, (1, 2, 2), np.mean)
    tissue = result.tissue().compute() > 0
    assert np.abs(result.depths().compute() - true)[:, tissue].mean() < 0.03


def test_every_level_halves_the_one_below(result):
    for level in (1, 2, 3):
        for layer in (result.labels, result.tissue):
            assert np.array_equal(layer(level).compute(), layer(level - 1).compute()[::2, ::2])
        means = block_reduce(result.depths(level - 1).compute(), (1, 2, 2), np.nanmean, cval=np.nan)
        assert np.abs(result.depths(level).compute() - means).max() < 0.0051


def test_summary_has_the_fixed_keys_and_repeats_the_run(folder, result, truth):
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["format_version"], summary["run_status"], summary["reason"]) == (3, "ok", None)
    assert summary["nuclei"] == len(result.nuclei())
    assert summary["analysed_mm2"] == pytest.approx(truth.tissue.sum() * 0.25**2 / 1e6, rel=0.1)
    assert summary["analysed_mm2"] == pytest.approx(result.tissue().sum().compute() * 0.25 / 1e6)
    for stain, true in zip(summary["stains"], SPECIMEN.unit_vectors, strict=True):
        assert np.dot(stain["vector"], true) > np.cos(np.radians(4))
    repeated = wsi_pipeline.load_settings(overrides=summary["settings"])
    stamps = stamp_stages(repeated, features_of(choose_detector(None, repeated)))
    assert stamps["tabulate"].digest == summary["settings_digest"]
    assert str(folder.parents[1]) not in json.dumps(summary)


def test_box_selects_by_centroid(result):
    everything, inside = result.nuclei(), result.nuclei(["x_px"], box=(1500, 200, 2500, 800))
    expected = everything.x_px.between(1500, 2500, "left") & everything.y_px.between(
        200, 800, "left"
    )
    assert inside.x_px.tolist() == everything.x_px[expected].tolist() != []


def test_tables_only_then_images(slide, undisturbed, tmp_path):
    result = wsi_pipeline.run(slide, tmp_path, settings={"output.images": False})["section"]
    table = (tmp_path / "section/nuclei.parquet").read_bytes()
    assert table == (undisturbed / "nuclei.parquet").read_bytes()
    assert not (tmp_path / "section/stains.ome.zarr").exists()
    with pytest.raises(wsi_pipeline.UsageError, match=r"output\.images"):
        result.labels()
    result = wsi_pipeline.run(slide, tmp_path, settings={"output.images": True})["section"]
    assert result.labels().any().compute()


def test_blank_slide_is_a_result(tmp_path):
    write_slide(tmp_path / "blank.tiff", Specimen(shape=(600, 700), tissue_share=0))
    result = wsi_pipeline.run(tmp_path / "blank.tiff", tmp_path / "results")["blank"]
    assert (result.summary.run_status, result.summary.nuclei) == ("no_tissue", 0)
    assert result.summary.stains == ()
    assert result.nuclei().empty
    assert "hematoxylin_mean" in result.nuclei()


def test_dab_positive_nuclei_are_flagged(tmp_path):
    specimen = Specimen(shape=(700, 700), vectors=(HEMATOXYLIN, DAB), positive_share=0.3)
    true = write_slide(tmp_path / "ki67.tiff", specimen)
    nuclei = wsi_pipeline.run(tmp_path / "ki67.tiff", tmp_path, stains="h-dab")["ki67"].nuclei()
    assert nuclei.positive.mean() == pytest.approx(true.positive.mean(), abs=0.05)


def test_regions_keep_their_nuclei_unchanged(slide, undisturbed, tmp_path):
    outline = shapely.Point(600, 450).buffer(250).difference(shapely.box(550, 400, 650, 500))
    feature = {"type": "Feature", "geometry": outline.__geo_interface__}
    feature["properties"] = {"name": "A", "classification": {"name": "Tumor"}}
    (tmp_path / "drawn.geojson").write_text(json.dumps(feature))
    result = wsi_pipeline.run(
        slide, tmp_path, regions=tmp_path / "drawn.geojson", settings={"execution.shard_px": 512}
    )["section"]
    whole = pd.read_parquet(undisturbed / "nuclei.parquet")
    expected = whole[shapely.contains_xy(outline, whole.x_px, whole.y_px)].reset_index(drop=True)
    found = result.nuclei().sort_values("nucleus_id", ignore_index=True)
    own = whole.columns.drop(["distance_to_tumour_um", "zone", "tissue_type", "aggregate"])
    pd.testing.assert_frame_equal(found[own], expected[own])
    assert set(zip(found.region, found.region_class, strict=True)) == {("A", "Tumor")}
    assert np.unique(result.labels().compute())[1:].tolist() == found.nucleus_id.tolist()
    assert result.summary.analysed_mm2 == pytest.approx(outline.area * 0.25 / 1e6, rel=0.01)
