import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import cache

import numpy as np
import psutil
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.slide.slide_files import spoil, texture, view_of, whole, write_tiff
from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.core.grid import SQUARE_PX, Box, Grid
from wsi_pipeline.slide.slide import Slide, open_slide
from wsi_pipeline.slide.view import View

RGB = texture()
FILL = (9, 8, 7)


def area_means(rgb, step):
    """The oracle: enlarge until the step is whole, then average blocks, rounding halves up."""
    (ny, dy), (nx, dx) = (Fraction(one).limit_denominator(64).as_integer_ratio() for one in step)
    large = rgb.repeat(dy, axis=0).repeat(dx, axis=1)
    rows, columns = large.shape[0] // ny, large.shape[1] // nx
    sums = large[: rows * ny, : columns * nx].reshape(rows, ny, columns, nx, 3).sum((1, 3), int)
    return (2 * sums + ny * nx) // (2 * ny * nx)


@cache
def means_of_rgb(step):
    return area_means(RGB, step)


def to_pixels(squares, shape):
    return squares.repeat(SQUARE_PX, axis=0).repeat(SQUARE_PX, axis=1)[: shape[0], : shape[1]]


@st.composite
def boxes(draw, shape):
    top, left = (draw(st.integers(0, extent - 1)) for extent in shape)
    bottom, right = draw(st.integers(top + 1, shape[0])), draw(st.integers(left + 1, shape[1]))
    return Box(top, left, bottom, right)


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    return [
        Slide.from_array(RGB),
        open_slide(write_tiff(folder / "tiles.tif", RGB, tile=(48, 80), compression=8)),
        open_slide(write_tiff(folder / "odd.tif", RGB, tile=None, rowsperstrip=35, compression=8)),
    ]


@pytest.mark.parametrize(
    "step",
    [(1, 1), (2, 2), (3, 3), (1.5, 1.5), (2, 1), (2.5, 4), (13 / 6, 10 / 11), (0.5, 0.4)],
    ids=str,
)
@settings(max_examples=25)
@given(data=st.data())
def test_any_box_holds_the_exact_area_means_in_its_wanted_squares(slides, step, data):
    expected = means_of_rgb(step).copy()
    grid = Grid(shape=expected.shape[:2], step=step, pixel_um=(0.5, 0.5))
    slide, box = data.draw(st.sampled_from(slides)), data.draw(boxes(grid.shape))
    share = data.draw(st.sampled_from([0.03, 0.5, 1.0]))
    wanted = np.random.default_rng(box.area).random(grid.squares.shape) < share
    expected[~to_pixels(wanted, grid.shape)] = FILL

    pixels = View(slide, grid).read(box, wanted=wanted[box.coarser(SQUARE_PX).slices], fill=FILL)

    np.testing.assert_array_equal(pixels.rgb, expected[box.slices])
    assert pixels.rgb.flags.c_contiguous and pixels.rgb.flags.writeable
    assert not pixels.missing.any() and not pixels.damaged.any()


@pytest.mark.parametrize("mpp", [0.5, 0.25, 0.33, 0.55])
@pytest.mark.parametrize("how", ["garble", "zero"])
@pytest.mark.parametrize("reader", ["fast", "openslide", "tifffile"])
def test_a_corrupt_tile_costs_its_own_squares_whatever_is_read(tmp_path, reader, how, mpp):
    options = {"byteorder": ">"} if reader == "tifffile" else {}
    path = write_tiff(tmp_path / "a.tif", RGB, mpp=mpp, compression="jpeg", **options)
    view = view_of(path)
    expected = view.read(view.grid.box).rgb
    spoil(path, 2 * 7 + 3, how)
    view = view_of(path, fast_decode=reader == "fast")
    square = SQUARE_PX * view.grid.step[0]
    lost = np.zeros(view.grid.squares.shape, bool)
    lost[int(128 // square) : -int(-192 // square), int(192 // square) : -int(-256 // square)] = (
        True
    )
    expected[to_pixels(lost, view.grid.shape)] = FILL

    parts = [view.grid.box, *view.grid.box.tiles(70)]
    with ThreadPoolExecutor(3) as threads:
        read = list(threads.map(lambda box: view.read(box, fill=FILL), parts))

    for box, pixels in zip(parts, read, strict=True):
        np.testing.assert_array_equal(pixels.rgb, expected[box.slices])
        np.testing.assert_array_equal(pixels.damaged, lost[box.coarser(SQUARE_PX).slices])


def test_tiles_under_no_wanted_square_are_not_decoded(tmp_path, monkeypatch):
    view = view_of(write_tiff(tmp_path / "a.tif", texture(600, 600), tile=(256, 256)))
    wanted = np.zeros(view.grid.squares.shape, bool)
    wanted[20, 15:17] = True
    asked, read = [], view.slide.source.read
    monkeypatch.setattr(view.slide.source, "read", lambda i, b: read(i, asked.extend(b) or asked))
    view.read(view.grid.box, wanted=wanted)
    assert asked == [Box(256, 0, 512, 256), Box(256, 256, 512, 512)]


@pytest.mark.parametrize("reader", ["array", "fast", "openslide", "tifffile"])
def test_transparent_pixels_are_missing_not_black(tmp_path, reader):
    rgba = np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)])
    rgba[70:100, 40:200, 3] = 0
    rgba[200, 300] = (55, 55, 55, 51)
    order = ">" if reader == "tifffile" else "<"
    path = write_tiff(tmp_path / "a.tif", rgba, extrasamples=["unassalpha"], byteorder=order)
    view = view_of(path, fast_decode=reader == "fast")
    if reader == "array":
        view = view._replace(slide=Slide.from_array(rgba))

    pixels = view.read(view.grid.box, fill=FILL)

    missing = np.zeros_like(pixels.missing)
    missing[4:7, 2:13] = True
    np.testing.assert_array_equal(pixels.missing, missing)
    expected = RGB.copy()
    expected[to_pixels(missing, RGB.shape)], expected[200, 300] = FILL, 215
    np.testing.assert_array_equal(pixels.rgb, expected)


