"""Built-in cell types and the user's own, from examples to tables, reports and exports."""

import json
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import shapely

import wsi_pipeline
from tests.cases.scenes import tumour_scene
from tests.classification.scenes import true_classes, write_examples, write_scene
from tests.runs import assert_same_result, sabotage, snapshot
from wsi_pipeline.classification.classifier import Classifier
from wsi_pipeline.classification.learn import Examples, learn
from wsi_pipeline.cli.main import main

SCENES = {name: tumour_scene(seed=seed) for seed, name in enumerate("abc")}
CLASSES = ["Lymphocyte", "Stroma", "Tumor"]


def points(scene, each=20):
    return [
        (name, shapely.MultiPoint(scene.centres[scene.classes == name][:each])) for name in CLASSES
    ]


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    """Three slides of one patient, with a region. Two have examples."""
    folder = tmp_path_factory.mktemp("types")
    for name, scene in SCENES.items():
        write_scene(folder / f"slides/{name}.tif", scene)
    for name in "ab":
        write_examples(folder / f"examples/{name}.geojson", points(SCENES[name]))
    write_examples(folder / "drawn.geojson", [("Front", shapely.box(0, 0, 640, 600))])
    rows = "".join(f"slides/{name}.tif,p1,drawn.geojson\n" for name in SCENES)
    (folder / "study.csv").write_text(f"path,patient_id,regions\n{rows}")
    wsi_pipeline.run(folder / "study.csv", folder / "results")
    return folder


