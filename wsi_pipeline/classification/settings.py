"""Settings of the scores of immunohistochemistry."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from wsi_pipeline.core.records import Record
from wsi_pipeline.stain.settings import CHECK_THRESHOLD

Compartment = Literal["nucleus", "cytoplasm", "membrane"]
COMPARTMENTS: tuple[Compartment, ...] = get_args(Compartment)


class ScoreSettings(Record):
    """How chromogens are scored. Grade 1 starts at ``stain.positive_threshold_od``."""

    compartment: Compartment = Field(
        default="nucleus",
        description='Where the chromogen is scored: "nucleus", "cytoplasm" or "membrane".',
    )
    grade_2_od: float = Field(
        default=0.4, gt=0, le=3, description="Depth from which a positive cell has grade 2."
    )
    grade_3_od: float = Field(
        default=0.6, gt=0, le=3, description="Depth from which it has grade 3."
    )
    second_compartment: Literal[Compartment, "same"] = Field(
        default="same", description="Where a second chromogen is scored, if not where the first is."
    )
    second_threshold_od: Annotated[float | Literal["auto", "same"], CHECK_THRESHOLD] = Field(
        default="same", description="Its threshold, if not the same as stain.positive_threshold_od."
    )
    hotspot_nuclei: int = Field(
        default=500, ge=10, le=10_000, description="Nuclei that the hot spot must hold."
    )

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.grade_3_od < self.grade_2_od:
            raise ValueError("grade_3_od is under grade_2_od: raise it too")
        return self
