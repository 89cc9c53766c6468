"""Positive and negative nuclei, scored against marked centres."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

MATCH_UM = 4.0
"""A detection and a marked centre can be a pair if they are this near."""


def count_calls(found_um, found_positive, marked_um, marked_positive):
    """A table (2, 3) of the marked negatives and positives: called negative, positive, or missed.

    Positions have the shape (nuclei, 2). Pairs are made without regard to positivity.
    """
    distances = cdist(found_um, marked_um)
    found, marked = linear_sum_assignment(np.where(distances > MATCH_UM, 1e6, distances))
    is_pair = distances[found, marked] <= MATCH_UM
    calls = np.full(len(marked_um), 2)
    calls[marked[is_pair]] = found_positive[found[is_pair]]
    return np.bincount(3 * marked_positive + calls, minlength=6).reshape(2, 3)


def index_error(table):
    """Among the marked nuclei that were found, the share called positive less the true share."""
    return (table[0, 1] - table[1, 0]) / max(table[:, :2].sum(), 1)
