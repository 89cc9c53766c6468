"""How far a fit can be trusted: which stains are there at all, and what to warn of."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.stain.colour import Floats, angle_deg, unit
from wsi_pipeline.stain.model import Confidence, StainModel
from wsi_pipeline.stain.presets import DYES, Vector
from wsi_pipeline.stain.rays import weighted_quantile
from wsi_pipeline.stain.sample import certainty
from wsi_pipeline.stain.settings import StainPrior
from wsi_pipeline.stain.unmix import solve_depths

COARSE_PX = 16
"""Side of JPEG's colour blocks. Finer detail can give a lone stain the look of two."""

_MISFITS_DEG = -6, 15, 21
_NUCLEAR_RANGES_DEG, _OTHER_RANGES_DEG = (4, 5.5, 8), (2.8, 3.8, 6)
"""How much nearer a corner may be to another stain's typical colour than to its own, by the range
of coarse colours between the two. Real H&E spans over 5°. A lone stain spans up to 4° if it is
a counterstain, whose fine fibres JPEG greys, and otherwise up to about 3°."""

_SAME_CORNER_DEG = 9.0
_MAX_FROM_TYPICAL_DEG = 26.0
_UNLIKE_EOSIN_DEG, _EOSIN_BENEFIT_DEG = 25.0, 7.0
_MAX_RESIDUAL = 0.15
_FOREIGN_DEG, _PINK, _MAX_FOREIGN_SHARE = (8, 15), 0.78, 0.08
_MAX_SPREAD_DEG = 4.0
_MIN_DISTINCT_DEG = 3.0


def find_present(
    corners: Floats, priors: Sequence[StainPrior], coarse: Floats
) -> NDArray[np.bool_]:
    """False for each stain whose purest colour is only another stain's. One at least is True.

    ``coarse`` holds the densities (3, colours) of blocks of `COARSE_PX`.
    """
    typical = np.array([prior.vector for prior in priors])
    weights = certainty(coarse, [0.75]) ** 2
    centre = unit(coarse @ weights[0])
    from_typical = angle_deg(corners[:, None], typical)
    present = np.ones(len(corners), bool)
    for pair in combinations(range(len(corners)), 2):
        other, doubted = sorted(pair, key=lambda stain: from_typical[stain, stain])
        axis = typical[doubted] - typical[other]
        angles = np.arctan2(unit(axis - centre * (centre @ axis)) @ coarse, centre @ coarse)
        low, high = (weighted_quantile(angles, weights, share)[0] for share in (0.02, 0.98))
        misfit = from_typical[doubted, doubted] - from_typical[doubted, other]
        ranges = _NUCLEAR_RANGES_DEG if priors[doubted].nuclear else _OTHER_RANGES_DEG
        present[doubted] &= misfit <= np.interp(np.degrees(high - low), ranges, _MISFITS_DEG)
        # A third stain widens the range of any two, so a shared corner must tell as well.
        if len(corners) == 3 and doubted:
            present[doubted] &= angle_deg(corners[doubted], corners[other]) > _SAME_CORNER_DEG
    return present


def measure_confidence(
    vectors: Floats, samples: Floats, directions: Floats, weights: Floats
) -> Confidence:
    """``samples`` holds the vectors of the whole sample, then of its halves, as (n, stains, 3).

    The halves' root-mean-square distance from the whole estimates the whole's standard error.
    """
    left = directions - vectors.T @ solve_depths(directions, vectors)
    apart = angle_deg(vectors[:, None], vectors)[np.triu_indices(len(vectors), 1)]
    return Confidence(
        spread_deg=np.sqrt((angle_deg(samples[1:], samples[0]) ** 2).mean(0)).max().round(2),
        residual=np.sqrt((left * left).sum(0) @ weights / weights.sum()).round(4),
        separation_deg=apart.min().round(2),
    )


def list_warnings(
    model: StainModel, corners: Floats, typical: Sequence[Vector], density: Floats
) -> tuple[str, ...]:
    """What a user should know of a fit, a sentence or two for each matter.

    Args:
        model: The fit.
        corners: Each stain's purest colour.
        typical: Each stain's expected colour.
        density: The colours (3, n) that were fitted.
    """
    warnings, confidence, vectors = [], model.confidence, np.array(model.vectors)
    for stain, name in enumerate(model.names):
        others = np.delete(vectors, stain, axis=0)
        mixture = np.linalg.pinv(others.T) @ vectors[stain] @ others
        unusual = angle_deg(corners[stain], typical[stain])
        if not model.present[stain]:
            warnings.append(
                f"No {name} was found. If that is unexpected, check --stains, "
                "or use --set stain.assume_present=true."
            )
        elif stain and len(vectors) == 2 and _taken_for_eosin(corners[stain], typical[stain]):
            warnings.append(
                f"The colour taken for {name} looks like eosin. "
                "The preset may be wrong: try --stains h-e."
            )
        elif unusual > _MAX_FROM_TYPICAL_DEG:
            warnings.append(
                f"The colour taken for {name} is {unusual:.0f}° from the expected one. "
                "The preset may be wrong: check --stains."
            )
        elif stain == 0 and angle_deg(mixture, vectors[stain]) < _MIN_DISTINCT_DEG:
            warnings.append(
                f"The colour of {name} is nearly a mixture of the other stains, "
                "so its depths and the nuclei are unreliable."
            )
    if confidence.residual > _MAX_RESIDUAL:
        warnings.append(
            f"The stains leave {confidence.residual:.0%} of the colour unexplained. "
            "The preset may be wrong: check --stains, and look for ink or pigment."
        )
    elif len(model.chromogens) == 1 and _foreign_share(density, vectors) > _MAX_FOREIGN_SHARE:
        warnings.append(
            f"The slide has a third colour, which is scored as {model.chromogens[0]} in part. "
            "If it is a second chromogen, name it: try --stains h-dab-red."
        )
    if confidence.spread_deg > _MAX_SPREAD_DEG:
        warnings.append(
            f"A stain vector moves by {confidence.spread_deg:.0f}° between parts of the slide. "
            "Staining is uneven, or there is little of one stain."
        )
    return tuple(warnings)


def _foreign_share(density: Floats, vectors: Floats) -> float:
    """The share of the strong colours, short of black, that no mixture of the stains gives.

    Such a colour lies outside their cone, and is pinker than any of them or far outside.
    """
    strong = density[:, (np.linalg.norm(density, axis=0) > 0.3) & (density.max(axis=0) < 1.2)]
    outside = angle_deg(strong.T, solve_depths(strong, vectors).T @ vectors)
    is_pink = unit(strong.T)[:, 1] > max(vectors[:, 1].max(), _PINK)
    return np.count_nonzero(outside > np.where(is_pink, *_FOREIGN_DEG)) / max(len(outside), 500)


def _taken_for_eosin(corner: Floats, typical: Vector) -> bool:
    """H&E is the likeliest slide to meet a wrong preset, and pink is not far from brown."""
    eosin = DYES["eosin"].vector
    return bool(angle_deg(typical, eosin) > _UNLIKE_EOSIN_DEG) and bool(
        angle_deg(corner, eosin) < angle_deg(corner, typical) + _EOSIN_BENEFIT_DEG
    )
