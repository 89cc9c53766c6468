"""Tables as spreadsheets save and open them: CSV, TSV and xlsx in, safe CSV out."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from statistics import median_high
from typing import Any, NamedTuple, TypeVar

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.remote import Place

MAX_BYTES = 50_000_000
"""The largest table that is read; for a workbook, once unpacked."""
MAX_ENTRIES = 2_000_000
_GRID_ROWS = 100

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""The encodings in which Excel saves text."""
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)

# What a spreadsheet would run. Apostrophes are included so that escaping can be undone.
_FORMULA = re.compile(r"'*\s*[-+=@]")
_ID_FORMAT = re.compile(r'((?:"[\w -]*"|\\[\w -]|-)*)(0+)')
"""A number format that pads with zeros, perhaps after some letters."""
_GRADE = re.compile(r"[-+/]+")


Entry = TypeVar("Entry")


class Row(NamedTuple):
    number: int
    """The line of a text file, or the row of a sheet, from 1."""
    entries: list[str]


class Sheet(NamedTuple):
    """A header and the rows below it, as stripped text, without the empty ones."""

    header: Row
    rows: list[Row]
    delimiter: str | None = None
    title: str = ""
    """The lines of a text file above the header."""


def read_sheet(path: Place, *, is_header: Callable[[list[str]], bool] = any) -> Sheet | None:
    """Read a table from the first row that ``is_header`` accepts; None if there is no such row."""
    try:
        _check_size(path, path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Check the path and its rights.") from error
    read = _read_workbook if path.suffix.lower() in WORKBOOK_SUFFIXES else parse_delimited
    return read(path, content, is_header)


def heading_key(heading: str) -> str:
    """A column's heading without its case and separators."""
    return re.sub(r"[\s_.-]", "", heading).casefold()


def format_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> bytes:
    """A UTF-8 CSV file in which no text can run as a formula. None and absent entries are empty.

    Text that starts like a formula gets a leading apostrophe, which `read_sheet` takes off.

    Args:
        columns: The header.
        rows: The entries of each row, by column.
    """
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(map(escaped, columns))
    writer.writerows([escaped(row.get(name)) for name in columns] for row in rows)
    return file.getvalue().encode(errors="backslashreplace")


def escaped(value: Entry) -> Entry | str:
    """An entry, with an apostrophe in front if a spreadsheet would run it as a formula."""
    if isinstance(value, str) and _FORMULA.match(value):
        return value if NUMBER.fullmatch(value) or _GRADE.fullmatch(value) else f"'{value}"
    return value


def _unescaped(text: str) -> str:
    text = text.strip()
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _check_size(path: Place, size: int) -> None:
    if size > MAX_BYTES:
        raise UsageError(
            f"{path}: the table is over the limit of {MAX_BYTES // 10**6} MB. "
            "Keep only the slides and the columns that the study needs."
        )


def _from_header(rows: Iterable[Row], is_header: Callable[[list[str]], bool]) -> Iterator[Row]:
    found = False
    for number, typed in rows:
        entries = [_unescaped(entry) for entry in typed]
        found = found or is_header(entries)
        if found and any(entries):
            yield Row(number, entries)


def parse_delimited(
    path: Place, content: bytes, is_header: Callable[[list[str]], bool]
) -> Sheet | None:
    """`read_sheet`, for the content of a CSV or TSV file."""
    from charset_normalizer import from_bytes

    decoded = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1).best()
    if decoded is None:
        raise UsageError(f'{path}: the file is not text. Save it as "CSV UTF-8" or as .xlsx.')
    text = str(decoded)

    def rows(delimiter: str, *, strict: bool) -> Iterator[Row]:
        lines = io.StringIO(text, newline=None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        start = 1
        try:
            for entries in reader:
                yield Row(start, entries)
                start = reader.line_num + 1
        except csv.Error as error:
            raise UsageError(
                f"{path}, line {start}: cannot be read as CSV ({error}). Check its quotation marks."
            ) from error

    # The delimiter is the one that splits the header, or else a grid's rows, into most columns.
    widths = {}
    for delimiter in ",;\t|" if path.suffix.lower() == ".csv" else "\t,;|":
        found = _from_header(rows(delimiter, strict=False), is_header)
        if first := list(islice(found, _GRID_ROWS if is_header is any else 1)):
            widths[delimiter] = median_high(len(row.entries) for row in first)
    if not widths:
        return None
    delimiter = max(widths, key=widths.__getitem__)
    header, *body = _from_header(rows(delimiter, strict=True), is_header)
    title = "".join(islice(io.StringIO(text, newline=""), header.number - 1))
    return Sheet(header, body, delimiter, title)


def _read_workbook(
    path: Place, content: bytes, is_header: Callable[[list[str]], bool]
) -> Sheet | None:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
            values, typed = (
                openpyxl.load_workbook(io.BytesIO(content), data_only=only)
                for only in (True, False)
            )
    except UsageError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise.
        raise UsageError(
            f"{path}: not a readable Excel workbook. Save it again as .xlsx, with no password."
        ) from error
    sheets = {
        sheet.title: rows
        for sheet in values.worksheets
        if sheet.sheet_state == "visible"
        and (rows := list(_from_header(_sheet_rows(path, sheet, typed[sheet.title]), is_header)))
    }
    if len(sheets) > 1:
        raise UsageError(
            f"{path}: several sheets could be the table ({', '.join(sheets)}). "
            "Hide or remove all but one."
        )
    return next((Sheet(rows[0], rows[1:]) for rows in sheets.values()), None)


def _sheet_rows(path: Place, values: Any, typed: Any) -> list[Row]:
    if values.max_row * values.max_column > MAX_ENTRIES:
        raise UsageError(
            f"{path}: sheet {values.title!r} spans {values.dimensions}, over the limit of "
            f"{MAX_ENTRIES:,} entries. Copy the table to a new workbook."
        )
    rows = [
        Row(number, [_shown(entry, typed.cell(number, entry.column)) for entry in entries])
        for number, entries in enumerate(values.iter_rows(), start=1)
    ]
    # One patient's entry is often merged over the rows of their slides, or over their cores.
    for merged in values.merged_cells.ranges:
        for row, column in merged.cells:
            rows[row - 1].entries[column - 1] = rows[merged.min_row - 1].entries[merged.min_col - 1]
    return rows


def _shown(entry: Any, typed: Any) -> str:
    """An entry as its author sees it, but with numbers in full and dates in ISO form."""
    value = entry.value
    if value is None:
        # A formula that was never calculated has only its text; one that gave "" is a "str".
        return str(typed.value) if typed.data_type == "f" and entry.data_type != "str" else ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, int | float):
        if value == int(value) and (id_format := _ID_FORMAT.fullmatch(entry.number_format)):
            prefix, zeros = id_format.groups()
            return re.sub(r'["\\]', "", prefix) + str(int(value)).zfill(len(zeros))
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    return str(value)
