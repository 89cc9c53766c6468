"""review.csv as the user keeps it. An edit leaves its titles, columns and separator as they are."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from wsi_pipeline.cohort.spreadsheet import Row, Sheet, escaped, heading_key, parse_delimited
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.regions.tma.array_map import core_key

ACCEPTED, REJECTED = "accepted", "rejected"

_OURS = {"slideid": "slide_id", "qcstatus": "qc_status", "qcreason": "qc_reason", "core": "core"}
_STATUSES = {"": "", "accept": ACCEPTED, ACCEPTED: ACCEPTED, "reject": REJECTED, REJECTED: REJECTED}
_CORE_NAMES = re.compile(
    r"(tma|core|grid|array)?(core|position|pos|spot)(id|name|no|number|label|#)?"
)
_HINTS_AT_CORES = re.compile(r"(tma|core)?(row|col|column)|(patient|case)(id)?")

Cells = list[str]
Subject = tuple[str, ...]
"""A slide, or one of its cores."""


class Verdict(NamedTuple):
    qc_status: str
    qc_reason: str


def subject(slide_id: str, core: str = "") -> Subject:
    """The key of a slide or a core, however it is typed. No two slides' ids differ only in case."""
    return slide_id.casefold(), *core_key(core)


def _is_header(cells: Cells) -> bool:
    return {"slideid", "qcstatus"} <= set(map(heading_key, cells))


class ReviewSheet:
    """The rows of review.csv.

    Args:
        content: The file's bytes, or None if there is no file.
        file: Its place, for messages.
        cores_of: Gives the names of a slide's cores, by its id; none unless it is a microarray.
    """

    def __init__(
        self, content: bytes | None, file: Folder, cores_of: Callable[[str], Collection[str]]
    ) -> None:
        self._file, self._cores_of, self.is_changed = file, cache(cores_of), False
        sheet: Sheet | None = Sheet(Row(1, ["slide_id", *Verdict._fields]), [], ",")
        if content and (sheet := parse_delimited(Path(file.url), content, _is_header)) is None:
            raise UsageError(f"{file}: it has no columns slide_id and qc_status. Add that header.")
        assert sheet is not None
        self._title, self._delimiter = sheet.title, sheet.delimiter or ","
        # Excel takes a file without this mark for Windows-1252.
        self._has_mark = content is not None and (
            content.startswith(codecs.BOM_UTF8)
            or content.decode(errors="ignore").encode() != content
        )
        self._header, self.rows = sheet.header.entries, [row.entries for row in sheet.rows]
        self._keys = list(map(heading_key, self._header))
        for cells in self.rows:
            cells += [""] * (len(self._header) - len(cells))

    def slide_of(self, cells: Cells) -> str:
        return cells[self._keys.index("slideid")]

    def core_of(self, cells: Cells) -> str:
        at = self._core_column(cells)
        return "" if at is None else cells[at]

    def verdicts(self) -> dict[Subject, Verdict]:
        """The sheet's verdicts, by slide or core. Raises UsageError if any is unclear."""
        verdicts: dict[Subject, Verdict] = {}
        for cells in self.rows:
            own = dict(zip(self._keys, cells, strict=False))
            name = f"{self.slide_of(cells)} {self.core_of(cells)}".strip()
            if (status := _STATUSES.get(own["qcstatus"].casefold())) is None:
                raise UsageError(
                    f"{self._file}: the qc_status of {name!r} is {own['qcstatus']!r}. "
                    f"Write {ACCEPTED} or {REJECTED}, or leave it empty."
                )
            if not status:
                continue
            if heading := next(self._unclear_columns(cells), None):
                raise UsageError(
                    f"{self._file}: the verdict on {name!r} may be meant for one core, by its "
                    f"column {heading!r}. Add a column 'core', left empty for a whole array."
                )
            verdict = Verdict(status, own.get("qcreason", ""))
            if verdicts.setdefault(self._subject_of(cells), verdict).qc_status != status:
                raise UsageError(
                    f"{self._file}: {name!r} is both accepted and rejected. Remove one row."
                )
        return verdicts

    def set(self, slide_id: str, core: str, verdict: Verdict) -> None:
        """Write a verdict in the rows of its slide or core, or in a new one."""
        own = [cells for cells in self.rows if self._subject_of(cells) == subject(slide_id, core)]
        values = {"qcstatus": verdict.qc_status, "qcreason": verdict.qc_reason}
        if not own:
            self.rows += (own := [[""] * len(self._header)])
            column = next((self._keys[at] for at in self._core_columns()), "core")
            values |= {"slideid": slide_id} | ({column: core} if core else {})
        for key, value in values.items():
            at = self._column(key)
            for cells in own:
                cells[at] = value
        self.is_changed = True

    def rename_core(self, cells: Cells, core: str) -> None:
        at = self._core_column(cells)
        assert at is not None
        self.is_changed |= cells[at] != core
        cells[at] = core

    def pass_on(self, heirs: Mapping[str, Sequence[str]], leaving: Collection[str]) -> None:
        """Give the rows of some ids to others, unless those have their own, and drop some ids."""
        heirs = {name.casefold(): ids for name, ids in heirs.items()}
        gone, at, rows = {name.casefold() for name in leaving}, self._keys.index("slideid"), []
        taken = {self._subject_of(one) for one in self.rows if one[at].casefold() not in gone}
        for cells in self.rows:
            rows += [cells] * (cells[at].casefold() not in gone)
            for heir in heirs.get(cells[at].casefold(), ()):
                if subject(heir, self.core_of(cells)) not in taken:
                    rows.append([*cells[:at], heir, *cells[at + 1 :]])
        self.is_changed |= rows != self.rows
        self.rows = rows

    def to_bytes(self) -> bytes:
        text = io.StringIO()
        rows = (map(escaped, cells) for cells in (self._header, *self.rows))
        csv.writer(text, delimiter=self._delimiter).writerows(rows)
        return (self._title + text.getvalue()).encode("utf-8-sig" if self._has_mark else "utf-8")

    def _subject_of(self, cells: Cells) -> Subject:
        return subject(self.slide_of(cells), self.core_of(cells))

    def _column(self, key: str) -> int:
        """Where a column is. One that the sheet lacks is put after the verdict's."""
        if key not in self._keys:
            at = 1 + max(at for at, one in enumerate(self._keys) if one in ("qcstatus", "qcreason"))
            self._keys.insert(at, key)
            self._header.insert(at, _OURS[key])
            for cells in self.rows:
                cells.insert(at, "")
        return self._keys.index(key)

    def _core_columns(self) -> list[int]:
        columns = [at for at, key in enumerate(self._keys) if _CORE_NAMES.fullmatch(key)]
        return sorted(columns, key=lambda at: self._keys[at] != "core")

    def _core_column(self, cells: Cells) -> int | None:
        """A heading such as "position" means a core only on a microarray."""
        for at in self._core_columns():
            if cells[at] and (self._keys[at] == "core" or self._cores_of(self.slide_of(cells))):
                return at
        return None

    def _unclear_columns(self, cells: Cells) -> Iterator[str]:
        """The headings of the cells that seem to name a core, in a sheet with no column for it."""
        for key, heading, cell in zip(self._keys, self._header, cells, strict=False):
            if cell and key not in _OURS and not self._core_columns():
                cores = {core_key(core) for core in self._cores_of(self.slide_of(cells))}
                if cores and (core_key(cell) in cores or _HINTS_AT_CORES.fullmatch(key)):
                    yield heading or "without a name"
