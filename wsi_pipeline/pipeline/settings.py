"""All settings of a run: their sections, and loading them from TOML and overrides."""

import difflib
import hashlib
import json
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.records import Record
from wsi_pipeline.measure.settings import MeasureSettings
from wsi_pipeline.nuclei.sgms.settings import DetectionSettings
from wsi_pipeline.slide.settings import SlideSettings
from wsi_pipeline.stain.settings import StainSettings, stain_options
from wsi_pipeline.tissue.settings import TissueSettings

ALGORITHM_VERSION = 1
"""Raise this with any change that alters results, so that old and new are never mixed."""

PathLike = str | os.PathLike[str]
Overrides = Mapping[str, Any] | Iterable[str]
AnyRecord = TypeVar("AnyRecord", bound=Record)


class OutputSettings(Record):
    """What is written."""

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
    detection: DetectionSettings = Field(default_factory=DetectionSettings)
    measure: MeasureSettings = Field(default_factory=MeasureSettings)
    output: OutputSettings = Field(default_factory=OutputSettings)
    execution: ExecutionSettings = Field(default_factory=ExecutionSettings)

    def digest(self, detector_name: str | None = None) -> str:
        """Equal for runs that analyse alike."""
        return digest_of(ALGORITHM_VERSION, detector_name, analysis_settings(self.model_dump()))


def digest_of(*values: Any) -> str:
    """A short hash of JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def analysis_settings(sections: Mapping[str, Any]) -> dict[str, Any]:
    """Of dumped settings, those that shape a result, by dotted key."""
    neutral = ("output.", "execution.", "slide.fast_decode", "slide.force_mpp")
    return {key: value for key, value in _flatten(sections) if not key.startswith(neutral)}


def load_settings(
    config: PathLike | Settings | None = None,
    overrides: Overrides | None = None,
    *,
    stains: PathLike | None = None,
) -> Settings:
    """Defaults, then a TOML file, then ``--stains``, then overrides.

    Overrides map dotted keys to values, or are "KEY=VALUE" strings as given to ``--set``.
    """
    values: dict[str, Any] = {}
    if isinstance(config, Settings):
        values.update(_flatten(config.model_dump(exclude_unset=True)))
    elif config is not None:
        values.update(_flatten(read_toml(config)))
        _validate(values, source=str(config))
    if stains is not None:
        values.update(_flatten({"stain": stain_options(stains)}))
    if isinstance(overrides, Mapping):
        values.update(_flatten(overrides))
    elif overrides is not None:
        values.update(map(_parse, [overrides] if isinstance(overrides, str) else overrides))
    return _validate(values, source="Settings")


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise UsageError(
            f"{path} is not TOML in UTF-8: {error}. See conf/ for examples."
        ) from error


def validate(kind: type[AnyRecord], values: Mapping[str, Any], *, source: str) -> AnyRecord:
    """Build a record from what a user wrote, or say in one line what is wrong with it."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(map(str, problem["loc"]))
            reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
            if problem["type"] == "extra_forbidden":
                problems.append(_unknown(key, kind.model_fields))
            elif problem["type"] == "missing" or isinstance(problem["input"], dict):
                problems.append(f"{key}: {reason}.")
            else:
                problems.append(f"{key} = {problem['input']!r}: {reason}.")
        raise UsageError(f"{source}: {' '.join(problems)}") from error


def _validate(values: Mapping[str, Any], *, source: str) -> Settings:
    known = dict(_flatten(Settings().model_dump()))
    if unknown := [_unknown(key, known) for key in values if key not in known]:
        raise UsageError(f"{source}: {' '.join(unknown)} conf/defaults.toml lists all settings.")
    sections: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        section, name = key.split(".")
        sections.setdefault(section, {})[name] = value
    return validate(Settings, sections, source=source)


def _unknown(key: str, known: Iterable[str]) -> str:
    def likeness(candidate: str) -> float:
        forms = candidate, candidate.rpartition(".")[2]
        return max(difflib.SequenceMatcher(None, key.lower(), form).ratio() for form in forms)

    return f"{key} is not a setting; did you mean {max(known, key=likeness)}?"


def _flatten(sections: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for section, content in sections.items():
        if isinstance(content, Mapping) and "." not in section:
            yield from ((f"{section}.{name}", value) for name, value in content.items())
        else:
            yield section, content


def _parse(assignment: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in assignment.partition("="))
    if not equals:
        raise UsageError(f"--set {assignment} has no value. Write it as SECTION.KEY=VALUE.")
    try:
        return key, tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key, text  # A bare word needs no quotes on the command line.
