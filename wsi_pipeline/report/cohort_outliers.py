"""Which slides or cores stand apart from the others, and what the others' features follow.

A sample is far out if the nearest quarter of the samples is much farther from it than is usual.
That needs no centre, so it holds where the cohort has several groups, and any number of odd
samples is found as long as they do not make up such a quarter themselves.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.report.cohort_evidence import Explained, Factor, Feature, variance_explained
from wsi_pipeline.stain.colour import angle_deg

MIN_SAMPLES = 8
"""Fewer samples than this say too little of what is usual."""
TIMES_USUAL = 10
"""For normally distributed values this is Tukey's "far out", 4.7 standard deviations."""
RATIO_LIMITS, ANGLE_LIMITS_DEG = (1.15, 3.0), (5.0, 20.0)
"""Whatever is usual, a distance under the first is never far, and one over the second always."""

_MIN_NEIGHBOURS = 3
_YARDSTICKS = 200
"""In a larger cohort, distances are taken to this many samples that are spread over its range."""
_LOG_OFFSET = 0.1
"""Numbers are compared by their ratios, but for optical densities near 0."""

Marked = NDArray[np.bool_]


def find_outliers(
    features: Sequence[Feature], analyses: Sequence[str], factors: Sequence[Factor] = ()
) -> dict[int, list[str]]:
    """Say, by its index, in what ways each outlier is far from the others of its analysis.

    Samples that are far out with most of a sizeable group, such as one lab's, are judged among
    that group instead.
    """
    found = defaultdict(list)
    for feature in features:
        for rows, far in _far_out_by_analysis(feature, analyses):
            values, named = feature.values[rows], far.copy()
            for factor in factors:
                for group in _far_groups(far, factor.codes[rows]):
                    if group.sum() >= MIN_SAMPLES:
                        named[group] &= _far_out(values[group])
            typical = np.median(values, axis=0)
            for at in np.flatnonzero(named):
                found[int(rows[at])].append(_describe(feature, values[at], typical))
    return dict(found)


def explain(
    feature: Feature, analyses: Sequence[str], factors: Sequence[Factor]
) -> list[tuple[Explained | None, int]]:
    """What each factor explains of a feature, and how many outliers were left out for that.

    A few odd samples can hold nearly all of the variance, and hide what the rest follow. They stay
    in only where they make up most of a group, since the factor may then be why they are odd.
    """
    far_out, explained = list(_far_out_by_analysis(feature, analyses)), []
    kinds = np.unique(analyses, return_inverse=True)[1]
    for factor in factors:
        values, left_out = feature.values.copy(), 0
        for rows, far in far_out:
            odd = far & (factor.codes[rows] >= 0)
            for group in _far_groups(far, factor.codes[rows]):
                odd[group] &= _far_out(values[rows[group]])
            values[rows[odd]] = np.nan
            left_out += int(odd.sum())
        usual = feature._replace(values=_within_analyses(values, kinds, factor))
        explained.append((variance_explained(usual, factor), left_out))
    return explained


def _within_analyses(
    values: NDArray[np.float64], kinds: NDArray[np.intp], factor: Factor
) -> NDArray[np.float64]:
    """Values less the mean of their analysis, unless the factor varies within none.

    Otherwise the difference between H&E and a marker's slides would hide what each kind follows.
    """
    known = (factor.codes >= 0) & ~np.isnan(values).any(axis=1)
    parts = [known & (kinds == kind) for kind in np.unique(kinds[known])]
    if not any(np.ptp(factor.codes[part]) for part in parts):
        return values
    centred = values.copy()
    for part in parts:
        centred[part] = (values[part] - values[part].mean(axis=0)).round(12)
    return centred


def _far_out_by_analysis(
    feature: Feature, analyses: Sequence[str]
) -> Iterator[tuple[NDArray[np.intp], Marked]]:
    """Yield the indices of each analysis's measured samples, and which of them are far out."""
    labels, measured = np.array(analyses), ~np.isnan(feature.values).any(axis=1)
    for analysis in () if feature.is_score else np.unique(labels[measured]):
        rows = np.flatnonzero((labels == analysis) & measured)
        yield rows, _far_out(feature.values[rows])


def _far_out(values: NDArray[np.float64]) -> Marked:
    """Which rows of positive numbers (n, 1), or of unit vectors (n, 3), are far out."""
    if len(values) < MIN_SAMPLES:
        return np.zeros(len(values), bool)
    if values.shape[1] == 3:
        points, limits = values, np.radians(ANGLE_LIMITS_DEG)  # Chords stand for their arcs.
    else:
        points, limits = np.log(values.clip(min=0) + _LOG_OFFSET), np.log(RATIO_LIMITS)
    yardsticks = points[np.lexsort(points.T)][:: math.ceil(len(points) / _YARDSTICKS)]
    distances = np.linalg.norm(points[:, None] - yardsticks, axis=2)
    neighbours = max(_MIN_NEIGHBOURS, math.ceil(len(yardsticks) / 4))
    reach = np.partition(distances, neighbours, axis=1)[:, neighbours]
    return reach > np.clip(TIMES_USUAL * np.median(reach), *limits)


def _far_groups(far: Marked, codes: NDArray[np.intp]) -> Iterator[Marked]:
    """The groups of which at least two samples, and more than half, are far out."""
    for code, count in zip(*np.unique(codes[far & (codes >= 0)], return_counts=True), strict=True):
        if count > max(1, np.count_nonzero(codes == code) / 2):
            yield codes == code


def _describe(feature: Feature, value: NDArray[np.float64], typical: NDArray[np.float64]) -> str:
    if feature.is_vector:
        return f"{feature.label} is {angle_deg(value, typical):.0f}° from the median"
    return f"{feature.label} is {value[0]:.4g}; typical is {typical[0]:.4g}"
