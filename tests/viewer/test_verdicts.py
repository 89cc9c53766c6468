"""A verdict and its reason go to what the page names, and the page says whether they are saved."""

import socket

import pytest

import wsi_pipeline
from tests.viewer.study import ODD, table, verdicts


class Link:
    """The network between a tab and the server. A ``fault`` takes each request in its place."""

    def __init__(self, page):
        self.fault = None
        page.route("**/api/**", lambda route: self.fault(route) if self.fault else route.fallback())


@pytest.fixture
def linked(new_tab, viewer):
    user = new_tab()
    link = Link(user.page)
    return user.start(viewer), link


def test_a_typed_reason_outlasts_clicks_and_stays_with_its_slide(linked, results):
    user, link = linked
    user.press("p")
    user.click("#reason")
    user.type("rare, and torn")
    user.click_at((320, 320), (30, 30))
    user.wait(f"Reason not saved: {ODD}")
    user.press("n a")
    user.wait(f"Reason not saved: {ODD}")
    assert verdicts(results) == {"a": ("accepted", "")}
    user.press("p r")
    user.wait()
    assert verdicts(results)[ODD] == ("rejected", "rare, and torn")

    held = []
    link.fault = lambda route: held.append(route)  # The keys are quicker than any answer.
    user.press("n r p a n a")
    assert user.text("#saved") == "Saving…"
    link.fault = None
    for route in held:
        route.fallback()
    user.wait()
    assert held and verdicts(results) == {
        "a": ("accepted", ""),
        ODD: ("accepted", "rare, and torn"),
    }
    user.press("a p c")
    user.wait()
    assert verdicts(results) == {"a": ("accepted", "")}


def test_a_step_waits_out_a_cut_and_the_header_says_so(linked, results):
    user, link = linked
    link.fault = lambda route: route.abort()
    user.press("r")
    user.sees("#saved", "1 step not saved")
    user.sees("main #problem", "Waiting to be saved: rejecting a.")
    user.press("p")
    user.until(lambda: user.ask("#map", "ariaBusy"), "false".__eq__)
    link.fault = None
    user.wait().sees("#figures", "Nuclei")
    assert verdicts(results) == {"a": ("rejected", "")}
    assert user.screenshot()[200:500, 300:600].std() > 10  # The slide that was opened meanwhile.


def test_a_step_whose_answer_was_lost_is_done_once(linked, results):
    user, link = linked
    link.fault = lambda route: (route.fetch(), route.abort())
    user.press("r")
    user.sees("#saved", "not saved")
    link.fault = None
    user.wait().press("Control+z")
    user.wait()
    assert verdicts(results) == {}


def test_a_refused_step_stays_in_sight_and_keeps_its_reason(user, results):
    (results / "review.csv").write_text("slide_id,qc_status\na,perhaps\n")
    user.press("e b l u r Enter r")
    assert "perhaps" in user.sees("#problem", "Not saved: rejecting a.")
    (results / "review.csv").unlink()
    user.press("p a n")
    user.until(lambda: verdicts(results), bool)
    assert user.text("#saved") == "1 step not saved"
    user.click("#problem button")
    user.press("r")
    user.wait()
    assert verdicts(results)["a"] == ("rejected", "blur")


def test_the_header_says_when_the_tables_are_behind(user, results):
    (results / "patients.csv").unlink()
    (results / "patients.csv").mkdir()
    user.press("r")
    user.sees("#saved", "the tables are behind")
    user.sees("#problem", "The tables could not be updated")
    user.click("#problem button")
    user.wait("Saved, but the tables are behind")
    (results / "patients.csv").rmdir()
    user.press("p a")
    user.wait()
    assert set(verdicts(results)) == {"a", ODD}


