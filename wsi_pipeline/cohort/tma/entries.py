"""What an entry of a microarray's map is: a patient, a heading, a note or nothing."""

import re

from openpyxl.utils import column_index_from_string

_NO_PATIENT = re.compile(
    r"0{0,2}|x+|n[ad]|nan|none|null|nil|empty|blank|gap|spacer?|void|unused|missing|lost|absent"
    r"|(no|not|empty|blank|missing)(core|tissue|sample|patient|case|spot|used|available|applicable)"
)
"""Entries that name no patient, without case, spaces and punctuation."""
_HEADING = re.compile(r"(?:(?:row|col|column)[\s._-]*|[rc](?=\d))?([a-z]{1,2}|\d{1,3})(?:\.0)?")
_NOTE_WORD = re.compile(
    r"(?i)\b(tma|map|block|array|layout|sector|total|date|note|comment|remark)s?\b|:$"
)
_CONTROL = re.compile(
    r"(?i)\b(control|ctrl|marker|orientation|tonsil|liver|kidney|placenta|spleen|appendix)s?\b"
)


class Ambiguous(Exception):
    """The cause and the next step, without the file's name."""


def patient_in(entry: str) -> str:
    """The entry, or "" if it is a way to say that there is no core, such as 0, -- or n.a."""
    return "" if _NO_PATIENT.fullmatch(re.sub(r"[\W_]", "", entry.lower())) else entry


def line_number(heading: str) -> int | None:
    """3 for the headings C, 3 and "Row 3"."""
    if not (match := _HEADING.fullmatch(heading.lower())):
        return None
    return int(match[1]) if match[1].isdigit() else column_index_from_string(match[1].upper())


def core_name(row: str, column: str) -> str:
    """A core's name from its two headings. A letter comes first, whichever it names."""
    row, column = (re.sub(r"(?i)^(row|col(umn)?)[\s._-]*|\.0$", "", one) for one in (row, column))
    if row.isdigit() and column.isalpha():
        return column + row
    return row + column if row.isalpha() and column.isdigit() else f"{row}-{column}"


def has_note_word(entry: str) -> bool:
    """Whether an entry has a word that titles and the headings of notes have."""
    return bool(_NOTE_WORD.search(entry))


def is_control(entry: str) -> bool:
    """Whether an entry names a core of control tissue, or a line of them."""
    return bool(_CONTROL.search(entry)) and len(entry.split()) <= 4 and not has_note_word(entry)


def is_note(entry: str) -> bool:
    """Whether an entry reads like words, and not like a core's name."""
    is_wordy = len(entry.split()) > 2 or ":" in entry
    return has_note_word(entry) or (is_wordy and not is_control(entry))


def is_id(entry: str) -> bool:
    """Whether an entry looks like a patient's id."""
    return any(map(str.isdigit, patient_in(entry))) and not is_note(entry)
