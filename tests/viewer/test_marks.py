"""Examples, exclusions and the tumour are saved as they were meant, and can be taken back."""

import numpy as np
import pytest
import shapely
from scipy.spatial import KDTree

import wsi_pipeline
from tests.classification.scenes import write_examples
from tests.viewer.study import ODD, SCENES, centres_of, saved, table, verdicts


def test_a_new_example_replaces_the_old_and_learn_can_be_taken_back(user, results):
    tumour, lymphocytes = centres_of("Tumor")[:6], centres_of("Lymphocyte")[:5]
    user.teach("Lymphocyte", *lymphocytes, *tumour + 3)
    user.teach("Tumor", *tumour - 3)
    user.wait().sees("#types", "Lymphocyte 5 5 (20 wanted) Tumor 6 6 (20 wanted)")
    assert [name for name, _ in saved(results, "examples")] == 5 * ["Lymphocyte"] + 6 * ["Tumor"]

    built_in = wsi_pipeline.open_results(results / ODD).nuclei().cell_type
    user.click("#learn")
    assert "Tumor 6" in user.sees("#said", "Lymphocyte 5")
    user.wait()
    assert set(wsi_pipeline.open_results(results / ODD).nuclei().cell_type) == {
        "Lymphocyte",
        "Tumor",
    }
    user.press("Control+z")
    user.wait().sees("#legend", "epithelial")
    assert wsi_pipeline.open_results(results / ODD).nuclei().cell_type.equals(built_in)
    user.press("Control+z")
    user.sees("#types", "Lymphocyte 6 6 (20 wanted) Tumor 5 5 (20 wanted)")


def test_a_painted_area_replaces_the_examples_under_it(user, results):
    nuclei = wsi_pipeline.open_results(results / "a").nuclei()
    small, large = shapely.box(200, 200, 300, 300), shapely.box(150, 150, 400, 400)
    centres = centres_of("Tumor")
    user.teach("Lymphocyte", centres[shapely.contains_xy(large - small, *centres.T)][0])
    user.drag(small.exterior.coords)
    user.teach("Tumor")
    user.drag(large.exterior.coords)
    ((name, drawn),) = user.wait() and saved(results, "examples")
    count = shapely.contains_xy(drawn, nuclei.x_px, nuclei.y_px).sum()
    assert name == "Tumor" and user.text("#types") == f"Tumor {count} {count}"


def test_clicks_find_this_slides_nuclei_with_outlines_off_and_a_miss_is_told(user, results):
    user.press("o p")
    user.look_at(320, 320, 1.01)
    meant = centres_of("Stroma", ODD)[:4]
    user.teach("Stroma", *meant + 1)
    user.wait()
    points = shapely.get_coordinates([one for _, one in saved(results, "examples", ODD)])
    assert np.abs(points - meant).max() < 2

    places = np.mgrid[100:540:10, 100:540:10].reshape(2, -1).T
    user.click_at(places[KDTree(SCENES[ODD].centres).query(places)[0].argmax()])
    user.sees("#notice", "No nucleus was found there")
    assert len(saved(results, "examples", ODD)) == 4
    user.press("2")
    user.drag([meant[0] - 15, meant[0] + 15])
    user.press("3")
    user.sees("#missed", f"on {ODD}")


def test_erasing_one_point_of_qupaths_leaves_the_others(new_tab, results):
    points = centres_of("Tumor")[:3].round()
    (results / "review").mkdir(exist_ok=True)
    write_examples(results / "review/examples/a.geojson", [("Tumor", shapely.MultiPoint(points))])
    with wsi_pipeline.view(results, no_browser=True) as viewer:
        user = new_tab().start(viewer)
        user.press("5")
        user.click_at(points[1] + 2)
        ((name, left),) = user.wait() and saved(results, "examples")
        assert name == "Tumor" and left.equals(shapely.MultiPoint(points[::2]))
        user.press("Control+z")
        assert user.wait() and saved(results, "examples") == [("Tumor", shapely.MultiPoint(points))]


def test_strokes_are_saved_as_the_valid_areas_that_were_meant(user, results):
    user.press("2")
    user.drag([(100, 100), (152, 138), (199, 183), (250, 220)])
    user.drag([(300, 300), (500, 400), (500, 300), (300, 400)])
    user.drag([(100, 500), (200, 501), (300, 500)])
    user.sees("#notice", "That is a line, so nothing was saved.")
    (_, rectangle), (_, crossed) = user.wait() and saved(results, "exclusions")
    assert rectangle.hausdorff_distance(shapely.box(100, 100, 250, 220)) < 1
    assert crossed.is_valid and crossed.area == pytest.approx(10_000, rel=0.02)
    assert table(results, "slides").excluded_mm2["a"] == pytest.approx(28_000 / 4e6, rel=0.02)


def test_two_tabs_add_up_and_their_marks_outlast_the_server(new_tab, results):
    with wsi_pipeline.view(results, no_browser=True) as viewer:
        tabs = [new_tab().start(viewer) for _ in range(2)]
        for tab, corners in zip(
            tabs, ([(100, 60), (300, 260)], [(400, 400), (500, 480)]), strict=True
        ):
            tab.press("2")
            tab.drag(corners)
        tabs[1].sees("#figures", "Excluded 0.012 mm²")
        tabs[0].press("Control+z")
        tabs[0].sees("#figures", "Excluded 0.002 mm²")
    with wsi_pipeline.view(results, no_browser=True) as viewer:
        user = tabs[0].start(viewer)
        user.press("5")
        user.click_at((450, 440))
        assert "Excluded" not in user.wait().text("#figures")
    assert table(results, "slides").excluded_mm2["a"] == 0


def test_excluding_all_of_a_slide_rejects_it(user, results):
    user.look_at(320, 320, 0.6)
    user.press("2")
    user.drag([(-40, -40), (680, 680)])
    user.sees("#notice", "the slide is rejected")
    assert user.wait() and verdicts(results) == {"a": ("rejected", "The whole slide was excluded.")}
    assert table(results, "patients", "patient_id").slides_pooled["p1"] == 1
    user.press("Control+z")
    assert user.wait() and not verdicts(results) and not saved(results, "exclusions")
