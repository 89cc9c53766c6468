"""The rows of patients.csv and patient_classes.csv: slides pooled nucleus by nucleus."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from wsi_pipeline.cohort.columns import SCORING, TYPE_TABLES, Row
from wsi_pipeline.cohort.listing import pixels_of
from wsi_pipeline.cohort.slide_rows import (
    analysis_entries,
    area_entries,
    nuclear_entries,
    rounded,
    spatial_entries,
    type_entries,
    vector_columns,
)
from wsi_pipeline.cohort.verdicts import ACCEPTED, REJECTED
from wsi_pipeline.measure.tally import Described, StoredTally, Tally
from wsi_pipeline.regions.tma.array_map import UNCERTAIN
from wsi_pipeline.store.statistics import Nuclei, Statistics
from wsi_pipeline.store.summary import Summary

SPLIT = "This patient's slides were analysed in different ways, and each way has its own row."
TWICE = "{} has the same pixels as another of this patient's slides, and is not pooled again."
IN_DOUBT = "The core is {}, and is not pooled unless it is accepted in review."
NO_ANTIBODY = (
    "Several DAB slides are pooled as if of one marker. If they are of different ones, "
    "add an 'antibody' column to the manifest."
)


class Member(NamedTuple):
    """One of a patient's slides, or one of their cores on a microarray."""

    summary: Summary
    stored: Statistics | None
    row: Row

    @property
    def statistics(self) -> Statistics:
        """Of a slide that has numbers."""
        assert self.stored is not None
        return self.stored

    @property
    def has_numbers(self) -> bool:
        return self.row["run_status"] == "ok"

    @property
    def is_rejected(self) -> bool:
        return self.row.get("qc_status") == REJECTED

    @property
    def is_in_doubt(self) -> bool:
        """A core that may hold another patient's tissue, until a reviewer has judged it."""
        return self.row.get("core_status") in UNCERTAIN and not self.row.get("qc_status")

    @property
    def is_pooled(self) -> bool:
        return self.has_numbers and not (self.is_rejected or self.is_in_doubt)


def patient_rows(slides: Sequence[Member]) -> dict[str, list[Row]]:
    """By table: a row for each patient and way of analysis, and for its classes and cell types."""
    patients = defaultdict(list)
    for slide in slides:
        if patient := slide.summary.metadata.get("patient_id"):
            patients[patient].append(slide)
    of_slides = _columns_of_slides(list(patients.values()))

    tables: dict[str, list[Row]] = defaultdict(list)
    for _, members in sorted(patients.items()):
        known = {
            name: values.pop() if len(values) == 1 else None
            for name, values in _metadata_values(members).items()
            if name not in of_slides
        }
        pools, warnings = _pools(members)
        outcome = _outcome(members, warnings) | _review(members)
        for pool in pools:
            shared = known | outcome | analysis_entries(pool[0].summary)
            if "antibody" in pool[0].summary.metadata:
                shared["antibody"] = pool[0].summary.metadata["antibody"]
            for table, entries in _pooled_rows(pool):
                tables[table].append(shared | entries)
        if not pools:
            tables["patients"].append(known | outcome | _counts([], "pooled"))
    return tables


def _metadata_values(members: Sequence[Member]) -> dict[str, set[str]]:
    """Each column's values. An empty entry contradicts none: outcomes are often typed just once."""
    values = defaultdict(set)
    for member in members:
        for name, value in member.summary.metadata.items():
            values[name].update([value] if value else [])
    return values


def _columns_of_slides(patients: Sequence[Sequence[Member]]) -> set[str]:
    """The columns that vary in every patient who has several slides to show it."""
    varying, constant = set(), set()
    for members in patients:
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
        antibody = re.sub(r"[\s-]", "", member.summary.metadata.get("antibody", "")).casefold()
        measures = [*member.statistics["measures"], *member.statistics["flags"]]
        pools[antibody, *analysis_entries(member.summary).values(), *measures].append(member)
    unnamed = (pool for key, pool in pools.items() if not key[0] and "positive" in key)
    if any(_counts(pool, "pooled")["slides_pooled"] > 1 for pool in unnamed):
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
        **_counts(members, "listed"),
    }


def _counts(members: Sequence[Member], how: str) -> Row:
    return {
        f"slides_{how}": len({member.row["slide_id"] for member in members}),
        f"cores_{how}": sum("core" in member.row for member in members),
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
    prefix = f"{slide['slide_id']} {slide.get('core', '')}".strip() + ": "
    return prefix + text.removeprefix(prefix)


def _pooled_rows(pool: Sequence[Member]) -> Iterator[tuple[str, Row]]:
    """Each row that some slides make together, with its table's name."""
    area = sum(member.summary.analysed_mm2 or 0.0 for member in pool)
    yield from _pooled(
        "patients", pool, lambda nuclei: nuclei["slide"], area, _whole_slide_entries(pool)
    )
    classes = {name for member in pool for name in member.statistics["classes"]}
    for name in sorted(classes) if pool[0].summary.analysed_within == "regions" else ():
        having = [member for member in pool if name in member.statistics["classes"]]
        areas = (member.summary.region_areas_mm2 for member in having)
        area = sum(each["classes"][name] for each in areas if each)
        yield from _pooled(
            "patient_classes", having, partial(_of_class, name), area, {"region_class": name}
        )


def _of_class(name: str, nuclei: Nuclei) -> StoredTally:
    return nuclei["classes"][name]


def _pooled(
    table: str,
    pool: Sequence[Member],
    part: Callable[[Nuclei], StoredTally],
    area_mm2: float,
    own: Row,
) -> Iterator[tuple[str, Row]]:
    """A row of the table, then one for each cell type."""
    first, every = pool[0].statistics, _added([part(member.statistics) for member in pool])
    entries = nuclear_entries(every, area_mm2, first)
    shared = own | _counts(pool, "pooled") | {name: pool[0].row.get(name) for name in SCORING}
    shared |= {} if "nuclei" in entries else {"run_status": "no_tissue"}
    yield table, shared | entries
    for name in first["types"]:
        described = _added([part(member.statistics["types"][name]) for member in pool])
        yield TYPE_TABLES[table], shared | type_entries(name, described, every, area_mm2, first)


def _added(stored: Sequence[StoredTally]) -> Described:
    return (
        reduce(Tally.plus, map(Tally.from_json, stored)).describe()
        if len(stored) > 1
        else stored[0]
    )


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
            total += np.multiply([member.row.get(n, 0) for n in names], member.row["analysed_mm2"])
        if total.any():
            row.update(zip(names, map(rounded, total / np.linalg.norm(total)), strict=True))
    return row
