"""What a cohort's features follow, and which slides stand apart."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from wsi_pipeline.stain.colour import angle_deg

Row = Mapping[str, Any]

MAX_GROUPS = 60
MAX_NUMERIC_GROUPS = 8
"""A column with more different numbers than this is cut into quartiles."""
SHUFFLES = 199
MIN_SLIDES_FOR_OUTLIERS = 8
FENCE_IQRS = 3
"""Tukey's "far out"."""
MIN_OUTLIER_CHANGE = 0.15
MIN_OUTLIER_DEG = 5.0
MAX_OUTLIER_SHARE = 0.02
"""Only the farthest are named: a larger set is a group, which the variance table shows."""

_NUCLEAR_FEATURES = {
    "nuclei_per_mm2": "Nuclei per mm²",
    "area_um2_median": "Median nuclear area (µm²)",
    "area_um2_sd": "Spread of nuclear area (SD, µm²)",
    "eccentricity_median": "Median eccentricity",
    "circularity_median": "Median circularity",
    "nearest_neighbour_um_median": "Median distance to neighbour (µm)",
    "positive_fraction": "Positive fraction",
    "h_score": "H-score",
    "inflammatory_per_mm2_stroma": "Inflammatory cells per mm² of stroma",
}


class Feature(NamedTuple):
    key: str
    label: str
    of_stain: bool
    values: np.ndarray
    """(slides, 1), or (slides, 3) for a stain's vector. NaN where not measured."""

    @property
    def is_vector(self) -> bool:
        return self.values.shape[1] == 3


class Factor(NamedTuple):
    """A column that sorts slides into groups."""

    name: str
    groups: list[str]
    codes: np.ndarray
    """Each slide's group, or -1."""


class Explained(NamedTuple):
    share: float
    p_value: float


def find_features(slides: Sequence[Row], stains: Sequence[str]) -> list[Feature]:
    """The features that any slide has."""

    def feature(key: str, label: str, columns: Sequence[str], *, of_stain: bool) -> Feature:
        values = np.array([[row.get(column) for column in columns] for row in slides], float)
        return Feature(key, label, of_stain, values)

    found = [feature(key, label, [key], of_stain=False) for key, label in _NUCLEAR_FEATURES.items()]
    for stain in stains:
        vector, depth = f"{stain}_vector", f"{stain}_mean_median"
        found += [
            feature(vector, f"Colour of {stain}", [f"{vector}_{c}" for c in "rgb"], of_stain=True),
            feature(depth, f"Median {stain} in nuclei (OD)", [depth], of_stain=True),
        ]
    found.sort(key=lambda each: (each.of_stain, not each.is_vector))
    return [each for each in found if not np.isnan(each.values).all()]


def find_factor(name: str, entries: Sequence[str]) -> Factor | None:
    """The groups of a column, if it has at least two and is not an identifier."""
    groups = sorted(set(entries) - {""})
    numbers = {}
    for group in groups:
        with contextlib.suppress(ValueError):
            if np.isfinite(number := float(group)):
                numbers[group] = number
    # A few words among the numbers, such as "unknown", leave a column numeric.
    if len(numbers) > MAX_NUMERIC_GROUPS and len(groups) - len(numbers) <= 2:
        return _quartiles(name, np.array([numbers.get(entry, np.nan) for entry in entries]))
    if not 2 <= len(groups) <= MAX_GROUPS or len(groups) == sum(map(bool, entries)):
        return None
    if len(numbers) == len(groups):
        groups.sort(key=numbers.__getitem__)
    code = {group: index for index, group in enumerate(groups)}
    return Factor(name, groups, np.array([code.get(entry, -1) for entry in entries]))


def _quartiles(name: str, values: np.ndarray) -> Factor:
    known = ~np.isnan(values)
    quartile = np.searchsorted(np.percentile(values[known], [25, 50, 75]), values[known])
    codes = np.full(len(values), -1)
    codes[known] = np.unique(quartile, return_inverse=True)[1]
    parts = (values[codes == code] for code in range(codes.max() + 1))
    return Factor(name, [f"{part.min():g} to {part.max():g}" for part in parts], codes)


def variance_explained(feature: Feature, factor: Factor) -> Explained | None:
    """The adjusted R² of a one-way analysis of variance, and a permutation test of it.

    A vector's sums of squares are added over its components. None if nothing can be said.
    """
    known = (factor.codes >= 0) & ~np.isnan(feature.values).any(axis=1)
    sizes = np.unique(factor.codes[known], return_counts=True)[1]
    slides, groups = int(known.sum()), len(sizes)
    values = feature.values[known][np.argsort(factor.codes[known], kind="stable")]
    if groups < 2 or slides < groups + 2 or (values == values[0]).all():
        return None
    values = values - values.mean(axis=0)
    orders = np.tile(np.arange(slides), (SHUFFLES + 1, 1))
    orders[1:] = np.random.default_rng(0).permuted(orders[1:], axis=1)
    sums = np.add.reduceat(values.T[:, orders], np.cumsum(sizes) - sizes, axis=2)
    between = (sums**2 / sizes).sum(axis=(0, 2)) / (values**2).sum()
    share = 1 - (1 - between[0]) * (slides - 1) / (slides - groups)
    return Explained(max(float(share), 0.0), float((between >= between[0] - 1e-12).mean()))


def find_outliers(features: Sequence[Feature], analyses: Sequence[str]) -> dict[int, list[str]]:
    """For each slide that is far from the others of its analysis, in what."""
    found = defaultdict(list)
    for feature in features:
        for slide, text in _outliers_of(feature, analyses):
            found[slide].append(text)
    return dict(found)


def without_outliers(features: Sequence[Feature], analyses: Sequence[str]) -> list[Feature]:
    """One odd slide can hold nearly all of a feature's variance, and hide what the rest follow."""
    usual = [feature._replace(values=feature.values.copy()) for feature in features]
    for feature in usual:
        feature.values[[slide for slide, _ in _outliers_of(feature, analyses)]] = np.nan
    return usual


def _outliers_of(feature: Feature, analyses: Sequence[str]) -> Iterator[tuple[int, str]]:
    labels = np.array(analyses)
    for analysis in sorted(set(analyses)):
        rows = np.flatnonzero((labels == analysis) & ~np.isnan(feature.values).any(axis=1))
        if len(rows) >= MIN_SLIDES_FOR_OUTLIERS:
            for index, text in _far_out(feature, feature.values[rows]).items():
                yield int(rows[index]), text


def _far_out(feature: Feature, values: np.ndarray) -> dict[int, str]:
    centre = np.median(values, axis=0)
    if feature.is_vector:
        offset, least = angle_deg(values, centre), MIN_OUTLIER_DEG
    else:
        offset, least = values[:, 0] - centre[0], max(MIN_OUTLIER_CHANGE * centre[0], 0.02)
    low, high = np.percentile(offset, [25, 75])
    beyond = np.maximum(low - offset, offset - high) > FENCE_IQRS * (high - low)
    far = np.flatnonzero(beyond & (abs(offset) > least))
    most = max(2, int(MAX_OUTLIER_SHARE * len(values)))
    named = far[np.argsort(-abs(offset[far]))][:most].tolist()
    if feature.is_vector:
        return {i: f"{feature.label} is {offset[i]:.0f}° from the median" for i in named}
    return {i: f"{feature.label} is {values[i, 0]:.4g}; typical is {centre[0]:.4g}" for i in named}
