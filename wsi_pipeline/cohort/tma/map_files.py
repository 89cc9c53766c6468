"""Reading one slide's `ArrayMap` from what the user gives as ``--tma``."""

import re
from collections import Counter
from typing import NamedTuple

from wsi_pipeline.cohort import manifest
from wsi_pipeline.cohort.spreadsheet import read_sheet
from wsi_pipeline.cohort.tma import table_map
from wsi_pipeline.cohort.tma.entries import Ambiguous, patient_in
from wsi_pipeline.cohort.tma.grid_map import read_grid
from wsi_pipeline.core.errors import SlideError, UsageError
from wsi_pipeline.core.remote import Place
from wsi_pipeline.regions import files
from wsi_pipeline.regions.tma.array_map import (
    MAX_POSITIONS,
    TURNS_DEG,
    Anchor,
    ArrayMap,
    Orientation,
    Position,
    core_key,
)
from wsi_pipeline.regions.tma.qupath import read_qupath_cores

_TABLES = (*manifest.SUFFIXES, ".qpmap")
SUFFIXES = (*_TABLES, *files.SUFFIXES)

_ANCHOR = re.compile(r"[\s;]*([^@;]+?)\s*@\s*(\d+(?:\.\d*)?)\s*[, ]\s*(\d+(?:\.\d*)?)[\s;]*")
_FLIPS = dict.fromkeys(("", "no", "n", "false", "0"), False) | dict.fromkeys(
    ("yes", "y", "true", "1", "x"), True
)


class Reading(NamedTuple):
    """How the map lies on the scan, as it was typed. What was not stated is empty."""

    turn: str = ""
    flip: str = ""
    anchor: str = ""


def read_map(path: Place, slide_id: str, reading: Reading) -> ArrayMap:
    """Read a slide's map. Raises UsageError with the file, the cause and the next step."""
    try:
        positions = _read_positions(path, slide_id)
        _check(positions)
        orientation, anchors = _orientation(reading), _anchors(reading.anchor)
        array = ArrayMap(positions=tuple(positions), orientation=orientation, anchors=anchors)
        if problem := array.anchor_problem():
            raise Ambiguous(problem)
        return array
    except Ambiguous as error:
        raise UsageError(f"{path}: {error}") from None
    except SlideError as error:
        raise UsageError(str(error)) from error


def parse_reading(reading: Reading) -> tuple[Orientation | None, tuple[Anchor, ...]]:
    """How a map lies on the scan. The map itself may have been given in an earlier run."""
    try:
        return _orientation(reading), _anchors(reading.anchor)
    except Ambiguous as error:
        raise UsageError(f"the map: {error}") from None


def _read_positions(path: Place, slide_id: str) -> list[Position]:
    if path.name.lower().endswith(files.SUFFIXES):
        if not (cores := read_qupath_cores(path)):
            raise Ambiguous("it holds no TMA cores. In QuPath, export all objects as GeoJSON.")
        return [one.model_copy(update={"patient_id": patient_in(one.patient_id)}) for one in cores]
    if path.suffix.lower() not in _TABLES:
        raise Ambiguous("this kind of map is not read. Save it as .xlsx or CSV.")
    if table := read_sheet(path, is_header=table_map.is_header):
        return table_map.read_table(path, table, slide_id)
    grid = read_sheet(path)
    return read_grid([grid.header, *grid.rows] if grid else [])


def _check(positions: list[Position]) -> None:
    if all(one.is_empty for one in positions) or len(positions) > MAX_POSITIONS:
        raise Ambiguous(f"it must have 1 to {MAX_POSITIONS:,} cores. Give one array's map.")
    ((key, uses),) = Counter(core_key(one.core) for one in positions).most_common(1)
    if uses > 1:
        raise Ambiguous(f"{uses} cores are named {'-'.join(key).upper()}. Name each differently.")
    for one in positions:
        if problem := manifest.id_problem(f"the patient of {one.core}", one.patient_id):
            raise Ambiguous(problem)


def _orientation(reading: Reading) -> Orientation | None:
    turn = re.sub(r"(\.0)?\s*(°|deg\w*)?$", "", reading.turn) or "0"
    if not re.fullmatch(r"-?\d{1,3}", turn) or int(turn) % 360 not in TURNS_DEG:
        raise Ambiguous(f"its turn is {reading.turn!r}. Give 0, 90, 180 or 270 degrees, clockwise.")
    if (flip := _FLIPS.get(reading.flip.lower())) is None:
        raise Ambiguous(f"its flip is {reading.flip!r}. Give yes for left and right, or no.")
    return Orientation(flip=flip, turn_deg=int(turn) % 360) if reading.turn or flip else None


def _anchors(typed: str) -> tuple[Anchor, ...]:
    if _ANCHOR.sub("", typed):
        raise Ambiguous(f"its anchor is {typed!r}. Write a core and its x and y, as B3@1200,3400.")
    return tuple(Anchor(core=core, x_px=x, y_px=y) for core, x, y in _ANCHOR.findall(typed))
