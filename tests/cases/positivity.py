"""Positive and negative nuclei, scored against marked centres."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

MATCH_UM = 4.0
"""A detection and a marked centre can be a pair if they are this near."""


class Positivity(NamedTuple):
    """Counts of one image. Each pair is of negative and positive nuclei."""

    marked: tuple[int, int]
    found: tuple[int, int]
    matched: tuple[int, int]
    """Marked nuclei that were found, and called what they were marked as."""

    @property
    def index_error(self) -> float:
        """The positive share of the detections less that of the marks."""
        return self.found[1] / max(sum(self.found), 1) - self.marked[1] / max(sum(self.marked), 1)


def score_positivity(
    found_um: NDArray[np.float64],
    found_positive: NDArray[np.bool_],
    marked_um: NDArray[np.float64],
    marked_positive: NDArray[np.bool_],
) -> Positivity:
    """Positions have the shape (nuclei, 2)."""
    counts = []
    for kind in (False, True):
        found, marked = found_um[found_positive == kind], marked_um[marked_positive == kind]
        is_far = cdist(found, marked) > MATCH_UM
        counts.append(
            (len(marked), len(found), int((~is_far[linear_sum_assignment(is_far)]).sum()))
        )
    return Positivity(*zip(*counts, strict=True))
