"""The map stage, from rendered pixels to the tables, the outlines, the report and the tiles."""

import json
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import shapely
from scipy.spatial import KDTree

import wsi_pipeline
from tests.cases.tumours import TYPES, blob, carcinoma, render
from tests.classification.scenes import write_examples, write_scene
from tests.microarrays import write_map, write_microarray
from tests.runs import assert_same_result
from tests.spatial.sections import dice
from wsi_pipeline.cli.main import main
from wsi_pipeline.spatial.names import ALL_CELLS, NO_TYPES, NONE_DRAWN, ZONE_COLOURS, ZONES
from wsi_pipeline.store.detections import DetectionStore

SECTION = carcinoma(1000, tils_per_mm2=3000, nest_um=45)
MARGIN = {"map.margin_um": 150}
DRAWN = blob(1100, 1000, 500, waves=0.1)


def in_pixels(shape):
    return shapely.transform(shape, lambda xy: 2 * xy)


def features(file):
    return json.loads(file.read_text())["features"]


def examples(section):
    each = (section.centres[section.kinds == kind] for kind in range(len(TYPES)))
    chosen = (2 * own[:: len(own) // 60] for own in each)
    return list(zip(TYPES, map(shapely.MultiPoint, chosen), strict=True))


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A folder with the rendered carcinoma of patient p, whose results have taught types."""
    folder = tmp_path_factory.mktemp("tumour")
    write_scene(folder / "a.tif", render(SECTION))
    (folder / "study.csv").write_text("path,patient_id\na.tif,p\n")
    wsi_pipeline.run(folder / "study.csv", folder / "results", settings=MARGIN)
    marks = write_examples(folder / "examples.geojson", examples(SECTION))
    wsi_pipeline.classify(folder / "results", folder / "types.json", examples=marks)
    return folder


@pytest.fixture
def study(taught, tmp_path):
    return shutil.copytree(taught, tmp_path / "study")


def test_outline_tils_and_aggregates_are_the_rendered_ones(taught):
    row = pd.read_csv(taught / "results/slides.csv").iloc[0]
    assert (row.tumour_source, row.lymphoid_aggregates) == ("taught", 2)
    assert row.stromal_til_percent == pytest.approx(SECTION.til_percent, abs=5)
    outline = shapely.from_geojson((taught / "results/a/tumour.geojson").read_text())
    assert dice(outline, in_pixels(SECTION.tumour & SECTION.tissue)) > 0.9
    nuclei = pd.read_parquet(taught / "results/a/nuclei.parquet")
    found = features(taught / "results/a/aggregates.geojson")
    for feature, true in zip(found, SECTION.aggregates, strict=True):
        outline, said = shapely.geometry.shape(feature["geometry"]), feature["properties"]
        assert dice(outline, in_pixels(true)) > 0.8
        inside = shapely.contains_xy(outline, nuclei.x_px, nuclei.y_px)
        assert (inside == (nuclei["aggregate"] == said["name"])).all()
        assert said["measurements"]["nuclei"] == inside.sum()


@pytest.mark.parametrize("table", ["slide_zones", "patient_zones"])
def test_zones_add_up_to_the_table_of_nuclei(table, taught):
    results = wsi_pipeline.open_results(taught / "results")
    rows, nuclei = pd.read_csv(taught / f"results/{table}.csv"), results["a"].nuclei()
    counts = pd.crosstab(nuclei.zone, nuclei.cell_type).stack().to_dict()
    assert rows.set_index(["zone", "cell_type"]).nuclei.to_dict() == counts
    assert set(rows.tumour_source) == {"taught"}
    areas, slide = rows.groupby("zone").analysed_mm2.first(), results.slides.iloc[0]
    assert areas.sum() == pytest.approx(slide.analysed_mm2, rel=1e-5)
    assert areas.centre + areas.inner_margin == pytest.approx(slide.tumour_mm2, rel=1e-5)
    np.testing.assert_allclose(rows.nuclei_per_mm2, rows.nuclei / rows.analysed_mm2, rtol=1e-4)


def test_the_patients_features_hold_the_tils_zones_and_aggregates(taught):
    (row,) = pd.read_csv(taught / "results/features.csv").to_dict("records")
    (patient,) = pd.read_csv(taught / "results/patients.csv").itertuples()
    assert row["stromal_til_percent"] == patient.stromal_til_percent
    assert row["lymphoid_aggregates_per_mm2"] == pytest.approx(2 / patient.analysed_mm2, 0.01)
    assert row["tumour_stroma_fraction"] == pytest.approx(
        patient.tumour_stroma_mm2 / patient.tumour_mm2, 1e-5
    )
    zones = pd.read_csv(taught / "results/patient_zones.csv").query("cell_type == 'Lymphocyte'")
    densities = [row[f"lymphocyte_per_mm2_{zone}"] for zone in ZONES]
    assert densities == zones.nuclei_per_mm2.tolist()


def test_the_figure_draws_the_types_and_the_zones(taught):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    result = wsi_pipeline.open_results(taught / "results")["a"]
    *_, types, zones = result.plot().axes
    assert {text.get_text() for text in types.get_legend().get_texts()} == set(TYPES)
    assert "lymphoid aggregate" in [text.get_text() for text in zones.get_legend().get_texts()]
    picture, (_, right, bottom, _) = zones.images[-1].get_array(), zones.images[-1].get_extent()
    nuclei = result.nuclei(["x_px", "y_px", "zone"])
    rows, columns = nuclei.y_px / bottom * len(picture), nuclei.x_px / right * picture.shape[1]
    under = picture[rows.astype(int), columns.astype(int), :3]
    assert (under == [ZONE_COLOURS[zone] for zone in nuclei.zone]).all(axis=1).mean() > 0.9
    pyplot.close("all")


def test_neighbours_follow_the_taught_types(taught):
    nuclei = pd.read_parquet(taught / "results/a/nuclei.parquet")
    places = nuclei[["x_px", "y_px"]].to_numpy() / 2
    for family, name in zip(("inflammatory", "stromal", "epithelial"), TYPES, strict=True):
        is_own = (nuclei.cell_type == name).to_numpy()
        least, most = (
            KDTree(places[is_own]).query_ball_point(places, radius, return_length=True) - is_own
            for radius in (24.98, 25.02)
        )
        assert nuclei[f"{family}_neighbours"].between(least, most).all()


def test_small_shards_give_the_same_map_and_tiles(taught, tmp_path):
    settings = MARGIN | {"execution.shard_px": 512, "execution.tile_px": 512}
    own = taught / "types.json"
    wsi_pipeline.run(taught / "study.csv", tmp_path / "results", classifier=own, settings=settings)
    assert_same_result(tmp_path / "results/a", taught / "results/a")
    for name in ("tumour.geojson", "aggregates.geojson", "map.json"):
        assert len({(one / "results/a" / name).read_bytes() for one in (taught, tmp_path)}) == 1
    one, other = (
        wsi_pipeline.export(folder / "results", tmp_path / f"{at}.csv", tiles=70).read_bytes()
        for at, folder in enumerate((taught, tmp_path))
    )
    assert one == other


def test_a_drawn_tumour_overrules_the_types_until_it_is_taken_back(study, taught):
    marks = [("Tumor", DRAWN), ("Stroma", shapely.box(0, 0, 500, 500))]
    drawn = write_examples(study / "drawn.geojson", marks)
    results = wsi_pipeline.run(study / "study.csv", study / "results", tumour=drawn)
    assert list(results["a"].summary.seconds) == ["map", "tabulate"]
    assert results.slides.tumour_source[0] == "drawn"
    nuclei = results["a"].nuclei()
    points = shapely.points(nuclei[["x_px", "y_px"]])
    expected = shapely.distance(DRAWN.exterior, points) / 2
    expected[shapely.contains(DRAWN, points)] *= -1
    # The outline passes through the lumen, where it is no border.
    beyond = shapely.distance(in_pixels(shapely.Point(330, 500)), points) > 2 * abs(expected) + 300
    np.testing.assert_allclose(nuclei.distance_to_tumour_um[beyond], expected[beyond], atol=0.02)
    assert (nuclei.zone == np.take(ZONES, np.digitize(expected, [-150, 0, 150])))[beyond].all()

    wsi_pipeline.run(study / "study.csv", study / "results", tumour="none")
    assert_same_result(study / "results/a", taught / "results/a")


def test_the_written_outline_can_be_given_back_and_edits_to_it_are_not_lost(study, taught):
    file, before = study / "results/a/tumour.geojson", pd.read_csv(taught / "results/slides.csv")
    same = wsi_pipeline.run(study / "study.csv", study / "results", tumour=file).slides
    for name in ("tumour_mm2", "stromal_til_percent"):
        assert same[name][0] == pytest.approx(before[name][0], rel=1e-3)
    edited = write_examples(file, [("Tumor", DRAWN)]).read_bytes()
    wsi_pipeline.run(study / "study.csv", study / "results", settings={"map.margin_um": 80})
    assert [one.read_bytes() for one in file.parent.glob("tumour-edited-*")] == [edited]


@pytest.mark.parametrize("outline", [shapely.box(5, 5, 100, 1900), shapely.box(3e4, 0, 4e4, 900)])
def test_an_outline_that_misses_the_tissue_is_refused_and_nothing_is_lost(outline, study, capsys):
    drawn = write_examples(study / "astray.geojson", [("Tumor", outline)])
    table = (study / "results/a/nuclei.parquet").read_bytes()
    words = "run", study / "study.csv", "-o", study / "results", "--tumour", drawn
    assert main(list(map(str, words)))
    assert "astray.geojson: the tumour misses the tissue" in " ".join(
        "".join(capsys.readouterr()).split()
    )
    assert (study / "results/a/nuclei.parquet").read_bytes() == table


def test_the_report_names_the_source_and_plots_the_profile(taught, page):
    page.goto((taught / "results/a/report.html").as_uri())
    section = page.locator("#tumour")
    til = pd.read_csv(taught / "results/slides.csv").stromal_til_percent[0]
    assert "taught" in section.locator("figcaption").inner_text()
    assert f"{til:.1f}%" in section.inner_text()
    assert "Distance from the border" in section.locator("svg.plot").get_attribute("aria-label")
    assert "source: taught" in page.inner_text(".headline")

    page.goto((taught / "results/report.html").as_uri())
    shown = (page.inner_text(f'#slides [data-label^="{name}"]') for name in ("Tumour's", "Stromal"))
    assert list(shown) == ["taught", f"{til:.1f}%"]
    methods = page.inner_text("#methods")
    assert all(words in methods for words in ("tumour class", "150 µm", "TILs", "aggregates"))


def test_tiles_agree_with_pandas(taught, tmp_path):
    result = wsi_pipeline.open_results(taught / "results")["a"]
    tiles = pd.read_parquet(wsi_pipeline.export(result, tmp_path / "t.parquet", tiles=105))
    nuclei, store = result.nuclei(), DetectionStore(result.folder / "detections")
    found = store.nuclei(*store.shards())
    nuclei["feature"] = found.levels("features")[np.searchsorted(found.ids, nuclei.nucleus_id), 3]
    nuclei[["x_px", "y_px"]] = (nuclei[["x_px", "y_px"]] // 210 * 210).astype(int)
    tiles = tiles.set_index(["x_px", "y_px"])
    by_tile, tumour = (
        one.groupby(["x_px", "y_px"]) for one in (nuclei, nuclei.query("cell_type == 'Tumor'"))
    )
    assert tiles.nuclei[tiles.nuclei > 0].to_dict() == by_tile.size().to_dict()
    expected = {
        "tumor_share": tumour.size() / by_tile.size(),
        "tumor_area_um2_mean": tumour.area_um2.mean(),
        "eosin_ring_mean_mean": by_tile.eosin_ring_mean.mean(),
        "feature_03": by_tile.feature.mean(),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(tiles[name][values.dropna().index], values.dropna(), atol=1e-4)
    assert tiles.analysed_mm2.sum() == pytest.approx(result.summary.analysed_mm2)
    assert tiles.analysed_mm2.max() == pytest.approx(0.105**2)
    np.testing.assert_allclose(tiles.epithelium_mm2 + tiles.stroma_mm2, tiles.analysed_mm2)


def test_tiles_are_the_same_in_every_format_and_keep_to_a_box(taught, tmp_path):
    for name in ("t.csv", "t.h5ad"):
        words = "export", taught / "results", "-o", tmp_path / name, "--tiles", 200
        assert main(list(map(str, words))) == 0
    tiles = pd.read_csv(tmp_path / "t.csv")
    assert set(tiles.patient_id) == {"p"}
    with h5py.File(tmp_path / "t.h5ad") as file:
        names = list(file["var/_index"].asstr())
        np.testing.assert_allclose(file["X"], tiles[names], rtol=1e-6)
        np.testing.assert_array_equal(file["obsm/spatial"], tiles[["x_px", "y_px"]] / 2 + 100)
    box = 900, 900, 1500, 1300
    result = wsi_pipeline.open_results(taught / "results")["a"]
    part = pd.read_csv(wsi_pipeline.export(result, tmp_path / "p.csv", tiles=200, box=box))
    assert part.nuclei.sum() == len(result.nuclei(box=box))
    assert part.analysed_mm2.sum() == pytest.approx(0.3 * 0.2)
    for name, side in (("t.geojson", 100), ("small.csv", 0)):
        with pytest.raises(wsi_pipeline.UsageError, match="tiles"):
            wsi_pipeline.export(result, tmp_path / name, tiles=side)


def test_the_index_and_the_hot_spot_are_of_tumour_cells(tmp_path):
    """Three in ten tumour cells are positive, and nearly all cells of the aggregates."""
    lymphoid = shapely.contains_xy(shapely.union_all(SECTION.aggregates), *SECTION.centres.T)
    chances = np.where(lymphoid, 0.9, 0.3 * (SECTION.kinds == 2))
    positive = np.random.default_rng(0).random(len(chances)) < chances
    slide = write_scene(tmp_path / "ki67.tif", render(SECTION, positive))
    settings = {"score.hotspot_nuclei": 200}
    (study := tmp_path / "study.csv").write_text(f"path,patient_id,antibody\n{slide},p,Ki-67\n")
    plain = wsi_pipeline.run(study, tmp_path / "results", stains="h-dab", settings=settings)
    row = plain.slides.iloc[0]
    assert row.hotspot_positive_fraction > 0.8
    assert row[["tumour_source", "tumour_mm2", "tumour_positive_fraction"]].isna().all()
    assert row.tumour_reason == NO_TYPES
    assert plain["ki67"].nuclei(["zone", "distance_to_tumour_um"]).isna().all(axis=None)

    marks = write_examples(tmp_path / "examples.geojson", examples(SECTION))
    results = wsi_pipeline.classify(
        tmp_path / "results", tmp_path / "t.json", examples=marks
    ).results
    row = results.slides.iloc[0]
    assert row.tumour_positive_fraction == pytest.approx(
        positive[SECTION.kinds == 2].mean(), abs=0.02
    )
    assert row.hotspot_positive_fraction < 0.45
    wide, zones = (
        results.features.iloc[0],
        results.table("patient_zones").query("zone == 'outer_margin'"),
    )
    assert wide.ki67_tumour_positive_fraction == row.tumour_positive_fraction
    assert wide.ki67_positive_per_mm2_outer_margin == pytest.approx(
        zones.positive_per_mm2.sum(), 1e-5
    )
    assert in_pixels(SECTION.tumour).contains(shapely.Point(row.hotspot_x_px, row.hotspot_y_px))
    assert "dab" not in " ".join(json.loads((tmp_path / "t.json").read_text())["features"])


def test_each_core_is_mapped_alone(tmp_path):
    write_microarray(tmp_path / "array.tif")
    options = {"stains": "h-dab", "tma": write_map(tmp_path / "map.csv")}
    cores = wsi_pipeline.run(tmp_path / "array.tif", tmp_path / "results", **options).cores
    first = cores[cores.core_status == "ok"].iloc[0]
    outline = shapely.Point(first.core_x_px, first.core_y_px).buffer(100)
    drawn = write_examples(tmp_path / "drawn.geojson", [("Tumor", outline)])
    results = wsi_pipeline.run(
        tmp_path / "array.tif", tmp_path / "results", tumour=drawn, **options
    )
    cores, nuclei = results.cores.set_index("core"), results["array"].nuclei()
    assert (
        set(nuclei.core[nuclei.zone.notna()])
        == set(results.table("core_zones").core)
        == {first.core}
    )
    inside = nuclei[shapely.contains_xy(outline, nuclei.x_px, nuclei.y_px)]
    assert cores.tumour_positive_fraction[first.core] == pytest.approx(
        inside.positive.mean(), abs=1e-5
    )
    assert ALL_CELLS in cores.tumour_reason[first.core]
    others = cores.drop(first.core).query("core_status == 'ok'")
    assert others.tumour_mm2.isna().all() and set(others.tumour_reason) == {NONE_DRAWN}

    tiles = pd.read_csv(wsi_pipeline.export(results, tmp_path / "tiles.csv", tiles=600))
    sums = tiles.groupby("core")[["nuclei", "analysed_mm2"]].sum()
    np.testing.assert_allclose(sums, cores.loc[sums.index, sums.columns], rtol=0.01)
    assert tiles.groupby("core").patient_id.first().equals(cores.patient_id[sums.index])
