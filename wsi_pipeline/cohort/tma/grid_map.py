"""A microarray's map that is typed as the array lies: a patient's id in each place."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from openpyxl.utils import column_index_from_string, get_column_letter

from wsi_pipeline.cohort.manifest import NOT_AVAILABLE
from wsi_pipeline.cohort.spreadsheet import Row
from wsi_pipeline.regions.tma.array_map import MAX_POSITIONS, Position, core_key

Cells = NDArray[Any]
"""A sheet's entries, as Python strings."""

_EMPTY = NOT_AVAILABLE | {"empty", "blank", "gap", "x"}
_HEADING = re.compile(r"(?:(?:row|col|column)[\s._-]*|[rc](?=\d))?([a-z]{1,2}|\d{1,3})(?:\.0)?")
_NOTE = re.compile(r"\S+\s+\S+\s|:|\b(tma|map|block|array|layout|sector|total|date)", re.IGNORECASE)


class Ambiguous(Exception):
    """The cause and the next step, without the file's name."""


def patient_in(entry: str) -> str:
    return "" if entry.lower() in _EMPTY else entry


def line_number(heading: str) -> int | None:
    """3 for the headings C, 3 and "Row 3"."""
    if not (match := _HEADING.fullmatch(heading.lower())):
        return None
    return int(match[1]) if match[1].isdigit() else column_index_from_string(match[1].upper())


def core_name(row: str, column: str) -> str:
    """A letter comes first, whichever it names."""
    row, column = (re.sub(r"(?i)^(row|col(umn)?)[\s._-]*|\.0$", "", one) for one in (row, column))
    if row.isdigit() and column.isalpha():
        return column + row
    return row + column if row.isalpha() and column.isdigit() else f"{row}-{column}"


def read_grid(rows: Sequence[Row]) -> list[Position]:
    """Blank lines between sectors keep their room, but have no positions and take no names."""
    cells = _without_footer(_cells(_without_notes(rows)))
    has_top, has_left = _find_headings(cells)
    if has_top and has_left and line_number(cells[0, 0]) == 1 and not cells[0, -1]:
        cells[0] = np.roll(cells[0], 1)  # R writes no entry for the corner.
    top, left = cells[0].copy(), cells[:, 0].copy()
    # Headings may come again before each sector, and on the far side.
    body = cells[int(has_top) :, int(has_left) :]
    body[(body == top[int(has_left) :]).all(axis=1) & has_top] = ""
    body[:, (left[int(has_top) :] == body.T).all(axis=1) & has_left] = ""
    patients = np.vectorize(patient_in, [object])(body)

    used = [np.flatnonzero((patients != "").any(axis=axis)) for axis in (1, 0)]
    row_names = _names(left[int(has_top) :] if has_left else None, used[0], letters=True)
    is_lettered = all(name.isalpha() for name in row_names)
    column_names = _names(top[int(has_left) :] if has_top else None, used[1], letters=False)
    if not has_left and is_lettered and all(name.isalpha() for name in column_names):
        row_names = _names(None, used[0], letters=False)
    places = [_closed_up(lines) for lines in used]
    return [
        Position(
            core=core_name(row_name, column_name),
            row=row,
            column=column,
            patient_id=patients[line, entry],
            is_empty=not patients[line, entry],
        )
        for row, line, row_name in zip(places[0], used[0], row_names, strict=True)
        for column, entry, column_name in zip(places[1], used[1], column_names, strict=True)
    ]


def _without_notes(rows: Sequence[Row]) -> Sequence[Row]:
    """A title or a footnote is one entry that reads like words, and not like an id."""
    patients = {entry for row in rows for entry in row.entries}
    are_wordy = sum(bool(_NOTE.search(entry)) for entry in patients) > len(patients) / 2

    def is_note(row: Row) -> bool:
        entries = set(row.entries) - {""}
        return len(entries) <= 2 and not are_wordy and any(map(_NOTE.search, entries))

    kept = [row for row in rows if not is_note(row)]
    for index, row in enumerate(kept[:3]):  # Whatever stands above the headings is a title.
        if all(len(set(above.entries) - {""}) == 1 for above in kept[:index]) and (
            _is_run(row.entries[1:]) and len(set(row.entries)) > 3
        ):
            return kept[index:]
    return kept


