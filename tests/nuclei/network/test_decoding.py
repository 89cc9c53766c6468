"""From maps to labels, on maps whose right answer is known, and on noise."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.draw import ellipse

from wsi_pipeline.core.grid import Box
from wsi_pipeline.nuclei.network import layers
from wsi_pipeline.nuclei.network.maps import Maps, compute_maps
from wsi_pipeline.nuclei.network.painting import paint_nuclei
from wsi_pipeline.nuclei.network.session import open_convolutions
from wsi_pipeline.nuclei.network.weights import shipped_file

SHAPE = (96, 192)


def ideal_maps(labels, rng, noise_px=0.0):
    count = labels.max() + 1
    centres = np.array([(0, 0), *ndimage.center_of_mass(labels > 0, labels, range(1, count))])
    offsets = centres[labels] - np.moveaxis(np.indices(SHAPE), 0, -1)
    offsets = layers.encode_offset(offsets + rng.normal(0, noise_px, offsets.shape))
    values = np.dstack([np.where(labels, 3, -3), np.zeros(SHAPE), offsets])
    pixels = np.rint(values / layers.OUTPUT_STEP + layers.OUTPUT_ZERO).clip(0, 255).astype(np.uint8)
    coarse = Box.of_shape(SHAPE).coarser(layers.TYPE_PX).shape
    return Maps(pixels, *(rng.integers(0, 256, (*coarse, size), np.uint8) for size in (3, 32)))


@pytest.fixture
def touching():
    """Three that overlap, a long one, a giant with a hole, and one that the edge cuts."""
    labels = np.zeros(SHAPE, np.int32)
    shapes = [
        (20, 20, 7, 7),
        (22, 31, 6, 8),
        (30, 24, 6, 6),
        (60, 25, 3, 18),
        (55, 115, 30, 56),
        (1, 60, 6, 6),
    ]
    for label, shape in enumerate(shapes, 1):
        labels[ellipse(*shape, shape=SHAPE)] = label
    return labels


def test_ideal_maps_give_the_labels_back_with_their_sums(touching):
    maps = ideal_maps(touching, np.random.default_rng(0))
    maps.pixels[40:43, 80:83, layers.FOREGROUND] = 0
    painted = paint_nuclei(maps)
    assert len(np.unique(np.stack([touching, painted.labels]).reshape(2, -1), axis=1).T) == 7
    features = maps.features.repeat(4, 0).repeat(4, 1)
    for label in np.flatnonzero(painted.areas):
        own = painted.labels == label
        assert painted.areas[label] == own.sum()
        assert painted.foreground[label] == maps.pixels[own][:, layers.FOREGROUND].sum()
        assert painted.features[label].tolist() == features[own].sum(0).tolist()
        padded = np.pad(own, 1).astype(int)
        assert painted.edges[label] == sum(abs(np.diff(padded, axis=axis)).sum() for axis in (0, 1))


@given(st.integers(0, 10_000), st.floats(0, 6))
def test_any_maps_give_whole_nuclei_that_do_not_overlap(seed, noise_px):
    rng = np.random.default_rng(seed)
    blobs = ndimage.label(ndimage.gaussian_filter(rng.normal(size=SHAPE), 2.5) > 0)[0]
    painted = paint_nuclei(ideal_maps(blobs, rng, noise_px))
    assert (
        np.bincount(painted.labels.ravel(), minlength=len(painted.areas))[1:].tolist()
        == painted.areas[1:].tolist()
    )
    for label in np.flatnonzero(painted.areas):
        own = painted.labels == label
        assert ndimage.label(own)[1] == 1
        assert np.array_equal(ndimage.binary_fill_holes(own), own)


@pytest.mark.parametrize("band_px", [1, 80_000, 10**6])
def test_maps_are_the_same_in_any_pieces_and_bands_even_on_noise(band_px):
    rng = np.random.default_rng(0)
    rgb, needed = rng.integers(0, 256, (397, 530, 3), np.uint8), np.zeros((25, 34), bool)
    options = {
        "convolutions": open_convolutions(shipped_file(), False),
        "table": rng.integers(40, 200, (3, 256), np.uint8),
    }
    part = [Box(0, 0, 400, 544)]
    (whole,) = compute_maps(rgb, ~needed, part, band_px=10**6, **options)
    needed[1:10, 15:] = needed[20:, :5] = True
    (pieces,) = compute_maps(rgb, needed, part, band_px=band_px, **options)
    for one, other in zip(whole, pieces, strict=True):
        repeats = len(one) // len(needed)
        where = needed.repeat(repeats, 0).repeat(repeats, 1)
        assert np.array_equal(one[where], other[where])
        assert one[where].std() > 1
