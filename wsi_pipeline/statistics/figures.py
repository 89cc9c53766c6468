"""The figures of a comparison, as SVG files whose text stays text."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from wsi_pipeline.cohort.features import feature_title
from wsi_pipeline.report.page import number
from wsi_pipeline.statistics.cautions import log_rank_p
from wsi_pipeline.statistics.screen import Screen
from wsi_pipeline.statistics.study import Study

FOREST_ROWS, FEATURE_FIGURES = 40, 6
_WIDEST_RATIO = 100
_FOUND, _OTHER = "#b3261e", "#5d6475"
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
"""Okabe and Ito's colours, which readers with colour blindness can tell apart."""
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "wsi-pipeline",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
}


class Picture(NamedTuple):
    section: str
    """The report's section, which is "groups" or "survival"."""
    file: str
    svg: bytes
    caption: str
    is_wide: bool


def svg_start(file: str) -> bytes:
    """How our figure of this name begins. A user's edited or renamed copy begins otherwise."""
    return f'<?xml version="1.0" encoding="utf-8"?>\n<!-- wsi-pipeline: {file} -->\n'.encode()


def title(feature: str, organ: str = "") -> str:
    """A feature in words, after its organ if there are several."""
    return f"{organ}, " * bool(organ) + (feature_title(feature) or feature)


def p_text(p: float, name: str = "") -> str:
    """A p-value or q-value as journals print it, after its ``name`` if it is given one."""
    if p < 0.001:
        return f"{name} < 0.001" if name else "<0.001"
    return f"{name} = " * bool(name) + ("–" if np.isnan(p) else f"{p:.{3 if p < 0.1 else 2}f}")


def ratio_text(ratio: float) -> str:
    """A hazard ratio to two decimals, as far as that is of any use."""
    return "<0.01" if ratio < 0.01 else ">1000" if ratio > 1000 else f"{ratio:.2f}"


def draw_figures(study: Study, groups: Screen | None, survival: Screen | None) -> list[Picture]:
    """A forest plot for each question, and a figure for each of its leading features."""
    drawn = {
        "groups": _group_figures(study, groups.table) if groups else (),
        "survival": _survival_figures(study, survival.table) if survival else (),
    }
    pictures: dict[str, Picture] = {}
    # The warnings are of glyphs that Matplotlib's font lacks. The reader's fonts will draw them.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        for section, figures in drawn.items():
            for name, figure, caption in figures:
                stem = "-".join([section, *re.findall(r"[a-z0-9_]+", name.lower())])[:100]
                file = f"{stem}-{len(pictures)}.svg" if f"{stem}.svg" in pictures else f"{stem}.svg"
                figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
                svg = re.sub(r"[\x00-\x08\x0b-\x1f]", " ", text.getvalue())
                content = svg_start(file) + svg[svg.index("<svg") :].encode(errors="replace")
                pictures[file] = Picture(section, file, content, caption, is_wide=not name)
    return list(pictures.values())


def _wrapped(text: object, width: int) -> str:
    return textwrap.fill(str(text), width, max_lines=3, placeholder="…")


def _shortened(text: str, most: int) -> str:
    """The text without its middle, since labels often differ only in their ends."""
    return text if len(text) <= most else f"{text[: most * 2 // 3]}…{text[-(most // 3) :]}"


