"""Grades, H-score, Allred score, the hot spot and cell bodies, against rendered truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from skimage import draw
from skimage.segmentation import expand_labels, find_boundaries

import wsi_pipeline
from tests.cases.scenes import MPP, marker_scene
from tests.classification.scenes import true_classes, write_scene
from tests.runs import assert_same_result
from wsi_pipeline.classification.grades import allred_score
from wsi_pipeline.measure.bodies import measure_bodies
from wsi_pipeline.measure.masks import Masks

HOTSPOT = (1150, 500, 470)
SMALL_SHARDS = {"execution.shard_px": 512, "execution.tile_px": 256}


@pytest.fixture(scope="module")
def ki67(tmp_path_factory):
    folder, scene = tmp_path_factory.mktemp("ki67"), marker_scene("nucleus", (1300, 1700), HOTSPOT)
    slide = write_scene(folder / "ki67.tif", scene)
    return scene, slide, wsi_pipeline.run(slide, folder / "results", stains="h-dab")


def test_the_h_score_is_the_true_one_and_follows_from_the_table(ki67):
    scene, _, results = ki67
    row, nuclei = results.slides.iloc[0], results["ki67"].nuclei()
    assert row.h_score == pytest.approx(100 * scene.classes.mean(), abs=10)
    grades = np.digitize(nuclei.dab_mean, np.float32([row.positive_threshold_od, 0.4, 0.6]))
    grades *= nuclei.dab_mean >= np.minimum(1.25 * nuclei.dab_background + 0.02, 0.6)
    np.testing.assert_array_equal(nuclei.dab_grade, grades)
    assert row.h_score == pytest.approx(100 * grades.mean(), rel=1e-5)
    assert row.dab_grade_2_nuclei == (grades == 2).sum()
    assert 1 / 3 < (grades > 0).mean() < 2 / 3
    assert row.allred_score == 4 + round(grades[grades > 0].mean())
    assert results["ki67"].summary.warnings == ()


def test_the_hot_spot_is_the_drawn_one_and_no_window_on_a_nucleus_is_much_hotter(ki67):
    *_, results = ki67
    row, nuclei = results.slides.iloc[0], results["ki67"].nuclei()
    centre, places = (row.hotspot_x_px, row.hotspot_y_px), nuclei[["x_px", "y_px"]].to_numpy()
    assert np.linalg.norm(np.subtract(centre, HOTSPOT[:2])) < 120
    inside = np.linalg.norm(places - centre, axis=1) * MPP <= row.hotspot_radius_um
    assert 500 <= inside.sum() <= 502
    assert row.hotspot_positive_fraction == pytest.approx(nuclei.positive[inside].mean(), abs=0.002)
    windows = nuclei.positive.to_numpy()[KDTree(places).query(places, 500)[1]]
    assert row.hotspot_positive_fraction > windows.mean(axis=1).max() - 0.02


def test_shards_change_no_score(ki67, tmp_path):
    _, slide, results = ki67
    again = wsi_pipeline.run(slide, tmp_path, stains="h-dab", settings=SMALL_SHARDS)
    assert_same_result(results["ki67"].folder, again["ki67"].folder)


@pytest.mark.parametrize(
    ("graded", "score"),
    [
        ((0, 0, 0), 0),
        ((2, 0, 0), 2),
        ((3, 0, 0), 3),
        ((0, 30, 0), 4),
        ((0, 31, 0), 5),
        ((0, 0, 100), 6),
        ((0, 0, 101), 7),
        ((150, 50, 0), 5),
        ((0, 100, 101), 8),
    ],
)
def test_allred_scores_change_at_a_hundredth_a_tenth_and_the_thirds(graded, score):
    assert allred_score(graded, 300) == score


@pytest.mark.parametrize("compartment", ["cytoplasm", "membrane"])
def test_dab_outside_nuclei_warns_and_is_scored_where_it_is_named(tmp_path, compartment):
    scene = marker_scene(compartment)
    slide = write_scene(tmp_path / "her2.tif", scene)
    first = wsi_pipeline.run(slide, tmp_path / "redone", stains="h-dab")["her2"]
    (warning,) = first.summary.warnings
    assert "DAB lies mostly outside the nuclei" in warning
    assert first.summary.nuclei == pytest.approx(len(scene.centres), rel=0.05)

    options = {"stains": "h-dab", "compartment": compartment}
    results = wsi_pipeline.run(slide, tmp_path / "redone", **options)
    nuclei = results["her2"].nuclei()
    assert results["her2"].summary.warnings == ()
    assert results.slides.h_score[0] == pytest.approx(100 * scene.classes.mean(), abs=10)
    truth = true_classes(scene, nuclei)
    assert (nuclei.positive == (truth > 0)).mean() > 0.93
    assert nuclei.membrane_completeness[truth > 0].median() > 0.9
    assert nuclei.membrane_completeness[truth == 0].median() < 0.1
    wsi_pipeline.run(slide, tmp_path / "fresh", settings=SMALL_SHARDS, **options)
    assert_same_result(tmp_path / "redone/her2", tmp_path / "fresh/her2")


def bodies_of(labels, depth, pixel_um=(0.5, 0.5)):
    ids = np.unique(labels[labels > 0])
    pixels = (np.argwhere(labels == one) for one in ids)
    boxes = np.array([[*own.min(axis=0), *own.max(axis=0) + 1] for own in pixels])
    masks = Masks.cut(labels, ids.astype(np.intp), boxes)
    return measure_bodies(masks, depth, pixel_um=pixel_um, body_um=5)


@given(st.integers(0, 1000), st.sampled_from([(0.5, 0.5), (0.25, 0.75)]))
def test_a_body_is_the_pixels_nearer_to_its_nucleus_than_to_any_other(seed, pixel_um):
    random, labels = np.random.default_rng(seed), np.zeros((50, 60), np.uint32)
    for label, centre in enumerate(random.uniform(5, 45, (5, 2)), 1):
        labels[draw.disk(centre, 4, shape=labels.shape)] = label
    depth = random.integers(0, 200, labels.shape, np.uint8)
    places = np.argwhere(labels == 0) * pixel_um
    trees = [KDTree(np.argwhere(labels == one) * pixel_um) for one in np.unique(labels)[1:]]
    distances = np.round([tree.query(places)[0] for tree in trees], 6)
    owners = np.where(distances.min(axis=0) <= 5, distances.argmin(axis=0), -1)
    expected = [depth[labels == 0][owners == at].mean() / 100 for at in range(len(trees))]
    np.testing.assert_allclose(bodies_of(labels, depth, pixel_um)["cytoplasm_od"], expected)


def test_half_a_membrane_is_half_complete():
    labels, depth = np.zeros((60, 60), np.uint32), np.zeros((60, 60), np.uint8)
    labels[draw.disk((29.5, 29.5), 7)] = 1
    depth[draw.disk((29.5, 29.5), 14)], depth[draw.disk((29.5, 29.5), 11)] = 80, 0
    depth[30:] = 0
    found = bodies_of(labels, depth)
    assert found["membrane_completeness"][0] == 0.5
    assert found["membrane_od"][0] == pytest.approx(0.4)


def ringed(centres, stained, reach_px):
    """Nuclei, and a membrane of 0.8 OD round each stained cell that also spills over its border."""
    labels = np.zeros((120, 140), np.uint32)
    for label, centre in enumerate(centres, 1):
        labels[draw.disk(centre, 6)] = label
    cells = expand_labels(labels, reach_px)
    rims = find_boundaries(cells * np.isin(cells, stained), mode="thick")
    return labels, np.uint8(80) * rims


def test_a_membrane_counts_for_the_cell_that_it_surrounds():
    found = bodies_of(*ringed([(60, 50), (60, 70), (60, 90), (43, 70)], [1, 3, 4], 8))
    assert found["membrane_od"][[0, 2, 3]].min() > 0.55
    assert found["membrane_od"][1] < 0.05


def test_a_closed_membrane_is_followed_beyond_the_body_and_an_open_one_is_not():
    labels, depth = ringed([(60, 70)], [1], 20)
    assert bodies_of(labels, depth)["membrane_od"][0] > 0.7
    depth[60:] = 0
    assert bodies_of(labels, depth)["membrane_od"][0] == 0
