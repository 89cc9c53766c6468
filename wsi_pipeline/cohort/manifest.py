"""A manifest: the table that lists a cohort's slides, and what is known about each."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from wsi_pipeline.classification.settings import COMPARTMENTS
from wsi_pipeline.cohort.columns import is_own_column
from wsi_pipeline.cohort.spreadsheet import (
    NUMBER,
    WORKBOOK_SUFFIXES,
    Row,
    Sheet,
    heading_key,
    read_sheet,
)
from wsi_pipeline.core.config import is_none
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.remote import Place, Remote, locate

logger = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
COPIED = ("patient_id", "antibody", "organ")
"""Columns that mean something to the program, and that the tables have too."""
TMA = ("tma", "tma_turn", "tma_flip", "tma_anchor")
CHOICES = ("mpp", "stains", "regions", "tumour", "compartment", *TMA)
"""Columns that stand for the options of the same names."""
COLUMNS = ("path", "slide_id", *CHOICES, *COPIED)
NEAR_NAMES = {
    "patient_id": r"patient(no|number|code)?",
    "slide_id": r"slide(name|no|number)?",
    "mpp": r"(mpp|pixelsize)[(\[]?([uµμ]m(/px|/pixel)?)?[)\]]?|[uµμ]m/(px|pixel)|micronsperpixel",
    "stains": r"stain(ing|preset)?",
    "regions": r"(regions?|annotations?)(file|path)s?",
    "antibody": r"antibodies|marker",
}
"""What people call those columns, without case and separators."""
NOT_AVAILABLE = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "none", "null"})
"""Ways to write an empty entry, in lower case."""

_DECIMAL_COMMA = re.compile(
    r"([<>≤≥]=? ?)?[-+]?(\d+(,\d+)?([eE][-+]?\d+)?|\d{1,3}([.\s]\d{3})+,\d+)"
)
_DECIMAL_POINT = re.compile(r"0\.\d+")
"""No date, version or thousands look like this, so a file that has it has no decimal commas."""
_NAMING = ("path", "slide_id", "patient_id", "mpp")
_FILES_OR_TEXT = ("tma", "tumour")
_FILE_NAME = re.compile(r"\.[a-z]{2,7}$|[/\\]$", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}", re.ASCII)
_MICRONS = re.compile(r"\s*[uµμ]m(/(px|pixel))?$")
_FORMULA_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!)")
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d\d")


class ManifestRow(NamedTuple):
    """One slide of a manifest. What the row leaves empty is None."""

    place: str
    """The file and the row, for messages."""
    path: Place
    slide_id: str | None
    mpp: float | None
    stains: str | None
    regions: Place | None
    metadata: dict[str, str]
    compartment: str | None = None
    manifest: Place | None = None
    tma: Place | None = None
    tma_reading: tuple[str, ...] = ("", "", "")
    """The map's turn, flip and anchor, as typed."""
    tumour: Place | None = None
    cells: dict[str, str] = {}
    """The cell of each of the `CHOICES` that the manifest has; empty if it chooses nothing."""


def read_manifest(path: Place) -> tuple[list[ManifestRow], list[str]]:
    """The rows of a manifest, and every problem with it, each as one line."""
    sheet = read_sheet(path, is_header=lambda entries: "path" in map(_column_name, entries))
    if sheet is None:
        raise UsageError(
            f"{path}: no row has a column named 'path'. Add a header row, with 'path' above the "
            "slide files."
        )
    names = [_column_name(entry) for entry in sheet.header.entries]
    problems = [
        f"{path}, row {sheet.header.number}: {problem}" for problem in header_problems(names)
    ]
    found = read_records(path, sheet, names, keys=_NAMING)
    if not found:
        problems.append(f"{path}: no slides are listed. Add a row for each below the header.")
    records = [record for _, record in found]
    _take_near_names(path, records, names)

    # An entry that names no file says which block or tumour the slide is of, and is only copied.
    described = [
        name
        for name in _FILES_OR_TEXT
        if any(_optional(one, name) and not _file_in(one, name, path.parent) for one in records)
    ]
    rows = []
    for row, record in found:
        place = f"{path}, row {row.number}"
        problems += [f"{place}: {problem}" for problem in _row_problems(row, record, names)]
        if record["path"]:
            rows.append(parsed := _parse(place, record, path, described))
            if not _may_be_slide(parsed.path):
                problems.append(
                    f"{place}: {record['path']!r} is not a slide's file. Give the name with its "
                    "suffix, or remove the row if it is a note or a total."
                )
    patients = Counter(record.get("patient_id", "") for record in records)
    for patient, slides in patients.items():
        if patient and patient.lower() in NOT_AVAILABLE and slides > 1:
            logger.warning(
                "%s: %d slides will be pooled as patient %r. Leave unknown patients empty.",
                *(path, slides, patient),
            )
    return rows, problems


