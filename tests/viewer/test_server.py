"""The viewer's server, without a browser."""

import http.client
import io
import json
import mimetypes
import re
import shutil
from urllib.parse import urlsplit

import pytest
from PIL import Image

import wsi_pipeline
from tests.runs import assert_same_result
from tests.viewer.study import centres_of, saved, with_bounds


def request(viewer, path, headers=(), body=None):
    link = urlsplit(viewer.url)
    connection = http.client.HTTPConnection(link.netloc)
    path = path if path.startswith("/") else link.path + path
    connection.request("POST" if body else "GET", path, body, dict(headers))
    response = connection.getresponse()
    return response.status, response.read(), response.getheader("Content-Type")


def test_only_the_link_opens_it_and_only_the_results_are_served(results):
    verdict = json.dumps({"key": "1", "do": "judge", "qc_status": "rejected"})
    with wsi_pipeline.view(results, no_browser=True) as viewer:
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\w{32}/", viewer.url)
        assert request(viewer, "api/study", {"Host": "localhost:1234"})[0] == 200
        for path in ("/", "/wrong/", "/wrong/api/study", "/wrong/main.js"):
            assert request(viewer, path)[0] == 403
        assert request(viewer, "api/study", {"Host": "elsewhere.invalid"})[0] == 403
        foreign = {"Origin": "http://elsewhere.invalid"}
        assert request(viewer, "api/step?id=a", foreign, verdict)[0] == 403
        assert request(viewer, "api/step?id=../a", body=verdict)[0] == 400
        assert request(viewer, "api/slide?id=../results/a")[0] == 400
        assert request(viewer, "../server.py")[0] != 200
        for layer in ("picture", "mask", "density", "eosin", "label"):
            status, body, _ = request(viewer, f"api/tile?id=a&layer={layer}&zoom=1&row=0&column=0")
            assert status == (400 if layer == "label" else 200)
            assert layer == "label" or Image.open(io.BytesIO(body)).size == (320, 320)
    assert not (results / "review.csv").exists()


def step(viewer, key, **fields):
    return request(viewer, "api/step?id=a", body=json.dumps({"key": key, **fields}))[:2]


def test_javascript_has_its_type_whatever_the_system_says(viewer, monkeypatch):
    mimetypes.guess_type("main.js")
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    assert mimetypes.guess_type("main.js")[0] == "text/plain"
    assert request(viewer, "main.js")[2] == "text/javascript; charset=utf-8"


def test_marks_count_from_the_bounds_as_qupaths_do(results):
    with_bounds(results)
    place = centres_of("Tumor")[0]
    with wsi_pipeline.view(results, no_browser=True) as viewer:
        step(viewer, "1", do="teach", name="Tumor", points=[place.tolist()])
        (shown,) = json.loads(request(viewer, "api/marks?id=a")[1])["examples"]
    ((_, point),) = saved(results, "examples")
    assert shown["point"] == pytest.approx(place, abs=2)
    assert shown["point"] == pytest.approx([point.x + 30, point.y + 20])


def test_a_name_that_learning_would_pass_over_is_refused(viewer, results):
    for name in (" ", "Region*", "Ignore*"):
        status, text = step(
            viewer, name, do="teach", name=name, points=centres_of("Tumor")[:1].tolist()
        )
        assert status == 400 and b"is no cell type" in text
    assert not saved(results, "examples")


REJECT, ACCEPT, CLEAR = ({"do": "judge", "qc_status": one} for one in ("rejected", "accepted", ""))
DRAW = {"do": "tumour", "how": "replace", "points": [(100, 100), (500, 100), (500, 500)]}
FORGET, LEARN = {"do": "tumour", "how": "forget"}, {"do": "learn"}
TEACH = {"do": "teach", "name": "Tumor", "points": centres_of("Tumor")[:1].tolist()}
ERASE = {"do": "erase", "points": TEACH["points"], "reach": 10}


@pytest.mark.parametrize(
    ("mine", "theirs"),
    [
        ([REJECT], [ACCEPT, REJECT]),
        ([REJECT, CLEAR], [CLEAR]),
        ([DRAW, FORGET], [FORGET]),
        ([DRAW, FORGET], [DRAW]),
        ([TEACH, ERASE], [TEACH | {"name": "Lymphocyte"}]),
        ([LEARN], [LEARN]),
    ],
)
def test_undo_is_refused_while_another_tabs_later_decision_stands(mine, theirs, viewer, results):
    def review():
        return {file: file.read_bytes() for file in results.glob("review*/*/*")} | {
            "sheet": [file.read_bytes() for file in results.glob("review.csv")]
        }

    for tab, steps in (("mine", mine), ("theirs", theirs)):
        for at, fields in enumerate(steps):
            assert step(viewer, f"{tab} {at}", tab=tab, **fields)[0] == 200
    before = review()
    status, text = step(viewer, "undo", tab="mine", do="undo", step=f"mine {len(mine) - 1}")
    assert status == 400 and b"stays as it is" in text and review() == before


def test_undo_works_again_once_the_other_tab_has_taken_its_steps_back(viewer, results):
    step(viewer, "1", tab="mine", **REJECT)
    step(viewer, "2", tab="theirs", **ACCEPT)
    step(viewer, "3", tab="theirs", **ACCEPT)
    assert step(viewer, "4", tab="theirs", do="undo", step="2")[0] == 200
    assert step(viewer, "5", tab="mine", do="undo", step="1")[0] == 200
    assert json.loads(request(viewer, "api/verdicts")[1]) == []


def test_a_reviewed_slide_equals_one_that_is_run_again(sections, results):
    with wsi_pipeline.view(results, no_browser=True) as viewer:
        step(viewer, "area", do="exclude", points=[[0, 0], [90, 0], [0, 90]])
        for name in ("Tumor", "Lymphocyte"):
            for place in centres_of(name)[:5].tolist():
                step(viewer, str(place), do="teach", name=name, points=[place])
        step(viewer, "learn", do="learn")
    summary = wsi_pipeline.open_results(results / "a").summary
    assert summary.excluded_mm2 and summary.cell_types == ("Lymphocyte", "Tumor")
    shutil.copytree(results / "a", results.parent / "reviewed")
    with pytest.raises(wsi_pipeline.SlideError, match="1 of 3"):
        wsi_pipeline.run(sections / "m.csv", results, overwrite=True)
    assert_same_result(results / "a", results.parent / "reviewed")
