"""Listing the slides to run, from the slides, folders and manifests that the user names."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING

from wsi_pipeline.cohort import manifest
from wsi_pipeline.cohort.columns import COHORT_FILES
from wsi_pipeline.cohort.manifest import ManifestRow
from wsi_pipeline.core.config import PathLike, is_none
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.remote import Place, Remote, locate
from wsi_pipeline.slide.discover import find_slides, is_slide_name, slide_id_of
from wsi_pipeline.slide.settings import check_mpp
from wsi_pipeline.store.layout import VERDICTS

if TYPE_CHECKING:
    from wsi_pipeline.regions.tma.array_map import Anchor, ArrayMap, Orientation

logger = logging.getLogger(__name__)

MAX_ID_BYTES = 200
"""An id names a folder, and file systems allow 255 bytes."""

_MAX_PROBLEMS_SHOWN = 100
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")


@dataclass(frozen=True)
class SlideEntry:
    """One slide to run, with the options that apply to it."""

    slide_id: str
    path: Place
    mpp: float | None
    stains: str | None
    """A preset's name or a file."""
    regions: Place | None
    metadata: dict[str, str]
    """The manifest's ``patient_id`` and its pass-through columns."""
    mpp_forced: bool = False
    """The manifest gave ``mpp``, so it holds whatever the slide's file says."""
    problem: str | None = None
    """Why this slide must fail, where that is known before it is opened."""
    compartment: str | None = None
    manifest: Place | None = None
    """The manifest that lists it, if one does."""
    tma: "ArrayMap | None" = None
    tma_file: Place | None = None
    orientation: "Orientation | None" = None
    anchors: "tuple[Anchor, ...]" = ()
    """How its map lies on the scan, be that map given now or in an earlier run."""
    tumour: Place | None = None
    cells: dict[str, str] = field(default_factory=dict, compare=False)
    """The slide's cell in each of its manifest's option columns; empty if it chooses nothing."""


def collect_slides(
    inputs: PathLike | Iterable[PathLike],
    *,
    mpp: float | str | None = None,
    stains: PathLike | None = None,
    regions: PathLike | None = None,
    tumour: PathLike | None = None,
    tma: PathLike | None = None,
    tma_turn: int | str | None = None,
    tma_flip: bool = False,
    tma_anchor: str | Iterable[str] = (),
) -> list[SlideEntry]:
    """List the slides of some files, folders and manifests, in the order given.

    The options apply wherever a manifest gives no value. No slide is opened: one that a manifest
    lists and that is missing or broken fails later, alone.

    Args:
        inputs: Slides, folders of slides or manifests, as paths or URLs.
        mpp, stains, regions, tumour, tma, tma_turn, tma_flip, tma_anchor: As for ``run``.

    Raises:
        UsageError: with every problem found, one to a line.
    """
    pixel_um = None if mpp is None or is_none(mpp) else float(mpp)
    check_mpp(pixel_um)
    stains = None if is_none(stains) else stains
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    problems = [] if paths else ["No slides were given. Name a slide, a folder or a manifest."]
    rows: list[ManifestRow] = []
    for path in paths:
        try:
            found, faults = _rows_of(locate(path))
        except UsageError as error:
            found, faults = [], [str(error)]
        except OSError as error:
            found, faults = [], [f"{locate(path)}: {error.strerror}. Check the path."]
        rows += found
        problems += faults
    given = {"regions": regions, "tumour": tumour, "tma": tma}
    files = {
        name: locate(one) for name, one in given.items() if one is not None and not is_none(one)
    }
    for option, file in list(files.items()):
        if not manifest.may_exist(file):
            problems.append(f"{files.pop(option)}: no such file or folder. Check --{option}.")
    anchors = tma_anchor if isinstance(tma_anchor, str) else ";".join(tma_anchor)
    typed = "" if tma_turn is None else str(tma_turn), "yes" * tma_flip, anchors
    reading = ["" if is_none(one) else one for one in typed]

    placed: dict[object, tuple[str, SlideEntry]] = {}
    stain_problem = cache(manifest.stain_problem)
    for row in rows:
        if row.stains is not None and (problem := stain_problem(row.stains)):
            problems.append(f"{row.place}: {problem}")
        drawn = {"regions": row.regions, "tumour": row.tumour}
        if lost := {
            name: one for name, one in drawn.items() if one and not manifest.may_exist(one)
        }:
            problems += [
                f"{row.place}: {name} {lost[name]} not found. Correct the path." for name in lost
            ]
            row = row._replace(regions=None, tumour=None)
        try:
            entry = _entry(row, pixel_um, stains, row.regions or files.get("regions"))
            if tumour_file := row.tumour or files.get("tumour"):
                entry = _with_tumour(entry, tumour_file)
            stated = [own or one for own, one in zip(row.tma_reading, reading, strict=True)]
            if map_file := row.tma or files.get("tma"):
                entry = _with_map(entry, map_file, stated)
            if any(stated):
                entry = _with_reading(entry, row.tma_reading, stated)
        except (UsageError, OSError) as error:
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


