import os
import platform
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import wsi_pipeline
from tests.viewer.reviewer import InFirefox
from wsi_pipeline.synthetic.render import write_slide
from wsi_pipeline.synthetic.specimen import Specimen

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

NO_NETWORK = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "messaging-system.rsexperimentloader.enabled": False,
}


def lacks(what):
    """In CI, where everything is provided, nothing may be skipped."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real slides and annotations, which is not part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        lacks("the real slides and annotations in ../shared/data")
    return folder


@pytest.fixture
def qemu():
    if platform.machine() != "x86_64":
        pytest.skip("emulates older x86-64 processors, for which this Python was not built")
    return shutil.which("qemu-x86_64") or lacks("qemu-x86_64 on PATH, from Debian's qemu-user")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        lacks("chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )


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


@pytest.fixture
def page(browser):
    """A page that must raise no error, open no dialog and ask for nothing but local files."""
    page = browser.new_page(offline=True)
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or faults.append(sent))
    yield page
    page.close()
    assert faults == []


@pytest.fixture(scope="session")
def slide(tmp_path_factory):
    """A section on glass, of six 512 px shards."""
    path = tmp_path_factory.mktemp("slide") / "section.tiff"
    write_slide(path, Specimen(shape=(900, 1400), tissue_share=0.6, jpeg_quality=90))
    return path


@pytest.fixture(scope="session")
def undisturbed(slide, tmp_path_factory):
    """The slide's folder after a plain run."""
    results = tmp_path_factory.mktemp("undisturbed")
    wsi_pipeline.run(slide, results)
    return results / "section"
