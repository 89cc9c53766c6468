"""What the cohort report compares: whole slides, and the cores of microarrays.

A sample is a row of slides.csv or cores.csv, or an empty one where its numbers do not count.
"""

from collections.abc import Mapping, Sequence

from wsi_pipeline.regions.tma.array_map import UNCERTAIN
from wsi_pipeline.report import cohort_evidence as evidence
from wsi_pipeline.report import cohort_outliers as outliers
from wsi_pipeline.report.cohort_evidence import Factor
from wsi_pipeline.report.cohort_plots import plot_feature
from wsi_pipeline.report.listing import Row
from wsi_pipeline.report.page import Context
from wsi_pipeline.store.cores import CoreResult
from wsi_pipeline.store.summary import Summary

VECTORS = ("_vector_r", "_vector_g", "_vector_b")
"""The endings of the columns that hold a stain's colour."""

_OWN_FACTORS = (
    *("slide_id", "tumour_source", "settings_digest"),
    *("analysed_within", "slide_format", "analysis_mpp"),
)
_ALIKE = ("settings_digest", "analysed_within", "antibody", "organ")
"""A slide can be an outlier only among those that agree with it in these columns."""


def is_rejected(row: Row) -> bool:
    """Whether a reviewer has rejected this slide or core."""
    return row.get("qc_status") == "rejected"


def counts(row: Row) -> bool:
    """Whether a slide or core has numbers, and is not rejected."""
    return row["run_status"] == "ok" and not is_rejected(row)


def core_doubts(row: Row) -> list[str]:
    """Why a core should be looked at."""
    is_uncertain = row["core_status"] in UNCERTAIN
    return ["It may hold another patient's tissue, and counts only if accepted."] * is_uncertain


def slide_samples(slides: Sequence[Row], summaries: Mapping[str, Summary]) -> list[Row]:
    """What is compared of each slide. Of a microarray, that is only its stains' colours."""

    def sample(row: Row) -> Row:
        summary = summaries.get(row["slide_id"])
        if summary is None or not counts(row):
            return {}
        if not summary.is_array:
            return {**row, "slide_id": None}  # As a column, it groups nothing but cores.
        kept = {"stain_names", *_OWN_FACTORS, *summary.metadata} - {"slide_id"}
        return {key: value for key, value in row.items() if key in kept or key.endswith(VECTORS)}

    return list(map(sample, slides))


def core_sample(row: Row) -> Row:
    """What is compared of a core: nothing if it is not pooled, and never its slide's colours."""
    if not counts(row) or (core_doubts(row) and not row.get("qc_status")):
        return {}
    return {key: value for key, value in row.items() if not key.endswith(VECTORS)}


def typed_columns(summaries: Mapping[str, Summary], cores: Sequence[CoreResult] = ()) -> list[str]:
    """The columns of the manifests and of the cores' maps, but for ``patient_id``."""
    typed = [*(one.metadata for one in summaries.values()), *(one.core.metadata for one in cores)]
    return list(dict.fromkeys(name for one in typed for name in one if name != "patient_id"))


def _factors(samples: Sequence[Row], typed: Sequence[str]) -> list[Factor]:
    def text(value: object) -> str:
        return f"{value:.2f}" if isinstance(value, float) else str(value or "")

    names = (*typed, *_OWN_FACTORS, "patient_id")
    found = (evidence.find_factor(name, [text(row.get(name)) for row in samples]) for name in names)
    return [factor for factor in found if factor is not None]


def _analyses(samples: Sequence[Row]) -> list[str]:
    return [repr(["core" in row, *map(row.get, _ALIKE)]).casefold() for row in samples]


def name_outliers(samples: Sequence[Row], summaries: Mapping[str, Summary]) -> dict[int, list[str]]:
    """Say, by its index, in what ways each outlying sample stands apart."""
    factors = _factors(samples, typed_columns(summaries))
    return outliers.find_outliers(evidence.find_features(samples), _analyses(samples), factors)


def comparison_context(samples: Sequence[Row], ids: Sequence[str], typed: Sequence[str]) -> Context:
    """The table of "Biology or the lab?", and the plots under it."""
    features, factors = evidence.find_features(samples), _factors(samples, typed)
    analyses = _analyses(samples)
    by_feature = [outliers.explain(one, analyses, factors) for one in features]
    panels = [plot_feature(one, ids) for one in features] if sum(map(bool, samples)) > 1 else []
    return {
        "features": features,
        "factors": factors,
        "explained": list(zip(*by_feature, strict=True)),
        "panels": panels,
        "script_data": {
            "factors": [factor._asdict() | {"codes": factor.codes.tolist()} for factor in factors],
            "dots": [panel.samples for panel in panels],
        },
    }
