"""A microarray's map as a table with a row for each core."""

import re

from wsi_pipeline.cohort.manifest import header_problems, read_records
from wsi_pipeline.cohort.spreadsheet import Sheet
from wsi_pipeline.cohort.tma.entries import Ambiguous, core_name, line_number, patient_in
from wsi_pipeline.core.remote import Place
from wsi_pipeline.regions.tma.array_map import MAX_POSITIONS, Position, core_key
from wsi_pipeline.slide.discover import slide_id_of

_NAMES = {
    "patient_id": r"(patient|case|unique|donor|subject)(id|no|number|code)?",
    "core": r"(tma)?(core|spot|position|pos)(id|name|label)?|name",
    "row": r"(tma|core|grid)?row(no|number|index)?",
    "column": r"(tma|core|grid)?col(umn)?(no|number|index)?",
    "missing": r"(is)?missing(core)?",
    "slide_id": r"slide(id)?|image",
}
"""What people and QuPath call the columns, without case and separators."""
_YES = ("true", "yes", "y", "1", "x")


def is_header(entries: list[str]) -> bool:
    names = set(_column_names(entries))
    return "core" in names or {"row", "column"} <= names or {"patient_id", "row"} <= names


def read_table(path: Place, sheet: Sheet, slide_id: str) -> list[Position]:
    """Read a map in the form of a table, which with a slide_id column holds many slides'."""
    names = _column_names(sheet.header.entries)
    if "patient_id" not in names:
        raise Ambiguous(
            "it has a row for each core, but no column 'patient_id'. Add or rename one."
        )
    if problems := header_problems([name for name in names if name != "core"]):
        raise Ambiguous(problems[0])
    records = read_records(path, sheet, names, keys=list(_NAMES))
    if "slide_id" in names:
        records = [
            (row, one)
            for row, one in records
            if slide_id_of(one["slide_id"]).casefold() == slide_id.casefold()
        ]
        if not records:
            raise Ambiguous(f"no row has the slide_id {slide_id!r}. Correct or remove that column.")

    listed = [_position(row.number, record) for row, record in records]
    for row, _ in records:
        if any(row.entries[len(names) :]):
            raise Ambiguous(f"row {row.number} has more entries than the header. Check its quotes.")
    return _with_empty_places(listed)


def _column_names(entries: list[str]) -> list[str]:
    """Our names for a table's columns. Where two could be the same, the exact name wins."""
    names = [" ".join(entry.split()) for entry in entries]
    folded = [re.sub(r"[\s_.#-]+", "", name).casefold() for name in names]
    for ours, pattern in _NAMES.items():
        exact = [at for at, name in enumerate(folded) if name == ours.replace("_", "")]
        near = [at for at, name in enumerate(folded) if re.fullmatch(pattern, name)]
        if len(chosen := exact or near) == 1:
            names[chosen[0]] = ours
    return names


def _position(number: int, record: dict[str, str]) -> Position:
    row, column, name = record.get("row", ""), record.get("column", ""), record.get("core", "")
    if not (row and column):
        parts = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?i)^r(\d+)\W*c(\d+)$", r"\1-\2", name))
        # As in QuPath and on a well plate, a letter names the row.
        row, column = sorted(parts, key=str.isdigit) if len(parts) == 2 else ("", "")
    lines = [line_number(one) for one in (row, column)]
    if lines[0] is None or lines[1] is None:
        raise Ambiguous(
            f"row {number} does not say where its core lies. Give 'row' and 'column', or a 'core' "
            "such as B7, and remove any notes and totals."
        )
    patient = patient_in(record["patient_id"])
    return Position(
        core=name or core_name(row, column),
        row=lines[0],
        column=lines[1],
        patient_id=patient,
        is_empty=not patient,
        is_missing=record.get("missing", "").lower() in _YES,
        metadata={key: value for key, value in record.items() if key and key not in _NAMES},
    )


def _with_empty_places(listed: list[Position]) -> list[Position]:
    """A table often leaves out the positions that have no core."""
    by_place: dict[tuple[int, int], Position] = {}
    for one in listed:
        if by_place.setdefault((one.row, one.column), one) != one:
            raise Ambiguous(
                f"two rows give the position of {one.core}. Number the rows and columns through "
                "all sectors, and give one array's map, or a 'slide_id' column."
            )
    rows, columns = (sorted({place[axis] for place in by_place}) for axis in (0, 1))
    if len(rows) * len(columns) > MAX_POSITIONS:
        raise Ambiguous(f"it spans over {MAX_POSITIONS:,} positions. Give one array's map.")
    is_lettered = any(core_key(one.core)[0].isalpha() for one in listed)
    for row in rows:
        for column in columns:
            name = core_name(
                chr(64 + row) if is_lettered and 0 < row < 27 else str(row), str(column)
            )
            by_place.setdefault(
                (row, column), Position(core=name, row=row, column=column, is_empty=True)
            )
    return [by_place[place] for place in sorted(by_place)]
