"""Files of drawn tumours, the names of classes, and what they do to whole results."""

import numpy as np
import pandas as pd
import pytest
import shapely

import wsi_pipeline
from tests.cases.scenes import tumour_scene
from tests.classification.scenes import write_examples, write_scene
from wsi_pipeline.classification.cell_types import family_of, neighbour_groups
from wsi_pipeline.classification.learn import Examples, learn
from wsi_pipeline.regions.class_names import is_tumour
from wsi_pipeline.regions.tumour import read_tumour
from wsi_pipeline.slide.slide import open_slide

BOX, OTHER = shapely.box(100, 100, 300, 300), shapely.box(400, 100, 500, 200)
LINE = shapely.LineString([(350, 0), (350, 600)])


@pytest.fixture(scope="module")
def info(slide):
    with open_slide(slide) as opened:
        return opened.info


@pytest.mark.parametrize(
    "name",
    [
        "Tumor",
        "tumour cells",
        "Invasive_carcinoma",
        "Tumor: Positive",
        "dysplastic/malignant epithelial",
    ],
)
def test_names_of_tumour(name):
    assert is_tumour(name) and family_of(name) == "epithelial"


@pytest.mark.parametrize(
    "name",
    [
        "Non-tumor",
        "non tumour",
        "Tumor stroma",
        "Tumour-infiltrating lymphocytes",
        "Carcinoma in situ",
    ],
)
def test_names_that_only_mention_tumour(name):
    assert not is_tumour(name)


def test_a_class_has_its_own_neighbours_unless_it_is_its_familys_only_one():
    assert neighbour_groups(["Tumor", "Normal epithelium", "Lymphocyte", "CD8+"]) == {
        "epithelial": ["Tumor", "Normal epithelium"],
        "inflammatory": ["Lymphocyte"],
        "tumor": ["Tumor"],
        "normal_epithelium": ["Normal epithelium"],
        "cd8_pos": ["CD8+"],
    }


@pytest.mark.parametrize(
    ("marks", "area", "front"),
    [
        ([("Tumor", BOX), ("Fat", OTHER), ("", LINE)], BOX, None),
        ([("", BOX), ("Lesion", OTHER)], BOX | OTHER, None),
        ([("", BOX), ("Necrosis", OTHER), ("Invasive front", LINE)], BOX, LINE),
        ([("", LINE)], None, LINE),
        ([], None, None),
    ],
)
def test_which_shapes_are_the_tumour(marks, area, front, info, tmp_path):
    tumour = read_tumour(write_examples(tmp_path / "drawn.geojson", marks), info)
    for found, expected in ((tumour.area, area), (tumour.front, front)):
        assert found.equals(expected) if expected else found.is_empty


def test_a_file_of_other_tissues_is_refused(info, tmp_path):
    with pytest.raises(wsi_pipeline.SlideError, match="areas of Stroma, but none of tumour"):
        read_tumour(write_examples(tmp_path / "drawn.geojson", [("Stroma", BOX)]), info)


def test_a_border_beyond_the_regions_still_counts(slide, tmp_path):
    regions = write_examples(tmp_path / "roi.geojson", [("ROI", shapely.box(200, 400, 250, 500))])
    drawn = shapely.box(-500, -500, 1000, 1500)
    tumour = write_examples(tmp_path / "drawn.geojson", [("Tumor", drawn)])
    results = wsi_pipeline.run(slide, tmp_path / "results", regions=regions, tumour=tumour)
    nuclei = results["section"].nuclei()
    np.testing.assert_allclose(nuclei.distance_to_tumour_um, (nuclei.x_px - 1000) / 2, atol=0.02)
    assert len(nuclei) and results.regions.tumour_mm2[0] == results.regions.analysed_mm2[0]


def test_a_patients_slides_pool_only_with_the_same_source(tmp_path):
    for seed, name in enumerate("abc"):
        write_scene(tmp_path / f"{name}.tif", tumour_scene((400, 400), seed))
    write_examples(tmp_path / "drawn.geojson", [("Tumor", BOX)])
    rows = "a.tif,p,drawn.geojson\nb.tif,p,drawn.geojson\nc.tif,p,\n"
    (tmp_path / "study.csv").write_text(f"path,patient_id,tumour\n{rows}")
    patients = wsi_pipeline.run(tmp_path / "study.csv", tmp_path / "results").patients
    assert patients.slides_pooled.tolist() == [2, 1]
    assert (patients.tumour_source[0], patients.tumour_mm2[0]) == (
        "drawn",
        pytest.approx(0.02, rel=0.03),
    )
    zones = pd.read_csv(tmp_path / "results/patient_zones.csv").query("tumour_source == 'drawn'")
    assert zones.nuclei.sum() == patients.nuclei[0]


def test_a_taught_class_keeps_positive_and_negative_cells_alike():
    """Only tumour cells are ever positive, and a feature of the network shows the chromogen."""
    random, is_tumour = np.random.default_rng(0), np.arange(4000) % 2 == 0
    dab = np.where(is_tumour & (random.random(4000) < 0.5), 0.6, 0.02)
    features = {"dab_mean": dab, "dab_std": dab / 5, "dab_ring_mean": dab / 3}
    features |= {"area_um2": random.normal(2 * is_tumour), "features_0": random.normal(5 * dab)}
    examples = Examples(features, np.where(is_tumour, "Tumour", "Other"), np.zeros(4000, str))

    def gap(chromogens):
        classifier = learn(examples._replace(chromogens=chromogens), detector="", stains=())
        kept = classifier.probabilities(features).argmax(axis=0)
        assert kept[is_tumour].mean() > 0.8
        return kept[dab > 0.5].mean() - kept[is_tumour & (dab < 0.5)].mean()

    assert abs(gap(("dab",))) < 0.04 < 0.15 < gap(())
