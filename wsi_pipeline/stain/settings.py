"""Settings of the stain fit."""

from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from wsi_pipeline.errors import UsageError
from wsi_pipeline.records import Record
from wsi_pipeline.stain.colour import density_to_hsv, unit
from wsi_pipeline.stain.presets import PRESETS, Vector

_TYPICAL_DEPTH = 0.5


class StainPrior(NamedTuple):
    """What a stain is expected to look like."""

    name: str
    hue_deg: float
    vector: Vector
    """Typical unit optical density."""
    nuclear: bool


class StainSettings(Record):
    """Which stains to look for, and how."""

    preset: str = Field("h-e", description=f"The staining method: {', '.join(PRESETS)}.")
    positive_threshold_od: float = Field(
        0.2, gt=0, le=3, description="Mean DAB depth from which a nucleus counts as positive."
    )

    @property
    def priors(self) -> tuple[StainPrior, ...]:
        """One per stain, the nuclear stain first."""
        priors = []
        for dye in PRESETS[self.preset]:
            red, green, blue = vector = unit(dye.vector)
            hue = float(np.degrees(density_to_hsv(_TYPICAL_DEPTH * vector)[0]))
            priors.append(
                StainPrior(dye.name, hue, (float(red), float(green), float(blue)), dye.nuclear)
            )
        return tuple(priors)


def stain_options(name_or_file: Any) -> dict[str, Any]:
    """The fields of `StainSettings` that ``--stains NAME|FILE`` stands for."""
    if name_or_file not in PRESETS:
        raise UsageError(f"{name_or_file} is not a preset. Choose from {', '.join(PRESETS)}.")
    return {"preset": name_or_file}
