"""Exponentials from a rounded table, since their last bit differs between processors."""

import numpy as np
from numpy.typing import NDArray

_STEPS, _LIMIT = 64, 14
_FALLING = np.exp(-np.arange(_LIMIT * _STEPS + 1) / _STEPS).round(7)


def softmax(log_odds: NDArray[np.floating]) -> NDArray[np.float64]:
    """Probabilities that add up to 1 along the first axis."""
    places = ((log_odds.max(axis=0) - log_odds) * _STEPS + 0.5).astype(np.intp)
    odds = _FALLING.take(places, mode="clip")
    return odds / sum(odds[1:], odds[0])
