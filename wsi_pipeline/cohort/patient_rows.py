"""A patient's slides, pooled nucleus by nucleus within each organ and antibody."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from wsi_pipeline.cohort.columns import SCORING, Row
from wsi_pipeline.cohort.listing import pixels_of
from wsi_pipeline.cohort.parts import Subject, whole
from wsi_pipeline.cohort.slide_rows import (
    Member,
    analysis_entries,
    area_entries,
    count_members,
    rounded,
    spatial_entries,
    vector_columns,
)
from wsi_pipeline.cohort.verdicts import ACCEPTED, REJECTED
from wsi_pipeline.core.words import row_name

SPLIT = "This patient's slides were analysed in different ways, and each way has its own row."
TWICE = "{} has the same pixels as another of this patient's slides, and is not pooled again."
IN_DOUBT = "The core is {}, and is not pooled unless it is accepted in review."
NO_ANTIBODY = (
    "Several immunostained slides are pooled as if of one marker. If they are of different ones, "
    "add an 'antibody' column to the manifest."
)


def folded(name: str | None) -> str:
    """The name of an organ or antibody, without its case, spaces and hyphens."""
    return re.sub(r"[\s-]", "", name or "").casefold()


def pool_patients(slides: Sequence[Member]) -> Iterator[Subject]:
    """A subject for each patient, organ, antibody and way of analysis."""
    patients: dict[str, list[Member]] = defaultdict(list)
    organs: dict[tuple[str, str], list[Member]] = defaultdict(list)
    for slide in slides:
        if patient := slide.summary.metadata.get("patient_id"):
            patients[patient].append(slide)
            organs[patient, folded(slide.summary.metadata.get("organ"))].append(slide)
    of_slides = _columns_of_slides(organs.values()) - {"organ"}
    # An entry typed once holds for all of a patient's organs, unless such entries ever differ.
    of_patients = {patient: _metadata_values(members) for patient, members in patients.items()}
    varying = {name for one in of_patients.values() for name in one if len(one[name]) > 1}

    for (patient, _), members in sorted(organs.items()):
        own = _metadata_values(members)
        known: Row = {}
        for name, values in of_patients[patient].items():
            values = own.get(name, set()) if name in varying or name == "organ" else values
            if name not in of_slides:
                known[name] = next(iter(values)) if len(values) == 1 else None
        pools, warnings = _pools(members)
        known |= _spelling("organ", members) | _outcome(members, warnings) | _review(members)
        for pool in pools:
            shared = known | _spelling("antibody", pool) | analysis_entries(pool[0].summary)
            for name in SCORING.columns(pool[0].row):  # Automatic thresholds differ by slide.
                entries = {member.row.get(name) for member in pool}
                shared[name] = entries.pop() if len(entries) == 1 else None
            yield Subject(shared | _whole_slide_entries(pool) | whole(pool).entries(), shared, pool)
        if not pools:
            yield Subject(known | count_members([], "pooled"), known, [])


def _spelling(column: str, members: Sequence[Member]) -> Row:
    metadata = members[0].summary.metadata
    return {column: metadata[column]} if column in metadata else {}


def _metadata_values(members: Sequence[Member]) -> dict[str, set[str]]:
    """Each column's values. An empty entry contradicts none: outcomes are often typed just once."""
    values: dict[str, dict[str, str]] = defaultdict(dict)
    for member in members:
        for name, value in member.summary.metadata.items():
            values[name].setdefault(value.casefold(), value)
    return {name: set(spellings.values()) - {""} for name, spellings in values.items()}


def _columns_of_slides(groups: Collection[Sequence[Member]]) -> set[str]:
    """The columns that vary in every group that has several slides to show it."""
    varying, constant = set(), set()
    for members in groups:
        for name, values in _metadata_values(members).items():
            if len(values) > 1:
                varying.add(name)
            elif values and len(members) > 1:
                constant.add(name)
    return varying - constant


def _pools(members: Sequence[Member]) -> tuple[list[list[Member]], list[str]]:
    """The slides that can be added up, and what to know about that."""
    pools, seen, warnings = defaultdict(list), set(), []
    for member in filter(lambda one: one.is_pooled, members):
        if (pixels := (pixels_of(member.summary), member.row.get("core"))) in seen:
            warnings.append(TWICE.format(member.row["slide_id"]))
            continue
        seen.add(pixels)
        antibody = folded(member.summary.metadata.get("antibody"))
        measures = [*member.statistics["measures"], *member.statistics["flags"]]
        # The other sources of a tumour go with the types, which the settings' digest covers.
        is_drawn = member.statistics["map"]["source"] == "drawn"
        way = *analysis_entries(member.summary).values(), is_drawn
        pools[antibody, *way, *measures].append(member)
    unnamed = (pool for key, pool in pools.items() if not key[0] and "positive" in key)
    if any(count_members(pool, "pooled")["slides_pooled"] > 1 for pool in unnamed):
        warnings.append(NO_ANTIBODY)
    ways = {key[1:] for key in pools}
    return list(pools.values()), [SPLIT] * (len(ways) > 1) + warnings


def _outcome(members: Sequence[Member], of_pools: Sequence[str]) -> Row:
    lacking = [member.row for member in members if not member.has_numbers]
    lost = any(row["run_status"] != "no_tissue" for row in lacking)
    if len(lacking) == len(members):
        status = "failed" if lost else "no_tissue"
    else:
        status = "partial" if lost else "ok"
    reasons = [_about(row, row["reason"] or row["run_status"]) for row in lacking]
    warnings = list(of_pools)
    for member in members:
        warnings += [f"{member.row['slide_id']}: {text}" for text in member.summary.warnings]
        if member.is_in_doubt:
            warnings.append(_about(member.row, IN_DOUBT.format(member.row["core_status"])))
    return {
        "run_status": status,
        "reason": " | ".join(reasons) or None,
        "warnings": " | ".join(dict.fromkeys(warnings)) or None,
        **count_members(members, "listed"),
    }


def _review(members: Sequence[Member]) -> Row:
    """A patient is rejected if all their slides are, and accepted if all the others are."""
    others = {member.row.get("qc_status") for member in members} - {REJECTED}
    reasons = [
        _about(member.row, member.row["qc_reason"] or REJECTED)
        for member in members
        if member.is_rejected
    ]
    status = ACCEPTED if others == {ACCEPTED} else None if others else REJECTED
    return {"qc_status": status, "qc_reason": " | ".join(reasons) or None}


def _about(slide: Row, text: str) -> str:
    prefix = f"{row_name(slide)}: "
    return prefix + text.removeprefix(prefix)


def _whole_slide_entries(pool: Sequence[Member]) -> Row:
    row = area_entries([member.summary for member in pool]) | spatial_entries(
        [member.statistics for member in pool]
    )
    row["excluded_mm2"] = rounded(sum(member.summary.excluded_mm2 for member in pool))
    worst = {"stain_spread_deg": max, "stain_residual": max, "stain_separation_deg": min}
    for name, pick in worst.items():
        values = [member.row[name] for member in pool if member.row.get(name) is not None]
        row[name] = pick(values, default=None)
    for stain in pool[0].summary.stains:
        names = vector_columns(stain.name)
        total = np.zeros(3)
        for member in pool:
            vector = [member.row.get(name) or 0 for name in names]
            total += np.multiply(vector, member.row["analysed_mm2"])
        if total.any():
            row.update(zip(names, map(rounded, total / np.linalg.norm(total)), strict=True))
    return row
