"""A results folder in Python. pandas, Dask and Matplotlib are imported when first needed."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from wsi_pipeline.cohort.columns import FEATURES, REPORT, TYPE_TABLES, is_whole_number
from wsi_pipeline.cohort.listing import Listing, list_slides
from wsi_pipeline.cohort.slide_result import SlideResult
from wsi_pipeline.cohort.tables import Cohort, build_tables
from wsi_pipeline.cohort.verdicts import REJECTED, Subject, Verdict, read_verdicts, subject
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.regions.tma.array_map import UNCERTAIN

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    from matplotlib.axes import Axes


class Results(Mapping[str, SlideResult]):
    """The finished slides of a results folder, by id, and the cohort's tables.

    The folder is read once, on first use.

    Args:
        folder: The results folder.
        ids: Limits everything to these slides.
        listing: The folder's slides, if they have just been listed.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | Folder,
        ids: Iterable[str] | None = None,
        *,
        listing: Listing | None = None,
    ) -> None:
        self.folder = Folder(folder)
        self._ids = None if ids is None else set(ids)
        if listing is not None:
            self._listing = listing

    @cached_property
    def _listing(self) -> Listing:
        return list_slides(self.folder, self._ids)

    @cached_property
    def _cohort(self) -> Cohort:
        return build_tables(self.folder, self._listing)

    @cached_property
    def _verdicts(self) -> dict[Subject, Verdict]:
        return read_verdicts(self.folder)

    def __getitem__(self, slide_id: str) -> SlideResult:
        return self._listing.finished[slide_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._listing.finished)

    def __len__(self) -> int:
        return len(self._listing.finished)

    def __repr__(self) -> str:
        return f"<Results {self.folder}: {self.describe()}>"

    def describe(self) -> str:
        """One line on the slides, the patients and the nuclei."""
        summaries = [result.summary for result in self.values()]
        statuses = Counter(
            [s.run_status for s in summaries] + ["unfinished"] * len(self.unfinished)
        )
        slides = _counted(statuses.total(), "slide")
        if set(statuses) - {"ok"}:
            slides += f" ({', '.join(f'{n} {status}' for status, n in statuses.most_common())})"
        patients = {s.metadata.get("patient_id") for s in summaries}
        if any(s.is_array for s in summaries):
            patients = {row["patient_id"] for row in self._cohort.tables["patients"].rows}
        if patients := patients - {None, ""}:
            slides += f" of {_counted(len(patients), 'patient')}"
        nuclei = sum(summary.nuclei or 0 for summary in summaries)
        area = sum(summary.analysed_mm2 or 0 for summary in summaries)
        return f"{slides}, {nuclei:,} nuclei in {area:,.2f} mm²"

    @property
    def failed(self) -> dict[str, str | None]:
        """The reason for each slide that failed."""
        summaries = {name: result.summary for name, result in self.items()}
        return {name: s.reason for name, s in summaries.items() if s.run_status == "failed"}

    @cached_property
    def rejected(self) -> dict[str, str]:
        """The reason for each slide that the review has rejected."""
        verdicts = self._verdicts
        own = {name: verdicts[subject(name)] for name in self if subject(name) in verdicts}
        return {name: one.qc_reason for name, one in own.items() if one.qc_status == REJECTED}

    def cores_left_out(self, slide_id: str) -> list[str]:
        """The cores of a microarray that are rejected, or doubled or displaced and not accepted.

        Args:
            slide_id: The microarray's id.
        """
        return [
            core.core
            for core, _, _ in self[slide_id].cores
            for verdict in [self._verdicts.get(subject(slide_id, core.core))]
            if (verdict.qc_status == REJECTED if verdict else core.status in UNCERTAIN)
        ]

    @property
    def unfinished(self) -> tuple[str, ...]:
        """The slides whose run is in progress or was interrupted."""
        return self._listing.unfinished

    @property
    def warnings(self) -> list[str]:
        """What to know before comparing slides or patients."""
        return self._cohort.warnings

    @property
    def report(self) -> str:
        """Where `summarize` writes the cohort report."""
        return str(self.folder / REPORT)

    @property
    def slides(self) -> pd.DataFrame:
        """slides.csv. In all tables, ids and the manifest's columns are text, as typed."""
        return self.table("slides")

    @property
    def regions(self) -> pd.DataFrame:
        """regions.csv; no rows if no slide was run with regions."""
        return self.table("regions")

    @property
    def cores(self) -> pd.DataFrame:
        """cores.csv; no rows if no slide is a microarray."""
        return self.table("cores")

    @property
    def patients(self) -> pd.DataFrame:
        """patients.csv; no rows if no slide has a ``patient_id``."""
        return self.table("patients")

    @property
    def patient_classes(self) -> pd.DataFrame:
        """patient_classes.csv; no rows without both patients and regions."""
        return self.table("patient_classes")

    @property
    def features(self) -> pd.DataFrame:
        """features.csv; no rows if no slide has a ``patient_id``."""
        return self.table(FEATURES)

    def by_type(self, table: str = "slides") -> pd.DataFrame:
        """A table's twin with a row for each cell type, such as slide_types.csv.

        Args:
            table: The table's name, such as "slides" or "patients".
        """
        return self.table(TYPE_TABLES.get(table, table))

    def table(self, name: str) -> pd.DataFrame:
        """Any of the cohort's tables, as a DataFrame.

        Args:
            name: The name of its file, without ".csv".
        """
        import pandas as pd

        if (table := self._cohort.tables.get(name)) is None:
            names = ", ".join(self._cohort.tables)
            raise UsageError(f"There is no table {name!r}. Choose from {names}.")

        def series(column: str) -> pd.Series:
            values = [row.get(column) for row in table.rows]
            if column in table.text_columns:
                return pd.Series([value or None for value in values])
            whole = is_whole_number(column) and None not in values
            return pd.Series(values, dtype="int64" if whole else "float64")

        return pd.DataFrame({column: series(column) for column in table.columns})

    def nuclei(
        self,
        columns: Sequence[str] | None = None,
        *,
        slides: str | Iterable[str] | None = None,
        box: Sequence[float] | None = None,
    ) -> dd.DataFrame:
        """All nuclei as one lazy Dask table, with their ``slide_id`` first.

        Rejected slides are left out unless ``slides`` names them, and so are `cores_left_out`.

        Args:
            columns: The columns to read. One that a slide lacks is missing in its rows.
            slides: The ids of the slides to read.
            box: Only those whose centroid is in (xmin, ymin, xmax, ymax), in level-0 pixels.
        """
        from wsi_pipeline.cohort.nuclei_table import lazy_nuclei

        if slides is None:
            slides = [name for name in self if name not in self.rejected]
        ids = [slides] if isinstance(slides, str) else list(slides)
        for name in ids:
            if name not in self:
                raise UsageError(
                    f"{self.folder} has no finished slide {name!r}. See list(results)."
                )
        chosen = {name: self[name] for name in ids if self[name].summary.run_status != "failed"}
        if not chosen:
            raise UsageError(f"{self.folder}: no chosen slide has a result. See results.failed.")
        left_out = {name: self.cores_left_out(name) for name in chosen}
        return lazy_nuclei(self.folder, chosen, columns, box, left_out)

    def plot(
        self, feature: str = "area_um2_median", *, by: str | None = None, ax: Axes | None = None
    ) -> Axes:
        """Plot a column of `slides`, with a dot for each slide that is not rejected.

        Args:
            feature, by, ax: As for `plot_feature`.
        """
        from wsi_pipeline.report.cohort_figure import plot_feature

        return plot_feature(self.slides.query(f"qc_status != {REJECTED!r}"), feature, by=by, ax=ax)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
