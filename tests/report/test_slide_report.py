import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from markupsafe import escape
from PIL import Image
from playwright.sync_api import expect
from scipy import ndimage

from tests.sample_results import REGIONS, SCRIPT, sample_results
from wsi_pipeline import SlideResult, UsageError, run
from wsi_pipeline.report import slide_pictures as pictures
from wsi_pipeline.report.page import number
from wsi_pipeline.report.plots import Plot, round_ticks
from wsi_pipeline.report.slide_plots import hue_plot
from wsi_pipeline.report.slide_report import render_slide_report
from wsi_pipeline.stain.model import Mixture
from wsi_pipeline.synthetic.render import write_slide
from wsi_pipeline.synthetic.specimen import Specimen
from wsi_pipeline.tissue.classes import Square


@pytest.fixture
def results(tmp_path_factory):
    return sample_results(tmp_path_factory)


@pytest.fixture
def show(page, results):
    def open_report(slide):
        page.goto((results / slide / "report.html").as_uri())
        return page

    return open_report


def svg(plot):
    return ElementTree.fromstring(str(escape(plot)))


def test_headline_figures_are_those_of_the_table(show, results):
    report, result = show("ki67"), SlideResult(results / "ki67")
    table = result.nuclei()
    labels, values = (report.locator(f".headline {tag}").all_inner_texts() for tag in ("dt", "dd"))
    assert labels[0] == "Positive cells"
    figures = dict(
        zip(
            labels,
            (float(re.sub(r",|[ %].*", "", v.replace("–", "nan"))) for v in values),
            strict=True,
        )
    )
    assert figures["Nuclei"] == len(table)
    assert figures["Density"] == pytest.approx(len(table) / result.summary.analysed_mm2, abs=0.5)
    assert figures["Median nuclear area"] == pytest.approx(table.area_um2.median(), abs=0.1)
    assert figures["Positive cells"] == pytest.approx(100 * table.positive.mean(), abs=0.05)

    row = report.locator("#regions tr", has_text=SCRIPT).locator("td").all_inner_texts()
    inside = shapely.contains_xy(REGIONS[SCRIPT, "Stroma"], table.x_px, table.y_px)
    assert (row[0], int(row[2])) == (f"{SCRIPT} Stroma", inside.sum())


def test_outlines_lie_on_dark_pixels_and_can_be_hidden(show):
    report = show("plain")
    inside, outside = report.locator("#fields svg").first.evaluate(
        """async svg => {
          const image = new Image();
          image.src = svg.querySelector("image").href.baseVal;
          await image.decode();
          const pen = new OffscreenCanvas(64, 64).getContext("2d");
          pen.drawImage(image, 0, 0, 64, 64);
          const pixels = pen.getImageData(0, 0, 64, 64).data, box = svg.viewBox.baseVal;
          const reds = [[], []];
          for (let i = 0; i < 64 * 64; i++) {
            const x = box.x + (i % 64 + 0.5) * box.width / 64;
            const y = box.y + ((i >> 6) + 0.5) * box.height / 64;
            const outlined = [...svg.querySelectorAll(".outline")]
              .some(outline => outline.isPointInFill(new DOMPoint(x, y)));
            reds[outlined ? 0 : 1].push(pixels[4 * i]);
          }
          return reds;
        }"""
    )
    assert np.percentile(inside, 90) < np.percentile(outside, 5)
    outlines = report.locator("#fields .overlay").first
    expect(outlines).to_be_visible()
    field = report.locator("#fields svg").first
    drawn = Image.open(io.BytesIO(field.screenshot()))
    report.get_by_label("Show outlines").uncheck()
    expect(outlines).to_be_hidden()
    changed = np.any(np.not_equal(drawn, Image.open(io.BytesIO(field.screenshot()))), axis=2)
    assert changed.any() and not ndimage.binary_erosion(changed, np.ones((13, 13))).any()
    expect(report.locator("#tissue g.overlay")).to_be_visible()
    assert report.locator("#stains img").count() == 3
    assert report.locator(":is(#nuclei, #stains) svg.plot").count() == 3
    report.set_viewport_size({"width": 400, "height": 800})
    assert report.evaluate("document.documentElement.scrollWidth") == 400


