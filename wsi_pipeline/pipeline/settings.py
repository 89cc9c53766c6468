"""All settings of a run: their sections, and loading them from TOML and overrides."""

import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Literal

from pydantic import Field

from wsi_pipeline.classification.settings import ScoreSettings
from wsi_pipeline.core.config import PathLike, dotted, is_none, read_toml, unknown_setting, validate
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.records import Record
from wsi_pipeline.measure.settings import MeasureSettings
from wsi_pipeline.nuclei.network.settings import NetworkSettings
from wsi_pipeline.nuclei.sgms.settings import DetectionSettings
from wsi_pipeline.slide.settings import SlideSettings
from wsi_pipeline.spatial.settings import MapSettings
from wsi_pipeline.stain.settings import StainSettings, stain_options
from wsi_pipeline.tissue.settings import TissueSettings

Overrides = Mapping[str, Any] | Iterable[str]

_NONE_IS_A_VALUE = ("slide.icc",)


class OutputSettings(Record):
    """Which files are written, and how much damage a slide may have."""

    images: bool = Field(
        default=True,
        description="Write stains.ome.zarr. Without it, only tables and reports are kept.",
    )
    max_damaged_share: float = Field(
        default=0.05,
        ge=0,
        le=1,
        description="A slide fails if more than this share of its tissue cannot be decoded.",
    )


class ExecutionSettings(Record):
    """How the work is cut up and run. None of this changes a result."""

    tile_px: int = Field(
        default=2048,
        ge=64,
        description="Side of the tiles, in analysed pixels. It sets a worker's memory.",
    )
    shard_px: Literal[512, 1024, 2048, 4096] = Field(
        default=4096, description="Side of the part that one task analyses and stores as one file."
    )
    mode: Literal["auto", "threads", "processes"] = Field(
        default="auto",
        description='Local workers: "threads", "processes", or "auto" for processes on large '
        "jobs with more than four cores.",
    )


class Settings(Record):
    """Every setting, by section."""

    slide: SlideSettings = Field(default_factory=SlideSettings)
    tissue: TissueSettings = Field(default_factory=TissueSettings)
    stain: StainSettings = Field(default_factory=StainSettings)
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    detection: DetectionSettings = Field(default_factory=DetectionSettings)
    measure: MeasureSettings = Field(default_factory=MeasureSettings)
    score: ScoreSettings = Field(default_factory=ScoreSettings)
    map: MapSettings = Field(default_factory=MapSettings)
    output: OutputSettings = Field(default_factory=OutputSettings)
    execution: ExecutionSettings = Field(default_factory=ExecutionSettings)


def load_settings(
    config: PathLike | Settings | None = None,
    overrides: Overrides | None = None,
    *,
    stains: PathLike | None = None,
) -> Settings:
    """Defaults, then a TOML file, then ``--stains``, then overrides.

    Overrides map dotted keys to values, or are "KEY=VALUE" strings as given to ``--set``.
    The value "none" stands for the default.

    Args:
        config: A TOML file, or settings to start from.
        overrides: Values by dotted key, or "key=value" strings.
        stains: A preset's name, or a file of stains.
    """
    return _validate(_gather(config, overrides, stains), source="Settings")


def named_settings(
    config: PathLike | Settings | None, overrides: Overrides | None, stains: PathLike | None = None
) -> dict[str, Any]:
    """The settings that `load_settings` would be given, by dotted key. None takes one back."""
    values = _gather(config, overrides, stains)
    given = _validate(values, source="Settings").model_dump(mode="json", exclude_unset=True)
    return dict.fromkeys(values) | dict(dotted(given))


@cache
def default_settings() -> dict[str, Any]:
    """Every setting's default, by dotted key, as JSON has it."""
    return dict(dotted(Settings().model_dump(mode="json")))


def _gather(
    config: PathLike | Settings | None, overrides: Overrides | None, stains: PathLike | None
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    if isinstance(config, Settings):
        values.update(dotted(config.model_dump(exclude_unset=True)))
    elif config is not None:
        values.update(dotted(read_toml(config)))
        _validate(values, source=str(config))
    if stains is not None:
        values.update(dotted({"stain": stain_options(stains)}))
    if isinstance(overrides, Mapping):
        values.update(dotted(overrides))
    elif overrides is not None:
        values.update(map(_parse, [overrides] if isinstance(overrides, str) else overrides))
    return values


def _validate(values: Mapping[str, Any], *, source: str) -> Settings:
    known = default_settings()
    if unknown := [unknown_setting(key, known) for key in values if key not in known]:
        raise UsageError(f"{source}: {' '.join(unknown)} conf/defaults.toml lists all settings.")
    sections: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        section, name = key.split(".")
        if key in _NONE_IS_A_VALUE or not is_none(value):
            sections.setdefault(section, {})[name] = value
    return validate(Settings, sections, source=source)


def _parse(assignment: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in assignment.partition("="))
    if not equals:
        raise UsageError(f"--set {assignment} has no value. Write it as SECTION.KEY=VALUE.")
    try:
        return key, tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key, text  # A bare word needs no quotes on the command line.
