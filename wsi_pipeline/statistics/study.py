"""The patients of a comparison: their features, groups, outcomes and covariates."""

import difflib
import fnmatch
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from wsi_pipeline.cohort.features import MIN_NUCLEI, feature_title, is_over_all_nuclei
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.words import abridged
from wsi_pipeline.statistics import entries
from wsi_pipeline.statistics.entries import column_key
from wsi_pipeline.statistics.models import MIN_GROUP

MAX_GROUPS = 12
TECHNICAL = re.compile(
    r"(^|[^a-z])(lab(oratory)?|site|cent(re|er)|hospital|institut\w+|scanner|batch|tma)([^a-z]|$)"
    r"|^(slide_format|slide_mpp|tumour_source)$",
    re.IGNORECASE,
)
"""The names of columns that say where or how slides were made. Numbers in them are labels."""
NO_ENTRY = "No entry in {}."
LEFT_OUT = ("patient", "left_out_of", "reason")


class Question(NamedTuple):
    """The arguments of `compare` that name columns."""

    group: str | None = None
    reference: str | None = None
    time: str | None = None
    event: str | None = None
    adjust: Sequence[str] = ()
    features: Sequence[str] = ()

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.group, self.time, self.event, *self.adjust) if name]


class Study(NamedTuple):
    """All that is compared. Each Series and DataFrame has the same index of patients."""

    question: Question
    """The question, with its columns as the table spells them and its features listed."""
    table: pd.DataFrame
    features: pd.DataFrame
    organs: pd.Series
    """Each organ is compared on its own. They are all "" if there is just one."""
    groups: pd.Series
    """Categorical, the reference first. NaN for a patient who is left out of the comparison."""
    outcomes: pd.DataFrame
    """``time`` and ``event``. NaN for a patient who is left out of survival."""
    covariates: pd.DataFrame
    left_out: pd.DataFrame
    """The patients who were left out, in the columns `LEFT_OUT`."""

    def by_organ(self, rows: pd.Series) -> Iterator[tuple[str, pd.Index]]:
        """Each organ, with its patients among those for whom ``rows`` is true."""
        for organ, own in self.organs[rows].groupby(self.organs):
            yield str(organ), own.index

    @property
    def grouped(self) -> pd.Index:
        """One row for each patient whose group is compared."""
        return self.patients(self.groups.notna())

    @property
    def followed(self) -> pd.Index:
        """One row for each patient whose survival is used."""
        return self.patients(self.outcomes["time"].notna())

    @property
    def group_sizes(self) -> pd.Series:
        """The number of patients in each group, the reference first."""
        return self.groups[self.grouped].value_counts(sort=False)

    def patients(self, rows: pd.Series) -> pd.Index:
        """One row for each patient among those for which ``rows`` is true."""
        return self.table["patient_id"][rows].drop_duplicates().index


def read_study(table: pd.DataFrame, question: Question, slides: pd.DataFrame | None) -> Study:
    """Read the columns that a question names.

    Args:
        table: A row for each patient and organ, as in features.csv.
        question: The columns, in any letter case.
        slides: The rows of slides and cores behind the table, if they are known. They explain
            an entry that is empty because a patient's slides disagree.
    """
    question = _resolved(question, table, slides)
    table, organs = _indexed(table, question)
    features = pd.DataFrame({name: entries.read_numbers(table[name]) for name in question.features})
    left_out: list[tuple[str, str, str]] = []

    def complete(columns: pd.DataFrame, within: pd.Series, analysis: str) -> pd.Series:
        for name in columns:
            lacking = within.index[within & columns[name].isna()]
            conflicts = _conflicts(slides, name) if len(lacking) else {}
            for label in lacking:
                values = conflicts.get(table.at[label, "patient_id"])
                why = values and f"Their slides disagree on {name} ({values})."
                left_out.append((label, analysis, why or NO_ENTRY.format(name)))
            within = within & columns[name].notna()
        return within

    kept = features.notna().any(axis=1)
    reasons = table.get("reason", pd.Series("", table.index)).astype(object).fillna("")
    unmeasured = f"None of the features was measured. Each needs {MIN_NUCLEI} nuclei."
    left_out += [(label, "all", reasons[label] or unmeasured) for label in kept.index[~kept]]
    covariates = pd.DataFrame(
        {name: _covariate(table[name]) for name in question.adjust}, kept.index
    )
    kept = complete(covariates, kept, "all")

    groups = pd.Series(None, table.index, "category")
    if question.group:
        groups = entries.read_levels(table[question.group], question.reference)
        groups = groups.where(complete(groups.to_frame(), kept, "groups"))
        groups = _checked_groups(groups, question, left_out)
    outcomes = pd.DataFrame(index=table.index, columns=["time", "event"], dtype=float)
    if question.time and question.event:
        times, events = table[question.time], table[question.event]
        both = pd.concat([entries.read_times(times), entries.read_events(events)], axis=1)
        both.columns = pd.Index([question.time, question.event])
        outcomes = both[complete(both, kept, "survival")].reindex(table.index)
        outcomes.columns = pd.Index(["time", "event"])
    omitted = pd.DataFrame(left_out, columns=list(LEFT_OUT))
    return Study(question, table, features, organs, groups, outcomes, covariates, omitted)


