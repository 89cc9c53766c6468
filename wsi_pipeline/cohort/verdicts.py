"""review.csv: which slides a reviewer has accepted or rejected, and why. People may type it."""

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from wsi_pipeline.cohort.spreadsheet import format_csv, read_sheet
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.locks import locked
from wsi_pipeline.store import layout

ACCEPTED, REJECTED = "accepted", "rejected"

_COLUMNS = {"slideid": "slide_id", "qcstatus": "qc_status", "qcreason": "qc_reason", "core": "core"}
_STATUSES = {"": "", "accept": ACCEPTED, ACCEPTED: ACCEPTED, "reject": REJECTED, REJECTED: REJECTED}

Entries = dict[str, str]


class Verdict(NamedTuple):
    qc_status: str
    qc_reason: str


def read_verdicts(results: Folder) -> dict[str, Verdict]:
    """By slide id in lower case, since no two ids differ only in case."""
    file, verdicts = results / layout.VERDICTS, dict[str, Verdict]()
    for row in filter(_is_of_a_slide, _read_rows(file)):
        name, typed = row.get("slide_id", ""), row.get("qc_status", "")
        if (status := _STATUSES.get(typed.casefold())) is None:
            raise UsageError(
                f"{file}: the qc_status of {name!r} is {typed!r}. "
                f"Write {ACCEPTED} or {REJECTED}, or leave it empty."
            )
        verdict = Verdict(status, row.get("qc_reason", ""))
        if status and verdicts.setdefault(name.casefold(), verdict).qc_status != status:
            raise UsageError(f"{file}: {name!r} is both accepted and rejected. Remove one row.")
    return verdicts


def set_verdict(results: Folder, slide_id: str, verdict: Verdict) -> None:
    """An empty status takes a verdict back. Other rows and columns stay."""
    file = results / layout.VERDICTS
    with locked(results / ".review.lock"):
        rows = _read_rows(file)
        own = [
            row
            for row in filter(_is_of_a_slide, rows)
            if row.get("slide_id", "").casefold() == slide_id.casefold()
        ]
        if not own:
            rows += (own := [{"slide_id": slide_id}])
        for row in own:
            row.update(verdict._asdict())
        columns = ["slide_id", *Verdict._fields, *(name for row in rows for name in row)]
        file.write_bytes(format_csv(list(dict.fromkeys(columns)), rows))


def _is_of_a_slide(row: Entries) -> bool:
    return not row.get("core")


def _column(typed: str) -> str:
    return _COLUMNS.get(re.sub(r"[\s_.-]", "", typed).casefold(), typed)


def _read_rows(file: Folder) -> list[Entries]:
    if not file.exists() or not file.size():
        return []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(file.path if file.is_local else Path(scratch, file.name))
        if not file.is_local:
            path.write_bytes(file.read_bytes())
        sheet = read_sheet(
            path, is_header=lambda row: {"slide_id", "qc_status"} <= {*map(_column, row)}
        )
    if sheet is None:
        raise UsageError(f"{file}: it has no columns slide_id and qc_status. Add that header.")
    names = list(map(_column, sheet.header.entries))
    return [dict(zip(names, row.entries, strict=False)) for row in sheet.rows]
