"""The viewer in real Chromium, from the picture to the tables."""

import http.client
import io
import json
import re
import shutil
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image
from playwright.sync_api import expect

import wsi_pipeline
from tests.cases.scenes import tumour_scene
from tests.classification.scenes import true_classes, write_scene
from tests.runs import assert_same_result
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.store.summary import read_summary, write_summary

SCENES = {"a": tumour_scene(seed=0), "<b> &=": tumour_scene(seed=1)}
PATIENCE_MS = 40_000


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewed")
    for index, scene in enumerate(SCENES.values()):
        write_scene(folder / f"{index}.tif", scene)
    rows = "".join(f"{index}.tif,{name},p1\n" for index, name in enumerate(SCENES))
    (folder / "m.csv").write_text(f"path,slide_id,patient_id\n{rows}")
    wsi_pipeline.run(folder / "m.csv", folder / "results")
    return folder


@pytest.fixture
def results(analysed, tmp_path):
    return shutil.copytree(analysed / "results", tmp_path / "results")


class Reviewer:
    def __init__(self, browser, viewer, x=320, y=320, scale=1):
        self.page, self.place, self.faults = browser.new_page(), (x, y, scale), []
        self.page.on("pageerror", self.faults.append)
        self.page.on("request", lambda r: r.url.startswith(viewer.url) or self.faults.append(r))
        self.page.goto(f"{viewer.url}#slide=a&x={x}&y={y}&scale={scale}")
        self.wait()

    def wait(self):
        expect(self.page.locator("#saved")).to_have_text("All saved", timeout=PATIENCE_MS)
        expect(self.page.locator("#map")).to_have_attribute("aria-busy", "false")
        expect(self.page.locator("#problem")).to_be_hidden()
        assert self.faults == []

    def on_screen(self, points):
        box, (x, y, scale) = self.page.locator("#map").bounding_box(), self.place
        middle = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        return (np.subtract(points, (x, y)) * scale + middle).tolist()

    def drag_round(self, polygon):
        first, *others = self.on_screen(polygon.exterior.coords)
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for point in others:
            self.page.mouse.move(*point)
        self.page.mouse.up()

    def screenshot(self):
        return np.asarray(Image.open(io.BytesIO(self.page.screenshot())).convert("RGB"), int)


def with_bounds(results):
    """As a MIRAX slide has, whose GeoJSON counts from their corner."""
    summary = read_summary(Folder(results / "a"))
    summary.slide.update(format="mirax", bounds=[20, 30, 640, 640])
    write_summary(Folder(results / "a"), summary)


@pytest.mark.parametrize("case", ["slide", "no slide file", "bounds"])
def test_an_outline_lies_on_its_nucleus_and_a_click_gives_its_measures(
    browser, analysed, results, case
):
    if case == "bounds":
        with_bounds(results)
    nuclei = wsi_pipeline.open_results(results / "a").nuclei().query("100 < x_px < 500")
    one = nuclei.query("100 < y_px < 500").nlargest(1, "area_um2").iloc[0]
    inputs = None if case == "no slide file" else analysed / "m.csv"
    with wsi_pipeline.view(results, inputs, no_browser=True) as viewer:
        user = Reviewer(browser, viewer, one.x_px, one.y_px, 6)
        outlined = user.screenshot()
        user.page.get_by_label("Outlines").uncheck()
        user.wait()
        plain, outline = user.screenshot(), shapely.from_wkb(one.geometry)

        def at(image, ring):
            x, y = np.array(user.on_screen(ring.exterior.segmentize(1).coords), int).T
            return image[y, x]

        assert np.median(abs(at(outlined - plain, outline)).max(axis=1)) > 30
        assert not at(outlined - plain, outline.buffer(-1)).any()
        inside, outside = (at(plain, outline.buffer(by))[:, 0] for by in (-2, 2))
        assert np.median(inside) < np.percentile(outside, 30) - 30
        user.page.mouse.click(*user.on_screen((one.x_px, one.y_px)))
        expect(user.page.locator("#nucleus")).to_contain_text(f"{one.nucleus_id:,}")


