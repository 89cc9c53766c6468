"""The rows of slides.csv and regions.csv."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain

from wsi_pipeline.cohort.columns import AREA_KINDS, Row, flag_columns
from wsi_pipeline.measure.tally import STATISTICS, Described
from wsi_pipeline.store.statistics import Statistics
from wsi_pipeline.store.summary import Summary

UNFINISHED = "The run is in progress or was interrupted. Run the same command again to finish it."
INCOMPLETE = "Its statistics.json is missing or damaged. Run the same command again to restore it."


@cache
def _measure_columns(measures: tuple[str, ...]) -> list[str]:
    return [f"{measure}_{statistic}" for measure in measures for statistic in STATISTICS]


def measure_columns(statistics: Statistics) -> list[str]:
    return _measure_columns(tuple(statistics["measures"]))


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
    values = chain.from_iterable(described["values"])
    row.update(zip(measure_columns(statistics), values, strict=True))
    return row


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
        "positive_threshold_od": model.positive_threshold_od,
        "stain_spread_deg": None if fixed else model.confidence.spread_deg,
        "stain_residual": model.confidence.residual,
        "stain_separation_deg": model.confidence.separation_deg if sum(model.present) > 1 else None,
    }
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
        row |= _stain_entries(summary)
        row |= nuclear_entries(statistics["slide"], summary.analysed_mm2 or 0.0, statistics)
    return row | {"nuclei": summary.nuclei, "analysed_mm2": summary.analysed_mm2}


def unfinished_row(slide_id: str) -> Row:
    return {"slide_id": slide_id, "run_status": "unfinished", "reason": UNFINISHED}


def region_rows(slide_id: str, summary: Summary, statistics: Statistics | None) -> Iterator[Row]:
    if statistics is None or summary.region_areas_mm2 is None:
        return
    areas = summary.region_areas_mm2["regions"]
    shared = {**summary.metadata, "slide_id": slide_id, **analysis_entries(summary)}
    for name, described in statistics["regions"].items():
        entries = nuclear_entries(described, areas[name], statistics)
        status = "ok" if "nuclei" in entries else "no_tissue"
        names = {
            "region": name,
            "region_class": statistics["region_classes"][name],
            "run_status": status,
        }
        yield shared | names | entries
