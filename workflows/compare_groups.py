"""Compare groups of patients, and their survival by one nuclear feature.

Writes comparison.csv and study.png. Needs the `plot` extra.

    python workflows/compare_groups.py results -o study --group grade --time months --event died
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

import wsi_pipeline
from wsi_pipeline import UsageError, format_csv, plot_feature

FEATURES = (
    "area_um2_median",
    "area_um2_sd",
    "eccentricity_median",
    "nuclei_per_mm2",
    "nearest_neighbour_um_median",
)


def add_study_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--group", required=True, help="the manifest column whose groups are compared")
    add("--feature", default=FEATURES[0], help="a column of patients.csv (default: %(default)s)")
    add("--time", help="the manifest column of follow-up times, for survival curves")
    add("--event", help="the manifest column that is 1 for an event and 0 for censoring")


def measured_patients(results: wsi_pipeline.Results) -> pd.DataFrame:
    """One row for each patient with nuclei, all analysed alike."""
    patients = results.patients
    patients = patients[patients["nuclei"] > 0]
    if patients.empty:
        raise UsageError("No patient has nuclei. The manifest needs a patient_id column.")
    if len(patients[["settings_digest", "analysed_within"]].drop_duplicates()) > 1:
        raise UsageError("The slides were not all analysed alike. Run them with one setting.")
    return patients


def compare(patients: pd.DataFrame, group: str, features: list[str]) -> pd.DataFrame:
    """Each feature's median by group, and a Kruskal-Wallis test between the groups."""
    rows = []
    for feature in features:
        groups = dict(list(patients.dropna(subset=feature).groupby(group)[feature]))
        if len(groups) < 2:
            raise UsageError(f"Column {group!r} must sort the patients into two groups or more.")
        row = {"feature": feature, "p_value": stats.kruskal(*groups.values()).pvalue}
        for name, values in groups.items():
            row |= {f"patients_{name}": len(values), f"median_{name}": values.median()}
        rows.append(row)
    table = pd.DataFrame(rows)
    table.insert(2, "q_value", stats.false_discovery_control(table["p_value"].fillna(1)))
    return table


def plot_survival(patients: pd.DataFrame, feature: str, time: str, event: str, ax: Axes) -> float:
    """Kaplan-Meier curves either side of the feature's median. Returns the log-rank p-value."""
    known = (
        patients[[feature, time, event]].mask(lambda entries: entries.isin(["NA", "N/A"])).dropna()
    )
    numbers = known.apply(pd.to_numeric, errors="coerce")
    if not (numbers[time] >= 0).all() or not numbers[event].isin([0, 1]).all():
        raise UsageError(f"Column {time!r} must hold times, and {event!r} 0 or 1, or be empty.")
    cut = numbers[feature].median()
    halves = {f"≤ {cut:.3g}": numbers[feature] <= cut, f"> {cut:.3g}": numbers[feature] > cut}
    if not all(half.any() for half in halves.values()):
        raise UsageError(f"Too few patients have {feature!r}, {time!r} and {event!r} for curves.")
    samples = []
    for label, half in halves.items():
        times, censored = numbers[time][half], numbers[event][half] == 0
        samples.append(stats.CensoredData.right_censored(times, censored))
        survival = stats.ecdf(samples[-1]).sf
        steps = np.append(0, survival.quantiles), np.append(1, survival.probabilities)
        (line,) = ax.step(*steps, where="post", label=f"{label} (n = {len(times)})")
        ax.plot(times[censored], survival.evaluate(times[censored]), "|", color=line.get_color())
    p_value = float(stats.logrank(*samples).pvalue)
    ax.set(xlabel=time, ylabel="survival", ylim=(0, 1.04), title=f"Log-rank p = {p_value:.2g}")
    ax.legend(title=feature)
    return p_value


def study(results: wsi_pipeline.Results, options: argparse.Namespace, output: Path) -> None:
    patients = measured_patients(results)
    group, feature, time, event = options.group, options.feature, options.time, options.event
    if bool(time) != bool(event):
        raise UsageError("Survival curves need both --time and --event.")
    for column in filter(None, (group, feature, time, event)):
        if column not in patients:
            raise UsageError(f"patients.csv has no column {column!r}. Check its spelling.")

    figure = Figure((10 if time else 5, 4), layout="constrained")
    axes = figure.subplots(1, 2 if time else 1, squeeze=False)[0]
    plot_feature(patients, feature, by=group, ax=axes[0])
    table = compare(patients, group, list(dict.fromkeys([feature, *FEATURES])))
    axes[0].set_title(f"Kruskal-Wallis p = {table['p_value'][0]:.2g}")
    print(table.to_string(index=False, float_format="{:.3g}".format))
    if time:
        print(f"Log-rank p = {plot_survival(patients, feature, time, event, axes[1]):.2g}")
    output.mkdir(parents=True, exist_ok=True)
    (output / "comparison.csv").write_bytes(format_csv(list(table), table.to_dict("records")))
    figure.savefig(output / "study.png", dpi=150)
    print(f"Wrote comparison.csv and study.png to {output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", help="a results folder")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a folder for the study")
    add_study_options(parser)
    arguments = parser.parse_args()
    try:
        study(wsi_pipeline.Results(arguments.results), arguments, arguments.output)
    except UsageError as error:
        parser.exit(2, f"error: {error}\n")
