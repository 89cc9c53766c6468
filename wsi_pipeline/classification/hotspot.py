"""The hot spot: the most positive round window that holds enough nuclei.

Windows are first compared on counts in small squares, and the best are then measured exactly.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel

MAX_RADIUS_UM = 1000
"""Tissue so sparse that a window must be wider has no hot spot."""

_FINALISTS = 48


class Window(NamedTuple):
    x_um: float
    y_um: float
    radius_um: float
    positive_fraction: float


def likely_windows(
    nuclei: NDArray[np.int32],
    positive: NDArray[np.int32],
    square_um: NDArray[np.float64],
    least: int,
) -> NDArray[np.float64]:
    """The best windows on maps of counts, as (3, n): x, y and a radius that surely holds ``least``.

    ``square_um`` is the height and width of the maps' squares.
    """
    reach = np.minimum(MAX_RADIUS_UM // square_um, nuclei.shape).astype(int)
    offsets = np.mgrid[-reach[0] : reach[0] + 1, -reach[1] : reach[1] + 1].reshape(2, -1)
    distances = np.sqrt(np.square(offsets * square_um[:, None]).sum(axis=0))
    order = np.argsort(distances, kind="stable")[: np.count_nonzero(distances <= MAX_RADIUS_UM)]
    shares, used = np.full(nuclei.shape, -1.0), np.zeros(nuclei.shape, np.int32)
    _grow_windows(nuclei, positive, np.ascontiguousarray(offsets.T[order]), least, shares, used)
    tried = np.flatnonzero(shares >= 0)
    best = tried[np.lexsort((used.flat[tried], -shares.flat[tried]))[:_FINALISTS]]
    y, x = (np.array(np.unravel_index(best, shares.shape)) + 0.5) * square_um[:, None]
    return np.stack([x, y, distances[order][used.flat[best]] + square_um.sum()])


def best_window(
    windows: NDArray[np.float64],
    batches: Iterable[tuple[NDArray[np.float64], NDArray[np.bool_]]],
    least: int,
) -> Window | None:
    """Shrink each window to its ``least`` nearest nuclei, and take the most positive.

    A batch is positions (2, n) in µm and whether each is positive. Nuclei on the rim are inside.
    """
    near: list[list[NDArray[np.float64]]] = [[] for _ in windows.T]
    for (x, y), positive in batches:
        for found, (middle_x, middle_y, radius) in zip(near, windows.T, strict=True):
            rows = np.flatnonzero(np.abs(y - middle_y) <= radius)
            distances = np.sqrt(np.square(x[rows] - middle_x) + np.square(y[rows] - middle_y))
            found.append(np.stack([distances, positive[rows]])[:, distances <= radius])
    exact = []
    for found, (middle_x, middle_y, _) in zip(near, windows.T.tolist(), strict=True):
        distances, is_positive = np.hstack(found)
        radius = float(np.sort(distances)[least - 1])
        exact.append(
            Window(middle_x, middle_y, radius, float(is_positive[distances <= radius].mean()))
        )
    return max(exact, key=lambda one: (one.positive_fraction, -one.radius_um), default=None)


@kernel
def _grow_windows(
    nuclei: NDArray[np.int32],
    positive: NDArray[np.int32],
    offsets: NDArray[np.int64],
    least: int,
    shares: NDArray[np.float64],
    used: NDArray[np.int32],
) -> None:
    """From each square that has a nucleus, take in the squares around it, the nearest first."""
    rows, columns = nuclei.shape
    for row in range(rows):
        for column in range(columns):
            count = positives = 0
            for step in range(len(offsets) if nuclei[row, column] else 0):
                y, x = row + offsets[step, 0], column + offsets[step, 1]
                if 0 <= y < rows and 0 <= x < columns:
                    count, positives = count + nuclei[y, x], positives + positive[y, x]
                    if count >= least:
                        shares[row, column], used[row, column] = positives / count, step
                        break
