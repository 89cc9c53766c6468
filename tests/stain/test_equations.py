"""Each step of Li and Plataniotis against a plain statement of its equation."""

import colorsys

import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.special import i0, i1
from scipy.stats import vonmises

from wsi_pipeline.stain import hue_mixture, nmf
from wsi_pipeline.stain.clusters import cluster_hues
from wsi_pipeline.stain.colour import GAMMA, angle_deg, density_to_hsv, hsv_to_density, unit
from wsi_pipeline.stain.hue_mixture import VonMises, bin_centres, bin_of
from wsi_pipeline.stain.rays import bin_rays
from wsi_pipeline.stain.sample import block_densities
from wsi_pipeline.stain.settings import StainSettings

HUES = bin_centres(360)
STAINS = unit([(0.65, 0.70, 0.29), (0.15, 0.90, 0.41)])
DENSITY = STAINS.T @ np.random.default_rng(0).gamma(0.7, 0.3, (2, 2000))
HSV = np.array([colorsys.rgb_to_hsv(*light) for light in 10 ** (-GAMMA * DENSITY.T)]).T
HSV[0] *= 2 * np.pi
# Eosin's cluster lies across 0°.
TRUTH = VonMises(np.array([0.3, 0.6, 0.1]), np.radians([250, 355, 100]), np.array([30, 12, 0.5]))


def scipy_densities(mixture, hues):
    return np.array([a * vonmises.pdf(hues, k, loc=m) for a, m, k in zip(*mixture, strict=True)])


def test_block_densities_are_means_of_eq_3():
    rgb = np.random.default_rng(0).integers(1, 256, (14, 19, 3), dtype=np.uint8)
    expected = np.log10(255 / rgb[:12, :16]).reshape(3, 4, 4, 4, 3).mean((1, 3))
    np.testing.assert_allclose(block_densities([rgb], 4).T, expected.reshape(-1, 3), atol=1e-5)


def test_hsv_is_that_of_linear_light_and_can_be_undone():
    np.testing.assert_allclose(density_to_hsv(DENSITY.T), HSV, atol=1e-9)
    anything = np.random.default_rng(0).random((500, 3))
    np.testing.assert_allclose(hsv_to_density(*density_to_hsv(anything)), anything, atol=1e-9)


def test_histogram_and_starts_are_eqs_4_and_23_to_26():
    clusters = cluster_hues(DENSITY, StainSettings())
    hue, saturation, value = HSV
    degree = np.rint(np.degrees(hue)).astype(int) % 360
    np.testing.assert_allclose(
        clusters.histogram, [saturation[degree == d].sum() for d in range(360)]
    )
    for mean, vector in zip(clusters.mixture.means, clusters.starts[0], strict=False):
        at = degree == round(np.degrees(mean))
        s, v = (np.average(part[at], weights=saturation[at]) for part in (saturation, value))
        light = colorsys.hsv_to_rgb(mean / (2 * np.pi), s, v)
        np.testing.assert_allclose(vector, -np.log10(light) / GAMMA)
    densities = scipy_densities(clusters.mixture, np.radians(degree))
    depths = (densities / densities.sum(0))[:2]
    np.testing.assert_allclose(clusters.starts[1].T, DENSITY @ np.linalg.pinv(depths))


def test_the_typical_colour_survives_an_empty_bin():
    start = nmf.start_from_colours(
        np.radians([240.0]), np.array([100, 243]), np.array([0.9, 0.5]), np.array([0.1, 0.8]), 360
    )
    np.testing.assert_allclose(10 ** (-GAMMA * start[0]), colorsys.hsv_to_rgb(240 / 360, 0.5, 0.8))


def test_densities_and_memberships_are_eqs_5_and_16():
    expected = scipy_densities(TRUTH, HUES)
    np.testing.assert_allclose(TRUTH.densities(HUES), expected)
    np.testing.assert_allclose(TRUTH.memberships(HUES), expected / expected.sum(0))


