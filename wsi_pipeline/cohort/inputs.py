"""From what the user names (slides, folders, manifests) to the list of slides to run."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from wsi_pipeline.cohort import manifest
from wsi_pipeline.cohort.columns import COHORT_FILES
from wsi_pipeline.cohort.manifest import ManifestRow
from wsi_pipeline.core.config import PathLike
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.slide.discover import find_slides, slide_id_of
from wsi_pipeline.slide.settings import check_mpp
from wsi_pipeline.store.layout import VERDICTS

MAX_ID_BYTES = 200
"""An id names a folder, and file systems allow 255 bytes."""

_MAX_PROBLEMS_SHOWN = 100
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")


class SlideEntry(NamedTuple):
    """One slide to run, with the options that apply to it."""

    slide_id: str
    path: Path
    mpp: float | None
    stains: str | None
    """A preset's name or a file."""
    regions: Path | None
    metadata: dict[str, str]
    """The manifest's ``patient_id`` and its pass-through columns."""
    mpp_forced: bool = False
    """The manifest gave ``mpp``, so it holds whatever the slide's file says."""
    problem: str | None = None
    """Why this slide must fail, where that is known before it is opened."""
    compartment: str | None = None
    manifest: Path | None = None
    """That which lists it, if one does."""


def collect_slides(
    inputs: PathLike | Iterable[PathLike],
    *,
    mpp: float | None = None,
    stains: PathLike | None = None,
    regions: PathLike | None = None,
) -> list[SlideEntry]:
    """List the slides of some files, folders and manifests, in the order given.

    The options apply wherever a manifest gives no value. No slide is opened: one that a manifest
    lists and that is missing or broken fails later, alone.

    Raises:
        UsageError: with every problem found, one to a line.
    """
    check_mpp(mpp)
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    problems = [] if paths else ["No slides were given. Name a slide, a folder or a manifest."]
    rows: list[ManifestRow] = []
    for path in paths:
        try:
            found, faults = _rows_of(Path(path))
        except UsageError as error:
            found, faults = [], [str(error)]
        rows += found
        problems += faults
    if regions is not None and not Path(regions).exists():
        problems.append(f"{regions}: no such file or folder of regions. Check --regions.")
        regions = None

    placed: dict[object, tuple[str, SlideEntry]] = {}
    stain_problem = cache(manifest.stain_problem)
    for row in rows:
        if row.stains is not None and (problem := stain_problem(row.stains)):
            problems.append(f"{row.place}: {problem}")
        if row.regions is not None and not os.path.lexists(row.regions):
            problems.append(f"{row.place}: regions {row.regions} not found. Correct the path.")
            row = row._replace(regions=None)
        try:
            entry = _entry(row, mpp, stains, regions)
        except UsageError as error:
            problems.append(f"{row.place}: {error}")
            continue
        # A slide that is named twice, say alone and through its folder, is run once.
        placed.setdefault((os.path.realpath(row.place), entry.slide_id), (row.place, entry))
    problems += _id_problems(placed.values())
    problems += _patient_problems(placed.values())
    if problems:
        raise UsageError(_listed(problems))
    return [entry for _, entry in placed.values()]


def select_slides(
    entries: Sequence[SlideEntry], *, only: str | Iterable[str] | None, part: str | None
) -> list[SlideEntry]:
    """One job's share of a cohort: the ids in ``only``, or with ``part`` "K/N" every Nth slide.

    A part is empty if there are fewer than K slides.
    """
    chosen = list(entries)
    if only is not None:
        wanted = {only} if isinstance(only, str) else set(only)
        if unknown := sorted(wanted - {entry.slide_id for entry in entries}):
            raise UsageError(f"No input has the slide id {unknown[0]!r}. Check --only.")
        chosen = [entry for entry in chosen if entry.slide_id in wanted]
    if part is not None:
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", part)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UsageError(f"--part is {part!r}. Write K/N with K from 1 to N, such as 3/20.")
        chosen = chosen[int(match[1]) - 1 :: int(match[2])]
    return chosen


