"""What a cohort's features follow: the share of their variance that each column explains.

A sample is a slide, or a core of a microarray.
"""

import contextlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wsi_pipeline.core.words import listed
from wsi_pipeline.measure.columns import stain_title
from wsi_pipeline.report.listing import Row

MAX_GROUPS = 60
MAX_NUMERIC_GROUPS = 8
"""A column with more different numbers than this is cut into quartiles."""
SHUFFLES = 199
CHANCE_P = 0.05

_NUCLEAR_FEATURES = {
    "nuclei_per_mm2": "Nuclei per mm²",
    "area_um2_median": "Median nuclear area (µm²)",
    "area_um2_sd": "Spread of nuclear area (SD, µm²)",
    "eccentricity_median": "Median eccentricity",
    "circularity_median": "Median circularity",
    "nearest_neighbour_um_median": "Median distance to neighbour (µm)",
}
_SCORES = {
    "positive_fraction": "Positive fraction",
    "tumour_positive_fraction": "Positive fraction in the tumour (source: {})",
    "h_score": "H-score",
    "stromal_til_percent": "Stromal TILs (%; source: {})",
    "inflammatory_per_mm2_stroma": "Inflammatory cells per mm² of stroma",
}


class Feature(NamedTuple):
    """Something that was measured of each sample."""

    key: str
    label: str
    of_stain: bool
    values: np.ndarray
    """(samples, 1), or (samples, 3) for a stain's vector. NaN where not measured."""
    is_score: bool = False
    """A marker's or an infiltrate's strength, of which any value may be the true one."""

    @property
    def is_vector(self) -> bool:
        return self.values.shape[1] == 3


class Factor(NamedTuple):
    """A column that sorts samples into groups."""

    name: str
    groups: list[str]
    codes: np.ndarray
    """Each sample's group, or -1."""


class Explained(NamedTuple):
    share: float
    p_value: float


def find_features(samples: Sequence[Row]) -> list[Feature]:
    """The features that any sample has: those of nuclei first, then those of stains."""

    def values(*columns: str) -> np.ndarray:
        table = [[row.get(column) for column in columns] for row in samples]
        return np.array(table, float).reshape(-1, len(columns))

    def sources(key: str) -> str:
        named = {row.get("tumour_source") for row in samples if row.get(key) is not None}
        return listed(sorted(filter(None, named)))

    found = [
        Feature(key, label.format(sources(key)), False, values(key), key in _SCORES)
        for key, label in (_NUCLEAR_FEATURES | _SCORES).items()
    ]
    names = (name for row in samples for name in (row.get("stain_names") or "").split())
    for stain in dict.fromkeys(names):
        vector, depth, title = f"{stain}_vector", f"{stain}_mean_median", stain_title(stain)
        is_marker = any(f"{stain}_grade_1_nuclei" in row for row in samples)
        found += [
            Feature(vector, f"{title}'s colour", True, values(*(f"{vector}_{c}" for c in "rgb"))),
            Feature(depth, f"{title} in nuclei (median OD)", True, values(depth), is_marker),
        ]
    found.sort(key=lambda each: (each.of_stain, not each.is_vector))
    return [each for each in found if not np.isnan(each.values).all()]


def find_factor(name: str, entries: Sequence[str]) -> Factor | None:
    """The groups of a column, if it has at least two and is not an identifier."""
    spellings: dict[str, str] = {}
    entries = [spellings.setdefault(entry.strip().casefold(), entry.strip()) for entry in entries]
    sizes, numbers = Counter(filter(None, entries)), {}
    for group in sizes:
        with contextlib.suppress(ValueError):
            if np.isfinite(number := float(group.replace(",", "."))):
                numbers[group] = number
    # Words among the numbers, such as "unknown", leave a column numeric.
    if len(numbers) > max(MAX_NUMERIC_GROUPS, len(sizes) / 2) and not name.endswith("_id"):
        return _quartiles(name, np.array([numbers.get(entry, np.nan) for entry in entries]))
    if not 2 <= len(sizes) <= MAX_GROUPS or max(sizes.values()) == 1:
        return None
    groups = sorted(sizes, key=lambda group: (numbers.get(group, np.inf), group))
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
