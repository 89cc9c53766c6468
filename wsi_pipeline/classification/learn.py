"""Learning a classifier from examples, and testing it on slides that were left out."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from wsi_pipeline.classification.classifier import OUTLIER_SD, CellClass, Classifier
from wsi_pipeline.classification.confusion import Confusion
from wsi_pipeline.classification.features import emphasis, measured_columns

_FOLDS = 10
_PENALTY_C = 0.01
"""Strong, since there are often fewer examples of a class than there are features."""
_REACH_QUANTILE, _REACH_MARGIN = 0.95, 1.5
_RAMPS_OD = (("mean", 0.15), ("mean", 0.4), ("mean", 1.0), ("ring_mean", 0.3))
"""A chromogen's depth is cut off at each of these, since a nucleus's look changes most at first."""
_SLIGHT = 0.003
"""A covariance of features and chromogen that is too small to be worth removing."""


class Examples(NamedTuple):
    """The marked nuclei that a classifier learns from, with one entry for each."""

    features: dict[str, NDArray[np.floating]]
    classes: NDArray[np.str_]
    slides: NDArray[np.str_]
    chromogens: tuple[str, ...] = ()
    """The stains of markers, on which no type may depend."""

    @classmethod
    def join(cls, parts: Sequence["Examples"]) -> "Examples":
        features = {
            name: np.concatenate([one.features[name] for one in parts])
            for name in parts[0].features
        }
        return cls(
            features,
            np.concatenate([one.classes for one in parts]),
            np.concatenate([one.slides for one in parts]),
            parts[0].chromogens,
        )

    def where(self, chosen: NDArray[np.bool_]) -> "Examples":
        features = {name: values[chosen] for name, values in self.features.items()}
        return Examples(features, self.classes[chosen], self.slides[chosen], self.chromogens)


def learn(examples: Examples, *, detector: str, stains: tuple[str, ...]) -> Classifier:
    """Fit a classifier to examples of two or more classes, each of which weighs the same.

    It is blind to the examples' chromogens, so that a marker's index within a type is not biased.
    """
    hidden = set(measured_columns(examples.chromogens)) - set(measured_columns(()))
    features = {name: own for name, own in examples.features.items() if name not in hidden}
    table = np.ma.masked_invalid(np.stack(list(features.values()), axis=1, dtype=float))
    means = table.mean(axis=0).filled(0).round(5)
    spreads = np.maximum(table.std(axis=0).filled(1), 0.01 * abs(means) + 0.005).round(5)
    values = ((table - means) / spreads).filled(0)
    model = LogisticRegression(C=_PENALTY_C, class_weight="balanced", max_iter=300)
    scales = np.array(list(map(emphasis, features)))
    scaled = values.clip(-OUTLIER_SD, OUTLIER_SD) * scales
    blind = _blinding(scaled, examples)
    model.fit(scaled @ blind, examples.classes)
    weights = np.column_stack([model.coef_ @ blind * scales, model.intercept_]).round(5)
    if len(model.classes_) == 2:  # scikit-learn then gives only the second against the first.
        weights = np.vstack([0 * weights, weights])

    classes = []
    for name, own in zip(model.classes_, weights.tolist(), strict=True):
        members = values[examples.classes == name]
        centre = members.mean(axis=0).round(5)
        usual = np.quantile(np.square(members - centre).mean(axis=1), _REACH_QUANTILE)
        reach = round(_REACH_MARGIN * max(float(usual), 1), 3)
        classes.append(
            CellClass(
                name=name,
                examples=len(members),
                weights=own[:-1],
                intercept=own[-1],
                centre=centre.tolist(),
                reach=reach,
            )
        )
    return Classifier(
        detector=detector,
        stains=stains,
        features=tuple(features),
        means=means.tolist(),
        spreads=spreads.tolist(),
        classes=tuple(classes),
    )


def _blinding(values: NDArray[np.float64], examples: Examples) -> NDArray[np.float64]:
    """A symmetric matrix that takes from the features what a chromogen does to them.

    Leaving out the chromogen's own columns is not enough, since the network's features and the
    counterstain show it too. So the directions in which the features of one class vary with it are
    projected out, and a class's positive and negative examples get the same log odds on average.
    """
    ramps = [
        np.nan_to_num(examples.features[f"{stain}_{part}"]).clip(0, most).astype(float)
        for stain in examples.chromogens
        for part, most in _RAMPS_OD
    ]
    depths = np.reshape(ramps, (len(ramps), len(values))).T
    for name in np.unique(examples.classes):
        depths[examples.classes == name] -= depths[examples.classes == name].mean(axis=0)
    directions = values.T @ depths / len(values)
    damped = directions.T @ directions + _SLIGHT**2 * np.eye(len(ramps))
    return np.eye(values.shape[1]) - directions @ np.linalg.solve(damped, directions.T)


def cross_validate(examples: Examples) -> Confusion:
    """How the examples of each slide are classed by those of the others. One gives nothing."""
    counts: Counter[tuple[str, str]] = Counter()
    folds = np.unique(examples.slides, return_inverse=True)[1] % _FOLDS
    for fold in np.unique(folds):
        others, own = examples.where(folds != fold), examples.where(folds == fold)
        if len(set(others.classes)) > 1:
            classifier = learn(others, detector="", stains=())
            called = np.take(classifier.names, classifier.probabilities(own.features).argmax(0))
            counts.update(zip(own.classes.tolist(), called.tolist(), strict=True))
    return Confusion(counts)
