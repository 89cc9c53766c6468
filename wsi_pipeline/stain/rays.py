"""A histogram of colours by their direction in optical density, whatever their depth."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.stain.colour import Floats, unit

PARTS = 8
"""The sample is cut into this many runs of neighbouring colours, for resampling."""

_STEP = 0.006
_SIDE, _MARGIN = 256, 40


class Rays(NamedTuple):
    """Colours binned about 0.6° apart. Eq. 27 is homogeneous, so it needs nothing finer."""

    directions: Floats
    """The unit mean direction of each ray's colours, of shape (3, rays)."""
    members: NDArray[np.intp]
    """The ray of each colour."""

    def total(self, weights: Floats) -> Floats:
        """Weights of colours, summed by ray."""
        return np.bincount(self.members, weights)

    def resampled(self, weights: Floats) -> Floats:
        """Totals (`PARTS`, rays): of the whole sample, then of balanced halves of it."""
        count, rays = len(self.members), self.directions.shape[1]
        part = np.arange(count) * PARTS // count
        totals = np.bincount(part * rays + self.members, weights, PARTS * rays)
        index = np.arange(PARTS)
        halves = 1.0 - np.bitwise_count(index[:, None] & index) % 2  # Hadamard's design.
        return halves @ totals.reshape(PARTS, rays)


def bin_rays(density: Floats) -> Rays:
    """Bin densities (3, colours), each of positive sum, by their shares of red and blue."""
    red, blue = np.rint(density[::2] / (_STEP * density.sum(0)) + _MARGIN).clip(0, _SIDE - 1)
    bucket = (red * _SIDE + blue).astype(np.intp)
    members = (np.cumsum(np.bincount(bucket) > 0) - 1)[bucket]
    sums = np.column_stack([np.bincount(members, channel) for channel in density])
    return Rays(np.ascontiguousarray(unit(sums).T), members)


def weighted_quantile(values: Floats, weights: Floats, share: float) -> Floats:
    """The value with ``share`` of the weight below it, for each row of weights (rows, values)."""
    order = np.argsort(values, kind="stable")  # Other sorts break ties by processor.
    ordered, weights = values[order], weights[:, order]
    totals = np.cumsum(weights, axis=1)
    return np.array(
        [
            np.interp(share * total[-1], total - weight / 2, ordered)
            for total, weight in zip(totals, weights, strict=True)
        ]
    )
