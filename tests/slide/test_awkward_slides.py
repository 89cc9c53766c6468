"""Slides as they come give the clean slide's result, or a warning."""

import itertools

import numpy as np
import pytest
import tifffile
from openslide import OpenSlideError, lowlevel
from PIL import Image

import wsi_pipeline
from tests.slide.slide_files import texture, whole, write_tiff
from wsi_pipeline.core.grid import Box
from wsi_pipeline.slide.slide import open_slide
from wsi_pipeline.slide.view import View, analysis_grid
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import Specimen

SPECIMEN = Specimen(shape=(768, 768), tissue_share=0.5)
RGB = render_image(SPECIMEN).rgb


def summary_of(folder, pixels, **options):
    folder.mkdir(exist_ok=True)
    slide = write_tiff(folder / "a.tif", pixels, **options)
    return wsi_pipeline.run(slide, folder / "results", summarize=False)["a"].summary


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return summary_of(tmp_path_factory.mktemp("clean"), RGB)


def tinted(glass):
    return render_image(SPECIMEN.model_copy(update={"glass": glass})).rgb


@pytest.mark.parametrize(
    "pixels",
    [
        lambda: tinted((245, 220, 165)),
        lambda: tinted((245, 215, 240)),
        lambda: RGB * np.uint16(80),
        lambda: np.vstack([np.full((48, 768, 3), 0xFFFF, np.uint16), RGB * np.uint16(16)]),
    ],
    ids=["yellow glass", "pink glass", "dim 16 bits", "12 bits beside filler"],
)
def test_tints_and_odd_ranges_give_the_clean_tissue_and_nuclei(clean, tmp_path, pixels):
    summary = summary_of(tmp_path, pixels())
    assert summary.analysed_mm2 == pytest.approx(clean.analysed_mm2, rel=0.03)
    assert summary.nuclei == pytest.approx(clean.nuclei, rel=0.03)


def test_a_hole_that_was_never_scanned_is_not_tissue(clean, tmp_path):
    rgba = np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)])
    rgba[320:448, 320:448] = 0
    summary = summary_of(tmp_path, rgba, extrasamples=["unassalpha"])
    assert clean.analysed_mm2 - summary.analysed_mm2 == pytest.approx(0.064**2, rel=0.05)


@pytest.mark.parametrize("mpp", [0.25, 0.05])
def test_a_wrong_pixel_size_draws_a_warning(clean, tmp_path, mpp):
    assert clean.warnings == ()
    assert any("mpp column" in one for one in summary_of(tmp_path, RGB, mpp=mpp).warnings)


def test_a_second_scene_is_named_and_is_no_level(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif", ome=True) as tiff:
        for side in (3072, 2304):
            tiff.write(np.zeros((side, side, 3), np.uint8), tile=(256, 256), compression="zlib")
    info = open_slide(tmp_path / "a.ome.tif").info
    assert info.levels == 1
    assert "it has 1 more" in info.warnings[0]


def test_deflated_ycbcr_has_its_true_colours(tmp_path):
    stored = np.asarray(Image.fromarray(texture()).convert("YCbCr"))
    options = {"photometric": "ycbcr", "subsampling": (1, 1), "compression": "zlib"}
    path = write_tiff(tmp_path / "a.tif", stored, **options)
    assert np.abs(whole(path) - texture().astype(int)).mean() < 2
    assert open_slide(path).pixel_um == (0.5, 0.5)


def test_ycbcr_jpeg_2000_outside_svs_has_its_true_colours(tmp_path):
    stored = np.asarray(Image.fromarray(texture()).convert("YCbCr"))
    options = {"compressionargs": {"codecformat": "j2k", "mct": False}}
    path = write_tiff(tmp_path / "a.tif", stored, compression="jpeg2000", **options)
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        tiff.pages[0].tags["Compression"].overwrite(33003)
    assert np.abs(whole(path) - texture().astype(int)).mean() < 2


def test_swapped_red_and_blue_draw_a_warning(tmp_path):
    assert any("were swapped" in one for one in summary_of(tmp_path, RGB[..., ::-1]).warnings)


@pytest.mark.parametrize(("function", "call"), [("open", 0), ("_read_region", 3)])
def test_a_read_that_fails_once_changes_nothing(tmp_path, monkeypatch, function, call):
    path = write_tiff(tmp_path / "a.svs", texture(), compression="jpeg", description="Aperio x")
    expected, real, calls = whole(path), getattr(lowlevel, function), itertools.count()

    def failing(*arguments):
        if next(calls) == call:
            raise OpenSlideError("Input/output error")
        return real(*arguments)

    monkeypatch.setattr(lowlevel, function, failing)
    with open_slide(
        path, settings=wsi_pipeline.load_settings(None, ["slide.fast_decode=false"]).slide
    ) as slide:
        assert slide.info.format == "aperio"
        np.testing.assert_array_equal(slide.read((0, 0, *slide.shape)), expected)
    assert next(calls) > call


def test_geojson_is_shifted_only_where_qupath_crops(tmp_path):
    info = open_slide(write_tiff(tmp_path / "a.tif", texture())).info
    sparse = info.model_copy(update={"bounds": Box(64, 128, 300, 420)})
    assert sparse.geojson_corner("bounds") == (0, 0)
    assert sparse.model_copy(update={"format": "mirax"}).geojson_corner("bounds") == (128, 64)


def test_a_ventana_file_that_openslide_cannot_read_is_named_so(tmp_path):
    xml = b'<iScan Magnification="40" ScanRes="0.25"/>'
    tags = [(700, "B", len(xml), xml, True)]
    path = write_tiff(tmp_path / "a.bif", texture(), description="level=7", extratags=tags)
    with pytest.raises(wsi_pipeline.SlideError, match="some Ventana scans"):
        open_slide(path)


@pytest.mark.parametrize("levels", [6, 2])
def test_jpeg_2000_without_a_pyramid_gets_a_level_of_eighths(levels, tmp_path):
    options = {"compression": "jpeg2000", "compressionargs": {"resolutions": levels}}
    slide = open_slide(write_tiff(tmp_path / "a.tif", RGB, **options))
    assert slide.source.levels[-1].downsample == (8, 8)
    view = View(slide, analysis_grid(slide, need_mpp=False))
    expected = np.asarray(Image.fromarray(RGB).reduce(16))
    assert np.abs(view.overview(view.grid.squares).rgb - expected.astype(int)).mean() < 8
