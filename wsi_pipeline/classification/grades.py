"""Grades of DAB, and the scores that pathologists make of them."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.classification.settings import ScoreSettings

DAB_OUTSIDE = (
    "DAB lies mostly outside the nuclei, but was scored inside them. If the marker is of cytoplasm "
    "or of membranes, run again with --compartment cytoplasm or --compartment membrane."
)


def lies_outside_nuclei(
    *, nuclear_od: float, ring_od: float, strong_ring_od: float, strong_od: float, positive: float
) -> bool:
    """Whether DAB lies outside the nuclei, by its means, its high values and the index.

    A nuclear marker's rings have a third of its depth. The membranes of large cells lie beyond
    the rings, and show as strong DAB that is in next to no nucleus.
    """
    is_in_rings = ring_od >= 0.7 * nuclear_od and strong_ring_od >= 0.06
    return is_in_rings or (strong_od >= 0.2 and nuclear_od < 0.05 and positive < 0.001)


def grade(
    depth_od: NDArray[np.floating], positive_od: float, settings: ScoreSettings
) -> NDArray[np.uint8]:
    """Each cell's grade: 0 under ``positive_od`` and for NaN, else 1 to 3."""
    higher = (depth_od >= settings.grade_2_od).astype(np.uint8) + (depth_od >= settings.grade_3_od)
    return ((depth_od >= positive_od) * (1 + higher)).astype(np.uint8)


def h_score(graded: Sequence[int], nuclei: int) -> float:
    """The H-score (McCarty et al., 1985), from the numbers of cells of grades 1, 2 and 3."""
    return 100 * sum(grade * count for grade, count in enumerate(graded, 1)) / nuclei


def allred_score(graded: Sequence[int], nuclei: int) -> int:
    """The Allred score (Allred et al., 1998): the proportion score plus the mean grade."""
    if not (positive := sum(graded)):
        return 0
    share = positive / nuclei
    proportion = 1 if share < 0.01 else 2 + bisect_left((1 / 10, 1 / 3, 2 / 3), share)
    return proportion + int(h_score(graded, positive) / 100 + 0.5)
