"""A von Mises mixture over the saturation-weighted hue histogram (eqs. 4-22). Angles in radians."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import i0e, i1e

from wsi_pipeline.stain.colour import Floats

MAX_KAPPA = 400.0
"""A component is at least 3° wide, so that it cannot shrink onto one bin or one JPEG colour."""

_MIN_START_WEIGHT = 1e-3
_EMPTY_SECTOR_KAPPA = 20.0
_TINY = 1e-300


class VonMises(NamedTuple):
    """The parameters of eq. 6: a component per stain, then the achromatic one."""

    weights: Floats
    means: Floats
    kappas: Floats

    def densities(self, hues: Floats) -> Floats:
        """Each component's weighted density (eq. 5), as (components, hues)."""
        scale = self.weights / (2 * np.pi * i0e(self.kappas))
        exponent = self.kappas[:, None] * (np.cos(hues - self.means[:, None]) - 1)
        return scale[:, None] * np.exp(exponent)

    def memberships(self, hues: Floats) -> Floats:
        """The probability that a hue belongs to each component (eq. 16), as (components, hues)."""
        densities = self.densities(hues)
        return densities / (densities.sum(0) + _TINY)


def bin_centres(bins: int) -> Floats:
    return np.arange(bins) * (2 * np.pi / bins)


def bin_of(hues: Floats, bins: int) -> NDArray[np.intp]:
    return np.rint(hues * (bins / (2 * np.pi))).astype(np.intp) % bins


def concentration(resultant: ArrayLike) -> Floats:
    """The inverse of A(κ) = I1(κ) / I0(κ), up to `MAX_KAPPA`."""
    return np.interp(np.asarray(resultant), *_resultant_table())


@cache
def _resultant_table() -> tuple[Floats, Floats]:
    kappas = np.geomspace(1, MAX_KAPPA + 1, 2000) - 1
    return i1e(kappas) / i0e(kappas), kappas


def start_mixture(stained: Floats, bright: Floats, prior_hues: Floats) -> VonMises:
    """First parameters (eqs. 17-22), from the histograms of the stained and the bright region."""
    hues = bin_centres(len(stained))
    nearest = np.cos(hues - prior_hues[:, None]).argmax(0)
    sectors = stained * (nearest == np.arange(len(prior_hues))[:, None])
    weights, means, kappas = _moments(np.vstack([sectors, bright]), hues)
    means[:-1] = prior_hues
    kappas[:-1][weights[:-1] == 0] = _EMPTY_SECTOR_KAPPA
    # EM can never revive a component of weight 0.
    weights = np.maximum(weights, _MIN_START_WEIGHT)
    return VonMises(weights / weights.sum(), means, kappas)


def fit_mixture(
    histogram: Floats,
    start: VonMises,
    *,
    iterations: int,
    tolerance: float,
    achromatic_kappa: float = MAX_KAPPA,
) -> VonMises:
    """EM (eqs. 12-15), weighted by the bins in place of hues drawn from them.

    It stops when the mean log-likelihood gains less than ``tolerance``. The last component's
    concentration is held at or under ``achromatic_kappa``.
    """
    filled = histogram > 0
    hues, shares = bin_centres(len(histogram))[filled], histogram[filled] / histogram.sum()
    limits = np.append(np.full(len(start.kappas) - 1, MAX_KAPPA), achromatic_kappa)
    mixture, previous = start, -np.inf
    for _ in range(iterations):
        mixture = mixture._replace(kappas=np.minimum(mixture.kappas, limits))
        densities = mixture.densities(hues)
        total = densities.sum(0) + _TINY
        likelihood = shares @ np.log(total)
        if likelihood - previous < tolerance:
            break
        mixture, previous = _moments(densities * (shares / total), hues), likelihood
    return mixture._replace(kappas=np.minimum(mixture.kappas, limits))


def _moments(masses: Floats, hues: Floats) -> VonMises:
    """The most likely von Mises distribution of each row of masses (eqs. 13-15)."""
    totals, sines, cosines = masses.sum(1), masses @ np.sin(hues), masses @ np.cos(hues)
    kappas = concentration(np.hypot(sines, cosines) / (totals + _TINY))
    return VonMises(totals / totals.sum(), np.arctan2(sines, cosines) % (2 * np.pi), kappas)
