"""Reading what users write in TOML files, and hashing settings."""

import difflib
import hashlib
import json
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.records import Record

PathLike = str | os.PathLike[str]
AnyRecord = TypeVar("AnyRecord", bound=Record)


def digest_of(*values: object) -> str:
    """A short hash of JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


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
                problems.append(unknown_setting(key, kind.model_fields))
            elif problem["type"] == "missing" or isinstance(problem["input"], dict):
                problems.append(f"{key}: {reason}.")
            else:
                problems.append(f"{key} = {problem['input']!r}: {reason}.")
        raise UsageError(f"{source}: {' '.join(problems)}") from error


def unknown_setting(key: str, known: Iterable[str]) -> str:
    def likeness(candidate: str) -> float:
        forms = candidate, candidate.rpartition(".")[2]
        return max(difflib.SequenceMatcher(None, key.lower(), form).ratio() for form in forms)

    return f"{key} is not a setting; did you mean {max(known, key=likeness)}?"


def dotted(sections: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The values of settings in sections, under keys such as ``slide.analysis_mpp``."""
    for section, content in sections.items():
        if isinstance(content, Mapping) and "." not in section:
            yield from ((f"{section}.{name}", value) for name, value in content.items())
        else:
            yield section, content


def is_none(typed: object) -> bool:
    """Whether the user wrote "none", which takes an earlier choice back."""
    return isinstance(typed, str | os.PathLike) and os.fspath(typed).lower() == "none"
