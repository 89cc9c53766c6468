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


def find_headings(cells: Cells) -> tuple[int | None, int | None]:
    """The row that holds the columns' headings, and the column that holds the rows', if any."""
    top, left = _counting_row(cells), _counting_row(cells.T)
    if top is not None and left is not None:
        if not line_number(corner := cells[top, left]):
            return top, left  # Two counts that meet in a free corner are headings.
        if corner.isalpha():  # The letter heads one of the two, which then holds patients.
            return (None, left) if top in count_in(cells[:, left]) else (top, None)
    return (
        top if top is not None and _are_headings(cells, top, "row") else None,
        left if left is not None and _are_headings(cells.T, left, "column") else None,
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


def _counting_row(cells: Cells) -> int | None:
    """The first row below any titles, or else the last row, if it counts the columns."""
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
        if not any(is_id(cells[row, at]) for at in others if at > headed[0]):
            found.append((len(headed) > 1, row))
    return max(found, key=lambda one: one[0])[1] if found else None


def _are_headings(cells: Cells, row: int, line: str) -> bool:
    """Whether a count is unlike the patients' ids, which may also be consecutive numbers."""
    count = count_in(cells[row])
    kind, low, high = _kind(cells[row, min(count)]), min(count.values()), max(count.values())
    rest = np.ndenumerate(cells)
    columns = {
        one: at[1] for at, one in rest if at[0] != row and patient_in(one) and not is_note(one)
    }
    others = set(columns)
    alike = {one for one in others if _kind(one) == kind or (kind == "9" and one.isdigit())}
    if len(count) == 1:
        return not alike and (low == 1 or len(set(columns.values())) == 1)
    if high >= 100 or 2 * len(alike) <= len(others):
        return high < 100
    if kind != "9" or row == len(cells) - 1:
        return False
    distance = min(max(low - number, number - high) for number in map(float, alike))
    if distance <= 0 if low <= 1 else distance > len(count):
        raise Ambiguous(
            f"its first {line} counts from {low}, and could be headings or patients. "
            "Give the map headings of both its rows and its columns."
        )
    return distance > len(count)
