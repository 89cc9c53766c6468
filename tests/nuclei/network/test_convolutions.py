"""The network's layers, against sums in NumPy."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from wsi_pipeline.core.compiled import instruction_sets
from wsi_pipeline.core.grid import Box
from wsi_pipeline.nuclei.network import layers, winograd
from wsi_pipeline.nuclei.network.design import Layer
from wsi_pipeline.nuclei.network.session import Convolutions
from wsi_pipeline.nuclei.network.sweep import sweep
from wsi_pipeline.nuclei.network.weights import (
    LARGEST_WEIGHT,
    Convolution,
    decode_weights,
    shipped_file,
)

needs_avx2 = pytest.mark.skipif("avx2" not in instruction_sets(), reason="this needs AVX2")


def convolved(layer, weights, source):
    """A layer's levels from a padded source, by sums that are then scaled as ONNX prescribes."""
    own, is_first = weights[layer.name], layer.source == "input"
    source = source.astype(float) - layers.INPUT_ZERO * is_first
    windows = sliding_window_view(source, (2 * layer.padding + 1,) * 2, axis=(0, 1))
    windows = windows[:: layer.stride, :: layer.stride, :, :: layer.dilation, :: layer.dilation]
    sums = np.tensordot(windows, own.weights.astype(float), ([2, 3, 4], [1, 2, 3])) + own.biases
    step = np.float32(layers.INPUT_STEP if is_first else weights[layer.source].step)
    levels = np.rint(sums.astype(np.float32) * (step * own.weight_steps / own.step))
    return (levels + layers.OUTPUT_ZERO * layer.is_output).clip(0, 255)


def outputs_of(network, folded):
    results = {"input": folded}
    for layer in network.design.layers:
        zero = layers.INPUT_ZERO * (layer.source == "input")
        widths = [(layer.padding, layer.padding)] * 2 + [(0, 0)]
        padded = np.pad(results[layer.source], widths, constant_values=zero)
        levels = convolved(layer, network.layers, padded)
        if layer.joins:
            levels = np.minimum(levels.repeat(2, 0).repeat(2, 1) + results[layer.joins], 255)
        results[layer.name] = levels
    return [results[name] for name in layers.OUTPUTS]


@pytest.fixture(scope="module", params=["onnx", pytest.param("winograd", marks=needs_avx2)])
def network(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "is_faster_here", lambda: request.param == "winograd")
        return Convolutions(shipped_file(), False)


@pytest.mark.parametrize("seed", range(6))
def test_a_sweep_in_any_bands_gives_the_convolutions_of_the_whole_image(network, seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(1, 22, 2).tolist()
    folded = rng.integers(40, 200, (8 * rows, 8 * columns, layers.INPUT_CHANNELS), np.uint8)
    expected = outputs_of(decode_weights(shipped_file()), folded)
    cuts = np.flatnonzero(rng.random(rows + 1) < 0.7).tolist() if rows > 3 else [0, rows]
    left, right = sorted(rng.choice(columns + 1, 2, replace=False).tolist())
    bands = [Box(top, left, bottom, right).finer(16) for top, bottom in pairwise(cuts)]
    whole = Box(0, 0, rows, columns).finer(16)
    swept = list(sweep(network, whole, bands, lambda box: folded[box.slices]))
    assert swept
    for band, outputs in zip(bands, swept, strict=True):
        for found, truth, side in zip(outputs, expected, (2, 4, 4), strict=True):
            assert np.array_equal(found, truth[band.coarser(side).slices])


def one_layer(kernels, step, biases=0, **options):
    layer = Layer(name="own", source="input", channels=len(kernels), **options)
    ones = np.ones(len(kernels), np.int32)
    own = Convolution(
        kernels.astype(np.int8), np.float32(64 * ones), biases * ones, np.float32(step)
    )
    return layer, {"own": own}


def by_winograd(layer, weights, source):
    assert winograd.suits(layer, weights)
    result = np.empty((len(source) - 2, source.shape[1] - 2, layer.channels), np.uint8)
    winograd.Winograd(layer, weights).run(source, result)
    return result


@needs_avx2
@pytest.mark.parametrize("seed", range(12))
def test_winograd_is_exact_in_any_shape_and_rounds_halves_to_even(seed):
    rng = np.random.default_rng(seed)
    channels, sources = 16 * rng.integers(1, 4), 4 * rng.integers(1, 13)
    layer, weights = one_layer(rng.integers(-1, 2, (channels, sources, 3, 3)), 2, biases=255)
    source = rng.integers(32, 65, (*rng.integers(6, 40, 2), sources), np.uint8)
    expected = convolved(layer, weights, source)
    assert len(np.unique(expected)) > 100
    assert np.array_equal(by_winograd(layer, weights, source), expected)


@needs_avx2
@pytest.mark.parametrize("step", [1e-6, 1e5])
def test_winograd_is_exact_at_the_extremes_of_weights_pixels_and_scales(step):
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], (32, 1, 3, 3))
    signs[0], signs[1] = 1, -1
    layer, weights = one_layer(LARGEST_WEIGHT * signs.repeat(232, axis=1), step)
    source = rng.choice(np.uint8([0, 255]), (42, 42, 1)).repeat(232, axis=2)
    source[:6, :6] = 255
    source[:6, 8:14] = 255 * (np.outer(*[[1, 1, -1, -1, 1, 1]] * 2) > 0)[..., None]
    assert np.array_equal(by_winograd(layer, weights, source), convolved(layer, weights, source))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((16, 236, 3, 3), {}),
        ((24, 16, 3, 3), {}),
        ((16, 18, 3, 3), {}),
        ((16, 16, 3, 3), {"stride": 2}),
        ((16, 16, 3, 3), {"dilation": 2}),
        ((16, 16, 5, 5), {"kernel": 5}),
    ],
)
def test_winograd_leaves_other_layers_and_those_that_could_overflow(shape, options):
    assert not winograd.suits(*one_layer(np.full(shape, LARGEST_WEIGHT), 1, **options))
