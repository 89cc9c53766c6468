"""A first look at a cohort's table, in Matplotlib."""

import difflib
from typing import TYPE_CHECKING

import pandas as pd

from wsi_pipeline.core.errors import UsageError, import_extra
from wsi_pipeline.report.plots import strip_offsets

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_feature(
    table: pd.DataFrame, feature: str, *, by: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw a dot for each row of a table, and a bar at each group's median.

    Args:
        table: Any table, such as a cohort's slides or patients.
        feature: The numeric column to plot. Rows without it are left out.
        by: The column that groups the rows.
        ax: The Matplotlib axes to draw on. By default they are new.
    """
    _require(feature, list(table.select_dtypes("number").columns))
    if by is not None:
        _require(by, list(table.columns))
    axes = ax or import_extra("matplotlib.pyplot", extra="plot").subplots(layout="constrained")[1]
    table = table.dropna(subset=feature)
    labels = pd.Series("all", table.index) if by is None else table[by].fillna("(empty)")
    groups = dict(list(table[feature].groupby(labels.astype(str))))
    for place, values in enumerate(groups.values()):
        spread = 0.5 * strip_offsets(len(values))
        axes.scatter(place + spread, values, s=20, alpha=0.8)
        axes.hlines(values.median(), place - 0.35, place + 0.35, color="black")
    ticks = [f"{name}\nn = {len(values)}" for name, values in groups.items()]
    axes.set_xticks(range(len(groups)), ticks, parse_math=False)
    axes.set_xlabel(by or "", parse_math=False)
    axes.set_ylabel(feature)
    return axes


def _require(column: str, columns: list[str]) -> None:
    if column not in columns:
        nearest = difflib.get_close_matches(column, columns, cutoff=0)
        raise UsageError(f"Cannot plot a column {column!r}. The nearest are {', '.join(nearest)}.")
