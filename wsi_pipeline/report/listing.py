"""The figures that the reports' tables of slides, patients and cores show, and how."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from wsi_pipeline.measure.columns import stain_title
from wsi_pipeline.report.page import NOT_MEASURED, number, percent

Row = Mapping[str, Any]


class Entry(NamedTuple):
    """A column of a report's table."""

    key: str
    """The column's name in the cohort's tables."""
    label: str
    text: Callable[[Any], str] = number


def _whole(value: float | None) -> str:
    return number(value and round(value))


_SCORES = (
    Entry("positive_fraction", "Positive", percent),
    Entry("hotspot_positive_fraction", "In the hot spot", percent),
    Entry("h_score", "H-score", _whole),
    Entry("allred_score", "Allred score"),
    Entry("tumour_positive_fraction", "Positive in the tumour", percent),
    Entry("tumour_h_score", "H-score in the tumour", _whole),
)
_OTHERS = (
    Entry("tumour_source", "Tumour's source", lambda source: source or NOT_MEASURED),
    Entry("tumour_mm2", "Tumour (mm²)"),
    Entry("stromal_til_percent", "Stromal TILs", lambda value: percent(value and value / 100)),
    Entry("lymphoid_aggregates", "Lymphoid aggregates"),
    Entry("nuclei", "Nuclei"),
    Entry("analysed_mm2", "Tissue (mm²)"),
    Entry("nuclei_per_mm2", "Nuclei per mm²"),
    Entry("area_um2_median", "Median area (µm²)"),
    Entry("artefact_share", "Artefacts", percent),
)


def list_entries(rows: Sequence[Row]) -> list[Entry]:
    """The figures that any of the rows has, the results first."""
    keys = {key for row in rows for key, value in row.items() if value is not None}
    # A second marker's columns begin with its stain's name.
    ending = "_allred_score"
    others = sorted(key.removesuffix(ending) for key in keys if key.endswith(ending))
    second = [
        Entry(f"{stain}_{key}", f"{stain_title(stain)}: {label}", text)
        for stain in others
        if f"{stain}_positive_fraction" in keys
        for key, label, text in _SCORES
    ]
    return [entry for entry in (*_SCORES, *second, *_OTHERS) if entry.key in keys]
