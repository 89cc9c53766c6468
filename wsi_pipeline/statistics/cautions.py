"""The usual mistakes of a cohort study, found and put in plain words."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.duration.survfunc import survdiff

from wsi_pipeline.cohort.features import UNLIKE, is_over_all_nuclei
from wsi_pipeline.core.words import abridged
from wsi_pipeline.statistics.entries import read_levels
from wsi_pipeline.statistics.screen import DRIFTING, FRAGILE, UNCONFIRMED, Screen
from wsi_pipeline.statistics.study import MAX_GROUPS, NO_ENTRY, TECHNICAL, Study

SMALL_GROUP = 5
EVENTS_PER_TERM = 10


def list_cautions(study: Study, groups: Screen | None, survival: Screen | None) -> list[str]:
    """What to know before believing the results, the gravest first."""
    cautions = []
    if groups:
        cautions += [*_confounded_groups(study), *_small_groups(study)]
    if survival:
        cautions += [*_confounded_survival(study), *_events(study)]
    for screen, kind in ((groups, "between the groups"), (survival, "against survival")):
        cautions += _doubtful_tests(screen, kind) if screen else ()
    return [*cautions, *_mixtures(study), *_left_out(study)]


def log_rank_p(outcomes: pd.DataFrame, groups: pd.Series) -> float:
    """The p-value for the groups having the same survival; NaN if it cannot be had."""
    both = outcomes.assign(group=groups).dropna()
    if both["group"].nunique() < 2 or not both["event"].any():
        return np.nan
    try:
        return survdiff(both["time"], both["event"], both["group"].cat.codes)[1]
    except np.linalg.LinAlgError:  # Some group has nobody at risk at any event.
        return np.nan


def _other_columns(study: Study, patients: pd.Index) -> Iterator[tuple[str, pd.Series]]:
    """The columns that sort the patients into a few levels, other than groups and outcomes."""
    question, table = study.question, study.table.loc[patients]
    own = (question.group, question.time, question.event, "run_status", "reason", "patient_id")
    for name in table.columns.difference([*filter(None, own), *question.features], sort=False):
        most = len(table) / 2 if TECHNICAL.search(name) else min(len(table) / 3, MAX_GROUPS)
        if 1 < table[name].nunique() <= max(most, 2):
            yield name, read_levels(table[name])


def _confounded_groups(study: Study) -> Iterator[str]:
    group, patients = study.question.group, study.grouped
    for name, levels in _other_columns(study, patients):
        counts = pd.crosstab(levels, study.groups[patients])
        if min(counts.shape) < 2 or name in study.covariates.select_dtypes("number"):
            continue
        test = stats.chi2_contingency(counts, correction=False)
        strength = stats.contingency.association(counts)
        most = counts.idxmax()
        example = "; ".join(
            f"{counts.at[most[one], one]} of {counts[one].sum()} with {group} {one} have "
            f"{name} {most[one]}"
            for one in counts.columns[:3]
        )
        is_technical = TECHNICAL.search(name)
        if ((counts > 0).sum(axis=1) == 1).all():
            if is_technical or name in study.question.adjust:
                yield (
                    f"{group} is completely confounded with {name}: {example}. No analysis can "
                    f"tell a difference of {group} from one of {name}."
                )
        elif name in study.question.adjust:
            continue
        elif is_technical and (test.pvalue < 0.05 or (strength >= 0.5 and len(counts) <= 3)):
            yield (
                f"{group} is confounded with {name}: {example}. A difference may come from how "
                f"the slides were made, so add --adjust {name}."
            )
        elif not is_technical and strength >= 0.7 and test.pvalue < 0.01:
            yield (
                f"{group} goes closely with {name}: {example}. If {name} can affect the slides, "
                f"the two are confounded: add --adjust {name}."
            )


def _confounded_survival(study: Study) -> Iterator[str]:
    patients = study.followed
    for name, levels in _other_columns(study, patients):
        is_open = TECHNICAL.search(name) and name not in study.question.adjust
        if is_open and (p := log_rank_p(study.outcomes.loc[patients], levels)) < 0.05:
            yield (
                f"Survival is confounded with {name} (log-rank p = {p:.2g}). A feature that "
                f"follows {name} will seem to predict it, so add --adjust {name}."
            )


def _small_groups(study: Study) -> Iterator[str]:
    if small := [
        f"{name} has {size}" for name, size in study.group_sizes.items() if size < SMALL_GROUP
    ]:
        yield (
            f"Some groups have few patients: {abridged(small)}. Only large differences can show, "
            "and one odd patient can decide a result."
        )


def _events(study: Study) -> Iterator[str]:
    patients = study.followed
    events, column = int(study.outcomes["event"][patients].sum()), str(study.question.event)
    terms = 1 + sum(
        max(values.nunique() - 1, 0) if values.dtype == "category" else 1
        for _, values in study.covariates.loc[patients].items()
    )
    if events < EVENTS_PER_TERM * terms:
        yield (
            f"There are too few events: {events}, where a Cox model of {terms} "
            f"term{'s' * (terms > 1)} needs about {EVENTS_PER_TERM * terms}. Hazard ratios will be "
            "unsteady and often too far from 1."
        )
    if events == len(patients) > 0 and (study.left_out["reason"] == NO_ENTRY.format(column)).any():
        yield (
            f"Every patient with an entry in {column} had the event. If an empty entry means no "
            "event, write 0 there: as it is, those patients are left out."
        )
    if "censor" in column.casefold():
        yield (
            f"In {column}, 1 and yes were read as an event, which gives {events} events among "
            f"{len(patients)} patients. If they mean censored, every result is wrong."
        )


def _doubtful_tests(screen: Screen, kind: str) -> Iterator[str]:
    if screen.table.empty:
        reasons = dict.fromkeys(reason for *_, reason in screen.untested)
        yield f"Nothing could be tested {kind}: {'; '.join(reasons) or 'no patient is left'}."
    notes = {
        FRAGILE: f"These findings {kind} rest on a few extreme patients, and fade with ranks",
        UNCONFIRMED: "These have a low q, but the likelihood-ratio test does not confirm them",
        DRIFTING: "Hazards are not proportional, so each ratio is an average over time, for",
    }
    for note, text in notes.items():
        if names := [row.feature for row in screen.table.itertuples() if note in row.note]:
            yield f"{text}: {abridged(dict.fromkeys(names))}."


def _mixtures(study: Study) -> Iterator[str]:
    if mixed := list(filter(is_over_all_nuclei, study.question.features)):
        yield (
            f"{abridged(mixed)}: a figure over all nuclei changes with the mix of cell types. More "
            "lymphocytes alone make nuclei seem smaller."
        )
    reasons = study.table.get("reason", pd.Series(dtype=str)).dropna().astype(str)
    if len(unlike := reasons.index[reasons.str.contains(UNLIKE)]):
        yield (
            f"Some slides were {UNLIKE} from the rest, so their features were not used, for: "
            f"{abridged(unlike)}. Run all with the same settings, and all within regions or none."
        )
    sources = study.table.get("tumour_source", pd.Series()).replace("", None).dropna()
    if sources.nunique() > 1 and "tumour_source" not in study.question.adjust:
        yield (
            f"The tumours were outlined in different ways ({abridged(sources.unique())}), which "
            "affects TILs and zones. Outline them alike, or add --adjust tumour_source."
        )


def _left_out(study: Study) -> Iterator[str]:
    titles = {"all": "", "groups": " of the groups", "survival": " of survival"}
    for analysis, rows in study.left_out.groupby("left_out_of"):
        reasons = rows.groupby("reason", sort=False)["patient"].agg(abridged)
        parts = [f"{names}: {reason}" for reason, names in reasons.items()]
        rest = " The report lists the others." * (len(parts) > 3)
        count = f"{len(rows)} patient{'s were' if len(rows) > 1 else ' was'}"
        yield f"{count} left out{titles[str(analysis)]}. {' '.join(parts[:3])}{rest}"
