"""The tumour, its zones and the aggregates are shown, and the tumour can be corrected."""

import numpy as np
import pytest
import shapely

import wsi_pipeline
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
