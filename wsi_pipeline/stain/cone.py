"""The tightest cone that holds the stained colours, which eq. 27 alone leaves open.

Any wider cone fits as well, so NMF only says in which direction each corner lies. The corner
itself is the purest colour in that direction that is common enough not to be noise.
"""

from collections.abc import Sequence

import numpy as np

from wsi_pipeline.stain.colour import Floats, angle_deg, unit
from wsi_pipeline.stain.rays import weighted_quantile
from wsi_pipeline.stain.settings import StainPrior

_OUTSIDE_SHARE = 0.05
"""Share of a stain's weight that lies past its edge, before noise is allowed for."""
_NUCLEAR_FADE, _OTHER_FADE = np.radians([8, 15])
"""Short of a stain's typical colour, weight falls e-fold over this angle. So a rare stain can
outweigh a common one; the more so for nuclei, which are often rare and must not be missed."""
_OVERSHOOT_FADE = np.radians(13)
"""Past its typical colour, where blood and ink lie, weight falls as a Gaussian of this scale."""
_SIDEWAYS_FADE = np.radians(7)
"""Across a stain's axis, where pigment or a third stain lies, weight falls at this scale."""
_BANDWIDTH_RANGE = np.radians([0.3, 1.5])
_SHIFTS = 3
_PRIOR_PULL = {2: 0.4, 3: 1.0}
"""Weight of the typical colours, beside NMF's vectors, in the axes of the search, by the number of
stains. It keeps the axes apart where NMF has missed a rare stain."""
_TINY = 1e-200


def find_corners(
    directions: Floats, weights: Sequence[Floats], factors: Floats, priors: Sequence[StainPrior]
) -> Floats:
    """Each stain's purest colour, as unit vectors (samples, stains, 3).

    ``directions`` is (3, rays), ``weights`` holds (samples, rays) for each stain, and ``factors``
    (stains, 3) comes from NMF. The first sample is the whole, and sets the axes for all.
    """
    pull = _PRIOR_PULL[len(priors)] * np.array([prior.vector for prior in priors])
    guides = unit(factors + pull)
    for _ in range(len(priors) - 1):
        corners = np.stack(
            [
                _corner(directions, weights[stain], guides, stain, prior)
                for stain, prior in enumerate(priors)
            ],
            axis=1,
        )
        guides = unit(corners[0] + pull)
    return corners


def _frame(guides: Floats, stain: int) -> tuple[Floats, Floats]:
    """The mixture of the other stains that is most like this one, and the way from it to this."""
    own, others = guides[stain], np.delete(guides, stain, axis=0)
    base = unit(np.maximum(np.linalg.pinv(others.T) @ own, 1e-9) @ others)
    return base, unit(own - base * (base @ own))


def _corner(
    directions: Floats, weights: Floats, guides: Floats, stain: int, prior: StainPrior
) -> Floats:
    base, outward = _frame(guides, stain)
    purity = np.arctan2(outward @ directions, base @ directions)
    sideways = np.cross(base, outward) @ directions
    past = purity - np.arctan2(outward @ prior.vector, base @ prior.vector)
    fade = _NUCLEAR_FADE if prior.nuclear else _OTHER_FADE
    along = np.where(past < 0, past / fade, -((past / _OVERSHOOT_FADE) ** 2))
    weights = weights + _TINY
    likely = weights * np.exp(along - (sideways / _SIDEWAYS_FADE) ** 2)
    edge, side = weighted_quantile(purity, likely, 1 - _OUTSIDE_SHARE)[:, None], 0.0

    # Noise carries that edge past the pure stain. Mean shift undoes this (Tweedie's formula),
    # at a bandwidth taken from the scatter across the axis, which only noise can cause.
    low, high = (weighted_quantile(sideways, likely[:1], share)[0] for share in (0.25, 0.75))
    bandwidth = np.clip(high - low, *_BANDWIDTH_RANGE)
    for _ in range(_SHIFTS):
        away = 0.5 * ((purity - edge) / bandwidth) ** 2 + ((sideways - side) / _SIDEWAYS_FADE) ** 2
        near = weights * np.exp(-np.minimum(away, 100))
        near /= near.sum(1, keepdims=True)
        edge, side = near @ purity[:, None], near @ sideways[:, None]
    return unit(near @ directions.T)


def widen(corners: Floats, typical: Floats, min_separation_deg: float) -> Floats:
    """Move two corners (..., 2, 3) apart, if need be, to the given angle.

    Colours that close are not pure stains, and would turn noise into large depths. The corner
    that falls further short of its typical colour gives more way.
    """
    first, second = corners[..., 0, :], corners[..., 1, :]
    gap = np.radians(np.maximum(min_separation_deg - angle_deg(first, second), 0))[..., None]
    centre = unit(first + second)
    axis = first - second + gap * _PRIOR_PULL[2] * (typical[0] - typical[1])
    axis = unit(axis - centre * (axis * centre).sum(-1, keepdims=True))
    outward = np.stack([axis, -axis], axis=-2)
    room = np.maximum(((typical - corners) * outward).sum(-1), 0.01)
    return unit(corners + (np.tan(gap * room / room.sum(-1, keepdims=True)))[..., None] * outward)
