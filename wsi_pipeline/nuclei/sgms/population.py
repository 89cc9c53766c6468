"""Statistics of a slide's isolated nuclei (Zhou et al. 2013, section 2.3)."""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.records import Record
from wsi_pipeline.nuclei.sgms.evidence import Features
from wsi_pipeline.nuclei.sgms.outline_fit import Floats

COLOURS = ("density", "red", "blue")
PAPER_FEATURES = ("area", "aspect", *COLOURS)

_TYPICAL_COUNT = 2.0
"""Typical values count for this many nuclei, so they prevail on a slide that has next to none."""
_TYPICAL_SHARE = 0.3
"""Isolated nuclei are more alike than nuclei at large, so typical spreads are mixed in."""


class Population(Record):
    """Means and standard deviations of `Features`, by name. A colour may be unknown."""

    means: dict[str, float]
    spreads: dict[str, float]
    clarity: float
    """How convincing the convincing isolated nuclei are, as a probability."""

    def excess(self, features: Features, name: str) -> Floats:
        return getattr(features, name) - self.means[name]

    def deviation(self, features: Features, name: str) -> Floats:
        """The excess in standard deviations; 0 if the mean is unknown."""
        if name not in self.means:
            return np.zeros_like(features.area)
        return self.excess(features, name) / self.spreads[name]


_TYPICAL = {
    "area": (3.65, 0.6),
    "aspect": (0.47, 0.29),
    "depth": (0.9, 0.36),
    "texture": (-1.5, 0.25),
    "edge": (0.02, 0.31),
    "roughness": (0.021, 0.006),
}
TYPICAL = Population(
    means={name: mean for name, (mean, _) in _TYPICAL.items()},
    spreads={name: spread for name, (_, spread) in _TYPICAL.items()}
    | {"density": 0.24, "red": 0.019, "blue": 0.008},
    clarity=0.78,
)
"""Annotated nuclei within one H&E field. Their colour is the lab's, so it has no typical mean."""


def describe_population(
    isolated: Features,
    weights: NDArray[np.float64],
    wider: NDArray[np.float64],
    *,
    has_one_colour: bool,
) -> Population:
    """Weighted statistics. Where two stains mark nuclei, their colour is left unknown.

    The spreads of all but colour go by ``wider``.
    """
    total = weights.sum()
    means, spreads = {}, {}
    for name, typical_spread in TYPICAL.spreads.items():
        values = getattr(isolated, name)
        if name not in COLOURS:
            pull = _TYPICAL_COUNT * TYPICAL.means[name]
            mean = ((weights * values).sum() + pull) / (total + _TYPICAL_COUNT)
        elif has_one_colour and total > 0:
            mean = (weights * values).sum() / total
        else:
            continue
        shares = weights if name in COLOURS else wider
        count = _TYPICAL_COUNT + _TYPICAL_SHARE * shares.sum()
        scatter = (shares * np.square(values - mean)).sum() + count * typical_spread**2
        means[name], spreads[name] = (
            round(mean, 4),
            round(np.sqrt(scatter / (shares.sum() + count)), 5),
        )
    return Population(means=means, spreads=spreads, clarity=TYPICAL.clarity)
