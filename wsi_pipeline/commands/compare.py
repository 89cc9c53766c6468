"""Compare groups of patients, and relate their features to survival."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from wsi_pipeline.cohort.results import Results
from wsi_pipeline.core.errors import UsageError, import_extra
from wsi_pipeline.core.folder import Folder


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
    """How the slides were analysed and the patients compared, for a paper."""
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
    from wsi_pipeline.statistics.source import open_source

    question = study.Question(group, reference, time, event, _names(adjust), _names(feature))
    source = open_source(results, question.columns[0])
    try:
        patients = study.read_study(source.table, question, source.slides)
    except UsageError as error:
        raise UsageError(f"{source.name}: {error}") from None
    groups = screen.compare_groups(patients) if group else None
    survival = screen.relate_to_survival(patients) if time else None
    screens = {name: one for name, one in zip(TABLES, (groups, survival), strict=True) if one}

    warnings = [*cautions.list_cautions(patients, groups, survival), *source.warnings]
    methods = "\n\n".join([*source.methods, report.describe_methods(patients, groups, survival)])
    pictures = figures.draw_figures(patients, groups, survival)
    page = report.render_comparison(patients, screens, pictures, warnings, methods)
    files = {TABLES[name]: table_bytes(one.table) for name, one in screens.items()}
    files |= {one.file: one.svg for one in pictures} | {REPORT: page.encode(errors="replace")}
    write_files(folder := Folder(output), files)
    tables = (groups.table if groups else None, survival.table if survival else None)
    return Comparison(*tables, warnings, patients.left_out, methods, str(folder / REPORT))


def _names(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
