"""Finding the headings of a map that is typed as a grid."""

import re
from collections import Counter
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.cohort.tma.entries import Ambiguous, is_id, is_note, line_number, patient_in

Cells = NDArray[Any]
"""A sheet's entries, as Python strings."""

_MOST_TITLES = 20
_LATEST_START, _HEADINGS_BELOW = 30, 100
"""Headings may go on from another map's, but numbers beyond these are patients."""


def find_headings(cells: Cells) -> tuple[int | None, int | None]:
    """The row that holds the columns' headings, and the column that holds the rows', if any."""
    rows, columns = _counting_rows(cells), _counting_rows(cells.T)
    if rows and columns:
        top, left = rows[0], columns[0]
        if line_number(corner := cells[top, left]) is None:
            return top, left  # Two counts that meet in a free corner are headings.
        if corner.isalpha():  # The letter heads one of the two, which then holds patients.
            return (None, left) if top in count_in(cells[:, left]) else (top, None)
    return (
        next((one for one in rows if _are_headings(cells, one, "row")), None),
        next((one for one in columns if _are_headings(cells.T, one, "column")), None),
    )


def count_in(entries: Cells) -> dict[int, int]:
    """The numbers of the entries that count up or down, as C, D, E and 9, 8, 7 do, by index."""
    kinds = [_kind(entry) for entry in entries]
    uses = Counter(filter(None, reversed(kinds)))
    kind = max(uses, key=lambda one: (uses[one], -len(one)), default=None)
    count = {at: line_number(entries[at]) or 0 for at, own in enumerate(kinds) if own == kind}
    if len(count) < 2:
        return {at: number for at, number in count.items() if patient_in(entries[at])}
    steps = [after - before for before, after in pairwise(count.values())]
    # A count may start again in each sector, and many labs leave out the letters I and O.
    usual = (1,) if "9" in str(kind) else (1, 2)
    regular = max(sum(sign * step in usual for step in steps) for sign in (1, -1))
    return count if 2 * regular > len(steps) else {}


def _kind(entry: str) -> str:
    """What the headings of one line share: "9" for 12, and "aaa a" for Row B. Else it is ""."""
    form = re.sub(r"[\d.]+", "9", re.sub(r"[a-z]", "a", entry.lower()))
    return "" if line_number(entry) is None else form


def _counting_rows(cells: Cells) -> list[int]:
    """The rows that number the columns, best first: the first below any titles, or the last."""
    rows = np.flatnonzero((cells != "").any(axis=1)).tolist()
    is_content = np.vectorize(lambda entry: bool(entry) and not is_note(entry), [bool])(cells)
    titles = [
        len(own) < 2 or any(map(is_note, own)) or (len(own) == 2 and not any(map(is_id, own)))
        for own in (set(cells[row]) - {""} for row in rows[:_MOST_TITLES])
    ]
    found = []
    first = titles.index(False) if False in titles else int(is_content[rows].any(axis=1).argmax())
    for row in rows[: first + 1] + rows[-1:]:
        used = np.flatnonzero(np.delete(is_content, row, axis=0).any(axis=0))
        headed = sorted(set(count := count_in(cells[row])).intersection(used))
        others = [at for at in used if at not in count and cells[row, at]]
        if not headed or 2 * len(headed) + 2 < len(used) or len(others) > len(headed) + 1:
            continue
        has_ids = any(is_id(cells[row, at]) for at in others if at > headed[0])
        if not has_ids and _could_head(cells, row):
            found.append((len(headed) == 1, row))
    return [row for _, row in sorted(set(found))]


def _are_headings(cells: Cells, row: int, line: str) -> bool:
    """Whether a count is unlike the patients' ids, which may also be consecutive numbers."""
    count = count_in(cells[row])
    kind, low, high = _kind(cells[row, min(count)]), min(count.values()), max(count.values())
    rest = np.ndenumerate(cells)
    columns = {
        one: at[1] for at, one in rest if at[0] != row and patient_in(one) and not is_note(one)
    }
    others = set(columns)
    alike = {one for one in others if _kind(one) == kind or (kind == "9" and _is_number(one))}
    if len(count) == 1 and not (alike and kind == "9" and low == 1):
        return not alike and (low == 1 or len(set(columns.values())) == 1)
    if kind != "9" or not alike:
        return 2 * len(alike) <= len(others)

    ids, is_last = np.array(list(map(float, alike))), row == len(cells) - 1
    is_apart = np.maximum(low - ids, ids - high).min() > len(count)
    is_unlike = 2 * len(alike) <= len(others) or (
        is_apart and np.median(ids) >= min(20 * high, _HEADINGS_BELOW)
    )
    if is_unlike and low <= 1 and len(count) > 1:
        return True
    # Headings never stand twice in a row, and seldom start late.
    is_late = low > _LATEST_START and not is_apart
    is_numbering = low > 0 and _is_numbering(cells)
    if is_late or is_numbering or 0 in np.diff(list(count.values())):
        return False
    raise Ambiguous(
        f"its {'last' if is_last else 'first'} {line} counts from {low}, and could be headings or "
        "patients. Give it headings on two sides: A, B, C for the rows and 1, 2, 3 for the columns."
    )


def _is_numbering(cells: Cells) -> bool:
    """Whether all the numbers count the cores, or their places, along the rows or the columns."""
    is_number = np.vectorize(lambda one: bool(patient_in(one)) and _is_number(one), [bool])(cells)
    used = np.ix_(is_number.any(axis=1), is_number.any(axis=0))
    for order in "CF":
        places = np.flatnonzero(is_number[used].ravel(order))
        steps = np.diff(cells[used].ravel(order)[places].astype(float))
        if ((steps == 1) | (steps == np.diff(places))).all():
            return True
    return False


def _could_head(cells: Cells, row: int) -> bool:
    """Whether a row's count is low enough for headings. Those below a map start at its start."""
    count = count_in(cells[row])
    is_below = row == len(cells) - 1 and _is_number(cells[row, min(count)])
    return max(count.values()) < _HEADINGS_BELOW and not (is_below and min(count.values()) > 1)


def _is_number(entry: str) -> bool:
    return bool(re.fullmatch(r"\d+(\.0)?", entry))
