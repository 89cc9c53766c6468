"""Compare groups of patients, and relate their features to survival."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import pandas as pd

from wsi_pipeline.cohort import manifest
from wsi_pipeline.cohort.listing import require_slides
from wsi_pipeline.cohort.results import Results
from wsi_pipeline.cohort.spreadsheet import read_sheet
from wsi_pipeline.core.errors import UsageError, import_extra
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.remote import Place, locate
from wsi_pipeline.store.summary import read_summary


class Comparison(NamedTuple):
    """What `compare` found."""

    comparison: pd.DataFrame | None
    """comparison.csv, if groups were compared."""
    survival: pd.DataFrame | None
    """survival.csv, if there were times and events."""
    warnings: list[str]
    """What to know before believing the results."""
    left_out: pd.DataFrame
    """Each ``patient`` who was left out, ``left_out_of`` what, and the ``reason``."""
    methods: str
    """A paragraph for a paper."""
    report: str
    """Where report.html was written."""


def compare(
    results: str | os.PathLike[str] | Results | pd.DataFrame,
    output: str | os.PathLike[str],
    *,
    group: str | None = None,
    reference: str | None = None,
    time: str | None = None,
    event: str | None = None,
    adjust: str | Sequence[str] = (),
    feature: str | Sequence[str] = (),
) -> Comparison:
    """Test each feature between groups or against survival, and write tables, figures and a report.

    Args:
        results: A results folder or its `Results`. Or else a table such as its features.csv, as a
            file or a DataFrame, with a row for each patient.
        output: The folder to write to. An earlier comparison there is replaced.
        group: The column whose groups are compared.
        reference: The group that the others are compared with. By default a control, or the lowest.
        time: The column of follow-up times.
        event: The column that says whether the follow-up ended in the event.
        adjust: The columns to adjust every model for, of numbers or of levels.
        feature: The features to test, by name or by a pattern such as ``epithelial_*``. By
            default all of features.csv but those over all nuclei.
    """
    if not (group or time or event) or bool(time) != bool(event):
        raise UsageError("Say what to compare: --group COLUMN, or --time COLUMN --event COLUMN.")
    if reference is not None and not group:
        raise UsageError("--reference names one of the groups. Give --group too.")
    for library in ("statsmodels", "matplotlib"):
        import_extra(library, extra="statistics")
    from wsi_pipeline.statistics import cautions, figures, report, screen, study
    from wsi_pipeline.statistics.output import REPORT, TABLES, table_bytes, write_files

    question = study.Question(group, reference, time, event, _names(adjust), _names(feature))
    source = _open(results, study.column_key(question.columns[0]))
    try:
        patients = study.read_study(source.table, question, source.slides)
    except UsageError as error:
        raise UsageError(f"{source.name}: {error}") from None
    groups = screen.compare_groups(patients) if group else None
    survival = screen.relate_to_survival(patients) if time else None
    screens = {name: one for name, one in zip(TABLES, (groups, survival), strict=True) if one}

    warnings = [*cautions.list_cautions(patients, groups, survival), *source.warnings]
    methods = f"{source.methods} {report.describe_methods(patients, groups, survival)}".strip()
    pictures = figures.draw_figures(patients, groups, survival)
    page = report.render_comparison(patients, screens, pictures, warnings, methods)
    files = {TABLES[name]: table_bytes(one.table) for name, one in screens.items()}
    files |= {one.file: one.svg for one in pictures} | {REPORT: page.encode(errors="replace")}
    write_files(folder := Folder(output), files)
    tables = (groups.table if groups else None, survival.table if survival else None)
    return Comparison(*tables, warnings, patients.left_out, methods, str(folder / REPORT))


class _Source(NamedTuple):
    """A table of patients, with what is known of the slides behind it."""

    name: str
    table: pd.DataFrame
    slides: pd.DataFrame | None = None
    warnings: Sequence[str] = ()
    methods: str = ""


def _names(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _open(results: str | os.PathLike[str] | Results | pd.DataFrame, key: str) -> _Source:
    if isinstance(results, pd.DataFrame):
        table = results.reset_index(
            drop=results.index.name != "patient_id" or "patient_id" in results
        )
        return _Source("The table", table.rename(columns=str).set_axis(range(1, len(table) + 1)))
    if not isinstance(results, Results):
        if PurePath(str(results).partition("?")[0]).suffix.lower() in manifest.SUFFIXES:
            return _Source(str(place := locate(results)), _read_table(place, key))
        if read_summary(folder := Folder(results)) is not None:
            raise UsageError(f"{folder} is one slide's result. Give the folder above it.")
        require_slides(folder)
        results = Results(folder)
    if (table := results.features).empty:
        raise UsageError(
            f"{results.folder}: no slide has a patient. Add a patient_id column to the manifest, "
            "and run it again."
        )
    slides = pd.concat([one for one in (results.slides, results.cores) if len(one)])
    return _Source(str(results.folder), table, slides, results.warnings)


def _read_table(path: Place, key: str) -> pd.DataFrame:
    """A file's entries as text, indexed by their rows. Its header has ``key`` or the patients."""
    from wsi_pipeline.statistics.study import column_key

    sheet = read_sheet(
        path, is_header=lambda row: {key, "patientid"} & {*map(column_key, row)} != set()
    )
    if sheet is None or not sheet.rows:
        raise UsageError(f"{path}: no patients are listed under a header with 'patient_id'.")
    names = sheet.header.entries
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise UsageError(f"{path}: several columns are named {repeated[0]!r}. Rename all but one.")
    rows = [row for row in sheet.rows if row.entries != names]
    for number, typed in rows:
        if any(typed[len(names) :]):
            raise UsageError(
                f"{path}, row {number}: there are more entries than columns. Put quotation marks "
                "round a value that holds the separator."
            )
    records = [dict(zip(names, row.entries, strict=False)) for row in rows]
    return pd.DataFrame(records, [row.number for row in rows], list(filter(None, names)))
