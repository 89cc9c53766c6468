"""The cohort's tables, built from the slides' summaries and statistics alone."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from wsi_pipeline.cohort import columns
from wsi_pipeline.cohort.columns import Declaration, Group, Row, Table
from wsi_pipeline.cohort.features import feature_table
from wsi_pipeline.cohort.listing import Listing
from wsi_pipeline.cohort.parts import DIVISIONS, Subject, whole
from wsi_pipeline.cohort.patient_rows import NO_ANTIBODY, folded, pool_patients
from wsi_pipeline.cohort.slide_rows import (
    Member,
    analysis_entries,
    slide_row,
    unfinished_row,
    vector_columns,
)
from wsi_pipeline.cohort.tma.core_rows import core_members
from wsi_pipeline.cohort.verdicts import read_verdicts, subject
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder, read_each
from wsi_pipeline.core.words import abridged, row_name
from wsi_pipeline.store.cores import CoreResult
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.statistics import Statistics

_named = partial(abridged, most=3)


class Cohort(NamedTuple):
    tables: dict[str, Table]
    """The tables by name. One that does not apply to this cohort has no rows."""
    metadata: list[str]
    """The manifest's columns."""
    warnings: list[str]


def build_tables(folder: Folder, listing: Listing) -> Cohort:
    """Build every table of `columns.TABLES`, and its twin, from the slides of a listing."""
    results = listing.finished
    stored = read_each(folder, _statistics, results.values())
    statistics = [numbers for numbers, _ in stored]
    verdicts = read_verdicts(folder)
    members = [
        Member(result.summary, numbers, slide_row(slide_id, result.summary, numbers))
        for (slide_id, result), numbers in zip(results.items(), statistics, strict=True)
    ]
    for member in members:
        if verdict := verdicts.pop(subject(member.row["slide_id"]), None):
            member.row.update(verdict._asdict())
    cores = [
        core
        for member, (_, own) in zip(members, stored, strict=True)
        for core in core_members(member, own, verdicts)
    ]
    arrays = {core.row["slide_id"] for core in cores}
    pooled = [member for member in members if member.row["slide_id"] not in arrays] + cores
    slides = [
        *map(_alone, members),
        *(Subject(unfinished_row(n), {}, []) for n in listing.unfinished),
    ]
    subjects = {
        "slides": sorted(slides, key=lambda slide: slide.row["slide_id"]),
        "cores": list(map(_alone, cores)),
        "patients": list(pool_patients(pooled)),
    }
    metadata = _in_order(member.summary.metadata for member in members)
    metadata.sort(key=lambda name: name != "patient_id")
    typed = _in_order([metadata, *(core.summary.metadata for core in cores)])
    vectors = (vector_columns(stain.name) for one in members for stain in one.summary.stains)
    found = _in_order([*vectors, *(one.row for each in subjects.values() for one in each)])
    tables = {
        name: table
        for one in columns.TABLES
        for name, table in _build(one, subjects[one.subjects], typed, found)
    }
    tables[columns.FEATURES] = feature_table(subjects["patients"], typed)

    warnings = _warnings(members, listing) + _patient_warnings(pooled)
    if any(NO_ANTIBODY in (row["warnings"] or "") for row in tables["patients"].rows):
        warnings.append(NO_ANTIBODY)
    present = {subject(name) for name in folder.names()}
    unplaced = {subject(one.row["slide_id"]) for one in slides if one.row["run_status"] != "ok"}
    if unknown := [
        " ".join(one) for one in verdicts if one not in present and one[:1] not in unplaced
    ]:
        warnings.append(
            f"review.csv names no slide of the study, or no core: {_named(unknown)}. Check the ids."
        )
    return Cohort(tables, metadata, warnings)


def _alone(member: Member) -> Subject:
    """A slide or a core as a subject of its own."""
    named = {
        name: member.row.get(name) for name in ("slide_id", "core", "core_status", "run_status")
    }
    shared = member.summary.metadata | named | analysis_entries(member.summary)
    return Subject(member.row, shared, [member] * (member.has_numbers and not member.is_rejected))


