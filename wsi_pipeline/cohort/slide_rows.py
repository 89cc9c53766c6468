"""A slide's row, and the entries that the rows of cores and patients have too."""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple, cast

from wsi_pipeline.classification.grades import allred_score, h_score
from wsi_pipeline.cohort.columns import AREA_KINDS, Row, flag_columns
from wsi_pipeline.cohort.verdicts import REJECTED
from wsi_pipeline.measure.markers import markers_in
from wsi_pipeline.measure.tally import STATISTICS, Described
from wsi_pipeline.regions.tma.array_map import UNCERTAIN
from wsi_pipeline.spatial.numbers import MapStatistics, Sums, explain, figures, join_statistics
from wsi_pipeline.store.statistics import Statistics
from wsi_pipeline.store.summary import Summary

UNFINISHED = "The run is in progress or was interrupted. Run the same command again to finish it."
INCOMPLETE = "Its statistics.json is missing or damaged. Run the same command again to restore it."


class Member(NamedTuple):
    """A slide, or a core of a microarray, with its row."""

    summary: Summary
    stored: Statistics | None
    row: Row

    @property
    def statistics(self) -> Statistics:
        """The statistics of a member that has numbers."""
        assert self.stored is not None
        return self.stored

    @property
    def has_numbers(self) -> bool:
        return self.row["run_status"] == "ok"

    @property
    def is_rejected(self) -> bool:
        return self.row.get("qc_status") == REJECTED

    @property
    def is_in_doubt(self) -> bool:
        """Whether this core may hold another patient's tissue, and no reviewer has judged it."""
        return self.row.get("core_status") in UNCERTAIN and not self.row.get("qc_status")

    @property
    def is_pooled(self) -> bool:
        return self.has_numbers and not (self.is_rejected or self.is_in_doubt)


def count_members(members: Sequence[Member], how: str) -> Row:
    return {
        f"slides_{how}": len({member.row["slide_id"] for member in members}),
        f"cores_{how}": sum("core" in member.row for member in members),
    }


@cache
def _measure_columns(measures: tuple[str, ...]) -> list[str]:
    return [f"{measure}_{statistic}" for measure in measures for statistic in STATISTICS]


def vector_columns(stain: str) -> list[str]:
    return [f"{stain}_vector_{channel}" for channel in "rgb"]


def rounded(value: float) -> float:
    """Six significant digits: more than any of these figures can claim."""
    return float(f"{value:.6g}")


def nuclear_entries(described: Described, area_mm2: float, statistics: Statistics) -> Row:
    """The count, density and distributions of a `Tally.describe`, found in ``area_mm2``."""
    row: Row = {"analysed_mm2": rounded(area_mm2)}
    count = described["nuclei"]
    if not area_mm2 and not count:
        return row
    row["nuclei"] = count
    row["nuclei_per_mm2"] = rounded(count / area_mm2) if area_mm2 else None
    for flag, flagged in zip(statistics["flags"], described["flagged"], strict=True):
        number, fraction = flag_columns(flag)
        row[number], row[fraction] = flagged, rounded(flagged / count) if count else None
    for marker in markers_in(statistics["flags"]) if count else ():
        graded = [row[flag_columns(flag)[0]] for flag in marker.grade_flags]
        row[marker.column("h_score")] = rounded(h_score(graded, count))
        row[marker.column("allred_score")] = allred_score(graded, count)
    values = chain.from_iterable(described["values"])
    row.update(zip(_measure_columns(tuple(statistics["measures"])), values, strict=True))
    return row


def spatial_entries(slides: Sequence[Statistics]) -> Row:
    """The hottest spot of some slides, and the figures of their maps together."""
    row: Row = {}
    for key in (key for key in slides[0] if key.endswith("hotspot")):
        if spots := list(filter(None, (cast(Row, one).get(key) for one in slides))):
            hottest = max(spots, key=lambda spot: spot["positive_fraction"])
            row |= {f"{key}_{name}": value for name, value in hottest.items()}
            row[f"{key}_positive_fraction"] = rounded(hottest["positive_fraction"])
    mapped = join_statistics([one["map"] for one in slides])
    return row | map_entries(mapped, mapped["slide"]) | {"tumour_reason": explain(mapped)}


def map_entries(mapped: MapStatistics, sums: Sums) -> Row:
    """The figures of one place on a map. Its source is named if there is any tumour."""
    row: Row = {
        name: value if isinstance(value, int) else rounded(value)
        for name, value in figures(sums).items()
    }
    return row | {"tumour_source": mapped["source"] if mapped["bands"] else None}


def area_entries(summaries: Sequence[Summary]) -> Row:
    """The tissue and artefacts of some whole slides together."""
    mapped = [summary.areas_mm2 for summary in summaries if summary.areas_mm2]
    if not mapped:
        return {}
    areas = {kind: sum(each.get(kind, 0.0) for each in mapped) for kind in AREA_KINDS}
    total = sum(areas.values())
    share = rounded(1 - areas["tissue"] / total) if total else None
    return {f"{kind}_mm2": rounded(area) for kind, area in areas.items()} | {
        "artefact_share": share
    }


def analysis_entries(summary: Summary) -> Row:
    """What must be equal for two slides' numbers to be pooled."""
    if summary.run_status == "failed":
        return {}
    return {
        "stain_names": " ".join(stain.name for stain in summary.stains) or None,
        "settings_digest": summary.settings_digest,
        "analysed_within": summary.analysed_within,
    }


def _stain_entries(summary: Summary) -> Row:
    model = summary.stain_model
    if model is None:
        return {}
    fixed = summary.settings.get("stain", {}).get("vectors")
    row: Row = {
        "detector": summary.detector_name,
        "stain_spread_deg": None if fixed else model.confidence.spread_deg,
        "stain_residual": model.confidence.residual,
        "stain_separation_deg": model.confidence.separation_deg if sum(model.present) > 1 else None,
    }
    for scoring in summary.scorings:
        row[scoring.marker.column("positive_threshold_od")] = scoring.limits_od[0]
        row[scoring.marker.column("compartment")] = scoring.compartment
    for name, vector, present in zip(model.names, model.vectors, model.present, strict=True):
        if present:  # Otherwise the vector is the preset's, not a measurement.
            row.update(zip(vector_columns(name), vector, strict=True))
    return row


def slide_row(slide_id: str, summary: Summary, statistics: Statistics | None) -> Row:
    pixel_um = summary.slide.get("pixel_um")
    row: Row = {
        **summary.metadata,
        "slide_id": slide_id,
        "run_status": summary.run_status,
        "reason": summary.reason,
        "warnings": " | ".join(summary.warnings) or None,
        **area_entries([summary]),
        **analysis_entries(summary),
        "slide_mpp": pixel_um and rounded((pixel_um[0] * pixel_um[1]) ** 0.5),
        "analysis_mpp": summary.grid and rounded(summary.grid.mpp),
        "slide_format": summary.slide.get("format"),
        "format_version": summary.format_version,
        "pipeline_version": summary.version,
    }
    if summary.run_status == "ok":
        if not statistics:
            return row | {"run_status": "unfinished", "reason": INCOMPLETE}
        row |= _stain_entries(summary) | spatial_entries([statistics])
        row |= nuclear_entries(statistics["slide"], summary.analysed_mm2 or 0.0, statistics)
        row["excluded_mm2"] = rounded(summary.excluded_mm2)
    return row | {"nuclei": summary.nuclei, "analysed_mm2": summary.analysed_mm2}


def unfinished_row(slide_id: str) -> Row:
    return {"slide_id": slide_id, "run_status": "unfinished", "reason": UNFINISHED}
