"""The colours that normalisation matches between slides: one strong colour for each stain."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.stain.colour import Floats, angle_deg, unit
from wsi_pipeline.stain.unmix import solve_depths

_TINGE_RATIO, _BLACK_OD, _LEAST_COLOURS = 1.5, 1.0, 20
_MAX_COLOURS = 20_000
_FOREIGN_DEG = 5, 10
"""Over this range of angles outside the stains' cone, a colour ceases to count."""
_PUREST_SHARE = 0.15
_STRONG_SHARE = 0.8
_NUCLEAR_POWER = 3
"""A strength is a quantile of depth, weighted by depth. For a nuclear stain the weight is raised
to this power, so that a few nuclei outweigh much faintly stained cytoplasm."""


def find_anchors(
    density: Floats, vectors: Floats, present: NDArray[np.bool_], nuclear: Sequence[bool]
) -> Floats:
    """Densities (stains, 3) of each stain where it is pure and strong; 0 for an absent stain.

    A fitted vector leans on angles and typical colours, so other dyes on the same tissue move it
    a little differently from the pixels. These means and quantiles follow the pixels under any
    linear map. Colours are weighed by leverage, which gives a rare stain a common one's say.
    """
    density = density[:, :: 1 + density.shape[1] // _MAX_COLOURS]
    outside = angle_deg(density.T, solve_depths(density, vectors).T @ vectors)
    familiar = np.interp(outside, _FOREIGN_DEG, (1, 1e-6))
    depths = np.linalg.pinv(vectors[present].T, rcond=1e-6) @ density
    moments = (depths * familiar) @ depths.T
    leverage = familiar * ((np.linalg.pinv(moments, rcond=1e-9) @ depths) * depths).sum(0)
    depths /= np.sqrt(moments.diagonal() + 1e-12)[:, None]

    directions = vectors.copy()
    for stain, depth in zip(np.flatnonzero(present), depths, strict=True):
        # Rounding makes equal colours tie on any processor.
        purity = np.arctan2(depths.sum(0) - depth, depth).round(6)
        edge = _quantile(purity, leverage, _PUREST_SHARE)
        directions[stain] = unit(density @ (leverage * (purity <= edge)))
    powers = np.where(nuclear, _NUCLEAR_POWER, 1)
    strengths = [
        _quantile(depth, depth**power * familiar, _STRONG_SHARE)
        for depth, power in zip(solve_depths(density, directions), powers, strict=True)
    ]
    return directions * (present * strengths)[:, None]


def find_tinges(density: Floats, vectors: Floats) -> tuple[float, ...]:
    """Each stain's depth in the purer of the nuclei that show the first stain; 0 for the first.

    A dull counterstain, or a haze, gives negative nuclei some depth of the chromogen.

    Args:
        density: The slide's colours, as (3, n).
        vectors: Its stains, as (stains, 3).
    """
    own, *others = depths = solve_depths(density, vectors).round(3)
    depths = depths[:, (own > _TINGE_RATIO * np.max(others, axis=0)) & (own < _BLACK_OD)]
    if depths.shape[1] < _LEAST_COLOURS:
        return (0.0,) * len(vectors)
    in_nuclei = depths[1:, depths[0] >= np.quantile(depths[0], 0.9, method="lower")]
    return (0.0, *np.quantile(in_nuclei, 0.25, axis=1, method="lower").tolist())


def _quantile(values: Floats, weights: Floats, share: float) -> float:
    return float(np.quantile(values, share, weights=weights + 1e-100, method="inverted_cdf"))
