"""The stages of an analysis, as data: what each depends on, and what it stores.

To add a stage, give it a row in `STAGES` and write ``run(work)`` in the module of its name in
``pipeline/stages``. Planning, publishing and the check for damage all go by these rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from pydantic import JsonValue

from wsi_pipeline import __version__
from wsi_pipeline.core.config import dotted
from wsi_pipeline.core.records import Record
from wsi_pipeline.store import layout


@dataclass(frozen=True)
class Stage:
    """One step of a slide's analysis. Whenever it is done, so are all the stages after it."""

    name: str
    version: int = field(compare=False)
    """Raise it whenever the stage's output changes, so that old and new are never pooled."""
    settings: tuple[str, ...] = field(default=(), compare=False)
    """Dotted keys, or whole sections with their dot. A setting that no stage lists is the fit's."""
    inputs: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The keys of `Summary.inputs` that it depends on, each with the words for a change in it."""
    outputs: tuple[str, ...] = field(default=(), compare=False)
    """The parts of a result that it makes. A lost part needs the first stage that lists it."""

    def is_before(self, other: "Stage") -> bool:
        return STAGES.index(self) < STAGES.index(other)


STAGES = (
    FIT := Stage(
        "fit",
        version=4,
        inputs={"fingerprint": "another slide with the same id"},
        outputs=(layout.THUMBNAIL, layout.MODEL),
    ),
    DETECT := Stage(
        "detect",
        version=4,
        settings=("measure.max_radius_um", "network.min_probability"),
        outputs=(layout.DETECTIONS, layout.DEPTHS),
    ),
    MEASURE := Stage(
        "measure",
        version=4,
        settings=(
            "measure.ring_um",
            "measure.body_um",
            "score.compartment",
            "score.second_compartment",
            "slide.exclude_classes",
            "slide.geojson_origin",
        ),
        inputs={"regions_digest": "other regions", "tma_in_regions": "another map of its cores"},
        outputs=(layout.MASK, layout.LABELS, layout.TABLE, layout.UNREVIEWED),
    ),
    SCORE := Stage(
        "score",
        version=3,
        settings=("stain.positive_threshold_od", "score."),
        inputs={"classifier": "other cell types"},
    ),
    ASSIGN := Stage(
        "assign",
        version=1,
        inputs={"exclusions_digest": "other exclusions", "tma_digest": "another map of its cores"},
        outputs=(layout.UNREVIEWED, layout.REGIONS, layout.TMA_MAP, layout.CORES),
    ),
    MAP := Stage(
        "map",
        version=1,
        settings=("map.",),
        inputs={"tumour_digest": "another outline of the tumour"},
        outputs=(layout.MAP, layout.TUMOUR, layout.AGGREGATES),
    ),
    TABULATE := Stage(
        "tabulate",
        version=1,
        inputs={"is_compartment_named": "another word on the compartment"},
        outputs=(layout.TABLE, layout.STATISTICS, layout.CORES, layout.FIELDS, layout.REPORT),
    ),
)

MADE_BY = {part: stage for stage in reversed(STAGES) for part in stage.outputs}
"""For each part of a result, the stage from which it is made again."""

RESULT_FILES = (
    layout.IMAGES,
    *(part for part in reversed(MADE_BY) if part not in (layout.DEPTHS, layout.LABELS)),
    layout.TMA_DOUBT,
    layout.SUMMARY,
)
"""All that a result can consist of. The summary is last: it marks the result as finished."""

_NEUTRAL = ("output.", "execution.", "slide.fast_decode", "slide.force_mpp")


class StageStamp(Record):
    """How a stage of a stored result was done."""

    version: int
    """The version of its algorithm."""
    digest: str
    """A hash of that version, the stage's own settings, and the stage before."""


def release() -> str:
    """The versions that every process of one run must agree on."""
    return f"{__version__} (algorithm {'.'.join(str(stage.version) for stage in STAGES)})"


def stages_from(first: Stage) -> tuple[Stage, ...]:
    return STAGES[STAGES.index(first) :]


@cache
def stage_of(key: str) -> Stage:
    """The first stage that an analysis setting changes."""
    names = {key, f"{key.partition('.')[0]}."}
    return next((stage for stage in STAGES if names.intersection(stage.settings)), FIT)


def is_scoring(key: str) -> bool:
    """Whether a setting says how measured nuclei are judged. Slides added later inherit those."""
    return MEASURE.is_before(stage_of(key)) or key.startswith("score.")


def analysis_settings(sections: Mapping[str, object]) -> dict[str, JsonValue]:
    """The dumped settings that shape a result, by dotted key."""
    return {key: value for key, value in dotted(sections) if not key.startswith(_NEUTRAL)}