def _rows_of(path: Place) -> tuple[list[ManifestRow], list[str]]:
    if not manifest.may_exist(path):
        raise UsageError(f"{path}: no such file or folder. Check the path.")
    if _is_folder(path):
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


def _is_folder(path: Place) -> bool:
    """A slide that cannot be reached fails later, alone."""
    return not (isinstance(path, Remote) and is_slide_name(path)) and path.is_dir()


def _entry(
    row: ManifestRow, mpp: float | None, stains: PathLike | None, region_file: Place | None
) -> SlideEntry:
    check_mpp(row.mpp)
    slide_id, problem = row.slide_id or slide_id_of(row.path), None
    if region_file is not None and region_file.is_dir():
        from wsi_pipeline.regions.files import find_slide_file

        folder, region_file = region_file, find_slide_file(region_file, slide_id)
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
        cells=row.cells,
    )


def _with_tumour(entry: SlideEntry, place: Place) -> SlideEntry:
    from wsi_pipeline.regions.files import find_slide_file

    if (file := find_slide_file(place, entry.slide_id) if place.is_dir() else place) is None:
        logger.warning(
            "%s has no file for %s, which so has no drawn tumour.", place, entry.slide_id
        )
    return replace(entry, tumour=file)


def _with_reading(entry: SlideEntry, own: Sequence[str], stated: Sequence[str]) -> SlideEntry:
    """The turn and the flip are one choice, for which the cell of the turn stands."""
    from wsi_pipeline.cohort.tma.map_files import Reading, parse_reading

    orientation, anchors = parse_reading(Reading(*stated))
    in_row = parse_reading(Reading(*own))[0]
    cells = entry.cells | ({"tma_turn": str(in_row)} if in_row else {})
    return replace(entry, orientation=orientation, anchors=anchors, cells=cells)


def _with_map(entry: SlideEntry, place: Place, reading: list[str]) -> SlideEntry:
    from wsi_pipeline.cohort.tma.map_files import SUFFIXES, Reading, read_map
    from wsi_pipeline.regions.files import find_slide_file

    name = entry.slide_id
    if (file := find_slide_file(place, name, SUFFIXES) if place.is_dir() else place) is None:
        problem = f"{place}: no map for slide {name!r}. Add {name}.csv, or leave the slide out."
        return replace(entry, problem=problem)
    return replace(entry, tma=read_map(file, name, Reading(*reading)), tma_file=file)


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
        cores = entry.tma.positions if entry.tma else ()
        spellings = {one.patient_id: f"{entry.tma_file}, core {one.core}" for one in cores}
        for name, own in (spellings or {entry.metadata.get("patient_id", ""): place}).items():
            other_place, other = seen.setdefault(folded(name), (own, name))
            if name != other:
                yield (
                    f"{own}: patient id {name!r} differs only in case from {other!r} of "
                    f"{other_place}. Spell one patient one way."
                )
