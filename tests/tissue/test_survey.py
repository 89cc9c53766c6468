import pickle

import numpy as np
import pytest
from imagecodecs import jpeg8_decode, jpeg8_encode

from tests.cases.marks import PENS, stroke, with_dye
from tests.tissue.masks import mask
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.core.tiff_writer import write_pyramid
from wsi_pipeline.slide.readers.image_source import ArraySource
from wsi_pipeline.slide.settings import SlideSettings
from wsi_pipeline.slide.slide import Slide, open_slide
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import Specimen
from wsi_pipeline.tissue import survey as survey_module
from wsi_pipeline.tissue.classes import Square
from wsi_pipeline.tissue.mask import classify_squares
from wsi_pipeline.tissue.sample import clean_patches

GLASS = (236, 232, 235)
LARGE = (2100, 2300)


def glass(shape, colour=GLASS, noise=1.5):
    grain = np.random.default_rng(0).standard_normal((128, 128, 3), np.float32) * noise
    tile = np.rint(grain + colour).clip(0, 255).astype(np.uint8)
    return np.tile(tile, (shape[0] // 128 + 1, shape[1] // 128 + 1, 1))[
        : shape[0], : shape[1]
    ].copy()


def tissue(side, **options):
    return render_image(Specimen(shape=(side, side), glass=GLASS, **options)).rgb


def shaded(rgb):
    rows, columns = np.ogrid[: rgb.shape[0], : rgb.shape[1]]
    falloff = 1 - 0.1 * (rows / rgb.shape[0]) ** 2 - 0.1 * (columns / rgb.shape[1]) ** 2
    return np.rint(rgb * falloff[..., None].astype(np.float32)).astype(np.uint8)


def with_filler(rgb):
    rgb[:, : rgb.shape[1] * 2 // 3 + 5] = rgb[:101] = 255
    return rgb


def with_dust(rgb):
    for row, column in np.random.default_rng(1).integers(0, min(rgb.shape[:2]), (30, 2)):
        rgb[row : row + 7, column : column + 9] //= 2
    return rgb


BLANKS = {
    "white": lambda shape: glass(shape, (255, 255, 255), 0),
    "grey": lambda shape: glass(shape, (190, 190, 190), 0),
    "grey noise": lambda shape: glass(shape, noise=4)[..., [1, 1, 1]],
    "noisy": lambda shape: glass(shape, (225, 218, 220), 7),
    "noisy JPEG": lambda shape: jpeg8_decode(jpeg8_encode(glass(shape, noise=5), level=70)),
    "tinted": lambda shape: glass(shape, (245, 230, 205)),
    "shaded": lambda shape: shaded(glass(shape)),
    "filler": lambda shape: with_filler(glass(shape, (228, 218, 226))),
    "dusty": lambda shape: with_dust(glass(shape)),
}


@pytest.mark.parametrize("shape", [(300, 411), LARGE])
@pytest.mark.parametrize("kind", BLANKS)
def test_blank_glass_has_no_sample_and_no_tissue(kind, shape):
    masked = mask(BLANKS[kind](shape))
    assert masked.patches == []
    assert not masked.squares.any()


@pytest.mark.parametrize("pen", PENS)
def test_a_pen_stroke_on_blank_glass_is_no_sample(pen):
    ink = stroke((700, 700), through=(350, 350), angle_deg=40, width_px=150, soft_px=30)
    masked = mask(with_dye(glass((700, 700)), ink, PENS[pen]))
    assert masked.patches == []
    assert (masked.pixels[ink > 0.5] == Square.INK).all()


@pytest.mark.parametrize("shape", [(600, 600), LARGE])
def test_glass_is_told_from_white_filler(shape):
    rgb = with_filler(glass(shape))
    rgb[200:456, 100:356] = tissue(256)
    model = mask(rgb).model
    assert model.glass_seen
    assert np.abs(np.subtract(model.glass, GLASS)).max() <= 1


@pytest.mark.parametrize("strength", [0.3, 1.0])
def test_an_image_without_glass_is_all_tissue(strength):
    masked = mask(render_image(Specimen(shape=(400, 400), strength=strength)).rgb)
    assert (masked.squares == Square.TISSUE).all()
    assert not masked.model.glass_seen


@pytest.fixture(scope="module")
def scattered():
    """A section, a pale one, fragments of 24 µm and lone nuclei of 7 µm, far apart on glass."""
    rgb = glass((2500, 2700))
    rgb[130:730, 1900:2500] = tissue(600, tissue_share=0.6)
    rgb[1500:1800, 200:500] = tissue(300, strength=0.3)
    fragments = [(300, 300), (1017, 1273), (2450, 2650)]
    for row, column in fragments:
        rgb[row : row + 48, column : column + 48] = tissue(48)
    nuclei = [(900, 700), (2047, 1279), (1592, 2008)]
    rows, columns = np.ogrid[:2500, :2700]
    for row, column in nuclei:
        rgb[(rows - row) ** 2 + (columns - column) ** 2 <= 49] = (90, 70, 150)
    return rgb, [(430, 2200), (1650, 350), *np.add(fragments, 24).tolist(), *nuclei]


def saved(path, rgb, **options):
    blocks = [(Box.of_shape(rgb.shape), rgb)]
    write_pyramid(path, blocks, shape=rgb.shape[:2], pixel_um=(0.5, 0.5), **options)
    return open_slide(path)


@pytest.mark.parametrize("overview_px", [5_000_000, 10_000])
@pytest.mark.parametrize("quality", [None, 70])
def test_the_pyramid_only_shortlists(scattered, tmp_path, monkeypatch, quality, overview_px):
    rgb, places = scattered
    slide = saved(tmp_path / "a.tiff", rgb, jpeg_quality=quality)
    plain = mask(slide.read(Box.of_shape(rgb.shape)))
    monkeypatch.setattr(survey_module, "_MAX_OVERVIEW_PX", overview_px)

    masked = mask(slide)

    assert len(slide.source.levels) > 1
    assert masked.model == plain.model
    assert [patch.box for patch in masked.patches] == [patch.box for patch in plain.patches]
    grid = masked.view.grid
    unabridged = classify_squares(masked.view.read(grid.box), masked.model)
    np.testing.assert_array_equal(masked.squares, unabridged)
    assert all(masked.pixels[row, column] == Square.TISSUE for row, column in places)
    assert masked.survey.shortlist.wanted(grid.squares).mean() < 0.5
    for row, column in places:
        around = Box(row, column, row + 1, column + 1).grown(192).clipped(grid.box)
        assert masked.survey.shortlist.wanted(around.coarser(SQUARE_PX)).all()


def test_any_box_of_the_shortlist_is_a_crop_of_the_whole(scattered):
    masked = mask(scattered[0])
    survey, squares = pickle.loads(pickle.dumps(masked.survey)), masked.view.grid.squares
    whole = survey.shortlist.wanted(squares.grown(9))
    for box in squares.grown(9).tiles(37):
        np.testing.assert_array_equal(
            survey.shortlist.wanted(box), whole[box.relative_to(squares.grown(9)).slices]
        )
    assert survey.tissue_mm2 == pytest.approx((0.6 * 600**2 + 300**2) / 4e6, rel=0.15)


def test_only_the_bounds_are_surveyed(scattered):
    source = ArraySource(scattered[0])
    source.bounds = Box(900, 1100, 2500, 2700)
    masked = mask(Slide(source, None, 0.5, SlideSettings()))
    found = [masked.pixels[row, column] == Square.TISSUE for row, column in scattered[1]]
    assert found == [row > 900 and column > 1100 for row, column in scattered[1]]
    assert Box(2304, 2560, 2500, 2700) in [patch.box for patch in masked.patches]
    assert masked.survey.tissue_map[1041 // SQUARE_PX, 1297 // SQUARE_PX]


def test_one_tiny_fragment_is_a_sample():
    rgb = glass(LARGE)
    rgb[1000:1048, 1000:1048] = tissue(48)
    assert Box(768, 768, 1024, 1024) in [patch.box for patch in mask(rgb).patches]


def test_the_sample_is_spread_over_the_tissue():
    patches = mask(np.tile(tissue(256), (10, 10, 1)), sample_patches=16).patches
    quarters = [(box.top // 1280, box.left // 1280) for box, _ in patches]
    counts = np.unique(quarters, axis=0, return_counts=True)[1]
    assert len(patches) == 16
    assert len(counts) == 4 and counts.min() >= 3


@pytest.mark.parametrize("repeats", [1, 9])
def test_fluorescence_and_grey_images_are_refused(repeats):
    rendering = render_image(Specimen(shape=(256, 256)))
    glowing = (rendering.labels > 0)[..., None] * np.array((10, 40, 220), np.uint8) + np.uint8(6)
    for rgb, cause in ((glowing, "fluorescence"), (rendering.rgb[..., [1, 1, 1]], "grey image")):
        with pytest.raises(SlideError, match=cause):
            mask(np.tile(rgb, (repeats, repeats, 1)))


def test_black_filler_beside_glass_is_not_fluorescence():
    rgb = tissue(512, tissue_share=0.4)
    rgb[:, :256] = 0
    masked = mask(rgb)
    assert masked.patches
    assert (masked.pixels[:, :256] != Square.TISSUE).all()


def test_real_sparse_slide_is_mostly_skipped(shared_data):
    masked = mask(open_slide(shared_data / "slides" / "luna-1065626.svs"), preset="h-dab")
    assert masked.survey.shortlist.wanted(masked.view.grid.squares).mean() < 0.25
    assert 0.004 < np.mean(masked.squares == Square.TISSUE) < 0.015
    assert np.mean(masked.squares > Square.TISSUE) < 1e-4


def test_ink_that_grazes_patches_stays_out_of_the_sample():
    rgb = glass(LARGE)
    rgb[512:1024, 512:1024] = tissue(512)
    ink = stroke(LARGE, through=(0, 965), angle_deg=90, width_px=150, soft_px=10)
    masked = mask(with_dye(rgb, ink, PENS["navy"]))
    patches = clean_patches(masked.patches, masked.model)
    assert {box[:2] for box, _ in patches} == {(512, 512), (512, 768), (768, 512), (768, 768)}
    assert all((rgb[ink[box.slices] > 0] == masked.model.glass).all() for box, rgb in patches)