@pytest.fixture(scope="module")
def classified(analysed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classified")
    shutil.copytree(analysed / "results", folder / "results")
    examples = analysed / "examples"
    return folder, wsi_pipeline.classify(folder / "results", folder / "own.json", examples=examples)


@pytest.fixture
def results(analysed, tmp_path):
    return shutil.copytree(analysed / "results", tmp_path / "results")


def test_classes_learnt_on_two_slides_are_right_on_a_third(classified):
    _, (results, examples, confusion) = classified
    nuclei = results["c"].nuclei()
    assert (nuclei.cell_type == true_classes(SCENES["c"], nuclei)).mean() > 0.95
    assert sorted(examples) == CLASSES
    assert {name: sum(row.values()) for name, row in confusion.table.items()} == examples
    assert confusion.balanced_accuracy > 0.9


def test_tables_by_type_agree_with_pandas(classified):
    folder, (results, *_) = classified
    nuclei = results.nuclei().compute()
    whole = nuclei[~nuclei.touches_edge].groupby("cell_type", observed=True).area_um2
    for table in ("patient_types", "patient_class_types"):
        rows = pd.read_csv(folder / f"results/{table}.csv", index_col="cell_type")
        assert rows.nuclei.to_dict() == nuclei.cell_type.value_counts().to_dict()
        np.testing.assert_allclose(rows.share_of_nuclei, rows.nuclei / len(nuclei), rtol=1e-5)
        np.testing.assert_allclose(rows.area_um2_mean, whole.mean()[rows.index], rtol=1e-5)
    counts = nuclei.groupby(["slide_id", "cell_type"], observed=True).size().to_dict()
    for table in ("slides", "regions"):
        rows = results.by_type(table).set_index(["slide_id", "cell_type"])
        assert rows.nuclei.to_dict() == counts


def test_the_lymphocytes_lie_in_the_stroma(classified):
    _, (results, *_) = classified
    row = results.slides.iloc[0]
    assert row.epithelium_mm2 + row.stroma_mm2 == pytest.approx(row.analysed_mm2, rel=0.02)
    assert row.inflammatory_per_mm2_stroma > 3 * row.inflammatory_per_mm2_epithelium
    tissues, nuclei = results["a"].tissue_types(), results["a"].nuclei()
    tumour = nuclei[nuclei.cell_type == "Tumor"][["y_px", "x_px"]].to_numpy()
    assert (tissues.values[*(tumour // tissues.square_px).astype(int).T] == 1).mean() > 0.9


def test_types_reach_the_exports_and_the_report(classified, tmp_path, page):
    folder, (results, *_) = classified
    types = results["a"].nuclei().cell_type.tolist()
    for name in ("a.geojson", "a.h5ad"):
        wsi_pipeline.export(folder / "results/a", tmp_path / name)
    features = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert [one["properties"]["classification"]["name"] for one in features] == types
    with h5py.File(tmp_path / "a.h5ad") as file:
        column = file["obs/cell_type"]
        assert list(column["categories"].asstr()[:][column["codes"][:]]) == types
    page.goto((folder / "results/a/report.html").as_uri())
    assert str(types.count("Tumor")) in page.locator("#types tr", has_text="Tumor").inner_text()


def test_a_saved_classifier_gives_the_same_in_a_fresh_run_of_small_shards(
    analysed, classified, tmp_path
):
    settings = {"execution.shard_px": 512, "execution.tile_px": 256}
    own = classified[0] / "own.json"
    wsi_pipeline.run(analysed / "study.csv", tmp_path, classifier=own, settings=settings)
    assert_same_result(tmp_path / "c", classified[0] / "results/c")


def test_the_folder_remembers_its_classifier_until_told_none(analysed, classified, results):
    assert main(["classify", str(results), "--classifier", str(classified[0] / "own.json")]) == 0
    again = wsi_pipeline.run(analysed / "study.csv", results)
    assert sorted(again["a"].summary.cell_types) == CLASSES
    wsi_pipeline.classify(results, classifier="none")
    assert_same_result(results / "a", analysed / "results/a")
    assert "colon" in (results / "a/report.html").read_text()


def test_a_run_killed_while_classifying_goes_on_to_the_same(analysed, classified, results):
    words = analysed / "study.csv", results, "--classifier", classified[0] / "own.json"
    assert sabotage("SIGKILL", "pipeline.stages.describe.write_table", 1, *words).returncode
    wsi_pipeline.run(analysed / "study.csv", results)
    assert_same_result(results / "a", classified[0] / "results/a")


def test_neighbours_by_type_are_those_within_25_um(analysed):
    nuclei = wsi_pipeline.analyse_image(analysed / "slides/a.tif").nuclei.to_pandas()
    places = nuclei[["x_px", "y_px"]].to_numpy() * 0.5
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    for kind in ("epithelial", "inflammatory", "stromal"):
        own = distances[:, nuclei.cell_type == kind]
        least, most = (((own > 0) & (own <= radius)).sum(axis=1) for radius in (24.98, 25.02))
        assert nuclei[f"{kind}_neighbours"].between(least, most).all()
    assert nuclei.inflammatory_neighbours.any()


def test_painted_areas_teach_sgms_and_its_classifier_is_refused_for_the_network(
    analysed, results, tmp_path, capsys
):
    scene, own = SCENES["a"], tmp_path / "own.json"
    areas = [(name, marks.buffer(5)) for name, marks in points(scene, 25)]
    examples = write_examples(tmp_path / "painted.geojson", areas)
    wsi_pipeline.run(analysed / "slides/a.tif", tmp_path / "sgms", detector="sgms")
    words = ["classify", tmp_path / "sgms", "--examples", examples, "-o", own]
    assert main(list(map(str, words))) == 0
    assert "No accuracy can be given" in capsys.readouterr().out
    nuclei = wsi_pipeline.open_results(tmp_path / "sgms/a").nuclei()
    assert (nuclei.cell_type == true_classes(scene, nuclei)).mean() > 0.9

    before = snapshot(results)
    with pytest.raises(wsi_pipeline.UsageError, match="made for the features of sgms"):
        wsi_pipeline.classify(results, classifier=own)
    assert snapshot(results) == before


def test_a_rare_class_is_named_and_a_name_stays_text(results, tmp_path, caplog, page):
    (_, few), (_, stroma), (_, tumour) = points(SCENES["a"], 25)
    name = "=<script>alert(1)</script>"
    marks = [("Mitosis", few.geoms[0]), ("stroma", stroma), (name, tumour)]
    examples = write_examples(tmp_path / "a.geojson", marks)
    found = wsi_pipeline.classify(results, tmp_path / "own.json", examples=examples)
    assert "'Mitosis' has too few examples (1)" in caplog.text
    assert set(found.examples) == {"stroma", name}
    assert f"'{name}" in (results / "slide_types.csv").read_text()
    for report in ("a/report.html", "report.html"):
        page.goto((results / report).as_uri())
        assert name in page.inner_text("body")


@pytest.mark.parametrize(
    ("marks", "cause"),
    [
        (points(SCENES["a"])[:1], "1 classes"),
        ([("Tumor", shapely.Point(5000, 5000))], "none of its examples is on a nucleus"),
    ],
)
def test_examples_that_cannot_teach_change_nothing(results, tmp_path, marks, cause):
    before, examples = snapshot(results), write_examples(tmp_path / "a.geojson", marks)
    with pytest.raises(wsi_pipeline.UsageError, match=cause):
        wsi_pipeline.classify(results, tmp_path / "own.json", examples=examples)
    assert snapshot(results) == before


def test_no_other_file_is_replaced_by_a_classifier(analysed, results):
    with pytest.raises(wsi_pipeline.UsageError, match="is no classifier"):
        wsi_pipeline.classify(
            results, results / "a/summary.json", examples=analysed / "examples", overwrite=True
        )


def test_a_nucleus_unlike_all_examples_gets_a_low_probability():
    random, classes = np.random.default_rng(0), np.repeat(["small", "large"], 100)
    features = {name: random.normal(3 * (classes == "large")) for name in "uvw"}
    learnt = learn(Examples(features, classes, classes), detector="", stains=())
    classifier = Classifier.model_validate_json(learnt.model_dump_json())
    usual, odd = classifier.probabilities(dict.fromkeys("uvw", np.array([3.0, 30.0]))).max(axis=0)
    assert usual > 0.7
    assert odd < 0.05


def test_evaluate_scores_types_where_the_truth_has_them(shared_data, capsys):
    assert main(["evaluate", str(shared_data / "nuclei/nucls_sample"), "--json"]) == 0
    types = json.loads(capsys.readouterr().out)["types"]
    recalls = [row[name] / sum(row.values()) for name, row in types["confusion"].items()]
    assert len(recalls) == 3
    assert types["balanced_accuracy"] == pytest.approx(np.mean(recalls))
    assert types["balanced_accuracy"] > 0.68
