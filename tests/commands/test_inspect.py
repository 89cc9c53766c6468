import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import wsi_pipeline
from tests.cases.marks import PENS, stroke, with_dye
from tests.microarrays import save_slide
from tests.slide.slide_files import spoil
from wsi_pipeline.cli.main import main
from wsi_pipeline.cohort.inputs import collect_slides
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.synthetic.render import render_image, write_slide
from wsi_pipeline.synthetic.specimen import Specimen

HOSTILE = "=1+<script>alert(1)"


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    write_slide(
        folder / "good.tiff", Specimen(shape=(2304, 2304), tissue_share=0.5, jpeg_quality=85)
    )
    write_slide(folder / "blank.tiff", Specimen(shape=(300, 400), mpp=0.25, tissue_share=0))
    rgb = render_image(Specimen(shape=(512, 512))).rgb
    ink = stroke(rgb.shape, through=(256, 256), angle_deg=10, width_px=128)
    Image.fromarray(with_dye(rgb, ink, PENS["green"])).save(folder / f"{HOSTILE}.png")
    (folder / "broken.svs").write_bytes(b"not a slide")
    return folder


def by_id(found):
    return {slide.slide_id: slide for slide in found}


def test_every_slide_is_described_whatever_is_wrong_with_the_others(slides):
    found = by_id(wsi_pipeline.inspect(str(slides)))
    good, unsized = found["good"], found[HOSTILE]
    assert {name: slide.status for name, slide in found.items()} == {
        "good": "ok",
        "blank": "no_tissue",
        "broken": "failed",
        HOSTILE: "failed",
    }
    assert (good.width_px, good.mpp_x, good.mpp_source) == (2304, 0.5, "TIFF resolution")
    assert good.tissue_mm2 == pytest.approx(0.5 * 2304**2 / 4e6, rel=0.05)
    assert (good.problems, good.warnings) == ((), ())
    assert (found["blank"].width_px, found["blank"].height_px) == (400, 300)
    assert "--mpp" in unsized.problems[0] and "pen ink" in unsized.warnings[0]
    assert (unsized.format, unsized.tissue_mm2, unsized.seconds) == ("png", None, None)
    assert "broken.svs" in found["broken"].problems[0]


@pytest.mark.parametrize("images", [True, False])
def test_the_forecast_of_disk_and_nuclei_is_near_a_real_run(slides, tmp_path, images):
    options = {"settings": {"output.images": images}}
    (forecast,) = wsi_pipeline.inspect(slides / "good.tiff", **options)
    results = wsi_pipeline.run(slides / "good.tiff", tmp_path, **options)
    disk = sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())
    assert forecast.disk_bytes == pytest.approx(disk, rel=0.3)
    assert forecast.nuclei == pytest.approx(results["good"].summary.nuclei, rel=0.15)


def test_regions_are_checked_and_narrow_the_forecast(slides, tmp_path):
    def within(left, right):
        ring = [[left, 0], [right, 0], [right, 2304], [left, 2304], [left, 0]]
        feature = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}}
        (tmp_path / "drawn.geojson").write_text(json.dumps(feature))
        return wsi_pipeline.inspect(slides / "good.tiff", regions=tmp_path / "drawn.geojson")[0]

    assert within(0, 1024).nuclei / within(0, 2304).nuclei == pytest.approx(0.43, abs=0.12)
    assert within(0, 20).nuclei == 0
    assert "drawn.geojson" in within(9000, 9900).problems[0]


def test_a_wrong_preset_is_pointed_out(slides):
    (slide,) = wsi_pipeline.inspect(slides / "good.tiff", stains="h-dab")
    assert slide.status == "ok" and "--stains" in " ".join(slide.warnings)


def test_the_manifest_stands_in_for_the_options(slides, tmp_path):
    manifest = tmp_path / "study" / "slides.csv"
    wsi_pipeline.inspect(slides, mpp=0.46, stains="pas", manifest=manifest, forecast=False)
    entries = by_id(collect_slides(manifest))
    assert {name: entry.mpp for name, entry in entries.items() if entry.mpp} == {HOSTILE: 0.46}
    assert {entry.path.resolve() for entry in entries.values()} == set(slides.iterdir())
    assert {entry.stains for entry in entries.values()} == {"pas"}
    assert f",'{HOSTILE}," in manifest.read_text()


