"""Otsu's threshold, for two or three classes."""

import numpy as np
from numpy.typing import NDArray

_BINS = 256


def otsu(values: NDArray[np.int16], *, classes: int) -> tuple[float, float, float]:
    """The threshold below the highest class, and the mean values below and above it."""
    low = int(values.min())
    width = (int(values.max()) - low) // _BINS + 1
    counts = np.bincount((values.astype(np.int32) - low) // width, minlength=_BINS)
    weight = np.concatenate([[0], np.cumsum(counts)]).astype(np.float64)
    moment = np.concatenate([[0], np.cumsum(counts * np.arange(_BINS))]).astype(np.float64)
    # Entry (i, j) is what a class of bins i to j adds to the variance between classes.
    size = weight - weight[:, None]
    spread = np.where(size > 0, np.square(moment - moment[:, None]) / np.maximum(size, 1), 0)
    lower = spread[0] if classes == 2 else np.triu(spread[0][:, None] + spread).max(axis=0)
    cut = int(np.argmax(lower + spread[:, -1]))
    below = moment[cut] / max(weight[cut], 1)
    above = (moment[-1] - moment[cut]) / max(weight[-1] - weight[cut], 1)
    centre = low + (width - 1) / 2
    return low + cut * width - 0.5, centre + below * width, centre + above * width
