import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls

from wsi_pipeline.stain.colour import as_vectors, unit
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.presets import PRESETS
from wsi_pipeline.stain.unmix import DEPTH_SCALE, render, unmix, unmix_fixed

GLASS = (243.0, 240.0, 246.0)
PIXELS = np.random.default_rng(0).integers(0, 256, (15, 37, 3), dtype=np.uint8)
PIXELS[0, :3] = (0, 0, 0), (255, 255, 255), GLASS


def model_of(vectors):
    count = len(vectors)
    return StainModel(
        names=tuple("abc"[:count]),
        vectors=as_vectors(unit(vectors)),
        background=GLASS,
        present=(True,) * count,
    )


def scipy_depths(rgb, model):
    density = np.log10(np.divide(GLASS, np.maximum(rgb.reshape(-1, 3), 1)))
    return np.array([nnls(unit(model.vectors).T, pixel)[0] for pixel in density]).T


@pytest.mark.parametrize("preset", PRESETS)
def test_depths_are_scipys_nnls_rounded(preset):
    model = model_of([dye.vector for dye in PRESETS[preset]])
    depths = unmix_fixed(PIXELS, model).reshape(len(model.names), -1)
    assert np.abs(depths - DEPTH_SCALE * scipy_depths(PIXELS, model)).max() < 0.51


@given(st.integers(0, 10_000), st.sampled_from([2, 3]))
def test_depths_are_exact_for_any_stains(seed, count):
    model = model_of(np.random.default_rng(seed).random((count, 3)))
    depths = unmix(PIXELS[:4], model).reshape(count, -1)
    np.testing.assert_allclose(depths, scipy_depths(PIXELS[:4], model), atol=6e-4)


@pytest.mark.parametrize("preset", ["h-e", "papanicolaou"])
def test_a_pixel_has_the_same_depths_in_any_crop(preset):
    model = model_of([dye.vector for dye in PRESETS[preset]])
    whole = unmix_fixed(PIXELS, model)
    for left in range(1, 20):
        np.testing.assert_array_equal(unmix_fixed(PIXELS[2:, left:], model), whole[:, 2:, left:])


def test_rendering_is_undone_by_unmixing():
    model = model_of([dye.vector for dye in PRESETS["h-e"]])
    depths = np.random.default_rng(1).uniform(0, 0.4, (2, 20, 20))
    rgb = render(depths, model.vectors, GLASS)
    np.testing.assert_allclose(unmix(rgb, model), depths, atol=0.01)


def test_other_arrays_than_rgb_bytes_are_refused():
    with pytest.raises(ValueError, match=r"uint8 \(rows, columns, 3\), not float64"):
        unmix(PIXELS / 255, model_of([(1, 1, 0), (0, 1, 1)]))
