"""Each kernel of the detector against a plain statement of what it computes."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.cluster.vq import kmeans2
from skimage.filters import threshold_multiotsu, threshold_otsu
from skimage.measure import regionprops
from skimage.segmentation import watershed

from wsi_pipeline.nuclei.sgms import evidence, outline_fit
from wsi_pipeline.nuclei.sgms.channels import UNIT
from wsi_pipeline.nuclei.sgms.contest import Spans, group_spans, outline_spans, paint_winners
from wsi_pipeline.nuclei.sgms.evidence import Features, soft_log
from wsi_pipeline.nuclei.sgms.filters import blur, blur_reach_px, gaussian_taps, squared_distances
from wsi_pipeline.nuclei.sgms.mean_shift import find_guides, mean_shift
from wsi_pipeline.nuclei.sgms.outline_fit import LANES, Search
from wsi_pipeline.nuclei.sgms.threshold import otsu
from wsi_pipeline.nuclei.watershed import find_groups

seeds = st.integers(0, 2**16)
shapes = st.tuples(st.integers(1, 40), st.integers(1, 70))


def hills(seed, shape=(50, 60), sigma=2):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return (noise / noise.std() * 4000).astype(np.int16)


@given(seeds, shapes, st.floats(0.3, 6))
def test_blur_is_a_gaussian(seed, shape, sigma):
    image = np.random.default_rng(seed).integers(-4000, 4000, shape, np.int16)
    radius = blur_reach_px(sigma)
    taps = gaussian_taps(sigma)[np.abs(np.arange(-radius, radius + 1))]
    exact = ndimage.gaussian_filter1d(np.eye(taps.size)[radius], sigma, mode="wrap", radius=radius)
    assert np.abs(taps - exact).max() < 1 / 4096
    down = ndimage.correlate1d(image, taps, axis=0, output=float, mode="nearest")
    expected = ndimage.correlate1d(down, taps, axis=1, mode="nearest")
    assert np.abs(blur(image, sigma) - expected).max() < 0.51
    assert np.array_equal(blur(image, sigma, np.s_[1::3]), blur(image, sigma)[1::3])


@given(seeds, shapes, st.integers(1, 12))
def test_distances_are_exact_up_to_the_limit(seed, shape, limit):
    mask = np.random.default_rng(seed).random(shape) > 0.02
    mask[0, 0] = False
    expected = np.minimum(np.rint(ndimage.distance_transform_edt(mask) ** 2), limit**2)
    assert np.array_equal(squared_distances(mask, limit), expected)


def shifted_once(planes, guides, guide_weight):
    rows, columns = planes.shape[1:]
    padded = np.pad(planes, ((0, 0), (1, 1), (1, 1)), "edge")
    others = [padded[:, y : y + rows, x : x + columns] for y, x in np.ndindex(3, 3)]
    others = np.array(
        others + [np.broadcast_to(one[:, None, None], planes.shape) for one in guides]
    )
    exponents = np.square(others - planes).sum(1, keepdims=True) / (2 * 300**2)
    weights = np.maximum(1 - exponents / 8, 0) ** 8
    assert np.abs(weights - np.exp(-exponents)).max() < 0.04
    weights[9:] *= guide_weight
    return (weights * others).sum(0) / weights.sum(0)


@given(seeds, shapes, st.sampled_from([0, 0.3, 1]))
def test_mean_shift_is_equation_2(seed, shape, guide_weight):
    random = np.random.default_rng(seed)
    planes = random.integers(-400, 400, (3, *shape), np.int16)
    guides = random.integers(-400, 400, (3, 3))
    expected = planes
    # The second round starts from rounded colours.
    for iterations, error in enumerate([0, 0.51, 2]):
        found = mean_shift(
            planes, guides, bandwidth=300, guide_weight=guide_weight, iterations=iterations
        )
        assert np.abs(found - expected[0]).max() <= error
        expected = shifted_once(expected, guides, guide_weight)


def test_guides_are_the_means_of_k_means():
    random = np.random.default_rng(0)
    centres = np.array([(-100, 0, 0), (150, 600, 20), (1000, 300, -50)])
    colours = (
        centres[random.choice(3, 3000, p=(0.3, 0.6, 0.1))] + random.normal(0, 90, (3000, 3))
    ).round()
    expected, _ = kmeans2(colours, centres.astype(float), minit="matrix")
    assert np.abs(find_guides(colours.T.astype(np.int16)) - expected).max() <= 1


def test_otsu_agrees_with_scikit_image():
    random = np.random.default_rng(0)
    values = (random.choice((0, 400, 1000), 50_000) + random.normal(0, 170, 50_000)).astype(
        np.int16
    )
    assert otsu(values, classes=2).threshold == pytest.approx(threshold_otsu(values), abs=10)
    threshold, below, above = otsu(values, classes=3)
    assert threshold == pytest.approx(threshold_multiotsu(values.astype(float))[1], abs=10)
    assert below == pytest.approx(values[values < threshold].mean(), abs=2)
    assert above == pytest.approx(values[values > threshold].mean(), abs=2)


def members(groups, row):
    """The mask of a group."""
    inside = np.arange(len(groups.parents)) == row
    for child in range(row - 1, 0, -1):
        inside[child] = groups.parents[child] > 0 and inside[groups.parents[child]]
    return inside[groups.basins]


@given(seeds)
def test_basins_are_those_of_steepest_ascent(seed):
    relief = hills(seed) // 500  # Coarse levels, so that there are ties.
    basins = find_groups(relief, max_extent_px=99).basins
    assert np.array_equal(basins > 0, relief > 0)
    peaks = 0
    for y, x in np.argwhere(relief > 0):
        down, across = divmod(relief[y - 1 : y + 2, x - 1 : x + 2].argmax(), 3)
        assert basins[y, x] == basins[y + down - 1, x + across - 1]
        peaks += (down, across) == (1, 1)
    assert peaks == basins.max() == len(np.unique(basins)) - 1


def test_basins_are_nearly_those_of_a_flood():
    relief = hills(0, (120, 120), 3)
    groups = find_groups(relief, max_extent_px=99)
    markers = np.zeros_like(groups.basins)
    markers.flat[groups.peaks] = groups.basins.flat[groups.peaks]
    flooded = watershed(-relief, markers, mask=relief > 0, connectivity=2)
    assert np.mean((flooded == groups.basins)[relief > 0]) > 0.95


@pytest.mark.parametrize("limit", [20, 99])
def test_groups_merge_over_their_highest_pass_within_the_limit(limit):
    relief = hills(1)
    groups = find_groups(relief, max_extent_px=limit)

    def highest_pass(a, b):
        pairs = (np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])
        return max(
            np.minimum(relief[p], relief[q])[a[p] & b[q] | a[q] & b[p]].max(initial=0)
            for p, q in pairs
        )

    assert len(groups.parents) > len(groups.peaks) + 3
    for row, parent in list(enumerate(groups.parents))[1:]:
        mask = members(groups, row)
        y, x = np.nonzero(mask)
        moments = len(y), y.sum(), x.sum(), y @ y, y @ x, x @ x
        assert tuple(groups.shapes[row]) == (*moments, y.min(), x.min(), y.max() + 1, x.max() + 1)
        assert row <= len(groups.peaks) or max(np.ptp(y), np.ptp(x)) < limit
        outward = highest_pass(mask, (relief > 0) & ~mask)
        assert (parent == 0) == (outward == 0)
        if parent > 0:
            assert highest_pass(mask, members(groups, parent) & ~mask) == outward
        runs = group_spans(groups, np.array([row])).runs + 1
        assert [(r, x[y == r].min(), x[y == r].max() + 1) for r in np.unique(y)] == list(
            map(tuple, runs)
        )


def batch(*values, dtype=np.float32):
    """One batch whose lanes all hold the same values."""
    return np.repeat(np.array(values, dtype)[None, ..., None], LANES, -1)


FRAMES = batch(40, 40, -39, -39, 39, 39, dtype=np.int32)
Y, X = np.indices((81, 81)) - 40.0


def packed(signal):
    ((_, pairs),) = outline_fit.packed_bands(signal, FRAMES)
    return pairs


def test_each_band_is_packed_as_far_as_its_batches_reach():
    signal = np.random.default_rng(0).integers(-UNIT, 4 * UNIT, (200, 9), np.int16)
    levels = signal * (outline_fit.LEVELS_PER_UNIT / UNIT) + outline_fit.ZERO_LEVEL
    levels = np.floor(levels + 0.5).clip(0, 255)
    expected = levels + 256 * np.vstack([levels[1:], levels[-1:]])
    frames = np.vstack([batch(row, 4, 0, 0, 7, 0, dtype=np.int32) for row in range(0, 193, 4)])
    ends = []
    for part, pairs in outline_fit.packed_bands(signal, frames):
        ends.append(frames[part, 0].max() + 8)
        assert np.array_equal(pairs[: ends[-1]], expected[: ends[-1]])
    assert ends[0] < ends[-1] == len(signal)


def test_an_outline_moves_to_the_edge():
    radius = np.hypot((Y - 1) / 9, (X + 1.5) / 13)
    pairs = packed((UNIT / (1 + np.exp(14 * (radius - 1)))).astype(np.int16))
    ellipses, search = batch(0, 0, 20, 0, 20), Search(32, 0.6, 1.7, 0.02, 0.1, 6)
    for _ in range(2):
        outlines, edges = outline_fit.fit_outlines(pairs, FRAMES, ellipses, search, mpp=0.5)
        ellipses, areas = evidence.find_ellipses(outlines)
    y, x = outlines[0, :, :, 0]
    assert np.hypot((y - 1) / 9, (x + 1.5) / 13) == pytest.approx(1, abs=0.05)
    assert areas[0, 0] == pytest.approx(shapely.Polygon(np.column_stack([x, y])).area, rel=1e-4)
    assert ellipses[0, :, 0] == pytest.approx((1, -1.5, 81 / 4, 0, 169 / 4), rel=0.08, abs=0.5)
    steepest = 14 / 4 / 11 / 0.5  # Per µm. Radii that are averaged see less than that.
    assert steepest / 2 < edges[0, 0, 0] < steepest
    assert np.all(outlines == outlines[..., :1])


def test_features_are_their_definitions():
    mpp, signal = (
        0.5,
        (hills(2, Y.shape) // 30 + UNIT * (np.hypot(Y, X / 1.5) < 10)).astype(np.int16),
    )
    rgb = np.empty((79, 79, 3), np.uint8)
    rgb[:] = 96, 46, 146
    angles = np.arange(32) * np.pi / 16
    points = np.array([10 * np.sin(angles), 15 * np.cos(angles)]) * (1 + 0.03 * np.cos(5 * angles))
    columns = evidence.measure_features(
        packed(signal),
        rgb,
        evidence.density_table((246, 246, 246)),
        FRAMES,
        batch(*points),
        mpp=mpp,
    )
    found = Features(*columns[:, 0, 0])

    polygon = shapely.Polygon(points.T)
    fine = shapely.contains_xy(polygon, *(np.indices((400, 400)) / 10 - 20))
    (region,) = regionprops(fine.astype(int))
    chord = np.roll(points, -1, 1) - np.roll(points, 1, 1)
    length = np.hypot(*chord)
    normal = np.array([-chord[1], chord[0]]) / length

    def ring(share=1, offset_um=0):
        at = 40 + share * points + offset_um / mpp * normal
        return ndimage.map_coordinates(signal / UNIT, at, order=1)

    def change(*rings):
        return np.abs(np.array(rings) - np.roll(rings, 2, 1)).mean() + 0.015

    inside = np.array([ring(0.3), ring(0.62), ring(1, -0.9)])
    rays, contrast = inside.mean(0), inside.mean() - ring(1, 1.25).mean() + 0.1
    fall, level = (ring(1, -0.35) - ring(1, 0.35)) / 0.7, (ring(1, -0.35) + ring(1, 0.35)) / 2
    drift = (np.roll(level, 1) - np.roll(level, -1)) / (length * mpp)
    edge = np.average(fall, weights=length)
    cosine = np.average(fall / np.sqrt(fall**2 + drift**2 + 0.006), weights=length)
    radii = (
        np.hypot(points[0] / region.axis_minor_length, points[1] / region.axis_major_length) * 20
    )
    density = np.log10(250 / np.array([100, 50, 150]))
    expected = Features(
        area=soft_log(polygon.area * mpp**2),
        aspect=np.log(region.axis_major_length / region.axis_minor_length),
        density=soft_log(density.sum() + 0.03),
        red=density[0] / (density.sum() + 0.03),
        blue=density[2] / (density.sum() + 0.03),
        depth=inside.mean(),
        texture=soft_log(change(*inside[1:])),
        edge=soft_log(edge + 0.06),
        misalignment=soft_log(1.01 - cosine),
        roughness=np.abs(np.roll(radii, 1) + np.roll(radii, -1) - 2 * radii).mean(),
        gap=ndimage.uniform_filter1d(fall, 5, mode="wrap").min() / (edge + 0.05),
        variation=inside.std() / contrast,
        patchiness=rays.std() / contrast,
        cleft=(inside.mean() - (rays[:16] + rays[16:]).min() / 2) / contrast,
        clutter=soft_log(change(ring(1, 1.25), ring(1, 2.5))),
    )
    assert found._asdict() == pytest.approx(expected._asdict(), rel=0.04, abs=0.002)


SIZE = np.int32([60, 140])
"""Wide enough for shapes to span the words of 64 columns in which cover is kept."""


def paint(shapes, radius_px=20):
    """Labels from ellipses (y, x, half height, half width), the best first."""
    shapes, angles = np.array(shapes, float), np.arange(32) * np.pi / 16 + 0.01
    anchors = shapes[:, :2].astype(np.int32)
    outlines = (shapes[:, 2:, None] * [np.sin(angles), np.cos(angles)]).astype(np.float32)
    limits = np.maximum(-anchors, -radius_px), np.minimum(SIZE - 1 - anchors, radius_px)
    spans = outline_spans(outlines, np.hstack([anchors, *limits]), growth_px=0)
    polygons = shapely.polygons(outlines.swapaxes(1, 2) + anchors[:, None])
    masks = [shapely.contains_xy(polygon, *np.indices(SIZE)) for polygon in polygons]
    return paint_winners(spans, anchors, tuple(SIZE), radius_px=radius_px), masks


def test_the_better_shape_keeps_shared_pixels_and_a_covered_one_loses():
    labels, (best, touching, covered) = paint([(20, 58, 8, 8), (20, 72, 8, 8), (29, 58, 6, 6)])
    assert np.array_equal(labels, np.where(best, 1, 2 * touching))
    assert (covered & ~best).any()


def test_a_losing_merge_does_not_take_its_parts_with_it():
    labels, (first, _, second) = paint([(20, 66, 4, 4), (20, 62, 4, 9), (20, 57, 4, 4)])
    assert np.array_equal(labels, first + 3 * second)


def test_a_large_shape_swallows_a_spot_inside_it():
    labels, (_, large) = paint([(28, 28, 2, 2), (30, 30, 15, 15)])
    assert np.array_equal(labels, 2 * large)


@given(seeds)
def test_winners_are_single_pieces_without_holes(seed):
    random = np.random.default_rng(seed)
    places, sizes = (
        random.integers(0, 60, (25, 2)) + np.array([0, 30]),
        np.exp(random.uniform(-0.5, 2.9, (25, 2))),
    )
    labels, masks = paint(np.hstack([places, sizes]))
    assert labels.any()
    for label in np.unique(labels[labels > 0]):
        piece = labels == label
        assert ndimage.label(piece)[1] == 1
        assert np.array_equal(ndimage.binary_fill_holes(piece), piece)
        assert np.all(masks[label - 1][piece])


def test_only_the_largest_piece_of_a_broken_shape_is_painted():
    runs = np.array([(1, 1, 3), (2, 3, 8), (3, 4, 8)], np.int32)
    labels = paint_winners(Spans(np.array([0, 3]), runs), np.int32([(2, 4)]), (5, 9), radius_px=9)
    assert labels.sum(axis=1).tolist() == [0, 0, 5, 4, 0]
