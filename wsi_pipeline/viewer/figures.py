"""The numbers of a slide, a core or a patient, as the page words them."""

from collections.abc import Iterable, Iterator, Sequence

from wsi_pipeline.cohort.columns import Row
from wsi_pipeline.measure.columns import stain_title
from wsi_pipeline.measure.markers import Marker, markers_in

Figure = tuple[str, str]
"""A name and a value."""

_SCORES = {
    "hotspot_positive_fraction": ("Hot spot", "{:.1%}"),
    "h_score": ("H-score", "{:.0f}"),
    "allred_score": ("Allred score", "{:.0f}"),
}
_TUMOUR = {
    "tumour_positive_fraction": ("Index in tumour cells", "{:.1%}"),
    "tumour_mm2": ("Tumour", "{:,.4g} mm²"),
    "tumour_source": ("Tumour's source", "{}"),
    "stromal_til_percent": ("Stromal TILs", "{:.0f}%"),
    "lymphoid_aggregates": ("Lymphoid aggregates", "{:,}"),
}
_COUNTS = {
    "nuclei": ("Nuclei", "{:,}"),
    "analysed_mm2": ("Analysed", "{:,.4g} mm²"),
}
_DENSITY = {"nuclei_per_mm2": ("Nuclei per mm²", "{:,.0f}")}


def figures_of(row: Row, *, counts_only: bool = False) -> list[Figure]:
    """The main numbers in a row of a cohort table.

    Args:
        row: A row of slides.csv, cores.csv or patients.csv.
        counts_only: Give no score, as for a microarray, where it would pool many patients.
    """
    counts = list(_worded(row, _COUNTS))
    if excluded := row.get("excluded_mm2"):
        counts.append(("Excluded", f"{excluded:,.3g} mm²"))
    if counts_only:
        return counts
    markers = _markers(row)
    scores = [figure for marker in markers for figure in _scores(row, marker, len(markers) > 1)]
    return [*scores, *_worded(row, _TUMOUR), *counts, *_worded(row, _DENSITY)]


def type_figures(rows: Iterable[Row]) -> list[Figure]:
    """The share of each cell type, from rows of slide_types.csv or core_types.csv."""
    typed = (row for row in rows if row.get("share_of_nuclei") is not None)
    return [(f"Type: {row['cell_type']}", f"{row['share_of_nuclei']:.1%}") for row in typed]


def score_of(row: Row) -> Figure:
    """The one number that stands for a row: its first marker's index, or else its density."""
    markers = _markers(row)
    figures = _scores(row, markers[0], len(markers) > 1) if markers else _worded(row, _DENSITY)
    return next(figures, ("", ""))


def patient_figures(row: Row) -> list[Figure]:
    """What a row of patients.csv pools, and its score."""
    kind = "cores" if row.get("cores_listed") else "slides"
    pooled = (f"{kind.title()} pooled", f"{row[f'{kind}_pooled']} of {row[f'{kind}_listed']}")
    return [figure for figure in (score_of(row), pooled) if figure[0]]


def pool_of(row: Row, patients: Sequence[Row]) -> Row | None:
    """Among one patient's rows, the one that a slide's or a core's row belongs to."""

    def likeness(patient: Row) -> int:
        names = ("settings_digest", "stain_names", "analysed_within", "antibody", "organ")
        return sum(patient.get(name) == row.get(name) for name in names)

    return max(patients, key=likeness, default=None)


def _markers(row: Row) -> list[Marker]:
    counted = (name for name, value in row.items() if value is not None)
    return markers_in(n.removesuffix("_nuclei") for n in counted if n.endswith("_grade_1_nuclei"))


def _scores(row: Row, marker: Marker, is_one_of_two: bool) -> Iterator[Figure]:
    stain = stain_title(marker.stain)
    target = stain if is_one_of_two else row.get("antibody") or stain
    yield from _worded(row, {marker.column("positive_fraction"): (f"{target} index", "{:.1%}")})
    for name, value in _worded(row, {marker.column(key): one for key, one in _SCORES.items()}):
        yield f"{name} of {stain}" if is_one_of_two else name, value


def _worded(row: Row, wordings: dict[str, tuple[str, str]]) -> Iterator[Figure]:
    for column, (name, form) in wordings.items():
        if row.get(column) is not None:
            yield name, form.format(row[column])
