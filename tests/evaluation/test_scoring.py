import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from wsi_pipeline.evaluation.scoring import Score, score_labels, score_points


def strip(text):
    """A label image one pixel high: digits are labels, dots are background."""
    return np.array([[int(mark) for mark in text.replace(".", "0")]], np.int32)


TRUTH = strip("111.222.333.444.555....")
FOUND = strip("77......2222222.999.3.4")


def test_the_four_outcomes_are_counted_as_in_the_paper():
    score = score_labels(FOUND, TRUTH)
    assert (score.true, score.found) == (5, 5)
    assert (score.correct, score.missed, score.merged, score.spurious) == (2, 1, 2, 2)
    assert score.rates() == pytest.approx(
        {
            "precision": 0.4,
            "recall": 0.4,
            "f1": 0.4,
            "correct_rate": 0.4,
            "missed_rate": 0.2,
            "merged_rate": 0.4,
            "spurious_rate": 0.4,
            "f1_iou": 0.4,
            "panoptic_quality": (2 / 3 + 1) / 5,
            "dice": 22 / 29,
            "count_error": 0,
        }
    )


def test_points_are_x_then_y_and_leave_outline_measures_undefined():
    score = score_points(FOUND, [(1.4, 0), (1.6, 0), (40, 0)])
    assert (score.correct, score.missed) == (2, 1)
    assert score.count_error == pytest.approx(2 / 3)
    assert score.dice is score.panoptic_quality is score.f1_iou is None


def test_pooling_equals_scoring_the_images_as_one():
    other_found, other_truth = strip("11.2"), strip("11..")
    pooled = sum([score_labels(FOUND, TRUTH), score_labels(other_found, other_truth)], Score())
    joined = score_labels(
        np.hstack([FOUND, other_found * 10]), np.hstack([TRUTH, other_truth * 10])
    )
    assert pooled.rates() == pytest.approx(joined.rates())


def test_empty_images_have_no_rates():
    assert set(score_labels(strip("..."), strip("...")).rates().values()) == {None}


label_images = arrays(np.uint16, (3, 4), elements=st.integers(0, 3))


@given(label_images, label_images)
def test_matches_agree_with_a_search_over_all_pairs(found, truth):
    ious = [
        np.sum((found == a) & (truth == b)) / np.sum((found == a) | (truth == b))
        for a in np.unique(found[found > 0])
        for b in np.unique(truth[truth > 0])
    ]
    score = score_labels(found, truth)
    assert score.iou_sum == pytest.approx(sum(iou for iou in ious if iou > 0.5))
    assert score.true == score.correct + score.missed + score.merged  # Eq. 4.