def _leading(table: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """The features with the smallest p-values, each with its organ and its tests."""
    for at, (key, rows) in enumerate(table.groupby(["feature", "organ"], sort=False)):
        if at < FEATURE_FIGURES:
            yield str(key[0]), str(key[1]), rows


def _group_figures(study: Study, table: pd.DataFrame) -> Iterator[tuple[str, Figure, str]]:
    if table.empty:
        return
    group, (reference, *others) = study.question.group, study.groups.cat.categories
    scaled = table[["effect", "ci_low", "ci_high"]].div(table["sd"], axis=0)
    labels = [
        title(row.feature, row.organ) + f" [{row.group}]" * (len(others) > 1)
        for row in table.itertuples()
    ]
    axis = f"Difference{f' of {others[0]}' * (len(others) == 1)} from {reference}, in SDs"
    yield "", *_forest(scaled, labels, table, axis, "Differences in means")
    for feature, organ, tests in _leading(table):
        values = study.features[feature][study.organs == organ].dropna()
        figure = _dots(values, study.groups, tests.set_index("group")["q"])
        figure.axes[0].set(xlabel=_wrapped(group, 40), ylabel=_wrapped(title(feature, organ), 38))
        caption = "A dot for each patient, and a bar at each group's mean, before any adjustment."
        yield f"{organ} {feature}", figure, f"{title(feature, organ)}. {caption}"


def _survival_figures(study: Study, table: pd.DataFrame) -> Iterator[tuple[str, Figure, str]]:
    time, bands = str(study.question.time), "Bands are 95% intervals, and ticks mark censoring."
    if not table.empty:
        labels = [title(row.feature, row.organ) for row in table.itertuples()]
        ratios, axis = table[["hazard_ratio", "ci_low", "ci_high"]], "Hazard ratio for one SD"
        yield "", *_forest(ratios, labels, table, axis, "Hazard ratios")
    patients = study.patients(study.outcomes["time"].notna() & study.groups.notna())
    if len(patients):
        outcomes, groups = study.outcomes.loc[patients], study.groups[patients]
        p = p_text(log_rank_p(outcomes, groups), "p")
        heading = f"{_wrapped(study.question.group, 50)}\nLog-rank {p}"
        caption = f"Kaplan-Meier curves by {study.question.group}, unadjusted. {bands}"
        yield "by group", _curves(outcomes, groups, time, heading), caption
    for feature, organ, tests in _leading(table):
        outcomes = study.outcomes.assign(value=study.features[feature])
        outcomes = outcomes[study.organs == organ].dropna()
        values, test = outcomes.pop("value"), tests.iloc[0]
        cut = min(values.median(), values[values < values.max()].max())
        halves = pd.cut(values, [-np.inf, cut, np.inf], labels=[f"{s} {number(cut)}" for s in "≤>"])
        ratio = "{} ({} to {})".format(
            *map(ratio_text, test[["hazard_ratio", "ci_low", "ci_high"]])
        )
        heading = f"{_wrapped(title(feature, organ), 55)}\nHR per SD {ratio}, {p_text(test.q, 'q')}"
        caption = (
            f"{title(feature, organ)}. Kaplan-Meier curves either side of the median, unadjusted. "
            f"The hazard ratio is the Cox model's, for one standard deviation. {bands}"
        )
        yield f"{organ} {feature}", _curves(outcomes, halves, time, heading), caption


def _forest(
    intervals: pd.DataFrame, labels: list[str], tests: pd.DataFrame, axis: str, subject: str
) -> tuple[Figure, str]:
    """A forest plot of estimates with their lower and upper limits, and its caption."""
    middle, low, high = intervals.to_numpy(float)[:FOREST_ROWS].T
    rows, is_ratio = np.arange(len(middle)), "hazard_ratio" in intervals
    colours = np.where(tests["finding"][:FOREST_ROWS], _FOUND, _OTHER).tolist()
    figure = Figure((8.5, 0.9 + 0.21 * len(rows)))
    axes = figure.subplots()
    axes.axvline(int(is_ratio), color="#9aa0b0", linewidth=0.8)
    axes.hlines(rows, low, high, colours, linewidth=1.3)
    axes.scatter(middle, rows, 16, colours, marker="s", zorder=3)
    if is_ratio:
        axes.set_xscale("log")
        # One wild interval must not squeeze all the others. An arrow marks where it is cut.
        left, right = np.clip(axes.get_xlim(), 1 / _WIDEST_RATIO, _WIDEST_RATIO)
        for edge, is_cut, arrow in ((left, low < left, "<"), (right, high > right, ">")):
            axes.plot([edge] * is_cut.sum(), rows[is_cut], arrow, c=_OTHER, ms=4, clip_on=False)
        steps = (1,) if right / left > 300 else (1, 2, 5) if right / left > 5 else None
        axes.set_xlim(left, right)
        axes.xaxis.set_major_locator(
            ticker.LogLocator(subs=steps) if steps else ticker.AutoLocator()
        )
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.set_yticks(rows, [_shortened(label, 70) for label in labels[:FOREST_ROWS]])
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel=_wrapped(axis, 60))
    beside = axes.secondary_yaxis("right")
    beside.set_ticks(rows, [p_text(one, "q") for one in tests["q"][:FOREST_ROWS]])
    for side in (axes, beside):
        side.tick_params(axis="y", length=0)
        side.spines[["left", "right"]].set_visible(False)
    some = f" These are the first {len(rows)} of {len(labels)} tests." * (len(labels) > len(rows))
    return figure, f"{subject}, with 95% intervals. Red marks a finding.{some}"


