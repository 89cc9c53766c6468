"""Measure `compare`, for docs/reference/features.md.

    python scripts/benchmarks/compare.py [agreement] [calibration] [speed] [--cohorts N]

`agreement` needs lifelines, which holds pandas at version 2. So install it apart:

    pip install --no-deps --target peers lifelines autograd autograd-gamma
    PYTHONPATH=peers python scripts/benchmarks/compare.py agreement
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.stats.multitest import multipletests

from wsi_pipeline.statistics.screen import compare_groups, relate_to_survival
from wsi_pipeline.statistics.study import Question, read_study

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.cases.cohorts import PLANTED, simulate_cohort

PUBLISHED = {
    "rossi": ("week", "arrest", ["fin"], ["age", "prio", "wexp", "mar", "paro"]),
    "gbsg2": ("time", "cens", ["tgrade", "age"], ["tsize", "pnodes", "progrec", "estrec"]),
    "lung": ("time", "status", ["sex"], ["age", "ph.ecog", "ph.karno", "meal.cal", "wt.loss"]),
}
"""Data sets that lifelines ships, each with its time, event, covariates and features."""
DESIGNS = (((6, 6), ()), ((30, 30), ("lab", "age")), ((8, 52), ()), ((100, 100), ("lab",)))


def agreement(_: argparse.Namespace) -> None:
    """The largest relative differences from lifelines' Cox models."""
    from lifelines import CoxPHFitter, datasets
    from lifelines.statistics import proportional_hazard_test

    for name, (months, event, adjust, features) in PUBLISHED.items():
        table, rows = getattr(datasets, f"load_{name}")(), []
        study = read_study(table, Question(None, None, months, event, adjust, features), None)
        ours = relate_to_survival(study).table.set_index("feature").loc[features]
        for feature in features:
            own = pd.get_dummies(table[[months, event, feature, *adjust]], drop_first=True).dropna()
            own[feature] /= own[feature].std()
            fit = CoxPHFitter().fit(
                own, months, event, fit_options={"r_precision": 1e-15, "precision": 1e-14}
            )
            check = proportional_hazard_test(fit, own).summary["p"][feature]
            columns = ["exp(coef)", "exp(coef) lower 95%", "exp(coef) upper 95%", "p"]
            rows.append([*fit.summary.loc[feature, columns], check])
        names = ["hazard_ratio", "ci_low", "ci_high", "p", "proportional_hazards_p"]
        theirs = pd.DataFrame(rows, features, names)
        theirs["q"] = multipletests(theirs["p"], method="fdr_bh")[1]
        worst = (ours[theirs.columns] / theirs - 1).abs().max()
        print(name, *(f"{column} {value:.1e}" for column, value in worst.items()), sep=", ")


def calibration(options: argparse.Namespace) -> None:
    """How often a cohort with no effect gives a finding, and an interval covers a planted one."""
    print("groups | adjusted for | findings: groups, survival, by q alone | covered: both")
    for sizes, adjust in DESIGNS:
        question, rows = Question("group", None, "months", "died", adjust), []
        for seed in range(options.cohorts):
            null = read_study(simulate_cohort(seed, sizes=sizes), question, None)
            groups, survival = compare_groups(null).table, relate_to_survival(null).table
            row = [groups["finding"].any(), survival["finding"].any(), survival["q"].min() < 0.05]
            for test, planted, truth in (
                (compare_groups, {"difference": 4}, lambda _: 4),
                (relate_to_survival, {"hazard_ratio": 1.8}, lambda sd: 1.8 ** (sd / 5)),
            ):
                table = simulate_cohort(seed, sizes=sizes, features=1, **planted)
                found = test(read_study(table, question._replace(features=[PLANTED]), None)).table
                covers = (truth(found["sd"]) - found["ci_low"]) * (
                    found["ci_high"] - truth(found["sd"])
                )
                row.append((covers >= 0).astype(float).mean())
            rows.append(row)
        shares = [f"{share:.1%}" for share in np.nanmean(rows, axis=0)]
        print(sizes, *map(", ".join, (adjust, shares[:3], shares[3:])), sep=" | ", flush=True)


def speed(_: argparse.Namespace) -> None:
    """The whole command, with its figures, on a table of 2,000 patients and 100 features."""
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "features.csv")
        simulate_cohort(0, sizes=(1000, 1000), features=100, difference=1).to_csv(
            table, index=False
        )
        question = ["--group=group", "--time=months", "--event=died", "--adjust", "lab", "age"]
        start = time.perf_counter()
        command = [sys.executable, "-m", "wsi_pipeline", "compare", table, "-o", f"{folder}/study"]
        subprocess.run([*command, *question], check=True, capture_output=True)
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(f"{time.perf_counter() - start:.1f} s, {used.ru_utime + used.ru_stime:.1f} s of CPU")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (agreement, calibration, speed)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", default=["calibration", "speed"])
    parser.add_argument("--cohorts", type=int, default=200, help="of each design")
    arguments = parser.parse_args()
    for name in arguments.names:
        parts[name](arguments)
