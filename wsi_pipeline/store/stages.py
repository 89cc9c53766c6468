"""The stages of an analysis, and which settings each depends on."""

from collections.abc import Mapping
from enum import StrEnum

from pydantic import JsonValue

from wsi_pipeline.core.config import dotted
from wsi_pipeline.core.records import Record


class Stage(StrEnum):
    """In order. Tables and reports have no settings, and are made again after any of these."""

    FIT = "fit"
    DETECT = "detect"
    MEASURE = "measure"
    SCORE = "score"

    def is_before(self, other: "Stage") -> bool:
        return list(Stage).index(self) < list(Stage).index(other)


class StageStamp(Record):
    """How a stage of a stored result was done."""

    version: int
    """Of its algorithm."""
    digest: str
    """Of that version, the stage's own settings, and the stage before."""


_NEUTRAL = ("output.", "execution.", "slide.fast_decode", "slide.force_mpp")
_AFTER_THE_FIT = {
    "measure.max_radius_um": Stage.DETECT,
    "network.min_probability": Stage.DETECT,
    "measure.ring_um": Stage.MEASURE,
    "slide.exclude_classes": Stage.MEASURE,
    "slide.geojson_origin": Stage.MEASURE,
    "measure.body_um": Stage.MEASURE,
    "score.compartment": Stage.MEASURE,
    "stain.positive_threshold_od": Stage.SCORE,
    "score.grade_2_od": Stage.SCORE,
    "score.grade_3_od": Stage.SCORE,
    "score.hotspot_nuclei": Stage.SCORE,
}


def stage_of(key: str) -> Stage:
    """The first stage that an analysis setting changes."""
    return _AFTER_THE_FIT.get(key, Stage.FIT)


def is_scoring(key: str) -> bool:
    """Whether a setting says how DAB is scored. A results folder remembers those."""
    return stage_of(key) is Stage.SCORE or key.startswith("score.")


def analysis_settings(sections: Mapping[str, object]) -> dict[str, JsonValue]:
    """Of dumped settings, those that shape a result, by dotted key."""
    return {key: value for key, value in dotted(sections) if not key.startswith(_NEUTRAL)}