def _dots(values: pd.Series, groups: pd.Series, q: pd.Series) -> Figure:
    levels = groups.cat.categories
    figure = Figure((max(3.6, 1.2 + 0.9 * len(levels)), 3.3))
    axes, ticks, random = figure.subplots(), [], np.random.default_rng(0)
    for place, level in enumerate(levels):
        own = values[groups[values.index] == level]
        spread = random.permutation(np.linspace(-0.22, 0.22, len(own) + 2)[1:-1])
        size, colour = 4.5 if len(values) < 200 else 2, _COLOURS[place % len(_COLOURS)]
        axes.plot(place + spread, own, "o", color=colour, ms=size, mew=0, alpha=0.75)
        axes.hlines(own.mean(), place - 0.32, place + 0.32, "black", zorder=3)
        ticks.append(f"{_wrapped(level, 12)}\nn = {len(own)}")
        above = p_text(q[level], "q") if level in q.index else "reference" * (place == 0)
        axes.text(place, 1.02, above, ha="center", transform=axes.get_xaxis_transform())
    axes.set_xticks(range(len(levels)), ticks)
    axes.set_xlim(-0.6, len(levels) - 0.4)
    axes.ticklabel_format(axis="y", useOffset=False)
    return figure


def _curves(outcomes: pd.DataFrame, groups: pd.Series, time: str, heading: str) -> Figure:
    """Kaplan-Meier curves, with the number at risk under each tick."""
    arms = dict(list(outcomes.groupby(groups, observed=True)))
    heights = (2.7, 0.1 + 0.2 * len(arms))
    figure = Figure((4.8, 1.1 + sum(heights)))
    axes, below = figure.subplots(2, height_ratios=heights)
    end = outcomes["time"].max() or 1
    ticks = np.array(ticker.MaxNLocator(6, steps=[1, 2, 5, 6, 10]).tick_values(0, end))
    ticks, colours = ticks[(ticks >= 0) & (ticks <= end)], _COLOURS * 2
    for row, (arm, colour) in enumerate(zip(arms.values(), colours, strict=False)):
        _curve(axes, arm["time"], arm["event"] == 0, colour)
        for tick in ticks:
            below.text(tick, row, (arm["time"] >= tick).sum(), ha="center", va="center")
    limits = (-0.06 * end, 1.04 * end)
    axes.set(xlim=limits, xticks=ticks, ylim=(0, 1.04), title=heading)
    axes.set(xlabel=_wrapped(time, 50), ylabel="Fraction without the event")
    below.set(xlim=limits, xticks=[], ylim=(len(arms) - 0.5, -0.5), frame_on=False)
    below.set_title("Number at risk", loc="left", pad=3)
    below.set_yticks(range(len(arms)), [_shortened(str(name), 22) for name in arms], weight="bold")
    below.tick_params(length=0)
    for label, colour in zip(below.get_yticklabels(), colours, strict=False):
        label.set_color(colour)
    return figure


def _curve(axes: Axes, times: pd.Series, censored: pd.Series, colour: str) -> None:
    curve = stats.ecdf(stats.CensoredData.right_censored(times, censored)).sf
    axes.step([0, *curve.quantiles], [1, *curve.probabilities], where="post", color=colour)
    band = curve.confidence_interval(method="log-log")
    # Once the curve has reached 0 there is no interval. The last one holds until then.
    low, high = (pd.Series(edge.probabilities).ffill() for edge in (band.low, band.high))
    axes.fill_between(curve.quantiles, low, high, step="post", color=colour, alpha=0.12, lw=0)
    marks = times[censored].unique()
    axes.plot(marks, curve.evaluate(marks), "|", color=colour, ms=5, mew=0.7)
