"""The two starting solutions and their refinement by NMF (eqs. 23-27).

Densities are (3, colours) and stain matrices (stains, 3).
"""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.stain.colour import Floats, hsv_to_density, unit
from wsi_pipeline.stain.hue_mixture import bin_centres

_TINY = 1e-12


def start_from_colours(
    means: Floats, hue_bin: NDArray[np.intp], saturation: Floats, value: Floats, bins: int
) -> Floats:
    """Eqs. 23-25: each stain's vector is the density of the typical colour at its mean hue.

    Where that hue's bin is empty, the nearest filled bin gives saturation and value.
    """
    mass = np.bincount(hue_bin, saturation, bins)
    filled = np.flatnonzero(mass)
    nearest = filled[np.cos(bin_centres(bins)[filled] - means[:, None]).argmax(1)]
    typical_saturation, typical_value = (
        np.bincount(hue_bin, saturation * part, bins)[nearest] / mass[nearest]
        for part in (saturation, value)
    )
    return hsv_to_density(means, typical_saturation, typical_value)


def start_from_memberships(density: Floats, memberships: Floats) -> Floats:
    """Eq. 26: the least-squares vectors, if the memberships (stains, colours) were the depths."""
    return np.linalg.lstsq(memberships @ memberships.T, memberships @ density.T, rcond=1e-9)[0]


def factorise(
    density: Floats, start: Floats, *, iterations: int, tolerance: float
) -> tuple[Floats, float]:
    """Minimise eq. 27 from ``start``. Gives unit vectors, and the share of squared density left.

    Each step solves exactly for one stain's depths or vector (hierarchical alternating least
    squares). It stops when the error or the matrix changes by less than ``tolerance``.
    """
    matrix = unit(np.maximum(start, _TINY, order="C"))
    depths = np.maximum(np.linalg.pinv(matrix.T, rcond=1e-6) @ density, 0)
    total, error = (density * density).sum(), np.inf
    for _ in range(iterations):
        before, previous = matrix.copy(), error
        _improve(depths, matrix @ matrix.T, matrix @ density)
        gram, products = depths @ depths.T, depths @ density.T
        _improve(matrix, gram, products)
        error = 1 + (matrix * (gram @ matrix - 2 * products)).sum() / total
        if min(previous - error, np.abs(matrix - before).max()) < tolerance:
            break
    return unit(np.maximum(matrix, _TINY)), float(error)


@kernel
def _improve(factor: Floats, gram: Floats, products: Floats) -> None:
    """Solve for each stain's row of a factor in turn, with the other rows held."""
    for stain in range(len(factor)):
        for column in range(factor.shape[1]):
            explained = 0.0
            for other in range(len(factor)):
                explained += gram[stain, other] * factor[other, column]
            step = (products[stain, column] - explained) / (gram[stain, stain] + _TINY)
            factor[stain, column] = max(factor[stain, column] + step, 0.0)
