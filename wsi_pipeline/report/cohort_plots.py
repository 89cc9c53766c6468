"""A plot of each feature of a cohort, with a dot for each slide or core.

The page's script moves and colours the dots by whichever column the reader picks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wsi_pipeline.report.cohort_evidence import Feature
from wsi_pipeline.report.plots import Plot, strip_offsets

_SIZE = (360, 230)
_DOT_COLOUR = "#4b3f9e"
_LEAST_RELATIVE_SPAN = 0.2
_LEAST_VECTOR_SPAN = 0.1
"""About 6°. Axes are never so tight that a trifling difference fills them."""


class Panel(NamedTuple):
    feature: Feature
    plot: Plot
    samples: list[int]
    """The index of each dot's slide or core."""


def plot_feature(feature: Feature, ids: Sequence[str]) -> Panel:
    """A strip plot of a number, or a scatter plot of a stain's colour."""
    samples = np.flatnonzero(~np.isnan(feature.values).any(axis=1)).tolist()
    values = feature.values[samples]
    if feature.is_vector:
        # A unit vector's largest component follows from the other two.
        channels = np.sort(np.argsort(values.mean(axis=0))[:2])
        x, y = values[:, channels].T
        x_label, y_label = (f"{('red', 'green', 'blue')[c]} component" for c in channels)
        ranges = _range(x, _LEAST_VECTOR_SPAN), _range(y, _LEAST_VECTOR_SPAN)
        plot = Plot(*ranges, x_label=x_label, y_label=y_label, size=_SIZE)
        titles = [ids[sample] for sample in samples]
    else:
        x, y = 0.5 + 0.6 * strip_offsets(len(samples)), values[:, 0]
        plot = Plot((0, 1), _range(y, _LEAST_RELATIVE_SPAN * y.mean()), x_ticks=[], size=_SIZE)
        titles = [f"{ids[at]}: {value:.4g}" for at, value in zip(samples, y, strict=True)]
    plot.points(x, y, _DOT_COLOUR, titles=titles)
    return Panel(feature, plot, samples)


def _range(values: np.ndarray, least_span: float) -> tuple[float, float]:
    middle = (values.min() + values.max()) / 2
    half = max(1.12 * np.ptp(values), least_span, 0.01) / 2
    return max(float(middle - half), 0.0), float(middle + half)
