"""Grades of a chromogen, and the scores that pathologists make of them."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.classification.settings import Compartment, ScoreSettings
from wsi_pipeline.measure.columns import stain_title
from wsi_pipeline.measure.markers import Marker, list_markers
from wsi_pipeline.stain.model import StainModel

BODY_THRESHOLD_OD = 0.2
"""The automatic threshold for cytoplasm and membranes."""
BACKGROUND_FACTOR, BACKGROUND_MARGIN_OD = 1.25, 0.02
"""A positive nucleus has its background times the first, plus the second."""
DEFINITE_OD = 0.6
"""A nucleus with this much is positive whatever lies round it."""


class Scoring(NamedTuple):
    """How one chromogen is scored on one slide."""

    marker: Marker
    compartment: Compartment
    limits_od: tuple[float, float, float]
    """The depths from which grades 1, 2 and 3 begin."""
    is_above_background: bool
    """A positive nucleus must also stand out from the tissue round it."""

    @property
    def has_bodies(self) -> bool:
        return self.compartment != "nucleus"

    @property
    def column(self) -> str:
        """The column of the nuclei's table that is graded."""
        if self.has_bodies:
            return self.marker.column(f"{self.compartment}_od")
        return f"{self.marker.stain}_mean"

    @property
    def outside_warning(self) -> str:
        """What a slide is told whose chromogen `lies_outside_nuclei`."""
        option = "--set score.second_compartment=" if self.marker.prefix else "--compartment "
        return (
            f"{stain_title(self.marker.stain)} lies mostly outside the nuclei, but was scored "
            "inside them. If the marker is of cytoplasm or of membranes, run again with "
            f"{option}cytoplasm or {option}membrane."
        )

    def grade(
        self, depth_od: NDArray[np.floating], background_od: NDArray[np.floating] | float = 0.0
    ) -> NDArray[np.uint8]:
        """Grades from 0 to 3, of cells with these depths and backgrounds. NaN has grade 0."""
        first, second, third = (depth_od >= limit for limit in self.limits_od)
        if self.is_above_background:
            needed = BACKGROUND_FACTOR * background_od + BACKGROUND_MARGIN_OD
            first &= depth_od >= np.fmin(needed, DEFINITE_OD)
        return first * (np.uint8(1) + second + third)


def list_scorings(
    chromogens: Sequence[str], settings: Mapping[str, Any], stains: StainModel | None = None
) -> list[Scoring]:
    """How each of a slide's chromogens is scored.

    Args:
        chromogens: Their names, the first one first.
        settings: The slide's settings by section, as its summary holds them.
        stains: The slide's fit, which sets an automatic threshold. Without it that is a stand-in.
    """
    score, scorings = ScoreSettings.model_validate(settings.get("score", {})), []
    for marker in list_markers(chromogens):
        compartment, threshold = score.compartment, settings["stain"]["positive_threshold_od"]
        if marker.prefix and score.second_compartment != "same":
            compartment = score.second_compartment
        if marker.prefix and score.second_threshold_od != "same":
            threshold = score.second_threshold_od
        is_relative = threshold == "auto" and compartment == "nucleus"
        if is_relative and stains is not None:
            threshold = stains.automatic_threshold_od(marker.stain)
        first = BODY_THRESHOLD_OD if threshold == "auto" else threshold
        limits = first, max(first, score.grade_2_od), max(first, score.grade_3_od)
        scorings.append(Scoring(marker, compartment, limits, is_relative))
    return scorings


def lies_outside_nuclei(
    *, nuclear_od: float, ring_od: float, strong_ring_od: float, strong_od: float, positive: float
) -> bool:
    """Whether a chromogen marks something other than nuclei.

    A nuclear marker's rings have a third of its depth. The membranes of large cells lie beyond
    the rings, and show as strong stain that is in next to no nucleus.

    Args:
        nuclear_od, ring_od: Its mean in the nuclei, and in their rings.
        strong_ring_od, strong_od: Its high values in the rings, and anywhere.
        positive: The share of the nuclei that are positive.
    """
    is_in_rings = ring_od >= 0.7 * nuclear_od and strong_ring_od >= 0.06
    return is_in_rings or (strong_od >= 0.2 and nuclear_od < 0.05 and positive < 0.001)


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
