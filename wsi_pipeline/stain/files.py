"""Files that describe stains: a user's list, the output of ``stains --json``, or summary.json."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ValidationError

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.stain.colour import as_vectors, unit
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.presets import PRESETS, Role, Vector, is_chromogen

MAX_FILE_BYTES = 64 << 20


class _Entry(BaseModel, extra="forbid"):
    name: Annotated[str, AfterValidator(lambda name: re.sub(r"[\s-]+", "_", name.strip().lower()))]
    vector: Vector | None = None
    hue_deg: float | None = None
    role: Role | None = None


class _StainFile(BaseModel):
    stains: list[_Entry]
    stain_model: StainModel | None = None

    def options(self) -> dict[str, Any]:
        """The file's stains as fields of the settings, with haematoxylin first."""
        entries = sorted(self.stains, key=lambda e: e.name not in ("hematoxylin", "haematoxylin"))
        roles = [e.role or ("chromogen" if is_chromogen(e.name) else "tissue") for e in entries[1:]]
        return {
            "roles": tuple(roles) if any(entry.role for entry in entries) else (),
            "names": tuple(entry.name for entry in entries),
            "hues_deg": tuple(entry.hue_deg for entry in entries if entry.hue_deg is not None),
            "vectors": tuple(entry.vector for entry in entries if entry.vector is not None),
        }


def read_stain_list(
    path: str | os.PathLike[str], *, check: Callable[[dict[str, Any]], object]
) -> dict[str, Any]:
    """A file's stains as settings, which ``check`` validates."""
    options = _read(Path(path)).options()
    with _blame(path):
        check(options)
    return options


def read_fit(path: str | os.PathLike[str]) -> StainModel:
    """The fit in a file from ``stains --json``, or in a summary.json.

    A bare list of vectors gives a fit without strengths, on white glass.
    """
    content = _read(Path(path))
    options = content.options()
    with _blame(path):
        if content.stain_model is None and not options["vectors"]:
            raise ValueError("a reference needs vectors, not hues")
        return content.stain_model or StainModel(
            names=options["names"],
            vectors=as_vectors(unit(options["vectors"])),
            present=(True,) * len(content.stains),
        )


def dump_fit(model: StainModel) -> str:
    """JSON with the same ``stains`` and ``stain_model`` keys as summary.json."""
    return json.dumps({"stains": model.named_vectors(), "stain_model": model.model_dump()})


def _read(path: Path) -> _StainFile:
    if not os.path.isfile(path):  # noqa: PTH113  Path.is_file raises on an overlong name.
        raise UsageError(
            f"{path} is neither a file nor a stain preset. The presets are {', '.join(PRESETS)}."
        )
    with _blame(path):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is over {MAX_FILE_BYTES >> 20} MB")
        parse = tomllib.loads if path.suffix.lower() == ".toml" else json.loads
        content = _StainFile.model_validate(parse(path.read_text(encoding="utf-8-sig")))
        if not content.stains:
            raise ValueError("it lists no stains")
    return content


@contextmanager
def _blame(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RecursionError) as error:
        reason = str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            reason = f"{place} {first['msg'].removeprefix('Value error, ')}".strip()
        raise UsageError(
            f"{path} cannot be used as a stain file: {reason}. "
            "docs/reference/stain-files.md shows the form."
        ) from error
