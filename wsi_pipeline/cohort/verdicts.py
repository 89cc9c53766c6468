"""review.csv: which slides and cores a reviewer has accepted or rejected, and why."""

import re
from typing import NamedTuple

from wsi_pipeline.cohort.spreadsheet import format_csv, read_sheet
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.locks import locked
from wsi_pipeline.core.remote import locate
from wsi_pipeline.regions.tma.array_map import core_key
from wsi_pipeline.store import layout

ACCEPTED, REJECTED = "accepted", "rejected"

_COLUMNS = {"slideid": "slide_id", "qcstatus": "qc_status", "qcreason": "qc_reason", "core": "core"}
_STATUSES = {"": "", "accept": ACCEPTED, ACCEPTED: ACCEPTED, "reject": REJECTED, REJECTED: REJECTED}

Entries = dict[str, str]


class Verdict(NamedTuple):
    qc_status: str
    qc_reason: str


Subject = tuple[str, ...]
"""A slide, or one of its cores."""


def subject(slide_id: str, core: str = "") -> Subject:
    """No two slides' ids differ only in case."""
    return slide_id.casefold(), *core_key(core)


def read_verdicts(results: Folder) -> dict[Subject, Verdict]:
    file, verdicts = results / layout.VERDICTS, dict[Subject, Verdict]()
    for row in _read_rows(file):
        name = f"{row.get('slide_id', '')} {row.get('core', '')}".strip()
        typed = row.get("qc_status", "")
        if (status := _STATUSES.get(typed.casefold())) is None:
            raise UsageError(
                f"{file}: the qc_status of {name!r} is {typed!r}. "
                f"Write {ACCEPTED} or {REJECTED}, or leave it empty."
            )
        verdict = Verdict(status, row.get("qc_reason", ""))
        if status and verdicts.setdefault(_subject_of(row), verdict).qc_status != status:
            raise UsageError(f"{file}: {name!r} is both accepted and rejected. Remove one row.")
    return verdicts


def set_verdict(results: Folder, slide_id: str, verdict: Verdict, core: str = "") -> None:
    """An empty status takes a verdict back. Other rows and columns stay."""
    file = results / layout.VERDICTS
    with locked(results / ".review.lock"):
        rows = _read_rows(file)
        own = [row for row in rows if _subject_of(row) == subject(slide_id, core)]
        if not own:
            rows += (own := [{"slide_id": slide_id} | ({"core": core} if core else {})])
        for row in own:
            row.update(verdict._asdict())
        columns = ["slide_id", *Verdict._fields, *(name for row in rows for name in row)]
        file.write_bytes(format_csv(list(dict.fromkeys(columns)), rows))


def _subject_of(row: Entries) -> Subject:
    return subject(row.get("slide_id", ""), row.get("core", ""))


def _column(typed: str) -> str:
    return _COLUMNS.get(re.sub(r"[\s_.-]", "", typed).casefold(), typed)


def _read_rows(file: Folder) -> list[Entries]:
    if not file.exists() or not file.size():
        return []
    sheet = read_sheet(
        locate(file.url), is_header=lambda row: {"slide_id", "qc_status"} <= {*map(_column, row)}
    )
    if sheet is None:
        raise UsageError(f"{file}: it has no columns slide_id and qc_status. Add that header.")
    names = list(map(_column, sheet.header.entries))
    return [dict(zip(names, row.entries, strict=False)) for row in sheet.rows]