def test_an_old_tab_says_to_open_the_new_link(new_tab, results):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with wsi_pipeline.view(results, port=port, no_browser=True) as viewer:
        user = new_tab().start(viewer)
    with wsi_pipeline.view(results, port=port, no_browser=True):
        user.press("a")
        assert "accepting a" in user.sees("#problem", "Open the link that it printed last.")
        user.click("#problem button")
        user.page.reload()
        user.sees("body", "Open the link that it printed last.")


def test_a_microarray_is_judged_only_as_the_page_says(new_tab, marker_viewer, markers, scored):
    centres = markers[1]
    user = new_tab().start(marker_viewer, "array", *centres[1, 1], 0.25)
    assert "index" not in user.text("#numbers")
    user.press("r")
    user.sees("#notice", "Choose a core first")
    user.click_at(centres[1, 1])
    assert user.text("#rejected") == "Reject core B2" and "B2 is missing" in user.text("#doubts")
    user.press("r")
    user.click_at(centres[0, 0])
    user.sees("#judged", "core A1 of patient P1")
    user.look_at(*centres[2, 3], 1)
    assert user.text("#judged") == "Choose a core, or the whole array"
    user.press("r")
    user.wait()
    assert verdicts(scored, "cores", "core") == {"B2": ("rejected", "")} and not verdicts(scored)
    assert wsi_pipeline.Results(scored).cores_left_out("array") == ["B2"]
    user.press("w")
    assert user.text("#rejected") == "Reject whole array"
    user.press("r")
    user.wait()
    assert verdicts(scored) == {"array": ("rejected", "")}


def test_undo_crosses_slides_and_spares_another_tabs_verdict(user, new_tab, viewer, results):
    user.press("r p e")
    user.type("=torn;  twice")
    user.press("Enter r")
    other = new_tab().start(viewer)
    user.wait().press("Control+z")
    user.wait()
    assert verdicts(results) == {"a": ("rejected", "")}
    other.press("a")
    other.wait()
    user.press("Control+z")
    user.sees("#problem", "Not saved: taking back rejecting a.")
    assert user.text("#judged") == "Verdict on slide a"
    user.until(lambda: user.ask("#accepted", "ariaPressed"), "true".__eq__)
    assert verdicts(results) == {"a": ("accepted", "")}


def test_a_verdict_rebuilds_the_tables_and_touches_no_slide(user, results):
    def times():
        return {
            one: one.stat().st_mtime_ns
            for one in results.glob("*/*.*")
            if "review" not in one.parts
        }

    before = times()
    user.press("r")
    user.wait()
    assert table(results, "patients", "patient_id").slides_pooled["p1"] == 1
    assert results / "a/summary.json" in before and times() == before


def test_a_link_to_an_unknown_slide_opens_none(new_tab, viewer, results):
    user = new_tab().start(viewer, "b")
    assert "no slide “b”" in user.text("#absent") and user.text("#verdict") == ""
    user.press("r")
    assert user.wait().address()["slide"] == "b" and not (results / "review.csv").exists()


def test_shortcuts_work_after_a_list_and_in_capitals_and_reach_failed_slides(
    new_tab, viewer, results
):
    user = new_tab()
    user.visit(viewer.url)
    user.wait().page.focus("#column")
    user.press("ArrowDown")
    column = user.ask("#column", "value")
    user.press("Shift+A N")
    assert user.wait().ask("#column", "value") == column != "cell_type"
    user.page.focus("#slides")
    user.press("R n")
    user.sees("#absent", "This slide has no picture. broken:")
    user.press("r n")
    user.wait().sees("#progress", "3 of 3, 3 judged")
    assert [status for status, _ in verdicts(results).values()] == ["accepted", *["rejected"] * 2]


def test_undo_spares_the_same_verdict_from_another_tab(user, new_tab, viewer, results):
    other = new_tab().start(viewer)
    user.press("r")
    user.wait()
    other.press("r")
    other.wait()
    user.press("Control+z")
    user.sees("#problem", "Another tab has decided on this since")
    other.wait()
    assert verdicts(results) == {"a": ("rejected", "")}
