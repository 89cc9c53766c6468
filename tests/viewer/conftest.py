import shutil

import pytest

import wsi_pipeline
from tests.conftest import lacks
from tests.viewer.reviewer import InChromium, InFirefox
from tests.viewer.study import analyse_markers, analyse_sections

NO_NETWORK = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "messaging-system.rsexperimentloader.enabled": False,
}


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


@pytest.fixture(scope="module")
def firefox():
    from marionette_driver.marionette import Marionette

    binary = shutil.which("firefox-esr") or shutil.which("firefox") or lacks("Firefox on PATH")
    marionette = Marionette(bin=binary, port=0, headless=True, gecko_log="-", prefs=NO_NETWORK)
    marionette.start_session()
    marionette.set_window_rect(width=1280, height=820)
    yield InFirefox(marionette)
    marionette.quit(clean=True, in_app=False)
    marionette.cleanup()


@pytest.fixture(params=["chromium", "firefox"])
def anyone(request):
    """A reviewer in each browser."""
    value = request.getfixturevalue
    return value("firefox") if request.param == "firefox" else value("new_tab")()