def test_a_review_reaches_the_tables_and_outlasts_the_server(browser, analysed, results):
    before, area = wsi_pipeline.open_results(results / "a").nuclei(), shapely.box(100, 60, 300, 260)
    with wsi_pipeline.view(results, analysed / "m.csv", no_browser=True) as viewer:
        user, other_tab = Reviewer(browser, viewer), Reviewer(browser, viewer)
        for tab, drawn in ((user, area), (other_tab, shapely.box(400, 400, 500, 480))):
            tab.page.get_by_label("Exclude").check()
            tab.drag_round(drawn)
        expect(user.page.locator("#figures")).to_contain_text("0.012 mm² ex", timeout=PATIENCE_MS)
        other_tab.page.keyboard.press("Control+z")
        expect(user.page.locator("#figures")).to_contain_text("0.01 mm² ex", timeout=PATIENCE_MS)

        user.page.get_by_label("Teach").check()
        for name in ("Tumor", "Lymphocyte"):
            user.page.get_by_label("Type", exact=True).fill(name)
            centres = SCENES["a"].centres[SCENES["a"].classes == name]
            for point in user.on_screen(centres[(abs(centres - 320) < 270).all(axis=1)][::3][:14]):
                user.page.mouse.click(*point)
        user.page.get_by_role("button", name="Learn").click()
        expect(user.page.locator("#said")).to_contain_text("Learnt from", timeout=PATIENCE_MS)
        expect(user.page.locator("#legend")).to_contain_text("Lymphocyte")

        user.page.get_by_label("Slide", exact=True).select_option("<b> &=")
        user.page.get_by_label("Reason").fill("=folded")
        user.page.get_by_role("button", name="Reject").click()
        expect(user.page.locator("#slides")).to_contain_text("✗ <b> &=", timeout=PATIENCE_MS)

    nuclei = wsi_pipeline.open_results(results / "a").nuclei()
    (drawn,) = shapely.get_parts(
        shapely.from_geojson((results / "review/exclusions/a.geojson").read_text())
    )
    assert drawn.hausdorff_distance(area) < 1
    assert (
        len(nuclei) == (~shapely.contains_xy(drawn, before.x_px, before.y_px)).sum() < len(before)
    )
    truth = true_classes(SCENES["a"], nuclei)
    assert (nuclei.cell_type == truth)[truth != "Stroma"].mean() > 0.95
    slides = pd.read_csv(results / "slides.csv", index_col="slide_id")
    assert slides.loc["<b> &=", ["qc_status", "qc_reason"]].tolist() == ["rejected", "'=folded"]
    (patient,) = pd.read_csv(results / "patients.csv").itertuples()
    assert (patient.nuclei, patient.slides_pooled) == (len(nuclei), 1)
    assert patient.excluded_mm2 == pytest.approx(0.01, rel=0.01)
    assert set(pd.read_csv(results / "patient_types.csv").cell_type) == {"Tumor", "Lymphocyte"}

    shutil.copytree(results / "a", results.parent / "reviewed")
    wsi_pipeline.run(analysed / "m.csv", results, overwrite=True)
    assert_same_result(results / "a", results.parent / "reviewed")

    with wsi_pipeline.view(results, no_browser=True) as viewer:
        user = Reviewer(browser, viewer)
        user.page.get_by_label("Erase").check()
        user.page.mouse.click(*user.on_screen((110, 70)))
        expect(user.page.locator("#figures")).not_to_contain_text("excluded", timeout=PATIENCE_MS)
        user.page.get_by_label("Slide", exact=True).select_option("<b> &=")
        expect(user.page.get_by_label("Reason")).to_have_value("=folded")
        user.page.get_by_role("button", name="Reject").click()
        expect(user.page.locator("#slides")).not_to_contain_text("✗", timeout=PATIENCE_MS)
    (patient,) = pd.read_csv(results / "patients.csv").itertuples()
    assert (patient.slides_pooled, patient.excluded_mm2) == (2, 0)


def request(viewer, path, headers=(), body=None):
    link = urlsplit(viewer.url)
    connection = http.client.HTTPConnection(link.netloc)
    path = path if path.startswith("/") else link.path + path
    connection.request("POST" if body else "GET", path, body, dict(headers))
    response = connection.getresponse()
    return response.status, response.read()


def test_only_the_link_opens_it_and_only_the_results_are_served(results):
    verdict = json.dumps({"qc_status": "rejected"})
    with wsi_pipeline.view(results, no_browser=True) as viewer:
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\w{32}/", viewer.url)
        assert request(viewer, "api/study", {"Host": "localhost:1234"})[0] == 200
        for path in ("/", "/wrong/", "/wrong/api/study", "/wrong/main.js"):
            assert request(viewer, path)[0] == 403
        assert request(viewer, "api/study", {"Host": "elsewhere.invalid"})[0] == 403
        foreign = {"Origin": "http://elsewhere.invalid"}
        assert request(viewer, "api/review?id=a", foreign, verdict)[0] == 403
        assert request(viewer, "api/review?id=../a", body=verdict)[0] == 400
        assert request(viewer, "api/slide?id=../results/a")[0] == 400
        assert request(viewer, "../server.py")[0] != 200
        for layer in ("picture", "mask", "density", "eosin", "label"):
            status, body = request(viewer, f"api/tile?id=a&layer={layer}&zoom=1&row=0&column=0")
            assert status == (400 if layer == "label" else 200)
            assert layer == "label" or Image.open(io.BytesIO(body)).size == (320, 320)
    assert not (results / "review.csv").exists()


def test_marks_count_from_the_bounds_as_qupaths_do(results):
    with_bounds(results)
    mark = {"id": "1", "kind": "example", "name": "Tumor", "points": [[130, 220]]}
    with wsi_pipeline.view(results, no_browser=True) as viewer:
        _, answer = request(viewer, "api/review?id=a", body=json.dumps({"add": mark}))
    assert json.loads(answer)["marks"] == [mark]
    (feature,) = json.loads((results / "review/examples/a.geojson").read_text())["features"]
    assert feature["geometry"]["coordinates"] == [100, 200]