def test_the_contact_sheet_shows_masks_and_keeps_names_as_text(slides, tmp_path):
    wsi_pipeline.inspect(slides, contact_sheet=tmp_path / "sheet.html", forecast=False)
    page = (tmp_path / "sheet.html").read_text()
    assert (page.count("<section>"), page.count("<img ")) == (4, 3)
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert page.index("broken") < page.index("<h2>blank") < page.index("<h2>good")


def test_files_in_the_way_are_kept(slides, tmp_path):
    manifest = tmp_path / "slides.csv"
    manifest.write_text("mine")
    with pytest.raises(UsageError, match="--overwrite"):
        wsi_pipeline.inspect(slides, manifest=manifest)
    with pytest.raises(UsageError, match=r"\*\.html"):
        wsi_pipeline.inspect(slides, contact_sheet=tmp_path / "sheet.png")
    assert manifest.read_text() == "mine"


def test_the_command_prints_a_table_or_json(slides, capsys):
    assert main(["inspect", str(slides)]) == 1
    table = capsys.readouterr().out
    assert "2,304 x 2,304" in table and "2 of 4 slides can be run" in table

    assert main(["inspect", str(slides), "--json", "--no-forecast", "--allow-failed"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [row["seconds"] for row in rows] == [None] * 4
    assert main(["inspect", str(slides / "nothing.svs")]) == 2


def test_undecodable_tiles_are_reported(tmp_path):
    path = tmp_path / "torn.tiff"
    write_slide(path, Specimen(shape=(768, 768), jpeg_quality=85), pyramid=False)
    data = np.fromfile(path, np.uint8)
    data[len(data) // 3 : len(data) // 2] = 0
    data.tofile(path)
    assert "cannot be decoded" in wsi_pipeline.inspect(path, forecast=False)[0].warnings[0]


def test_tissue_that_only_the_pyramid_still_shows_is_a_failure(tmp_path):
    path = tmp_path / "torn.tiff"
    write_slide(path, Specimen(shape=(2304, 2304), tissue_share=0.05, jpeg_quality=85))
    for tile in range(81):
        spoil(path, tile, "zero")
    (slide,) = wsi_pipeline.inspect(path)
    assert slide.status == "failed" and "cannot be decoded" in slide.problems[0]


def yellow_in_halves(page):
    """The share of yellow pixels in the left and the right half of the sheet's picture."""
    url = page.locator("main img").get_attribute("src")
    rgb = np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))).astype(int)
    is_yellow = rgb[..., :2].min(axis=2) - rgb[..., 2] > 80
    return [half.mean() for half in np.array_split(is_yellow, 2, axis=1)]


@pytest.mark.parametrize("tiles", [1, 2], ids=["read whole", "sampled"])
def test_the_sheet_names_and_draws_blur_where_a_run_leaves_it_out(tiles, tmp_path, page):
    rgb = render_image(Specimen(shape=(1024, 1536), density_per_mm2=6000)).rgb
    blurred = ndimage.gaussian_filter(rgb, (4, 4, 0))
    halves = [np.tile(part[:, :768], (tiles, tiles, 1)) for part in (rgb, blurred)]
    slide, sheet = save_slide(tmp_path / "half.tiff", np.hstack(halves)), tmp_path / "sheet.html"
    (found,) = wsi_pipeline.inspect(slide, contact_sheet=sheet)
    left_out = wsi_pipeline.run(slide, tmp_path / "results").slides.artefact_share[0]
    assert left_out > 0.3
    assert found.artefact_share == found.blur_share == pytest.approx(left_out, abs=0.1)
    page.goto(sheet.as_uri())
    assert "1 of 1 need a look" in page.inner_text("header")
    assert page.inner_text(".badge") == "out of focus"
    assert f"{found.blur_share:.0%} is out of focus" in page.inner_text("main")
    sharp, soft = yellow_in_halves(page)
    assert sharp < 0.02 and soft > 0.2


@pytest.mark.parametrize(
    ("options", "why"),
    [({"forecast": False}, "forecast"), ({"settings": {"tissue.find_blur": False}}, "find_blur")],
)
def test_the_sheet_says_why_focus_was_not_checked(options, why, tmp_path, page):
    write_slide(tmp_path / "a.tiff", Specimen(shape=(256, 256)))
    wsi_pipeline.inspect(tmp_path / "a.tiff", contact_sheet=tmp_path / "sheet.html", **options)
    page.goto((tmp_path / "sheet.html").as_uri())
    assert page.inner_text(".badge") == "focus not checked" and why in page.inner_text("main")