def test_concentration_inverts_the_bessel_ratio():
    kappas = np.geomspace(0.01, 350, 50)
    np.testing.assert_allclose(
        hue_mixture.concentration(i1(kappas) / i0(kappas)), kappas, rtol=1e-4
    )


def test_the_first_parameters_are_eqs_17_to_22():
    rng = np.random.default_rng(0)
    blue, pink, glass = (
        HUES[bin_of(rng.vonmises(np.radians(mean), kappa, count), 360)]
        for mean, kappa, count in ((230, 80, 300), (350, 60, 600), (100, 2, 100))
    )
    stained, bright = (
        np.bincount(bin_of(h, 360), minlength=360) for h in (np.r_[blue, pink], glass)
    )
    start = hue_mixture.start_mixture(stained, bright, np.radians([240, 330]))
    fits = [vonmises.fit(hues, fscale=1) for hues in (blue, pink, glass)]
    np.testing.assert_allclose(start.weights, [0.3, 0.6, 0.1])
    np.testing.assert_allclose(start.means, [*np.radians([240, 330]), fits[2][1]])
    np.testing.assert_allclose(start.kappas, [fit[0] for fit in fits], rtol=1e-4)


def test_em_on_bins_is_em_on_samples():
    rng = np.random.default_rng(0)
    part = rng.choice(3, 3000, p=TRUTH.weights)
    bins = bin_of(rng.vonmises(TRUTH.means[part], TRUTH.kappas[part]), 360)
    start = TRUTH._replace(means=TRUTH.means - 0.3)
    stepped = hue_mixture.fit_mixture(np.bincount(bins), start, iterations=1, tolerance=0)
    z = scipy_densities(start, HUES[bins])
    z /= z.sum(0)
    resultant = z @ np.exp(1j * HUES[bins]) / z.sum(1)
    np.testing.assert_allclose(stepped.weights, z.mean(1))
    np.testing.assert_allclose(stepped.means, np.angle(resultant) % (2 * np.pi))
    np.testing.assert_allclose(i1(stepped.kappas) / i0(stepped.kappas), abs(resultant), rtol=1e-5)


def test_em_recovers_a_mixture_that_wraps_around():
    histogram = scipy_densities(TRUTH, HUES).sum(0)
    start = hue_mixture.start_mixture(histogram, np.zeros(360), np.radians([240, 320]))
    fitted = hue_mixture.fit_mixture(histogram, start, iterations=5000, tolerance=1e-13)
    for found, true in zip(fitted, TRUTH, strict=True):
        np.testing.assert_allclose(found, true, rtol=0.01)


def test_nmf_lowers_eq_27_until_the_cone_holds_the_colours():
    def error(vectors):
        return sum(nnls(vectors.T, colour)[1] ** 2 for colour in DENSITY.T) / (DENSITY**2).sum()

    narrow = unit(np.array([[0.6, 0.4], [0.4, 0.6]]) @ STAINS + (0, 0, 0.05))
    vectors, left = nmf.factorise(DENSITY, narrow, iterations=3000, tolerance=1e-12)
    assert left == pytest.approx(error(vectors), abs=1e-8)
    assert left < 1e-6 < 1e-2 < error(narrow)
    assert angle_deg(vectors, STAINS).max() < 1


def test_nmf_on_rays_is_nmf_on_pixels():
    rays = bin_rays(DENSITY)
    binned = rays.directions * np.sqrt(rays.total((DENSITY**2).sum(0)))
    start = unit(np.array([[0.7, 0.3], [0.3, 0.7]]) @ STAINS)
    fits = [nmf.factorise(d, start, iterations=20, tolerance=0)[0] for d in (DENSITY, binned)]
    assert binned.shape[1] < 100
    assert angle_deg(*fits).max() < 0.05 < angle_deg(start, fits[0]).min()
