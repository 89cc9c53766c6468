"""The cohort's tables, built from the slides' summaries and statistics alone."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from wsi_pipeline.cohort import columns as names
from wsi_pipeline.cohort.columns import Table
from wsi_pipeline.cohort.listing import Listing, read_each
from wsi_pipeline.cohort.patient_rows import NO_ANTIBODY, Member, patient_rows
from wsi_pipeline.cohort.slide_rows import (
    measure_columns,
    region_rows,
    slide_row,
    slide_type_rows,
    unfinished_row,
    vector_columns,
)
from wsi_pipeline.cohort.tma.core_rows import core_members
from wsi_pipeline.cohort.verdicts import read_verdicts, subject
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.store.cores import CoreResult
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.statistics import Statistics

_TEXT = (
    *("slide_id", "slide_format", "pipeline_version", "cell_type", "compartment"),
    *("core", "core_status"),
    *(*names.OUTCOME, *names.ANALYSIS, *names.REGION, *names.REVIEW[:2]),
)


class Cohort(NamedTuple):
    tables: dict[str, Table]
    """By name. A table that does not apply to this cohort has no rows."""
    metadata: list[str]
    """The manifest's columns."""
    warnings: list[str]


def build_tables(folder: Folder, listing: Listing) -> Cohort:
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
    slides = [member.row for member in members] + list(map(unfinished_row, listing.unfinished))
    slides.sort(key=lambda row: row["slide_id"])
    cores = [
        core
        for member, (_, own) in zip(members, stored, strict=True)
        for core in core_members(member, own, verdicts)
    ]
    arrays = {core.row["slide_id"] for core in cores}
    pooled = [member for member in members if member.row["slide_id"] not in arrays] + cores
    rows = {"slides": slides, "cores": [core.row for core in cores], **patient_rows(pooled)}
    rows["core_types"] = [
        row | {name: core.row[name] for name in ("core", "core_status")}
        for core in cores
        if core.has_numbers and not core.is_rejected
        for row in slide_type_rows(core.row["slide_id"], core.summary, core.statistics)
    ]
    for member in filter(lambda one: not one.is_rejected, members):
        of_slide = member.row["slide_id"], member.summary
        rows.setdefault("regions", []).extend(region_rows(*of_slide, member.stored))
        rows.setdefault("region_types", []).extend(
            region_rows(*of_slide, member.stored, by_type=True)
        )
        if member.has_numbers:
            rows.setdefault("slide_types", []).extend(slide_type_rows(*of_slide, member.statistics))
    patients = rows.get("patients", [])

    metadata = _in_order(member.summary.metadata for member in members)
    metadata.sort(key=lambda name: name != "patient_id")
    of_cores = _in_order([metadata, *(core.summary.metadata for core in cores)])
    kept = [name for name in of_cores if any(name in row for row in patients)]
    pool = [*names.POOL, *names.CORE_POOL * bool(cores)]
    readable = [each for each in statistics if each is not None]
    flagged = _in_order(names.flag_columns(flag) for each in readable for flag in each["flags"])
    measures = _in_order(map(measure_columns, readable))
    stains = _in_order([stain.name for stain in member.summary.stains] for member in members)
    scores = [*flagged, *names.SCORES * any("h_score" in row for row in slides)]
    scoring = [*scores, *names.SCORING * bool(flagged)]
    hotspot, tissues = (
        names.HOTSPOT * bool(flagged),
        names.TISSUE_TYPES * any(each["tissues"] for each in readable),
    )
    whole = [*names.AREAS, *tissues, *_in_order(map(vector_columns, stains)), *names.FIT]
    outcome = [*names.OUTCOME, *names.COUNTS, *names.REVIEW, *scoring]
    # For each table: what names a row, what the manifest says of it, and what was measured.
    layouts = {
        "slides": (
            ["slide_id"],
            metadata,
            [*outcome, *hotspot, *measures, *whole, *names.ANALYSIS, *names.FILE],
        ),
        "regions": (
            ["slide_id", *names.REGION],
            metadata,
            ["run_status", *names.COUNTS, *scores, *measures, *names.ANALYSIS],
        ),
        "cores": (
            ["slide_id", "core", "patient_id", "core_status"],
            of_cores,
            [
                *names.COUNTS,
                *names.REVIEW,
                *scoring,
                *hotspot,
                *measures,
                *names.AREAS,
                *tissues,
                *names.CORE,
                *names.ANALYSIS,
            ],
        ),
        "patients": (
            ["patient_id"],
            [*kept, *pool],
            [*outcome, *hotspot[:1], *measures, *whole, *names.ANALYSIS],
        ),
        "patient_classes": (
            ["patient_id", "region_class"],
            [*kept, *pool],
            [*outcome, *measures, *names.ANALYSIS],
        ),
    }
    text, tables = frozenset([*_TEXT, *of_cores]), {}
    for name, (identity, known, numbers) in layouts.items():
        tables[name] = Table(_in_order([identity, known, numbers]), rows.get(name, []), text)
        parts = [
            identity,
            names.TYPE[:1],
            known,
            names.COUNTS,
            names.TYPE[1:],
            scores,
            measures,
            names.ANALYSIS,
        ]
        tables[names.TYPE_TABLES[name]] = Table(
            _in_order(parts), rows.get(names.TYPE_TABLES[name], []), text
        )
    warnings = _warnings(members, listing) + _patient_warnings(pooled)
    warnings += [NO_ANTIBODY] * any(NO_ANTIBODY in (row["warnings"] or "") for row in patients)
    present = {subject(name) for name in folder.names()}
    unplaced = {subject(row["slide_id"]) for row in slides if row["run_status"] != "ok"}
    if unknown := [
        " ".join(one) for one in verdicts if one not in present and one[:1] not in unplaced
    ]:
        warnings.append(
            f"review.csv names no slide of the study, or no core: {_named(unknown)}. Check the ids."
        )
    return Cohort(tables, metadata, warnings)


def _statistics(result: StoredSlide) -> tuple[Statistics | None, list[CoreResult]]:
    """None if they cannot be read: that slide's row says so, and the others are not held up."""
    try:
        return result.statistics, result.cores
    except (UsageError, FileNotFoundError, ValueError, KeyError):
        return None, []


def _in_order(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group))


def _named(ids: Sequence[str]) -> str:
    return ", ".join(ids[:3]) + (f" and {len(ids) - 3} more" if len(ids) > 3 else "")


def _warnings(members: Sequence[Member], listing: Listing) -> list[str]:
    warnings = []
    differences = {
        "settings_digest": "Slides were run with different analysis settings",
        "analysed_within": "Some slides were run within regions and some whole",
    }
    for column, difference in differences.items():
        kinds = Counter(member.row[column] for member in members if member.is_pooled)
        if len(kinds) > 1:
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
    if listing.dropped:
        warnings.append(
            f"No longer in their manifest, and so left out: {_named(listing.dropped)}. "
            "Their folders are kept, and listing them again brings them back."
        )
    return warnings


def _patient_warnings(members: Sequence[Member]) -> list[str]:
    def named(chosen: Iterable[Member]) -> str:
        return _named(
            [f"{one.row['slide_id']} {one.row.get('core', '')}".strip() for one in chosen]
        )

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