@pytest.mark.parametrize("order", "<>")
def test_tiles_that_the_file_leaves_out_are_missing(tmp_path, order):
    tiles = (None if i in (1, 5) else np.full((64, 64, 3), 99, np.uint8) for i in range(9))
    options = {"shape": (192, 192, 3), "dtype": np.uint8, "byteorder": order, "compression": 8}
    view = view_of(write_tiff(tmp_path / "sparse.tif", tiles, **options))
    pixels = view.read(view.grid.box)
    absent = np.isin(np.arange(9), (1, 5)).reshape(3, 3)
    np.testing.assert_array_equal(pixels.missing, absent.repeat(4, 0).repeat(4, 1))
    np.testing.assert_array_equal(view.overview(view.grid.squares, 4).missing, absent)
    assert set(np.unique(pixels.rgb)) == {99, 255} and not pixels.damaged.any()


def write_levels(path, images, **options):
    with tifffile.TiffWriter(path) as tiff:
        for level, image in enumerate(images):
            tiff.write(image, tile=(64, 64), subfiletype=int(level > 0), metadata=None, **options)
    return path


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("pyramid", [True, False])
@pytest.mark.parametrize("compression", ["jpeg", "zlib"])
def test_the_overview_is_near_the_means_of_its_squares(tmp_path, compression, pyramid, fast):
    rgb = texture(1032, 1292)
    levels = [rgb, area_means(rgb, (4, 4)).astype(np.uint8)][: 1 + pyramid]
    path = write_levels(tmp_path / "a.tif", levels, compression=compression)
    view = view_of(path, mpp=0.5, fast_decode=fast)
    for squares_per_px in (1, 3):
        picture = view.overview(view.grid.squares, squares_per_px).rgb
        expected = area_means(rgb, (SQUARE_PX * squares_per_px,) * 2)
        assert picture.shape[:2] == view.grid.squares.coarser(squares_per_px).shape
        assert np.abs(picture[: len(expected), : expected.shape[1]] - expected).mean() < 4
    part = view.overview(Box(10, 20, 40, 70)).rgb.astype(int)
    assert np.abs(part - view.overview(view.grid.squares).rgb[10:40, 20:70]).mean() < 2


def test_damage_in_the_pyramid_is_mended_from_the_level_below(tmp_path):
    rgb = texture(512, 768)
    levels = [rgb, area_means(rgb, (4, 4)).astype(np.uint8)]
    path = write_levels(tmp_path / "a.tif", levels, compression="zlib")
    spoil(path, 4, "zero", page=1)
    view = view_of(path, mpp=0.5)
    pixels = view.overview(view.grid.squares)
    assert not pixels.damaged.any()
    assert np.abs(pixels.rgb - area_means(rgb, (SQUARE_PX, SQUARE_PX))).max() <= 1


def test_a_label_that_passes_for_a_level_never_reaches_the_overview(tmp_path):
    label = np.zeros((64, 200, 3), np.uint8)
    view = view_of(write_levels(tmp_path / "a.tif", [texture(512, 512), label]), mpp=0.5)
    assert view.overview(view.grid.squares).rgb.min() > 40


def test_a_slide_survives_pickling_and_closing_and_is_a_lazy_array(tmp_path):
    rgb = texture(100, 2100)
    slide = open_slide(write_tiff(tmp_path / "a.tif", rgb, mpp=None), mpp=0.3)
    slide.close()
    for one in (slide, Slide.from_array(rgb, mpp=0.3)):
        copy = pickle.loads(pickle.dumps(one))
        assert copy.pixel_um == (0.3, 0.3) and copy.fingerprint() == one.fingerprint()
        assert copy.to_dask().numblocks == (1, 2, 1)
        np.testing.assert_array_equal(copy.to_dask().compute(), rgb)
    assert len(pickle.dumps(slide)) < 2000


def test_no_file_stays_open(tmp_path):
    paths = [write_tiff(tmp_path / f"{i}.tif", RGB, byteorder=one) for i, one in enumerate("<>")]
    kept = [open_slide(path) for path in paths for _ in range(3)]
    for slide in kept:
        slide.read((0, 0, 100, 100))
    whole(paths[0], fast_decode=False)
    assert not [one for one in psutil.Process().open_files() if str(tmp_path) in one.path]


@pytest.mark.parametrize("fast", [True, False])
def test_a_file_that_vanishes_is_an_error_not_damage(tmp_path, fast):
    view = view_of(write_tiff(tmp_path / "a.tif", RGB), fast_decode=fast)
    view.read(Box(0, 0, 9, 9))
    view.slide.path.unlink()
    with pytest.raises(SlideError, match=r"a\.tif"):
        view.read(view.grid.box)


def test_arrays_of_another_kind_are_refused():
    with pytest.raises(UsageError, match="float64"):
        Slide.from_array(RGB / 255)
