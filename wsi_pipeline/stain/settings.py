"""Settings of the stain fit."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, ValidationError, WrapValidator, field_validator, model_validator

from wsi_pipeline.core.records import Record
from wsi_pipeline.stain.colour import as_vectors, density_to_hsv, hsv_to_density, unit
from wsi_pipeline.stain.files import read_stain_list
from wsi_pipeline.stain.presets import DYES, PRESETS, Role, Vector, is_chromogen

_TYPICAL_DEPTH = 0.5
_TYPICAL_SATURATION, _TYPICAL_VALUE = 0.7, 0.5
_MIN_SINGULAR_VALUE = 1e-3


def _check_threshold(value: object, validate: Callable[[object], Any]) -> Any:
    """One message serves for a wrong number and a wrong word."""
    with suppress(ValidationError):
        threshold = validate(value.strip().lower() if isinstance(value, str) else value)
        if isinstance(threshold, str) or 0 < threshold <= 3:
            return threshold
    raise ValueError('give an optical density over 0 and up to 3, or "auto"')


CHECK_THRESHOLD = WrapValidator(_check_threshold)


class StainPrior(NamedTuple):
    """What a stain is expected to look like."""

    name: str
    hue_deg: float
    vector: Vector
    """Typical unit optical density."""
    nuclear: bool


class StainSettings(Record):
    """Which stains to look for, and how."""

    preset: str = Field(default="h-e", description=f"The staining method: {', '.join(PRESETS)}.")
    names: tuple[str, ...] = Field(
        default=(),
        description="Two or three stains in place of the preset's, the nuclear stain first.",
    )
    hues_deg: tuple[Annotated[float, Field(ge=0, le=360)], ...] = Field(
        default=(),
        description="Typical hue of each stain (red 0, blue 240), in place of the preset's.",
    )
    vectors: tuple[Vector, ...] = Field(
        default=(), description="Optical density of each stain in R, G, B, to use without fitting."
    )
    roles: tuple[Role, ...] = Field(
        default=(),
        description='For each stain after the first: "chromogen", which is scored, or "tissue". '
        "By default its name tells.",
    )
    positive_threshold_od: Annotated[float | Literal["auto"], CHECK_THRESHOLD] = Field(
        default="auto",
        description="Mean depth of the chromogen from which a cell is positive. "
        '"auto" asks for definite stain above the background round the nucleus.',
    )
    assume_present: bool = Field(
        default=False,
        description="Treat a stain that is not found as there, in its typical colour.",
    )
    block_px: int = Field(
        default=4,
        ge=1,
        le=16,
        description="The fit sees means of blocks of this side, to calm JPEG noise.",
    )
    min_density_od: float = Field(
        default=0.05,
        ge=0,
        le=1,
        description="Fainter colours are taken for glass and left out of the fit.",
    )
    hue_bins: int = Field(default=360, ge=36, le=3600, description="Bins of the hue histogram.")
    bright_value: float = Field(
        default=240,
        ge=0,
        le=255,
        description="Colours brighter than this, with glass at 255, start the achromatic cluster.",
    )
    bright_saturation: float = Field(
        default=0.1,
        ge=0,
        le=1,
        description="More saturated colours do not, however bright: eosin can be.",
    )
    achromatic_kappa: float = Field(
        default=0,
        ge=0,
        le=400,
        description="Highest concentration of the achromatic cluster's hues.",
    )
    iterations: int = Field(
        default=50, ge=1, le=100_000, description="Most steps of EM, and of NMF."
    )
    tolerance: float = Field(
        default=1e-6, ge=0, description="EM and NMF stop at a change this small."
    )
    weigh_by_mixture: bool = Field(
        default=True, description="Discount foreign hues, and give a rare stain more weight in NMF."
    )
    tighten_cone: bool = Field(
        default=True,
        description="Move NMF's vectors onto the purest colours that the slide really has.",
    )
    min_separation_deg: float = Field(
        default=15,
        ge=0,
        le=45,
        description="Two tightened vectors are kept at least this far apart.",
    )

    @field_validator("preset")
    @classmethod
    def _known_preset(cls, preset: str) -> str:
        if preset not in PRESETS:
            raise ValueError(f"choose from {', '.join(PRESETS)}")
        return preset

    @field_validator("names")
    @classmethod
    def _column_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(names) not in (0, 2, 3) or len(set(names)) < len(names):
            raise ValueError("give two or three different stains")
        if not all(re.fullmatch(r"[a-z][a-z0-9_]{0,39}(?<!_ring)", name) for name in names):
            raise ValueError(
                "names become columns: use up to 40 of a-z, 0-9 and _, "
                "starting with a letter and not ending in _ring"
            )
        return names

    @field_validator("vectors")
    @classmethod
    def _separable(cls, vectors: tuple[Vector, ...]) -> tuple[Vector, ...]:
        if vectors and np.min(vectors) < 0:
            raise ValueError("optical densities cannot be negative: put 0 in their place")
        if vectors and np.linalg.svd(unit(vectors), compute_uv=False)[-1] < _MIN_SINGULAR_VALUE:
            raise ValueError("one vector is zero or a mixture of the others: leave that stain out")
        return vectors

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        count = len(self.names or PRESETS[self.preset])
        if {len(self.hues_deg), len(self.vectors)} - {0, count}:
            raise ValueError(f"give one of hues_deg or vectors for each of the {count} stains")
        if len(self.roles) not in (0, count - 1):
            raise ValueError(f"give roles for the {count - 1} stains after the first")
        if self.hues_deg and self.vectors:
            raise ValueError("give hues_deg to guide a fit or vectors to skip it, not both")
        if len({hue % 360 for hue in self.hues_deg}) < len(self.hues_deg):
            raise ValueError("give each stain a different hue")
        if not (self.hues_deg or self.vectors) and set(self.names) - set(DYES):
            raise ValueError(f"give hues_deg or vectors for stains other than {', '.join(DYES)}")
        return self

    @property
    def priors(self) -> tuple[StainPrior, ...]:
        """What is expected of each stain, the nuclear stain first."""
        return _priors(self)

    @property
    def chromogens(self) -> tuple[str, ...]:
        """The names of the stains that are scored. DAB comes first."""
        names = (prior.name for prior in self.priors[1:] if prior.nuclear)
        return tuple(sorted(names, key=lambda name: name != "dab"))


@lru_cache(maxsize=64)
def _priors(settings: StainSettings) -> tuple[StainPrior, ...]:
    known = DYES | {dye.name: dye for dye in PRESETS[settings.preset]}
    names = settings.names or [dye.name for dye in PRESETS[settings.preset]]
    if settings.hues_deg:
        hues = np.radians(settings.hues_deg)
        vectors = unit(hsv_to_density(hues, _TYPICAL_SATURATION, _TYPICAL_VALUE))
    else:
        vectors = unit(settings.vectors or [known[name].vector for name in names])
        hues = density_to_hsv(_TYPICAL_DEPTH * vectors)[0]
    scored = [role == "chromogen" for role in settings.roles] or map(is_chromogen, names[1:])
    hues_deg = np.degrees(hues).round(3).tolist()
    return tuple(map(StainPrior, names, hues_deg, as_vectors(vectors), (True, *scored)))


def stain_options(name_or_file: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of `StainSettings` that ``--stains NAME|FILE`` stands for.

    They replace any stains that a configuration file gave.
    """
    cleared: dict[str, Any] = dict.fromkeys(("names", "hues_deg", "vectors", "roles"), ())
    for preset in PRESETS:
        if re.sub(r"[-&_ ]", "", os.fspath(name_or_file).lower()) == preset.replace("-", ""):
            return cleared | {"preset": preset}
    listed = read_stain_list(name_or_file, check=StainSettings.model_validate)
    return cleared | {"preset": "h-e"} | listed