def _resolved(question: Question, table: pd.DataFrame, slides: pd.DataFrame | None) -> Question:
    def column(name: str) -> str:
        if (found := _find(name, table)) is not None:
            return found
        if slides is not None and (found := _find(name, slides)):
            for patient, values in _conflicts(slides, found).items():
                raise UsageError(
                    f"Column {found!r} differs between the slides of patient {patient} ({values}). "
                    "A patient's slides are pooled, so give each patient one value and run again."
                )
        nearest = difflib.get_close_matches(name, list(map(str, table)), cutoff=0)
        raise UsageError(
            f"The patients have no entries in a column {name!r}. The nearest are "
            f"{abridged(nearest)}. To add one, put it in the manifest and run that again."
        )

    group, time, event = (name and column(name) for name in (question.group, *question[2:4]))
    adjust = list(dict.fromkeys(map(column, question.adjust)))
    roles = Question(group, question.reference, time, event, adjust)
    if twice := [name for name in roles.columns if roles.columns.count(name) > 1]:
        raise UsageError(f"Column {twice[0]!r} is given in two roles. Name it once.")
    free = [name for name in table if name not in (*roles.columns, "patient_id", "organ")]
    features = [
        one
        for name in question.features
        for one in (name not in table and fnmatch.filter(free, name)) or [column(name)]
    ]
    if twice := [name for name in features if name in roles.columns]:
        raise UsageError(f"Column {twice[0]!r} is given in two roles. Name it once.")
    if not features:
        # In a cohort's own table, the manifest's columns are those of text.
        ours = free if slides is None else table[free].select_dtypes("number")
        features = [name for name in ours if feature_title(name) and not is_over_all_nuclei(name)]
    if not features:
        raise UsageError(
            "There are no features by cell type or marker, and a mean over all nuclei would mix "
            "tumour cells with lymphocytes. Give the nuclei types with the network or `classify`, "
            "or name what to test with --feature, such as area_um2_median."
        )
    return roles._replace(features=list(dict.fromkeys(features)))


def _find(name: str, table: pd.DataFrame) -> str | None:
    alike = (one for one in table if column_key(one) == column_key(name))
    return name if name in table else next(alike, None)


def _conflicts(slides: pd.DataFrame | None, column: str) -> dict[str, str]:
    """The different entries of each patient whose slides have several."""
    if slides is None or column not in slides:
        return {}
    found = slides.dropna(subset=column).groupby("patient_id")[column].unique()
    return {str(patient): abridged(values) for patient, values in found.items() if len(values) > 1}


def _indexed(table: pd.DataFrame, question: Question) -> tuple[pd.DataFrame, pd.Series]:
    """The table and its organs, indexed by what messages call each row."""
    if (ids := _find("patient_id", table)) is None:
        table = table.assign(patient_id=table.index.astype(str))
    else:
        table = table.rename(columns={ids: "patient_id"}).astype({"patient_id": str})
    organs, organ = pd.Series("", table.index), _find("organ", table)
    if organ and organ not in question.columns:
        levels = entries.read_levels(table[organ]).astype(object).fillna("no organ")
        organs = levels if levels.nunique() > 1 else organs
    labels = table["patient_id"].fillna("") + organs.map(lambda name: name and f" ({name})")
    if len(repeated := labels[labels.duplicated()]):
        advice = (
            "Organs of one patient are not independent, so each is compared on its own. "
            "Leave 'organ' out of the options."
            if organ in question.columns
            else "The patient is the unit, so give one row for each, as features.csv does."
        )
        raise UsageError(f"Patient {repeated.iloc[0]!r} has several rows. {advice}")
    index = pd.Index(labels, name="row" if ids is None else "patient")
    return table.set_axis(index), organs.set_axis(index)


def _covariate(column: pd.Series) -> pd.Series:
    is_label = TECHNICAL.search(str(column.name))
    read = entries.read_levels(column) if is_label else entries.read_covariate(column)
    if read.dtype == "category" and read.nunique() > max(read.count() / 2, MAX_GROUPS / 3):
        raise UsageError(
            f"Column {column.name!r} has {read.nunique()} levels for {read.count()} patients "
            f"({abridged(read.cat.categories, 3)}), too many to adjust for. Give numbers, or fewer."
        )
    return read


def _checked_groups(
    groups: pd.Series, question: Question, left_out: list[tuple[str, str, str]]
) -> pd.Series:
    """The groups that are large enough to compare, or all of them if no two are."""
    sizes = groups.value_counts(sort=False)
    present, large = sizes.index[sizes > 0], sizes.index[sizes >= MIN_GROUP]
    if not 2 <= len(present) <= MAX_GROUPS:
        reasons = abridged(dict.fromkeys(reason for *_, reason in left_out), most=3)
        raise UsageError(
            f"Column {question.group!r} must sort the patients into 2 to {MAX_GROUPS} groups, and "
            f"gives {len(present)} ({abridged(present) or 'none'})."
            + f" {len(left_out)} patients were left out: {reasons}"
            * bool(left_out)
        )
    if question.reference is not None and sizes.index[0] not in (
        large if len(large) > 1 else present
    ):
        raise UsageError(
            f"The reference group {sizes.index[0]!r} has {sizes.iloc[0]} patients with features, "
            f"and needs {MIN_GROUP}. Choose another."
        )
    compared = groups.cat.set_categories(list(large if len(large) > 1 else present))
    for label, level in groups[groups.notna() & compared.isna()].items():
        left_out.append((str(label), "groups", f"Group {level} has under {MIN_GROUP} patients."))
    return compared
