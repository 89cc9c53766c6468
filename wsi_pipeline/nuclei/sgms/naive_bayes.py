"""The naive Bayes judgement of hypotheses (Zhou et al. 2013, section 2.4)."""

from functools import reduce
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.records import Record
from wsi_pipeline.nuclei.sgms.evidence import Features
from wsi_pipeline.nuclei.sgms.outline_fit import Floats
from wsi_pipeline.nuclei.sgms.population import (
    PAPER_FEATURES,
    TYPICAL,
    Population,
    describe_population,
)

WEIGHTS = {
    "prior": -0.555,
    "larger": 0.762,
    "too_large": -0.31,
    "too_small": -0.321,
    "elongated": -0.967,
    "odd_aspect": -0.0412,
    "denser": 0.0171,
    "too_pink": -0.0871,
    "too_brown": -0.126,
    "stronger_edge": 2.47,
    "misaligned_edge": -1.07,
    "weakest_stretch": -1.17,
    "rougher": -35.5,
    "deeper": -0.872,
    "varied": 1.97,
    "patchy": -3.0,
    "cleft": -1.06,
    "grainier": 0.519,
    "too_grainy": -0.56,
    "cluttered": -0.595,
}
"""Log odds per unit of each term, fitted to annotations by scripts/training/sgms_weights.py."""

_ROUNDS = 3
_CLARITIES, _CLARITY_ODDS = (0.3, 0.6, 0.9), (-7.0, -1.1, 0.7)
"""Log odds by the slide's clarity. Nearly every annotated field is above the middle value, and
most tissue without nuclei is below it."""
_BLOOD_AREAS, _BLOOD_REDNESS = (2.5, 3.1), (-0.02, 0.19)
"""What is redder than this is a red cell. The limit is strict where the isolated objects average
under 10 µm², as the refractile rims of red cells do."""
_INK_MARGIN = 0.03
"""What is greener than every stain by more than this is ink."""
_LEAST_DENSITY = -0.7
"""The logarithm of half a unit of optical density, in the three channels together."""
_FOREIGN = 150
"""Log odds lost per unit of colour beyond those limits."""


class Judge(Record):
    """Turns features into log odds that a hypothesis is exactly one nucleus."""

    weights: dict[str, float] = WEIGHTS
    significance: float
    has_one_colour: bool
    """False if two stains mark nuclei. Colour then says nothing."""
    greenness: float
    """The most by which any of the slide's stains absorbs more red than green, as a share."""
    has_nuclear_stain: bool = True
    """If the fit found none, only dense objects are taken for nuclei."""
    population: Population = TYPICAL

    @property
    def _critical(self) -> float:
        return round(NormalDist().inv_cdf(1 - self.significance / 2), 4)

    @property
    def is_doubtful(self) -> bool:
        """Whether the slide is so unclear that few hypotheses can pass."""
        return self.population.clarity < _CLARITIES[1]

    def fit(self, isolated: Features) -> "Judge":
        """Learn the slide's nuclei from its isolated objects, each weighted by its odds so far.

        The spreads go by the first odds. Later ones would narrow to the clearest kind of nucleus,
        such as lymphocytes, and then count against every other kind on the slide.
        """
        judge = self.model_copy(update={"population": TYPICAL})
        first = judge._probabilities(isolated)
        for _ in range(_ROUNDS):
            weights = np.square(judge._probabilities(isolated))
            judge = judge.fit_weighted(isolated, weights, first)
        chances = judge._probabilities(isolated)
        # The constant lets clarity fall to 0 where nothing convinces.
        clarity = (chances**3).sum() / (np.square(chances).sum() + 0.3)
        population = judge.population.model_copy(update={"clarity": round(float(clarity), 3)})
        return judge.model_copy(update={"population": population})

    def fit_weighted(
        self,
        isolated: Features,
        weights: NDArray[np.float64],
        wider: NDArray[np.float64] | None = None,
    ) -> "Judge":
        population = describe_population(
            isolated,
            weights,
            weights if wider is None else wider,
            has_one_colour=self.has_one_colour,
        )
        return self.model_copy(update={"population": population})

    def test(self, features: Features) -> tuple[NDArray[np.bool_], Floats]:
        """Equation 3: whether all five features pass, and the log likelihood that ranks fits."""
        squares = [np.square(self.population.deviation(features, one)) for one in PAPER_FEATURES]
        return np.max(squares, axis=0) <= self._critical**2, reduce(np.add, squares) / -2

    def log_odds(self, features: Features) -> Floats:
        """The sum of all evidence. Unlike a test, a clear outline can outweigh an odd size."""
        total = self.safeguards(features)
        for name, term in self.terms(features).items():
            total += self.weights[name] * term
        return total

    def terms(self, features: Features) -> dict[str, Floats]:
        """The pieces of evidence, which add up as if they were independent."""
        slide, ceiling = self.population, (2 * self._critical) ** 2

        def misfit(name: str, side: int = 0) -> Floats:
            """A Gaussian's squared deviation, on one side or both, that levels off for outliers."""
            deviation = slide.deviation(features, name)
            square = np.square(np.maximum(side * deviation, 0) if side else deviation)
            return square / (1 + square / ceiling)

        return {
            "prior": np.ones_like(features.area),
            # The paper's five features, against the slide's isolated nuclei.
            "larger": slide.excess(features, "area"),
            "too_large": misfit("area", 1),
            "too_small": misfit("area", -1),
            "elongated": features.aspect,
            "odd_aspect": misfit("aspect"),
            "denser": np.clip(slide.deviation(features, "density"), -4, 4),
            "too_pink": misfit("red", -1),
            "too_brown": misfit("blue", 1),
            # The outline.
            "stronger_edge": slide.excess(features, "edge"),
            "misaligned_edge": features.misalignment,
            "weakest_stretch": features.gap,
            "rougher": slide.excess(features, "roughness"),
            # The inside and the surroundings.
            "deeper": slide.excess(features, "depth"),
            "varied": features.variation,
            "patchy": features.patchiness,
            "cleft": features.cleft,
            "grainier": slide.excess(features, "texture"),
            "too_grainy": misfit("texture", 1),
            "cluttered": features.clutter,
        }

    def safeguards(self, features: Features) -> Floats:
        """Log odds set by rule: annotated fields hold too little blood, ink and bare stroma."""
        trust = np.interp(self.population.clarity, _CLARITIES, _CLARITY_ODDS)
        total = np.full_like(features.area, round(trust, 3))
        greenness = 2 * features.red + features.blue - 1
        total -= _FOREIGN * np.maximum(greenness - self.greenness - _INK_MARGIN, 0)
        if not self.has_nuclear_stain:
            total -= _FOREIGN * np.maximum(_LEAST_DENSITY - features.density, 0)
        if self.has_one_colour:
            limit = np.interp(self.population.means["area"], _BLOOD_AREAS, _BLOOD_REDNESS)
            redness = features.blue - features.red
            total -= _FOREIGN * np.maximum(redness - round(float(limit), 4), 0)
        return total

    def _probabilities(self, features: Features) -> NDArray[np.float64]:
        return (1 + np.tanh(self.log_odds(features).astype(np.float64) / 2)) / 2
