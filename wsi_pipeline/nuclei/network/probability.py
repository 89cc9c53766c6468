"""How likely an object that the network outlined is to be one nucleus."""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.logistic import softmax
from wsi_pipeline.nuclei.network.layers import OUTPUT_STEP, OUTPUT_ZERO
from wsi_pipeline.nuclei.network.painting import Painted


def evidence(painted: Painted) -> NDArray[np.float64]:
    """The terms of the log odds, as (``EVIDENCE_TERMS``, labels)."""

    def log_odds(levels: NDArray) -> NDArray[np.float64]:
        return (levels - OUTPUT_ZERO) * OUTPUT_STEP

    areas = np.maximum(painted.areas, 1)
    foreground = np.sqrt(np.maximum(log_odds(painted.foreground / areas), 0))
    beyond = log_odds(painted.beyond / np.maximum(painted.edges, 1))
    smallness = 10 / np.sqrt(areas)
    return np.stack([np.ones(len(areas)), foreground, log_odds(painted.deepest), smallness, beyond])


def nucleus_probability(
    painted: Painted, weights: NDArray[np.float32], head_start: NDArray[np.float64] | float = 0.0
) -> NDArray[np.float32]:
    """The probability of each label, whose log odds begin at ``head_start``; 0 for the unused."""
    log_odds = np.full(len(painted.areas), head_start)
    for weight, term in zip(weights, evidence(painted), strict=True):
        log_odds += float(weight) * term
    probability = softmax(np.stack([log_odds, np.zeros_like(log_odds)]))[0]
    return (probability.round(4) * (painted.areas > 0)).astype(np.float32)
