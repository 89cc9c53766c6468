"""A user's own classifier of cell types: a linear model, kept as plain numbers."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from wsi_pipeline.core.config import digest_of
from wsi_pipeline.core.logistic import softmax
from wsi_pipeline.core.records import Record

MAX_CLASSES = 30
LEAST_EXAMPLES, ENOUGH_EXAMPLES = 3, 20
"""A class with fewer examples than these is left out, or unreliable."""
OUTLIER_SD = 5.0
"""Standardised features are cut off here, so that no single one decides."""

Numbers = tuple[Annotated[float, Field(ge=-1e9, le=1e9)], ...]
Features = Mapping[str, NDArray[np.floating]]
"""A value for each nucleus, by the feature's name. NaN counts as typical."""


class CellClass(Record):
    name: str = Field(min_length=1, max_length=200)
    examples: int
    weights: Numbers
    intercept: float = Field(ge=-1e9, le=1e9)
    centre: Numbers
    """The mean of its examples' standardised features."""
    reach: float = Field(gt=0)
    """The mean squared distance from there that nearly all its examples keep within."""


class Classifier(Record):
    """The content of a file from ``classify``."""

    format: Literal["wsi-pipeline classifier 1"] = "wsi-pipeline classifier 1"
    detector: str
    stains: tuple[str, ...]
    features: tuple[str, ...] = Field(min_length=1)
    means: Numbers
    spreads: tuple[Annotated[float, Field(ge=1e-6, le=1e9)], ...]
    classes: tuple[CellClass, ...] = Field(min_length=2, max_length=MAX_CLASSES)

    @property
    def digest(self) -> str:
        return digest_of(self.model_dump(mode="json"))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(one.name for one in self.classes)

    def probabilities(self, features: Features) -> NDArray[np.float64]:
        """Probabilities (classes, nuclei), adding up to under 1 for a nucleus unlike any example.

        Sums run over one feature after another, so that they are the same on every processor.
        """
        weights, centres = (
            np.array([getattr(one, part) for one in self.classes], np.float32).T[..., None]
            for part in ("weights", "centre")
        )
        shape = len(self.classes), len(features[self.features[0]])
        log_odds, distances = np.zeros((2, *shape), np.float32)
        for index, name in enumerate(self.features):
            values = (features[name].astype(np.float32) - self.means[index]) / self.spreads[index]
            values[np.isnan(values)] = 0
            log_odds += weights[index] * values.clip(-OUTLIER_SD, OUTLIER_SD)
            distances += np.square(values - centres[index])
        log_odds += np.array([[one.intercept] for one in self.classes], np.float32)
        reaches = np.array([[one.reach * len(self.features)] for one in self.classes])
        strangeness = np.maximum((distances / reaches).min(axis=0), 1)
        return softmax(log_odds) / (strangeness * strangeness)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        parts = [
            self.means,
            self.spreads,
            *(one.weights for one in self.classes),
            *(one.centre for one in self.classes),
        ]
        if {len(part) for part in parts} != {len(self.features)}:
            raise ValueError("needs a number for each feature in every list")
        if len(set(self.names)) < len(self.classes):
            raise ValueError("names a class twice")
        return self
