"""Detections scored against annotations (Zhou et al. 2013, section 3.3, and overlap measures)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wsi_pipeline.core.records import Record

RATES = (
    "precision",
    "recall",
    "f1",
    "correct_rate",
    "missed_rate",
    "merged_rate",
    "spurious_rate",
    "f1_iou",
    "panoptic_quality",
    "dice",
    "count_error",
)
"""The measures that a `Score` derives from its counts."""


def _ratio(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None


class Score(Record):
    """Counts from one or more images. Scores pool by addition: ``sum(scores, Score())``.

    A measure that is undefined, such as Dice against centre points, is None.
    """

    true: int = 0
    """The number of annotated nuclei, n_g."""
    found: int = 0
    """The number of detections, n_d."""
    correct: int = 0
    """Detections that contain exactly one true centre, n_I."""
    missed: int = 0
    """True centres in no detection, n_II."""
    merged: int = 0
    """True centres that share a detection, n_III^g."""
    spurious: int = 0
    """Detections that contain no true centre, n_IV."""
    outlines: int = 0
    """True plus found nuclei of the images whose annotations have outlines."""
    matches: int = 0
    """Pairs of a true and a found nucleus whose intersection over union exceeds 0.5."""
    iou_sum: float = 0.0
    """Sum of those pairs' intersections over union."""
    shared_px: int = 0
    """Pixels that are nucleus in both label images."""
    total_px: int = 0
    """True plus found nucleus pixels."""

    def __add__(self, other: "Score") -> "Score":
        return Score(**{name: value + getattr(other, name) for name, value in self})

    @property
    def precision(self) -> float | None:
        return _ratio(self.correct, self.found)

    @property
    def recall(self) -> float | None:
        return _ratio(self.correct, self.true)

    @property
    def f1(self) -> float | None:
        """The paper's F-measure: centre F1."""
        return _ratio(2 * self.correct, self.true + self.found)

    @property
    def correct_rate(self) -> float | None:
        """The rate of correct detections: p_I, eq. 6."""
        return _ratio(self.correct, max(self.true, self.found))

    @property
    def missed_rate(self) -> float | None:
        """p_II, eq. 7: under-segmentation of type A."""
        return _ratio(self.missed, max(self.true, self.found))

    @property
    def merged_rate(self) -> float | None:
        """p_III, eq. 8: under-segmentation of type B. Of its two counts, n_III^g is the larger."""
        return _ratio(self.merged, max(self.true, self.found))

    @property
    def spurious_rate(self) -> float | None:
        """The rate of spurious detections, or over-segmentation: p_IV, eq. 9."""
        return _ratio(self.spurious, max(self.true, self.found))

    @property
    def f1_iou(self) -> float | None:
        return _ratio(2 * self.matches, self.outlines)

    @property
    def panoptic_quality(self) -> float | None:
        return _ratio(2 * self.iou_sum, self.outlines)

    @property
    def dice(self) -> float | None:
        """The Dice coefficient of nuclear pixels, whichever nucleus each belongs to."""
        return _ratio(2 * self.shared_px, self.total_px)

    @property
    def count_error(self) -> float | None:
        """Detections in excess of the true count, as a share of it."""
        return _ratio(self.found - self.true, self.true)

    def rates(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in RATES}


class Matches(NamedTuple):
    """Labels of the pairs whose intersection over union exceeds 0.5. Each occurs at most once."""

    found: NDArray[np.int64]
    truth: NDArray[np.int64]
    iou: NDArray[np.float64]


def label_centres(labels: NDArray[np.integer]) -> NDArray[np.float64]:
    """Centroids (x, y) in label order, the first pixel's centre at (0, 0)."""
    rows, columns = np.nonzero(labels)
    ids = labels[rows, columns]
    area = np.bincount(ids)
    sums = np.stack([np.bincount(ids, columns), np.bincount(ids, rows)], axis=1)
    return sums[area > 0] / area[area > 0, None]


def labels_at(labels: NDArray[np.integer], points: ArrayLike) -> NDArray[np.int64]:
    """The label under each point (x, y). A point off the image takes the nearest pixel."""
    x, y = np.floor(np.reshape(points, (-1, 2)) + 0.5).astype(np.int64).T
    return labels[y.clip(0, labels.shape[0] - 1), x.clip(0, labels.shape[1] - 1)].astype(np.int64)


def match_labels(found: NDArray[np.integer], truth: NDArray[np.integer]) -> Matches:
    """Pair the nuclei of two label images of one shape."""
    if found.shape != truth.shape:
        raise ValueError(f"found has shape {found.shape} but truth has shape {truth.shape}")
    both = (found > 0) & (truth > 0)
    found_area, true_area = np.bincount(found[found > 0]), np.bincount(truth[truth > 0])
    base = max(len(true_area), 1)
    keys = found[both].astype(np.int64) * base + truth[both].astype(np.int64)
    pairs, shared = np.unique(keys, return_counts=True)
    found_ids, true_ids = np.divmod(pairs, base)
    iou = shared / (found_area[found_ids] + true_area[true_ids] - shared)
    return Matches(found_ids[iou > 0.5], true_ids[iou > 0.5], iou[iou > 0.5])


def score_points(found: NDArray[np.integer], points: ArrayLike) -> Score:
    """Score a label image against true centres (x, y), the first pixel's centre at (0, 0).

    Labels are 0 for background and small positive numbers for nuclei.
    """
    under = labels_at(found, points)
    _, centres = np.unique(under[under > 0], return_counts=True)
    detections = int(np.count_nonzero(np.bincount(found[found > 0])))
    return Score(
        true=len(under),
        found=detections,
        correct=int(np.sum(centres == 1)),
        missed=int(np.sum(under == 0)),
        merged=int(centres[centres > 1].sum()),
        spurious=detections - len(centres),
    )


def score_labels(found: NDArray[np.integer], truth: NDArray[np.integer]) -> Score:
    """Score a label image against a true one, whose centroids are the true centres."""
    matches = match_labels(found, truth)
    centres = score_points(found, label_centres(truth))
    return centres + Score(
        outlines=centres.true + centres.found,
        matches=len(matches.iou),
        iou_sum=float(matches.iou.sum()),
        shared_px=int(np.count_nonzero((found > 0) & (truth > 0))),
        total_px=int(np.count_nonzero(found) + np.count_nonzero(truth)),
    )