def _listed(problems: list[str]) -> str:
    if len(problems) == 1:
        return problems[0]
    lines = [f"{len(problems)} problems with the inputs:", *problems[:_MAX_PROBLEMS_SHOWN]]
    if len(problems) > _MAX_PROBLEMS_SHOWN:
        lines.append(f"... and {len(problems) - _MAX_PROBLEMS_SHOWN} more.")
    return "\n  ".join(lines)


def _rows_of(path: Path) -> tuple[list[ManifestRow], list[str]]:
    if not os.path.lexists(path):
        raise UsageError(f"{path}: no such file or folder. Check the path.")
    if path.is_dir():
        slides = find_slides(path)
        if not slides:
            raise UsageError(f"{path}: no slides in this folder or below it. Check the path.")
    elif path.suffix.lower() in manifest.SUFFIXES:
        return manifest.read_manifest(path)
    elif path.suffix.lower() in _OTHER_SPREADSHEETS:
        raise UsageError(f"{path}: this kind of spreadsheet is not read. Save it as .xlsx or CSV.")
    else:
        slides = [path]
    return [ManifestRow(str(slide), slide, None, None, None, None, {}) for slide in slides], []


def _entry(
    row: ManifestRow, mpp: float | None, stains: PathLike | None, regions: PathLike | None
) -> SlideEntry:
    check_mpp(row.mpp)
    slide_id = row.slide_id or slide_id_of(row.path)
    region_file = row.regions or (None if regions is None else Path(regions))
    problem = None
    if region_file is not None and os.path.isdir(region_file):  # noqa: PTH112
        from wsi_pipeline.regions.files import find_region_file

        folder, region_file = region_file, find_region_file(region_file, slide_id)
        if region_file is None:
            problem = (
                f"{folder}: no region file for slide {slide_id!r}. "
                f"Add {slide_id}.geojson or {slide_id}.xml, or leave the slide out."
            )
    return SlideEntry(
        slide_id=slide_id,
        path=row.path,
        mpp=row.mpp or mpp,
        stains=row.stains or (None if stains is None else str(stains)),
        regions=region_file,
        metadata=row.metadata,
        mpp_forced=row.mpp is not None,
        problem=problem,
        compartment=row.compartment,
        manifest=row.manifest,
    )


def folded(name: str) -> str:
    """A name as the file systems of macOS and Windows compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def _id_fault(slide_id: str) -> str | None:
    if re.search(r"[/\\]|::|^[.~]|^[A-Za-z]:|^$", slide_id):
        return "looks like a path"
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in slide_id):
        return "holds a line break or another unprintable character"
    if len(slide_id.encode()) > MAX_ID_BYTES:
        return f"is longer than {MAX_ID_BYTES} bytes"
    if folded(slide_id) in (*COHORT_FILES, VERDICTS):
        return "is the name of a cohort file"
    return None


def _id_problems(placed: Iterable[tuple[str, SlideEntry]]) -> Iterator[str]:
    seen: dict[str, tuple[str, str]] = {}
    for place, entry in placed:
        name = entry.slide_id
        if fault := _id_fault(name):
            yield f"{place}: slide id {name!r} {fault}. Give it another 'slide_id' in a manifest."
        elif folded(name) in seen:
            other_place, other = seen[folded(name)]
            clash = "is also" if name == other else f"differs only in case from {other!r},"
            yield (
                f"{place}: slide id {name!r} {clash} the id of {other_place}. "
                "Give each slide its own 'slide_id' in a manifest."
            )
        seen.setdefault(folded(name), (place, name))


def _patient_problems(placed: Iterable[tuple[str, SlideEntry]]) -> Iterator[str]:
    seen: dict[str, tuple[str, str]] = {}
    for place, entry in placed:
        name = entry.metadata.get("patient_id", "")
        other_place, other = seen.setdefault(folded(name), (place, name))
        if name != other:
            yield (
                f"{place}: patient id {name!r} differs only in case from {other!r} of "
                f"{other_place}. Spell one patient one way."
            )
