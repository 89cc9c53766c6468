"""The manual's examples run, and its links lead somewhere.

Blocks marked `sh` or `python` are run, page by page. tests/cohort runs those of docs/cohort.md.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import shapely

import wsi_pipeline
from tests.cases.scenes import marker_scene, tumour_scene
from tests.classification.scenes import write_examples, write_scene
from tests.microarrays import write_map, write_microarray
from wsi_pipeline.cli.main import main
from wsi_pipeline.synthetic.render import render_image, write_slide
from wsi_pipeline.synthetic.specimen import Specimen

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SPECIMEN = Specimen(shape=(600, 700), jpeg_quality=90)


def examples(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.M)


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """The files that the examples speak of."""
    folder = tmp_path_factory.mktemp("reader")
    for name in ("slides", "annotations"):
        (folder / name).mkdir()
    for name in ("slide.svs", "slides/other.svs"):
        write_slide(folder / name, SPECIMEN)
    write_slide(folder / "reference.svs", Specimen(strength=1.3))
    write_scene(folder / "ki67.svs", marker_scene(shape=(900, 1000)))
    write_microarray(folder / "array.svs")
    write_map(folder / "map.csv")
    write_scene(folder / "her2.svs", marker_scene("membrane"))
    write_scene(folder / "tumour.svs", scene := tumour_scene())
    marks = zip(scene.classes, shapely.points(scene.centres), strict=True)
    write_examples(folder / "examples/tumour.geojson", marks)
    for name in ("slide.geojson", "corrected.geojson", "annotations/other.geojson"):
        (folder / name).write_text(json.dumps(shapely.box(50, 50, 400, 400).__geo_interface__))
    for name in ("conf", "workflows"):
        shutil.copytree(ROOT / name, folder / name)
    assert main(["demo", "-o", str(folder / "demo-results")]) == 0
    return folder


def test_the_demo_finds_what_was_drawn(readers_files):
    outcome = wsi_pipeline.demo(readers_files / "demo-results")
    assert outcome.result.summary.nuclei == pytest.approx(outcome.true_nuclei, rel=0.05)
    assert max(outcome.stain_errors_deg.values()) < 2


@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p) and p.stem != "cohort"], ids=lambda page: page.name
)
def test_examples_run(page, readers_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(readers_files, tmp_path / "here"))
    monkeypatch.setenv("MPLBACKEND", "agg")
    rgb = render_image(SPECIMEN).rgb
    names = {"rgb": rgb, "patches": rgb[None, :256, :256]}
    for language, code in examples(page):
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            command, _, target = line.partition(" > ")
            program, *words = shlex.split(command, comments=True)
            assert program == "wsi-pipeline", "mark a block that cannot be run here as `shell`"
            with Path(target or "printed.txt").open("w") as output, redirect_stdout(output):
                assert main(words) == 0, line


def test_the_table_of_columns_is_current():
    script = [sys.executable, "-X", "utf8", ROOT / "scripts/write_columns.py"]
    table = subprocess.check_output(script, encoding="utf-8")
    assert table in (ROOT / "docs/reference/nuclei-table.md").read_text("utf-8")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
