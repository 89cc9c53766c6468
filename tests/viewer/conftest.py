import shutil

import pytest

import wsi_pipeline
from tests.viewer.reviewer import InChromium
from tests.viewer.study import analyse_markers, analyse_sections


@pytest.fixture(scope="session")
def sections(tmp_path_factory):
    return analyse_sections(tmp_path_factory.mktemp("sections"))


@pytest.fixture(scope="session")
def markers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("markers")
    return folder, analyse_markers(folder)


@pytest.fixture
def results(sections, tmp_path):
    return shutil.copytree(sections / "results", tmp_path / "results")


@pytest.fixture
def viewer(sections, results):
    with wsi_pipeline.view(results, sections / "m.csv", no_browser=True) as viewer:
        yield viewer


@pytest.fixture
def scored(markers, tmp_path):
    return shutil.copytree(markers[0] / "results", tmp_path / "scored")


@pytest.fixture
def marker_viewer(markers, scored):
    with wsi_pipeline.view(scored, markers[0] / "m.csv", no_browser=True) as viewer:
        yield viewer


@pytest.fixture
def new_tab(browser):
    """Opens tabs of Chromium, which must raise no error and reach no other host."""
    context, tabs = browser.new_context(viewport={"width": 1280, "height": 720}), []

    def opened():
        tabs.append(InChromium(context.new_page()))
        return tabs[-1]

    yield opened
    context.close()
    assert [fault for tab in tabs for fault in tab.faults] == []


@pytest.fixture
def user(new_tab, viewer):
    """A reviewer in Chromium, who sees all of slide a at scale 1."""
    return new_tab().start(viewer)


@pytest.fixture(params=["chromium", "firefox"])
def anyone(request):
    """A reviewer in each browser."""
    value = request.getfixturevalue
    return value("firefox") if request.param == "firefox" else value("new_tab")()