def read_records(
    path: Place, sheet: Sheet, names: list[str], *, keys: Sequence[str]
) -> list[tuple[Row, dict[str, str]]]:
    """Each row with its entries by name. Outside the ``keys``, numbers get decimal points."""
    # Tables that were joined end to end repeat their header.
    body = [row for row in sheet.rows if row.entries != sheet.header.entries]
    records = [
        dict.fromkeys(names, "") | dict(zip(names, row.entries, strict=False)) for row in body
    ]
    if sheet.delimiter in (";", "\t"):
        _use_decimal_points(path, records, set(names) - set(keys), sheet.delimiter)
    return list(zip(body, records, strict=True))


_COLUMN_OF = {heading_key(name): name for name in COLUMNS}


def _column_name(typed: str) -> str:
    """Our name for one of our columns, however it is typed; any other as it is typed."""
    return _COLUMN_OF.get(heading_key(typed), " ".join(typed.split()))


def header_problems(names: list[str]) -> list[str]:
    keys = {name: name.casefold().replace(" ", "_") for name in names if name}
    uses = Counter(keys[name] for name in names if name)
    repeated = [
        f"there are {count} columns named {key!r}. Rename or remove all but one."
        for key, count in uses.items()
        if count > 1
    ]
    return repeated + [
        f"column {name!r} has the name of a column in the results. Rename it."
        for name, key in keys.items()
        if name not in COLUMNS and is_own_column(key)
    ]


def _take_near_names(path: Place, records: list[dict[str, str]], names: list[str]) -> None:
    """Fill an absent column from one that is named nearly so, if its entries are of that kind.

    Slide ids are never taken: other ids would mean that finished slides are analysed again.
    """
    fits: dict[str, Callable[[str], object]] = {
        "slide_id": lambda _: False,
        "mpp": _pixel_size,
        "stains": lambda text: stain_problem(text) is None,
        "regions": lambda text: may_exist(_resolved(text, path.parent)),
    }
    for column, pattern in NEAR_NAMES.items():
        near = [name for name in names if re.fullmatch(pattern, heading_key(name))]
        if column in names or not near:
            continue
        entries = {_optional(record, near[0]) for record in records}
        if len(near) == 1 and all(map(fits.get(column, bool), filter(None, entries))):
            for record in records:
                record[column] = record[near[0]]
        else:
            logger.warning(
                "%s: column %r is only copied to the tables. If it is meant as %r, name it so.",
                *(path, near[0], column),
            )


def stain_problem(stains: str) -> str | None:
    from wsi_pipeline.stain.settings import stain_options

    try:
        stain_options(stains)
    except UsageError as error:
        return str(error)
    return None


def _use_decimal_points(
    path: Place, records: list[dict[str, str]], names: set[str], delimiter: str
) -> None:
    """Rewrite the columns of numbers that a spreadsheet saved with decimal commas."""
    if any(_DECIMAL_POINT.fullmatch(record[name]) for record in records for name in names):
        return
    for name in sorted(names.difference(COLUMNS)):
        own = [one for one in records if re.search(r"\d", one[name])]
        values = [record[name] for record in own]
        # Semicolons imply decimal commas. With tabs, 1,250 alone could as well be 1250.
        certain = any(
            "," in value and (delimiter == ";" or not _THOUSANDS.fullmatch(value))
            for value in values
        )
        if certain and all(map(_DECIMAL_COMMA.fullmatch, values)):
            logger.warning(
                "%s: the commas in column %r are read as decimal points. If they separate the "
                "items of a list, put a space after each.",
                *(path, name),
            )
            for record in own:
                record[name] = re.sub(r"[.\s]", "", record[name]).replace(",", ".")


def _optional(record: dict[str, str], name: str) -> str | None:
    value = record.get(name, "")
    return None if value.lower() in NOT_AVAILABLE else value


