"""The tumour, its zones and the aggregates are shown, and the tumour can be corrected."""

import numpy as np
import pytest
import shapely

import wsi_pipeline
from tests.cases.tumours import carcinoma, render
from tests.classification.scenes import write_scene
from tests.viewer.study import saved, table

MM2_PER_PX = 0.25e-6


def test_the_tumour_is_drawn_corrected_and_forgotten(user, results):
    def row():
        return user.wait() and table(results, "slides").loc["a"]

    before = row()
    user.press("o 4")
    user.page.select_option("#tumour-edit", "replace")
    user.drag([(100, 100), (500, 400)])
    assert row().tumour_source == "drawn"
    assert row().tumour_mm2 == pytest.approx(400 * 300 * MM2_PER_PX, rel=0.05)
    user.drag([(400, 300), (600, 600)])
    user.page.select_option("#tumour-edit", "cut")
    user.drag([(50, 50), (250, 200)])
    meant = (shapely.box(100, 100, 500, 400) | shapely.box(400, 300, 600, 600)) - shapely.box(
        50, 50, 250, 200
    )
    assert row().tumour_mm2 == pytest.approx(meant.area * MM2_PER_PX, rel=0.05)
    ((name, drawn),) = saved(results, "tumour")
    assert name == "Tumor" and drawn.is_valid and drawn.hausdorff_distance(meant) < 1.5

    user.press("1")
    assert "The tumour is as it was drawn." in user.wait().text("#legend")
    outline = wsi_pipeline.open_results(results / "a").tumour_map().outline
    assert np.median(user.colours_at(shapely.get_coordinates(outline.segmentize(3)))) < 40
    places = [(350, 300), (60, 560)]
    plain = user.colours_at(places)
    user.click("#zones")
    assert "Centre Inner margin Outer margin Outside" in user.wait().text("#legend")
    inside, outside = (user.colours_at(places) - plain) @ (1, 0, -1)
    assert inside > 10 > -10 > outside

    user.press("4")
    user.click("#forget-tumour")
    assert row().equals(before) and not saved(results, "tumour")
    user.press("Control+z")
    assert row().tumour_mm2 == pytest.approx(meant.area * MM2_PER_PX, rel=0.05)


def test_a_found_tumour_is_shown_with_its_aggregates_and_can_be_cut_down_to_none(new_tab, tmp_path):
    slide = write_scene(tmp_path / "a.tif", render(carcinoma(side=900)))
    wsi_pipeline.run(slide, results := tmp_path / "results")
    found = wsi_pipeline.open_results(results / "a").tumour_map()
    with wsi_pipeline.view(results, slide, no_browser=True) as viewer:
        user = new_tab().start(viewer, "a", 900, 900, 0.33)
        user.press("o")
        user.click("#aggregates")
        assert f"Lymphoid aggregates: {len(found.aggregates)}" in user.wait().text("#legend")
        rim = user.colours_at(found.aggregates[0].outline.exterior.coords)
        assert np.median(rim, axis=0).tolist() == [0, 229, 255]

        user.press("4")
        assert "All epithelium is taken for tumour" in user.wait().text("#legend")
        user.page.select_option("#tumour-edit", "cut")
        user.drag([(0, 0), (1800, 900)])
        left = (found.outline - shapely.box(0, 0, 1800, 900)).area * MM2_PER_PX
        row = user.wait() and table(results, "slides").loc["a"]
        assert left > 0.05 and row.tumour_mm2 == pytest.approx(left, rel=0.1)
        assert f"Tumour {row.tumour_mm2:.4g} mm²" in user.text("#figures")
        user.drag([(0, 800), (1800, 1800)])
        user.wait()
    none = wsi_pipeline.open_results(results / "a").tumour_map()
    assert none.outline.is_empty and none.source == "drawn"
