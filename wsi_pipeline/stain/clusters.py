"""Soft clusters of a slide's colours by hue, and the two stain matrices that they suggest."""

from typing import NamedTuple

import numpy as np

from wsi_pipeline.stain.colour import GAMMA, Floats, density_to_hsv
from wsi_pipeline.stain.hue_mixture import VonMises, bin_centres, bin_of, fit_mixture, start_mixture
from wsi_pipeline.stain.nmf import start_from_colours, start_from_memberships
from wsi_pipeline.stain.sample import WHITE
from wsi_pipeline.stain.settings import StainSettings

_PRIOR_KAPPA = 20.0


class HueClusters(NamedTuple):
    histogram: Floats
    """The histogram of hues, weighted by saturation (eq. 4)."""
    mixture: VonMises
    starts: tuple[Floats, Floats]
    """The stain matrices of eqs. 25 and 26."""
    memberships: Floats
    """The chance of each stain (stains, colours). The rest up to 1 is that of a foreign hue."""


def cluster_hues(density: Floats, settings: StainSettings) -> HueClusters:
    """Cluster densities (3, colours): sections IV, V-A and V-B of the paper."""
    bins, prior_hues = settings.hue_bins, np.radians([prior.hue_deg for prior in settings.priors])
    hue, saturation, value = density_to_hsv(density.T)
    hue_bin, centres = bin_of(hue, bins), bin_centres(bins)
    is_bright = value > (settings.bright_value / WHITE) ** GAMMA
    is_bright &= saturation <= settings.bright_saturation
    stained, bright = np.bincount(hue_bin + bins * is_bright, saturation, 2 * bins).reshape(2, -1)
    mixture = fit_mixture(
        stained + bright,
        start_mixture(stained, bright, prior_hues),
        iterations=settings.iterations,
        tolerance=settings.tolerance,
        achromatic_kappa=settings.achromatic_kappa,
    )
    starts = (
        start_from_colours(mixture.means[:-1], hue_bin, saturation, value, bins),
        start_from_memberships(density, mixture.memberships(centres)[:-1].take(hue_bin, axis=1)),
    )
    # EM may leave a rare stain to the achromatic cluster, but a hue near a prior is not foreign.
    each = np.ones(len(prior_hues))
    expected = VonMises(each * mixture.weights[-1], prior_hues, each * _PRIOR_KAPPA)
    densities = mixture.densities(centres) + 1e-300
    densities[:-1] += expected.densities(centres)
    memberships = (densities[:-1] / densities.sum(0)).take(hue_bin, axis=1)
    return HueClusters(stained + bright, mixture, starts, memberships)