def test_results_come_first_and_the_viewer_is_named(show):
    for slide, first in (("ki67", "scores"), ("plain", "types")):
        report = show(slide)
        sections = report.locator("section[id]:visible").evaluate_all("all => all.map(s => s.id)")
        assert first in sections[: sections.index("fields")] and sections[-1] == "stains"
        expect(report.locator("header")).to_contain_text("wsi-pipeline view")


def test_a_field_is_enlarged_by_keyboard_and_keeps_its_key(show):
    report = show("ki67")
    small = report.locator(".fields figure").first
    expect(small.locator("figcaption")).to_contain_text("NegativePositive")
    rings = small.locator(".ring").evaluate_all("all => all.map(r => getComputedStyle(r).color)")
    drawn = small.locator(".outlines use")
    assert drawn.evaluate_all("all => all.map(o => getComputedStyle(o).stroke)") == rings[:2]

    report.set_viewport_size({"width": 1300, "height": 1000})
    report.get_by_label("Enlarge field 1").press("Enter")
    large = report.locator("dialog figure")
    widths = [one.locator(".picture").bounding_box()["width"] for one in (small, large)]
    assert widths[1] > 2 * widths[0]
    report.keyboard.press("ArrowRight")
    expect(large).to_contain_text("Field 2")
    expect(large).to_contain_text("Positive")
    assert large.locator(".outlines").bounding_box()["width"] > widths[0]
    report.locator("dialog").get_by_label("Outlines").uncheck()
    expect(large.locator(".overlay")).to_be_hidden()
    report.get_by_role("button", name="Close").click()
    expect(large).to_be_hidden()
    expect(report.get_by_label("Enlarge field 1")).to_be_focused()


def test_each_tile_of_a_gallery_outlines_one_nucleus_of_its_type(show, results):
    report, table = show("plain"), SlideResult(results / "plain").nuclei()
    assert report.locator(".gallery svg").count() >= 12
    for gallery in report.locator(".gallery").all():
        own = table[table.cell_type == gallery.get_attribute("aria-label").split()[-1]]
        tiles = gallery.locator("svg").evaluate_all(
            """all => all.map(svg => {
              const { x, y, width, height } = svg.viewBox.baseVal;
              const middle = new DOMPoint(x + width / 2, y + height / 2);
              const image = svg.querySelector("use").getBBox();
              const isShown = image.x <= x + 0.1 && x + width <= image.x + image.width + 0.1;
              const outline = svg.querySelector("path");
              return [middle.x, middle.y, isShown && outline.isPointInFill(middle)];
            })"""
        )
        for x, y, is_marked in tiles:
            assert is_marked and np.hypot(own.x_px - x, own.y_px - y).min() < 0.2


@pytest.mark.parametrize("slide", ["plain", "ki67"])
def test_nothing_is_cut_off_on_paper(show, slide):
    report = show(slide)
    report.emulate_media(media="print")
    report.set_viewport_size({"width": 700, "height": 1000})
    assert report.evaluate("document.documentElement.scrollWidth") == 700
    cut = "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).length"
    assert report.locator(".scroll").evaluate_all(cut) == 0


@pytest.mark.parametrize(("slide", "badge"), [("blank", "No tissue"), ("broken", "Failed")])
def test_slides_without_nuclei_say_why_and_give_no_figures(show, results, slide, badge):
    report = show(slide)
    expect(report.locator("h1 .badge")).to_have_text(badge)
    expect(report.locator("main")).to_contain_text(SlideResult(results / slide).summary.reason)
    assert report.locator(".headline").count() == 0


def test_a_report_needs_no_slide_and_keeps_text_as_text(results):
    summary = SlideResult(results / "plain").summary
    summary = summary.model_copy(update={"slide_id": SCRIPT, "warnings": (f"Mind {SCRIPT}",)})
    html = render_slide_report(SlideResult(results / "plain", summary))
    assert f"<li>Mind {escape(SCRIPT)}</li>" in html
    assert SCRIPT not in html
    assert 'id="fields"' in html