def _cells(rows: Sequence[Row]) -> Cells:
    """Without the margin, and with one blank row for each run of them."""
    lines = _closed_up(np.array([row.number for row in rows], int))
    used = sorted({at for row in rows for at, entry in enumerate(row.entries) if entry})
    if not used or len(rows) * len(used) > 2 * MAX_POSITIONS:
        raise Ambiguous(f"it must have 1 to {MAX_POSITIONS:,} positions. Give one array's map.")
    columns = dict(zip(used, _closed_up(np.array(used)), strict=True))
    cells = np.full((lines[-1] + 1, max(columns.values()) + 1), "", object)
    for line, row in zip(lines, rows, strict=True):
        for at, entry in enumerate(row.entries):
            if entry:
                cells[line, columns[at]] = entry
    return cells


def _without_footer(cells: Cells) -> Cells:
    """Initials or a date under the row headings would hide that those are headings."""
    last = np.flatnonzero((cells[:, 1:] != "").any(axis=1)).max(initial=0)
    return cells[: last + 1] if _has_both_headings(cells[: last + 1]) else cells


def _closed_up(lines: NDArray[np.intp]) -> list[int]:
    """Lines numbered from 0. If there is a gap after every one, none means anything."""
    steps = np.diff(lines).clip(max=2)
    return [0, *np.cumsum(steps // steps.min(initial=2)).tolist()][: len(lines)]


def _is_run(entries: Sequence[str] | Cells) -> bool:
    """Whether they count up from 1 or A, or down to it, perhaps once for each sector."""
    numbers = [line_number(entry) for entry in entries if patient_in(entry)]
    known = [number for number in numbers if number is not None]
    if len(known) < 2 or len(known) < len(numbers):
        return False
    is_lettered = not any(character.isdigit() for character in "".join(entries))
    for order in (known, known[::-1]):
        steps = zip(order, np.diff(order).tolist(), order[1:], strict=False)
        # Many labs leave out the letters I and O.
        goes_on = (
            step == 1 or then == order[0] or (is_lettered and step == 2) for _, step, then in steps
        )
        if order[0] <= 1 and order[1] > order[0] and all(goes_on):
            return True
    return False


def _has_both_headings(cells: Cells) -> bool:
    return _is_run(cells[1:, 0]) and (_is_run(cells[0, 1:]) or _is_run(cells[0]))


def _find_headings(cells: Cells) -> tuple[bool, bool]:
    """Whether the first row holds headings, and whether the first column does."""
    if _has_both_headings(cells):
        return True, True
    return _are_headings(cells, "row"), _are_headings(cells.T, "column")


def _are_headings(cells: Cells, line: str) -> bool:
    first, others = set(cells[0]) - {""}, set(cells[1:].flat) - {""}
    if not others or not _is_run(cells[0]):
        return False
    numbers = {int(entry) for entry in others if entry.isdigit()}
    if not all(map(str.isdigit, first)) or 2 * len(numbers) <= len(others):
        # C1, C2 and so on may be patients, if the others are named like them.
        return 2 * sum(map(bool, map(line_number, others))) <= len(others) or bool(numbers)
    if first & others:
        raise Ambiguous(
            f"its first {line} counts from 1, and could be headings or patients. "
            "Give the map headings of both its rows and its columns."
        )
    return min(numbers) > max(map(int, first)) + len(first)


def _names(headings: Cells | None, lines: NDArray[np.intp], *, letters: bool) -> list[str]:
    """The headings, unless they repeat or one is lacking."""
    own = [] if headings is None else list(headings[lines])
    if len(set(map(core_key, own)) - {()}) == len(lines):
        return own
    return [get_column_letter(n) if letters else str(n) for n in range(1, len(lines) + 1)]