def _build(
    table: Declaration, subjects: Sequence[Subject], typed: Sequence[str], found: Collection[str]
) -> Iterator[tuple[str, Table]]:
    """A table and its twin. ``typed`` are the users' columns, and ``found`` those of any row."""
    rows: list[Row] = [] if table.division else [one.row for one in subjects]
    by_type: list[Row] = []
    for _, shared, members in (one for one in subjects if one.members):
        for part in DIVISIONS[table.division](members) if table.division else [whole(members)]:
            by_type += [shared | part.entries(kind) for kind in part.cell_types]
            if table.twin != table.name and table.division:
                rows.append(shared | part.entries())
            elif table.twin == table.name and not part.cell_types:
                by_type.append(shared | part.entries())

    identity = [*columns.IDENTITIES[table.subjects], *table.part_columns]
    having = (name for name in typed if any(name in one.row for one in subjects))
    known = list(typed if table.subjects == "cores" else having)
    pool = (columns.POOL, columns.CORE_POOL) if table.subjects == "patients" else ()
    compartments = (f"{prefix}compartment" for prefix in columns.second_prefixes(found))
    text = frozenset([*columns.TEXT, *compartments, *table.part_columns, *typed])

    def laid_out(first: list[str], groups: Sequence[Group], rows: list[Row]) -> Table:
        names = _in_order([first, known, *(group.columns(found) for group in (*pool, *groups))])
        return Table(names, rows, text)

    if table.twin == table.name:
        yield table.name, laid_out([*identity, "cell_type"], table.groups, by_type)
    else:
        yield table.name, laid_out(identity, table.groups, rows)
        yield table.twin, laid_out([*identity, "cell_type"], columns.TWIN_GROUPS, by_type)


def _statistics(result: StoredSlide) -> tuple[Statistics | None, list[CoreResult]]:
    """A slide's statistics and cores. If they cannot be read, only its own row suffers."""
    try:
        return result.statistics, result.cores
    except (UsageError, FileNotFoundError, ValueError, KeyError):
        return None, []


def _in_order(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group))


def _warnings(members: Sequence[Member], listing: Listing) -> list[str]:
    warnings = []
    differences = {
        "settings_digest": "Slides were run with different analysis settings",
        "analysed_within": "Some slides were run within regions and some whole",
    }
    for column, difference in differences.items():
        # Slides of other stains, antibodies or organs are never compared, and may well differ.
        alike: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
        for row in (member.row for member in members if member.is_pooled):
            key = (folded(row.get(name)) for name in ("stain_names", "antibody", "organ"))
            alike[tuple(key)][row[column]] += 1
        if kinds := sum((one for one in alike.values() if len(one) > 1), Counter[str]()):
            counts = ", ".join(f"{kind}: {count}" for kind, count in kinds.most_common(5))
            warnings.append(
                f"{difference}, so they are not pooled. Compare only rows with the same "
                f"'{column}' ({counts}), or run them alike with --overwrite."
            )
    if listing.unfinished:
        warnings.append(
            f"Unfinished, and so in no patient's row: {_named(listing.unfinished)}. "
            "Finish the run, then summarize again."
        )
    if listing.behind:
        warnings.append(
            f"Not up to date with all decisions: {_named(listing.behind)}. `summarize` says why."
        )
    if listing.misplaced:  # A former id is often a revealing file name.
        warnings.append(
            f"In review.csv or review/, some slides ({len(listing.misplaced)}) go by a former id, "
            "and that review is not used. Give it their present id, or delete it."
        )
    if listing.set_aside:
        warnings.append(
            f"The review of a scan that was replaced is set aside: {_named(listing.set_aside)}. "
            "In review.csv and review/, give it the slide's id if it still holds, or delete it."
        )
    if listing.dropped:
        warnings.append(
            f"No longer in their manifest, and so left out: {_named(listing.dropped)}. "
            "Their folders are kept, and listing them again brings them back."
        )
    return warnings


def _patient_warnings(members: Sequence[Member]) -> list[str]:
    def named(chosen: Iterable[Member]) -> str:
        return _named(row_name(one.row) for one in chosen)

    patients = {one.row.get("patient_id") or "" for one in members}
    spellings = Counter(map(str.casefold, patients))
    kinds = {
        "Without a patient_id, and so in no patient's row: {}.": [
            one
            for one in members
            if any(patients) and not one.row.get("patient_id")
            if one.row.get("core_status") not in ("empty", "missing")
        ],
        "Doubled or displaced, and so not pooled unless accepted in review: {}.": [
            one for one in members if one.is_in_doubt
        ],
        "Patient ids differ only in case, and count as two patients: {}. Spell them one way.": [
            one for one in members if spellings[(one.row.get("patient_id") or "").casefold()] > 1
        ],
    }
    return [text.format(named(chosen)) for text, chosen in kinds.items() if chosen]
