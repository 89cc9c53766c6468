"""How likely an object that the network outlined is to be one nucleus."""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.nuclei.network.layers import OUTPUT_STEP, OUTPUT_ZERO
from wsi_pipeline.nuclei.network.painting import Painted

WEIGHTS = {"prior": -0.959, "foreground": -0.217, "deepest": 2.446, "size": 0.34}
"""Log odds per unit of each term, fitted by scripts/training/network.py."""

_STEPS, _LIMIT = 64, 10
_LOGISTIC = (1 / (1 + np.exp(-np.arange(-_LIMIT, _LIMIT + 1 / _STEPS, 1 / _STEPS)))).round(4)
"""A rounded table, since the last bit of an exponential differs between processors."""


def evidence(painted: Painted) -> dict[str, NDArray[np.float64]]:
    """The terms of the log odds, by label."""
    areas = np.maximum(painted.areas, 1)
    foreground = (painted.foreground / areas - OUTPUT_ZERO) * OUTPUT_STEP
    return {
        "prior": np.ones(len(areas)),
        "foreground": np.sqrt(np.maximum(foreground, 0)),
        "deepest": (painted.deepest - OUTPUT_ZERO) * OUTPUT_STEP,
        "size": 10 / np.sqrt(areas),
    }


def nucleus_probability(painted: Painted) -> NDArray[np.float32]:
    """By label; 0 for the unused."""
    log_odds = np.zeros(len(painted.areas))
    for name, term in evidence(painted).items():
        log_odds += WEIGHTS[name] * term
    places = ((log_odds + _LIMIT) * _STEPS + 0.5).astype(np.intp)
    return (_LOGISTIC.take(places, mode="clip") * (painted.areas > 0)).astype(np.float32)
