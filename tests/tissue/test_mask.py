import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from tests.tissue.masks import mask
from wsi_pipeline.core.grid import SQUARE_PX, Grid
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import DAB, HEMATOXYLIN, Specimen
from wsi_pipeline.tissue import mask as tissue_module
from wsi_pipeline.tissue.classes import Square, class_areas_mm2
from wsi_pipeline.tissue.mask import classify_squares, close_tissue
from wsi_pipeline.tissue.settings import TissueSettings


def grid_of(squares):
    return Grid(
        shape=np.multiply(squares.shape, SQUARE_PX).tolist(), step=(1, 1), pixel_um=(0.5, 0.5)
    )


def closed(squares, **options):
    return close_tissue(squares, grid_of(squares), TissueSettings(**options))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"strength": 0.25},
        {"strength": 1.5, "density_per_mm2": 14_000},
        {"density_per_mm2": 0},
        {"density_per_mm2": 150, "noise": 0},
        {"density_per_mm2": 300, "jpeg_quality": 70},
        {"glass": (225, 218, 220), "jpeg_quality": 70},
        {"glass": (200, 200, 200), "noise": 4},
        {"glass": (255, 255, 255)},
        {"mpp": 0.4},
        {"vectors": (HEMATOXYLIN, DAB), "positive_share": 0.8, "density_per_mm2": 10_000},
    ],
    ids=str,
)
def test_a_section_is_found_whole_and_clean(options):
    specimen = Specimen(shape=(768, 768), tissue_share=0.5, **options)
    truth = render_image(specimen)
    preset = "h-dab" if "positive_share" in options else "h-e"

    masked = mask(truth.rgb, mpp=specimen.mpp, preset=preset)

    assert masked.squares.max() == Square.TISSUE
    assert np.mean(masked.pixels[truth.tissue] == Square.TISSUE) > 0.99
    assert not masked.pixels[~ndimage.maximum_filter(truth.tissue, 6 * SQUARE_PX)].any()
    assert masked.model.warnings == ()


def test_missing_squares_are_glass_and_damaged_ones_say_so():
    masked = mask(render_image(Specimen(shape=(128, 128))).rgb)
    pixels = masked.view.read(masked.view.grid.box)
    pixels.missing[0], pixels.damaged[1] = True, True
    assert classify_squares(pixels, masked.model)[:3, 0].tolist() == [
        0,
        Square.DAMAGED,
        Square.TISSUE,
    ]


def test_closing_fills_fat_but_not_tears_lumens_bays_or_the_glass_between_sections():
    squares = np.zeros((120, 120), np.uint8)
    squares[5:100, 5:80] = squares[5:100, 86:115] = Square.TISSUE
    squares[45:85, 10:50] = squares[5:20, 68:76] = squares[40:55, 60:72] = Square.GLASS
    squares[90:94, 30:34] = Square.INK
    squares[74:76, 79] = Square.GLASS
    expected = squares.copy()
    squares[10:35, 10:35] = squares[10:30, 36:56] = squares[70:78, 60:68] = Square.GLASS
    squares[74:76, 68:80] = Square.GLASS  # A break in a wall.

    np.testing.assert_array_equal(closed(squares), expected)
    np.testing.assert_array_equal(closed(squares, max_hole_um=0), squares)
    assert not closed(squares, max_hole_um=190)[10:35, 10:35].any()


def test_closing_does_not_depend_on_its_blocks(monkeypatch):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal((150, 170)), 3)
    squares = (noise > -0.02).astype(np.uint8)
    whole = closed(squares)
    monkeypatch.setattr(tissue_module, "_BLOCK_SQUARES", 41)
    assert whole.sum() > 1.05 * squares.sum()
    np.testing.assert_array_equal(closed(squares), whole)


@given(st.integers(1, 90), st.integers(1, 90))
def test_areas_count_cut_short_squares_exactly(rows, columns):
    grid = Grid(shape=(rows, columns), step=(1, 1), pixel_um=(0.4, 0.55))
    squares = np.random.default_rng(rows).integers(0, len(Square), grid.squares.shape, np.uint8)
    pixels = squares.repeat(SQUARE_PX, 0).repeat(SQUARE_PX, 1)[:rows, :columns]
    expected = {square.name.lower(): np.sum(pixels == square) * 0.22e-6 for square in Square}
    assert class_areas_mm2(squares, grid) == pytest.approx(expected)