def test_a_region_smaller_than_a_tissue_square_gets_its_report(tmp_path):
    write_slide(tmp_path / "a.tiff", Specimen(centres=[(96, 96)]))
    (tmp_path / "a.geojson").write_text(shapely.to_geojson(shapely.box(93, 93, 99, 99)))
    result = run(tmp_path / "a.tiff", tmp_path, regions=tmp_path / "a.geojson")["a"]
    assert result.summary.nuclei == 1
    assert 'id="fields"' in (tmp_path / "a" / "report.html").read_text(encoding="utf-8")


def test_the_mask_outlines_tissue_and_fills_artefacts():
    squares = np.zeros((8, 8), np.uint8)
    squares[1:4, 1:4], squares[6, 6] = Square.TISSUE, Square.INK
    overlay = pictures.paint_squares(squares)
    assert overlay[8, 8, 3] == 0 < overlay[40, 40, 3] < 50 < overlay[16, 40, 3]
    assert tuple(overlay[104, 104, :3]) == pictures.SQUARE_KINDS[Square.INK][1]


def test_the_mixture_is_drawn_to_the_histograms_scale_across_hue_zero(results):
    hues = np.degrees(np.random.default_rng(0).vonmises(np.radians(355), 30, 400_000))
    update = {
        "hue_histogram": np.bincount(np.rint(hues).astype(int) % 360, minlength=360).tolist(),
        "mixture": Mixture(weights=(0, 1, 0), means_deg=(240, 355, 0), kappas=(9, 30, 0)),
    }
    plot = svg(
        hue_plot(SlideResult(results / "plain").summary.stain_model.model_copy(update=update))
    )
    bars = [re.split("[MVH ]", bar.get("d"))[1:] for bar in plot.findall("path[@class='bar']")]
    left, _, top, right = np.array([bar[:4] for bar in bars], float).T
    curve = np.array(re.split("[ ,]", plot.findall("polyline")[-1].get("points")), float)
    assert np.abs(np.interp((left + right) / 2, curve[::2], curve[1::2]) - top).max() < 6
    assert np.sum(top < 200) * (right - left).mean() == pytest.approx(np.ptp(left[top < 200]), 0.05)


def test_plots_place_points_and_escape_labels():
    plot = Plot((0, 10), (5, 5), x_label=SCRIPT, x_ticks=[(2.5, "<b>")])
    plot.points([2.5], [5], "red", titles=[SCRIPT])
    drawn = svg(plot)
    texts = {text.text: text for text in drawn.iter("text")}
    assert drawn.find("circle").get("cx") == texts["<b>"].get("x")
    assert drawn.find("circle/title").text == SCRIPT in texts


def test_numbers_and_ticks_are_round():
    values = [None, 0.0, 12, 0.012345, 12.345, 123456.7]
    assert list(map(number, values)) == ["–", "0", "12", "0.0123", "12.3", "123,457"]
    assert [label for _, label in round_ticks(-0.05, 0.3, most=4)] == ["0", "0.1", "0.2", "0.3"]


def test_the_figure_shows_the_map_and_the_outlines_of_a_box(results):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    result, box = SlideResult(results / "plain"), (600, 400, 1100, 800)
    _, mean, field, *_ = result.plot("area_um2", box=box).axes
    assert np.ma.median(mean.images[0].get_array()) == pytest.approx(
        result.nuclei().area_um2.mean(), rel=0.1
    )
    limits = (*field.get_xlim(), *field.get_ylim())
    assert limits == pytest.approx((600, 1100, 800, 400), abs=max(result.grid.step))
    corners = shapely.get_coordinates(shapely.from_wkb(result.nuclei(box=box).geometry))
    assert set(map(tuple, corners)) <= {tuple(xy) for one in field.lines for xy in one.get_xydata()}
    assert len(SlideResult(results / "blank").plot().axes) == 1
    with pytest.raises(UsageError, match="failed"):
        SlideResult(results / "broken").plot()
    pyplot.close("all")
