"""Otsu's threshold, for two or three classes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_BINS = 256
_FLAT = 0.005


class Split(NamedTuple):
    """The threshold under the highest class, and the mean values on its two sides."""

    threshold: float
    below: float
    above: float


def otsu(values: NDArray[np.int16], *, classes: int) -> Split:
    """Split values, of shape (n,), so that the variance between classes is greatest."""
    low = int(values.min())
    width = (int(values.max()) - low) // _BINS + 1
    counts = np.bincount((values.astype(np.int32) - low) // width, minlength=_BINS)
    weight = np.concatenate([[0], np.cumsum(counts)]).astype(np.float64)
    moment = np.concatenate([[0], np.cumsum(counts * np.arange(_BINS))]).astype(np.float64)
    # Entry (i, j) is what a class of bins i to j adds to the variance between classes.
    size = weight - weight[:, None]
    spread = np.where(size > 0, np.square(moment - moment[:, None]) / np.maximum(size, 1), 0)
    lower = spread[0] if classes == 2 else np.triu(spread[0][:, None] + spread).max(axis=0)
    variance = lower + spread[:, -1]
    # The peak is broad and flat. Its middle moves smoothly with the histogram; its top jumps.
    near = np.maximum(variance - variance.max() + _FLAT * np.ptp(variance), 0) + 1e-9
    near = np.rint(near / near.max() * 1000)
    edges = np.arange(_BINS + 1)
    cut = (near * edges).sum() / near.sum()
    count, total = np.interp(cut, edges, weight), np.interp(cut, edges, moment)
    below = total / max(count, 1)
    above = (moment[-1] - total) / max(weight[-1] - count, 1)
    centre = low + (width - 1) / 2
    levels = low + cut * width - 0.5, centre + below * width, centre + above * width
    return Split(*np.round(levels, 1).tolist())
