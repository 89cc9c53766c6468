"""A microarray's map that is typed as the array lies: a patient's id in each place.

The headings are found first. A line that has one is part of the array whatever it holds, and only
the other lines can be titles or notes. What goes for rows goes for columns too.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from openpyxl.utils import get_column_letter

from wsi_pipeline.cohort.spreadsheet import Row
from wsi_pipeline.cohort.tma.entries import (
    Ambiguous,
    core_name,
    has_note_word,
    is_control,
    is_id,
    is_note,
    line_number,
    patient_in,
)
from wsi_pipeline.cohort.tma.headings import Cells, count_in, find_headings
from wsi_pipeline.regions.tma.array_map import MAX_POSITIONS, Position, core_key


def read_grid(rows: Sequence[Row]) -> list[Position]:
    """Blank lines between sectors keep their room, but have no positions and take no names."""
    cells = _cells(rows)
    top, left = find_headings(cells)
    # R writes no entry for the corner, so its headings stand one place too far to the left.
    if top is not None and left == 0 and 0 in count_in(cells[top]) and cells[top, 0] != "0":
        cells[top] = np.roll(cells[top], int(not cells[top, -1]))
    above = None if top is None else cells[top].copy()
    beside = None if left is None else cells[:, left].copy()

    body = cells.copy()
    body[_frame(cells, top, beside)] = ""
    body[:, _frame(cells.T, left, above)] = ""
    body[_are_notes(body, beside, "row")] = ""
    body[:, _are_notes(body.T, above, "column")] = ""
    patients = np.vectorize(patient_in, [object])(body)

    used = [np.flatnonzero((patients != "").any(axis=axis)) for axis in (1, 0)]
    column_names = _names(above, used[1], letters=False)
    has_letters = beside is None and all(name.isalpha() for name in column_names)
    row_names = _names(beside, used[0], letters=not has_letters)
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


def _cells(rows: Sequence[Row]) -> Cells:
    """A sheet's cells without the margin, and with one blank row for each run of them."""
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


def _closed_up(lines: NDArray[np.intp]) -> list[int]:
    """Lines numbered from 0. If there is a gap after every one, none means anything."""
    steps = np.diff(lines).clip(max=2)
    return [0, *np.cumsum(steps // steps.min(initial=2)).tolist()][: len(lines)]


def _frame(cells: Cells, top: int | None, beside: Cells | None) -> NDArray[np.bool_]:
    """Which rows are the headings, a repeat of them, or a title above them."""
    if top is None:
        return np.zeros(len(cells), bool)
    counted = list(count_in(cells[top]))
    is_frame = (cells == cells[top])[:, counted].all(axis=1)
    if beside is not None:  # Patients 1, 2 and 3 may be in row A.
        is_frame[list(count_in(beside))] = False
    is_frame[:top] |= (cells[top + 1 :, counted] != "").any()
    is_frame[top] = True
    return is_frame


def _are_notes(body: Cells, headings: Cells | None, line: str) -> list[bool]:
    """Which rows hold no cores, but a title, a note, a total or the headings of a sector."""
    words = set(body.flat) - {""}
    has_wordy_ids = sum(map(is_note, words)) > len(words) / 2
    highest = 0 if headings is None else max(count_in(headings).values(), default=0)

    def is_aside(row: Cells, heading: str) -> bool:
        entries = [entry for entry in dict.fromkeys(row) if entry]
        number, has_ids = line_number(heading), any(map(is_id, entries))
        if is_control(heading) or (number is not None and number <= highest + len(body)):
            return False
        if heading and has_ids and not is_note(heading) and entries != [heading]:
            raise Ambiguous(
                f"its {line} headed {heading!r} could hold cores or notes. "
                f"Head it like the other {line}s if it holds cores, or else remove it."
            )
        if heading or (highest and len(count_in(row)) == len(entries) > 1):
            return True
        is_labelled = 0 < len(entries) <= 2 and has_note_word(entries[0])
        return not has_wordy_ids and (is_labelled or (not has_ids and any(map(is_note, entries))))

    return list(map(is_aside, body, [""] * len(body) if headings is None else headings))


def _names(headings: Cells | None, lines: NDArray[np.intp], *, letters: bool) -> list[str]:
    """The headings, unless they repeat or one is lacking."""
    own = [] if headings is None else list(headings[lines])
    if len(set(map(core_key, own)) - {()}) == len(lines):
        return own
    return [get_column_letter(n) if letters else str(n) for n in range(1, len(lines) + 1)]
