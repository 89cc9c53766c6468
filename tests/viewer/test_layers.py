"""What is drawn lies where it belongs, can be seen, and is explained."""

import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image
from scipy import ndimage

import wsi_pipeline
from tests.viewer.study import HOT_SPOT, table, with_bounds
from wsi_pipeline.report.slide_pictures import DENSITY_RAMP


def along(ring):
    return ring.exterior.segmentize(1).coords


@pytest.mark.parametrize("case", ["slide", "no slide file", "bounds"])
def test_an_outline_lies_on_its_nucleus_and_a_click_marks_that_one(
    new_tab, sections, results, case
):
    if case == "bounds":
        with_bounds(results)
    nuclei = wsi_pipeline.open_results(results / "a").nuclei().query("100 < x_px < 500")
    one = nuclei.query("100 < y_px < 500").nlargest(1, "area_um2").iloc[0]
    outline = shapely.from_wkb(one.geometry)
    inputs = None if case == "no slide file" else sections / "m.csv"
    with wsi_pipeline.view(results, inputs, no_browser=True) as viewer:
        user = new_tab().start(viewer, "a", one.x_px, one.y_px, 6)
        outlined = user.screenshot()
        user.click("#outlines")
        plain = user.wait().screenshot()

        def at(image, ring):
            x, y = np.array(user.on_screen(along(ring)), int).T
            return image[y, x]

        assert np.median(abs(at(outlined - plain, outline)).max(axis=1)) > 30
        assert not at(outlined - plain, outline.buffer(-1)).any()
        inside, outside = (at(plain, outline.buffer(by))[:, 0] for by in (-2, 2))
        assert np.median(inside) < np.percentile(outside, 30) - 30

        user.click_at((one.x_px + 3, one.y_px))
        user.sees("#nucleus", f"nucleus_id {one.nucleus_id} ")
        change = user.wait().screenshot() - plain
        assert at(change, outline.buffer(-1)).any(axis=1).all()
        assert at(change, outline.buffer(2)).any(axis=1).mean() < 0.25


def test_every_grades_outline_stands_out_from_pink_and_from_brown(new_tab, marker_viewer, scored):
    nuclei = wsi_pipeline.open_results(scored / "ki67").nuclei()
    nuclei = nuclei[(abs(nuclei[["x_px", "y_px"]] - 320) < 100).all(axis=1)]
    assert set(nuclei.dab_grade) == {0, 1, 2, 3}
    for colour in ("#e89ac8", "#5a3214"):
        user = new_tab()
        tile = Image.new("RGB", (512, 512), colour)
        tile.save(file := scored / "plain.png")
        user.page.route("**/api/tile*", lambda route, _, file=file: route.fulfill(path=file))
        user.start(marker_viewer, "ki67", 320, 320, 3)
        light = user.screenshot() @ (0.3, 0.59, 0.11)
        contrast = ndimage.maximum_filter(abs(light - tile.convert("L").getpixel((0, 0))), 5)
        for _, graded in nuclei.groupby("dab_grade"):
            points = shapely.get_coordinates(shapely.from_wkb(graded.geometry))
            x, y = np.array(user.on_screen(points), int).T
            assert np.median(contrast[y, x]) > 70


def test_the_hot_spot_is_drawn_and_the_map_shows_the_positive_share(new_tab, marker_viewer, scored):
    user, row = new_tab().start(marker_viewer, "ki67"), table(scored, "slides").loc["ki67"]
    user.press("o")
    spot = shapely.Point(row.hotspot_x_px, row.hotspot_y_px).buffer(2 * row.hotspot_radius_um)
    rim = user.wait().colours_at(along(spot))
    assert np.median(rim, axis=0).tolist() == [255, 122, 217]

    plain = user.colours_at([HOT_SPOT[:2]])
    user.press("m")
    legend = user.wait().text("#legend")
    top = int(re.search(r"Positive share \(DAB\) 0 (\d+)%", legend)[1]) / 100
    assert (user.colours_at([HOT_SPOT[:2]]) != plain).any()
    url = f"{marker_viewer.url}api/tile?id=ki67&layer=positive&zoom=0&row=0&column=0"
    tile = np.asarray(Image.open(io.BytesIO(user.page.request.get(url).body())))
    nuclei, shares = wsi_pipeline.open_results(scored / "ki67").nuclei(), []
    for x, y in (HOT_SPOT[:2], (180, 420)):
        weights = np.exp(-0.5 * (np.hypot(nuclei.x_px - x, nuclei.y_px - y) / 60) ** 2)
        scale = np.linspace(0, top, len(DENSITY_RAMP))
        shares.append(np.interp(tile[y, x, 1], DENSITY_RAMP[:, 1], scale))
        assert shares[-1] == pytest.approx(np.average(nuclei.positive, weights=weights), abs=0.05)
    assert shares[0] > shares[1] + 0.25
    user.press("m")
    user.sees("#legend", "per mm²")


def test_a_measures_legend_rises_and_says_what_is_measured(user):
    user.page.select_option("#column", "area_um2")
    legend = user.wait().text("#legend")
    assert legend.startswith("Area (µm²) Under") and "divide the nuclei" in legend
    edges = [float(word) for word in legend.split("and over")[0].split() if word[0].isdigit()]
    assert len(edges) == 8 and edges == sorted(edges) and 10 < edges[0] < edges[-1] < 150


@pytest.mark.parametrize("width", [360, 800])
def test_a_narrow_page_shows_the_verdict_and_the_picture(new_tab, marker_viewer, width):
    user = new_tab()
    user.page.set_viewport_size({"width": width, "height": 740})
    user.start(marker_viewer, "array").press("j")
    assert user.wait().run("document.documentElement.scrollWidth") == width
    for selector in ("#map", "#rejected", "#saved", "#search", "#undo"):
        box = user.page.locator(selector).bounding_box()
        assert 60 < box["x"] + box["width"] <= width and box["y"] + box["height"] <= 740


@pytest.mark.parametrize("folder", ["format-1", "format-2/study"])
def test_every_slide_of_an_earlier_format_is_shown(new_tab, tmp_path, folder):
    results = shutil.copytree(Path(__file__).parents[1] / "fixtures" / folder, tmp_path / "old")
    with wsi_pipeline.view(results, no_browser=True) as viewer:
        user = new_tab()
        user.visit(viewer.url)
        user.wait().press("m")
        for slide_id, row in table(results, "slides").query("run_status == 'ok'").iterrows():
            user.page.select_option("#slides", slide_id)
            assert f"Nuclei {row.nuclei:,.0f} " in user.wait().text("#figures")
            user.press("+ + Enter")
            assert user.wait().text("#legend h3")
