"""Each feature put into its model, and the p-values corrected for the number of tests."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from wsi_pipeline.cohort.columns import Row
from wsi_pipeline.statistics.models import (
    MIN_GROUP,
    Untestable,
    Values,
    difference,
    hazard_ratio,
)
from wsi_pipeline.statistics.study import Study

FINDING_Q = 0.05
FRAGILE = "It rests on a few extreme patients: with ranks in place of values it is far weaker."
UNCONFIRMED = "It is no finding, since the likelihood-ratio test does not confirm it."
DRIFTING = "The hazard ratio changes with time, so this is an average over the follow-up."

_COMPARISON = (
    *("feature", "effect", "ci_low", "ci_high", "p", "q", "patients", "organ", "group"),
    *("reference", "group_patients", "reference_patients", "group_mean", "reference_mean"),
    *("sd", "finding", "note"),
)
_SURVIVAL = (
    *("feature", "hazard_ratio", "ci_low", "ci_high", "p", "q", "patients", "events", "organ"),
    *("sd", "likelihood_ratio_p", "proportional_hazards_p", "finding", "note"),
)


class Screen(NamedTuple):
    """The tests of one question."""

    table: pd.DataFrame
    """A row for each test, from the smallest p-value up."""
    untested: list[tuple[str, str, str]]
    """The organ, feature and reason of each test that could not be made."""

    @property
    def findings(self) -> pd.DataFrame:
        return self.table[self.table["finding"]]


Test = tuple[Row, Values, Callable[[Values], Row]]
"""What names a test, the feature's values, and the function that makes the test of such values."""


def compare_groups(study: Study) -> Screen:
    """Compare each group with the reference, in each feature and organ."""
    return _screen(_group_tests(study), _COMPARISON)


def relate_to_survival(study: Study) -> Screen:
    """Fit a Cox model to each feature in each organ."""
    screen = _screen(_survival_tests(study), _SURVIVAL)
    table = screen.table
    unconfirmed = table["finding"] & (_q_values(table["likelihood_ratio_p"]) >= FINDING_Q)
    table.loc[unconfirmed, ["finding", "note"]] = False, UNCONFIRMED
    checks = table["proportional_hazards_p"].fillna(1)
    # Findings are judged one by one. Among the many others, some would fail by chance.
    drifting = (checks < 0.05) & table["finding"] | (_q_values(checks) < FINDING_Q)
    table.loc[drifting, "note"] = (table["note"] + f" {DRIFTING}").str.strip()
    return screen


def _measured(study: Study, rows: pd.Series) -> Iterator[tuple[Row, pd.Series, Values]]:
    """Each organ's features, for the patients who have them, with those patients' covariates."""
    for organ, patients in study.by_organ(rows):
        covariates = study.covariates.loc[patients]
        numbers = pd.get_dummies(covariates) if len(covariates.columns) else covariates
        design = numbers.to_numpy(float)
        for feature, values in study.features.loc[patients].items():
            if (known := values.notna().to_numpy()).any():
                yield {"feature": feature, "organ": organ}, values[known], design[known]


def _group_tests(study: Study) -> Iterator[Test]:
    reference, *others = levels = study.groups.cat.categories
    for name, values, covariates in _measured(study, study.groups.notna()):
        codes = study.groups.cat.codes[values.index].to_numpy()
        members = np.equal.outer(codes, np.arange(len(levels)))
        for at, group in enumerate(others, 1):
            test = partial(_compare_group, members, at, covariates)
            yield name | {"group": group, "reference": reference}, values.to_numpy(), test


def _compare_group(members: np.ndarray, group: int, covariates: Values, values: Values) -> Row:
    own, reference = values[members[:, group]], values[members[:, 0]]
    if min(len(own), len(reference)) < MIN_GROUP:
        raise Untestable(f"a group has fewer than {MIN_GROUP} patients with a value")
    others = np.column_stack([np.delete(members, [0, group], axis=1), covariates])
    return difference(values, members[:, group].astype(float), others)._asdict() | {
        "group_patients": len(own),
        "reference_patients": len(reference),
        "group_mean": own.mean(),
        "reference_mean": reference.mean(),
    }


def _survival_tests(study: Study) -> Iterator[Test]:
    for name, values, covariates in _measured(study, study.outcomes["time"].notna()):
        times, events = study.outcomes.loc[values.index].to_numpy().T
        yield name, values.to_numpy(), partial(_relate, times, events, covariates)


def _relate(times: Values, events: Values, covariates: Values, values: Values) -> Row:
    return hazard_ratio(values, times, events, covariates)._asdict() | {"events": int(events.sum())}


def _screen(tests: Iterator[Test], columns: tuple[str, ...]) -> Screen:
    rows, untested = [], []
    for name, values, test in tests:
        try:
            row = name | test(values) | {"patients": len(values), "sd": values.std(ddof=1)}
        except Untestable as reason:
            untested.append((name["organ"], name["feature"], str(reason)))
            continue
        rows.append(row | {"note": ""})
        with suppress(Untestable):
            far_weaker = np.clip(10 * row["p"], 0.01, 0.1)
            if row["p"] < FINDING_Q and test(stats.rankdata(values))["p"] > far_weaker:
                rows[-1]["note"] = FRAGILE
    table = pd.DataFrame(rows, columns=list(columns)).astype({"p": float, "note": str})
    table["q"] = _q_values(table["p"])
    table["finding"] = table["q"] < FINDING_Q
    table.loc[~table["finding"], "note"] = ""
    return Screen(table.sort_values("p", kind="stable", ignore_index=True), untested)


def _q_values(p_values: pd.Series) -> Values:
    return stats.false_discovery_control(p_values.to_numpy(float)) if len(p_values) else np.empty(0)
