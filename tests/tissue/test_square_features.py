import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from wsi_pipeline.core.windows import cover, over_window, spread
from wsi_pipeline.tissue.square_features import density, measure_squares

sides = st.integers(1, 70)


@given(sides, sides)
def test_features_agree_with_numpy(rows, columns):
    rgb = np.random.default_rng(rows).integers(0, 256, (rows, columns, 3), np.uint8)
    padded = np.pad(rgb, ((0, -rows % 16), (0, -columns % 16), (0, 0)), mode="edge").astype(float)
    shape = (padded.shape[0] // 16, 4, 4, padded.shape[1] // 16, 4, 4, 3)
    blocks = np.moveaxis(padded.reshape(shape).mean(axis=(2, 5)), -1, 0)
    bands = padded[..., 1].reshape(*shape[:4], 16).sum(axis=2)
    x = np.arange(3, 13, 2)
    fine = np.abs(bands[..., x - 2] + bands[..., x + 2] - 2 * bands[..., x]).sum(axis=(1, 3))
    coarse = np.abs(bands[..., x + 3] - bands[..., x - 3]).sum(axis=(1, 3))

    squares = measure_squares(rgb)

    for found, reduce in zip(squares, (np.mean, np.max, np.min), strict=False):
        np.testing.assert_array_equal(found, np.floor(reduce(blocks, axis=(2, 4)) + 0.5))
    np.testing.assert_array_equal(squares.detail, [fine, coarse])


def test_the_strongest_stripes_do_not_overflow():
    rgb = np.zeros((16, 16, 3), np.uint8)
    rgb[:, 1::4] = rgb[:, 2::4] = 255
    assert measure_squares(rgb).detail.ravel().tolist() == [4 * 5 * 2 * 1020, 4 * 5 * 1020]
    assert measure_squares(np.full((16, 16, 3), 255, np.uint8)).mean.min() == 255


def test_density_is_base_ten_and_never_negative():
    colours = np.array([[200, 20, 255], [100, 10, 100], [0, 25, 250]], np.uint8)
    assert density(colours, (200, 100, 250)).tolist() == [
        [0, 1000, 0],
        [0, 1000, 0],
        [2398, 1000, 0],
    ]


@pytest.mark.parametrize("size", [1, 2, 3, 4, 9, 31])
def test_windows_agree_with_scipy(size):
    values = np.random.default_rng(0).integers(0, 99, (3, 11, 17))
    origin = [0, *[size % 2 - 1] * 2]
    lowest = ndimage.minimum_filter(values, (1, size, size), mode="nearest", origin=origin)
    total = ndimage.correlate(values, np.ones((1, size, size)), mode="constant", origin=origin)
    np.testing.assert_array_equal(over_window(np.minimum, values, size), lowest)
    np.testing.assert_array_equal(over_window(np.add, values, size), total)


@pytest.mark.parametrize("size", [2, 3, 4])
def test_eroding_then_covering_is_an_opening(size):
    marked = np.pad(np.random.default_rng(0).random((40, 40)) < 0.85, 4)
    opened = cover(over_window(np.logical_and, marked, size), size)
    np.testing.assert_array_equal(opened, ndimage.binary_opening(marked, np.ones((size, size))))


def test_spreading_is_a_bounded_dilation_within_a_mask():
    noise = np.random.default_rng(0).random((40, 40))
    expected = ndimage.binary_dilation(noise < 0.01, np.ones((3, 3)), 3, mask=noise < 0.5)
    np.testing.assert_array_equal(spread(noise < 0.01, noise < 0.5, 3), expected)