def _pixel_size(text: str | None) -> float | None:
    number = _MICRONS.sub("", text or "").replace(",", ".")
    return float(number) if NUMBER.fullmatch(number) and 0 < float(number) < 1e6 else None


def _compartment(text: str | None) -> str | None:
    """Pathologists also write "nuclear", "cytoplasmic" and "membranous"."""
    return next((one for one in COMPARTMENTS if (text or "").lower().startswith(one[:5])), None)


def _row_problems(row: Row, record: dict[str, str], names: list[str]) -> list[str]:
    problems = []
    # pandas and R write row numbers in a first column that has no name.
    for column, entry in enumerate(row.entries[1:], start=1):
        if entry and (column >= len(names) or not names[column]):
            problems.append(
                f"{entry!r} is in column {column + 1}, which has no name. Name the column, or put "
                "quotation marks round a value that holds the separator."
            )
            break
    if not record["path"]:
        problems.append("'path' is empty. Give the slide's file, or remove the row.")
    if (mpp := _optional(record, "mpp")) and _pixel_size(mpp) is None:
        problems.append(f"mpp is {mpp!r}. Give µm per pixel, such as 0.25, or leave it empty.")
    if (place := _optional(record, "compartment")) and _compartment(place) is None:
        problems.append(
            f"compartment is {place!r}. Give {', '.join(COMPARTMENTS)} or nothing, or rename the "
            "column if it does not say where DAB is scored."
        )
    ids = (id_problem(name, record.get(name, "")) for name in ("path", "slide_id", "patient_id"))
    return [*problems, *filter(None, ids)]


def id_problem(name: str, value: str) -> str | None:
    """What a spreadsheet has done to an id, if anything."""
    if _FORMULA_ERROR.fullmatch(value):
        return f"{name} is {value!r}, a failed formula. Type the value."
    if _ROUNDED_ID.fullmatch(value):
        return (
            f"{name} is {value!r}, a long number that a spreadsheet has rounded. "
            "Format the column as text and enter it again."
        )
    return None


def _may_be_slide(path: Place) -> bool:
    return "\0" not in str(path) and (bool(path.suffix) or may_exist(path))


def may_exist(path: Place) -> bool:
    """A URL is not asked after until it is needed."""
    return isinstance(path, Remote) or os.path.lexists(path)


def _resolved(typed: str, folder: Place) -> Place:
    """A path from the manifest's folder, also where it was typed or pasted on Windows."""
    typed = typed.strip('"')
    if "://" in typed:
        return locate(typed)
    if isinstance(folder, Remote):
        return folder / typed.replace("\\", "/")
    as_typed = folder / (Path(typed).expanduser() if typed.startswith("~/") else typed)
    if "\\" in typed and not os.path.lexists(as_typed):
        return folder / typed.replace("\\", "/")
    return as_typed


def _file_in(record: dict[str, str], name: str, folder: Place) -> Place | None:
    text = _optional(record, name)
    is_file = text and (_FILE_NAME.search(text) or may_exist(_resolved(text, folder)))
    return _resolved(text, folder) if text and is_file else None


def _parse(
    place: str, record: dict[str, str], manifest: Place, described: list[str]
) -> ManifestRow:
    folder = manifest.parent
    stains, regions = _optional(record, "stains"), _optional(record, "regions")
    if stains and Path(stains).suffix:  # No preset's name has one.
        stains = str(_resolved(stains, folder))
    reading = [_optional(record, name) or "" for name in TMA[1:]]
    files = {name: _file_in(record, name, folder) for name in _FILES_OR_TEXT}
    copied = (*COPIED, *(name for name in described if not files[name]))
    cells = {
        name: text if name not in copied and (is_none(text) or _optional(record, name)) else ""
        for name, text in record.items()
        if name in CHOICES
    }
    return ManifestRow(
        tma=files["tma"],
        tumour=files["tumour"],
        cells=cells,
        tma_reading=tuple(reading),
        place=place,
        manifest=manifest,
        path=_resolved(record["path"], folder),
        slide_id=record.get("slide_id") or None,
        mpp=_pixel_size(_optional(record, "mpp")),
        stains=stains,
        regions=_resolved(regions, folder) if regions else None,
        compartment=_compartment(_optional(record, "compartment")),
        metadata={
            name: value
            for name, value in record.items()
            if name in copied or (name and name not in COLUMNS)
        },
    )
