"""Where the table of patients comes from: a results folder, a file or a DataFrame."""

import os
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import pandas as pd

from wsi_pipeline.cohort import manifest
from wsi_pipeline.cohort.listing import refuse_one_slide, require_slides
from wsi_pipeline.cohort.results import Results
from wsi_pipeline.cohort.spreadsheet import read_sheet
from wsi_pipeline.cohort.update import list_behind
from wsi_pipeline.cohort.verdicts import REJECTED
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.remote import Place, locate
from wsi_pipeline.core.words import abridged
from wsi_pipeline.report.methods import describe_analysis
from wsi_pipeline.statistics.entries import column_key


class Source(NamedTuple):
    """A table of patients, with what is known of the slides behind it."""

    name: str
    """What messages call the table."""
    table: pd.DataFrame
    slides: pd.DataFrame | None = None
    """The rows of slides and cores. They explain an entry that is empty since they disagree."""
    warnings: Sequence[str] = ()
    methods: Sequence[str] = ()
    """A paragraph on each kind of slide."""


def open_source(results: str | os.PathLike[str] | Results | pd.DataFrame, column: str) -> Source:
    """Open what `compare` was given. A file's header is the row with ``column`` or the patients."""
    if isinstance(results, pd.DataFrame):
        is_id = results.index.name == "patient_id" and "patient_id" not in results
        table = results.reset_index(drop=not is_id).rename(columns=str)
        _check_header("The table", list(table))
        return Source("The table", table.set_axis(range(1, len(table) + 1)))
    if isinstance(results, Results):
        return _of_results(results)
    if PurePath(str(results).partition("?")[0]).suffix.lower() in manifest.SUFFIXES:
        return Source(str(place := locate(results)), _read_table(place, column))
    refuse_one_slide(folder := Folder(results))
    require_slides(folder)
    return _of_results(Results(folder))


def _of_results(results: Results) -> Source:
    """The features are worked out afresh, so they follow the review as it stands."""
    if (table := results.features).empty:
        raise UsageError(
            f"{results.folder}: no slide has a patient. Add a patient_id column to the manifest, "
            "and run it again."
        )
    slides = results.slides
    used = slides[(slides["run_status"] == "ok") & (slides["qc_status"] != REJECTED)]
    kinds = [name for name in ("stain_names", "antibody", "organ") if name in used]
    usual = used.groupby(kinds, dropna=False)["settings_digest"].agg(lambda one: one.mode().min())
    alike = used[used["settings_digest"].isin(usual)].groupby("settings_digest", sort=False)
    methods = [describe_analysis([results[name] for name in rows["slide_id"]]) for _, rows in alike]
    members = pd.concat([rows for rows in (slides, results.cores) if len(rows)])
    warnings = list(results.warnings)
    if behind := list_behind(results):
        warnings.append(
            f"Not up to date with all decisions, such as new exclusions: {abridged(behind)}. "
            "Run `summarize`, then compare again."
        )
    return Source(str(results.folder), table, members, warnings, methods)


def _check_header(table: object, names: list[str]) -> None:
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise UsageError(f"{table}: several columns are named {repeated[0]!r}. Rename all but one.")


def _read_table(path: Place, column: str) -> pd.DataFrame:
    """A file's entries as text, indexed by the numbers of their rows."""
    keys = {column_key(column), "patientid"}
    sheet = read_sheet(path, is_header=lambda row: not keys.isdisjoint(map(column_key, row)))
    if sheet is None or not sheet.rows:
        raise UsageError(f"{path}: no patients are listed under a header with 'patient_id'.")
    _check_header(path, names := sheet.header.entries)
    rows = [row for row in sheet.rows if row.entries != names]
    for number, typed in rows:
        if any(typed[len(names) :]):
            raise UsageError(
                f"{path}, row {number}: there are more entries than columns. Put quotation marks "
                "round a value that holds the separator."
            )
    records = [dict(zip(names, row.entries, strict=False)) for row in rows]
    return pd.DataFrame(records, [row.number for row in rows], list(filter(None, names)))
