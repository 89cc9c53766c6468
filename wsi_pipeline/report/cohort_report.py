"""The cohort report: which slides to doubt, and whether the numbers follow biology or the lab."""

import io
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from PIL import Image

from wsi_pipeline.classification.cell_types import CAVEAT
from wsi_pipeline.report import cohort_evidence as evidence
from wsi_pipeline.report.cohort_evidence import Factor, Feature, Row
from wsi_pipeline.report.cohort_plots import plot_feature
from wsi_pipeline.report.doubts import slide_doubts
from wsi_pipeline.report.page import image_url, render_page
from wsi_pipeline.store import layout
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.stages import analysis_settings
from wsi_pipeline.store.summary import Summary

MARK = '<meta name="generator" content="wsi-pipeline">'
"""Near the top of every report that this program writes."""

THUMBNAIL_PX = (144, 96)
CHANCE_P = 0.05

_STATUS_ORDER = ("failed", "unfinished", "no_tissue", "ok")
_OWN_FACTORS = ("settings_digest", "analysed_within", "slide_format", "analysis_mpp")


class Line(NamedTuple):
    """A slide in the report's table."""

    position: int
    row: Row
    doubts: list[str]
    outliers: list[str]
    link: str | None
    thumbnail: str | None
    vectors: dict[str, Sequence[float]]


def small_thumbnail(result: StoredSlide) -> str | None:
    """A data URL of a few kB, or None if the slide has no readable thumbnail."""
    try:
        with Image.open(io.BytesIO((result.folder / layout.THUMBNAIL).read_bytes())) as image:
            image.thumbnail(THUMBNAIL_PX, reducing_gap=1.0)
            return image_url(np.asarray(image.convert("RGB")), quality=70)
    except OSError:
        return None


def list_lines(
    slides: Sequence[Row], summaries: Mapping[str, Summary], thumbnails: Mapping[str, str | None]
) -> list[Line]:
    """A line for each row of slides.csv, the doubtful first."""
    stains = _stains(slides)
    features = evidence.find_features(_measured(slides), stains)
    outliers, lines = evidence.find_outliers(features, _analyses(slides)), []
    for index, row in enumerate(slides):
        name, far_out = row["slide_id"], outliers.get(index, [])
        # A slide's own report knows nothing of the cohort, so the link tells it.
        note = "#rejected" if _is_rejected(row) else "#outlier" * bool(far_out)
        link = f"{quote(name, safe='')}/{layout.REPORT}{note}"
        lines.append(
            Line(
                position=index,
                row=row,
                doubts=_doubts(row, summaries.get(name)),
                outliers=far_out,
                link=None if row["run_status"] == "unfinished" else link,
                thumbnail=thumbnails.get(name),
                vectors=_vectors(row, stains),
            )
        )
    return sorted(
        lines,
        key=lambda line: (
            _STATUS_ORDER.index(line.row["run_status"]),
            -len(line.doubts),
            -len(line.outliers),
        ),
    )


def render_cohort_report(
    *,
    slides: Sequence[Row],
    patients: int,
    metadata: Sequence[str],
    summaries: Mapping[str, Summary],
    thumbnails: Mapping[str, str | None],
    files: Sequence[str],
    warnings: Sequence[str],
) -> str:
    """One offline HTML page.

    ``slides`` are the rows of slides.csv, ``patients`` counts those with numbers, ``metadata`` is
    the columns from the manifest, and ``files`` are the tables beside the report. The mappings are
    by slide id.
    """
    ids, measured = [row["slide_id"] for row in slides], _measured(slides)
    done = [summaries[row["slide_id"]] for row in measured if row]
    features = evidence.find_features(measured, _stains(slides))
    lines = list_lines(slides, summaries, thumbnails)
    usual = evidence.without_outliers(features, _analyses(slides))
    factors, explained = _explain(usual, measured, metadata)
    panels = [plot_feature(feature, ids) for feature in features] if len(done) > 1 else []
    return render_page(
        "cohort.html",
        lines=lines,
        statuses=Counter("rejected" if _is_rejected(row) else row["run_status"] for row in slides),
        doubtful=sum(
            bool(line.doubts or line.outliers) for line in lines if not line.row.get("qc_status")
        ),
        patients=patients,
        nuclei=sum(summary.nuclei or 0 for summary in done),
        area_mm2=sum(summary.analysed_mm2 or 0.0 for summary in done),
        has_positive=any("positive_fraction" in row for row in slides),
        metadata=metadata,
        files=files,
        warnings=warnings,
        features=features,
        factors=factors,
        explained_by=list(zip(factors, explained, strict=True)),
        panels=panels,
        script_data={
            "factors": [factor._asdict() | {"codes": factor.codes.tolist()} for factor in factors],
            "dots": [panel.slides for panel in panels],
        },
        methods=_methods(done),
        evidence=evidence,
        chance_p=CHANCE_P,
    )


def _explain(
    features: Sequence[Feature], measured: Sequence[Row], metadata: Sequence[str]
) -> tuple[list[Factor], list[list[evidence.Explained | None]]]:
    """The columns that group the slides, and for each what it explains of each feature."""
    names = sorted([*metadata, *_OWN_FACTORS], key=lambda name: name == "patient_id")
    found = (evidence.find_factor(n, [_text(row.get(n)) for row in measured]) for n in names)
    factors = [factor for factor in found if factor is not None]
    return factors, [[evidence.variance_explained(f, by) for f in features] for by in factors]


def _is_rejected(row: Row) -> bool:
    return row.get("qc_status") == "rejected"


def _measured(slides: Sequence[Row]) -> list[Row]:
    """The rows, with nothing in those whose numbers do not count."""
    return [row if row["run_status"] == "ok" and not _is_rejected(row) else {} for row in slides]


def _stains(slides: Sequence[Row]) -> list[str]:
    names = (name for row in slides for name in (row.get("stain_names") or "").split())
    return list(dict.fromkeys(names))


def _analyses(slides: Sequence[Row]) -> list[str]:
    return [f"{row.get('settings_digest')} {row.get('analysed_within')}" for row in slides]


def _text(value: object) -> str:
    return f"{value:.2f}" if isinstance(value, float) else str(value or "")


def _vectors(row: Row, stains: Sequence[str]) -> dict[str, Sequence[float]]:
    present = [stain for stain in stains if f"{stain}_vector_r" in row]
    return {stain: [row[f"{stain}_vector_{c}"] for c in "rgb"] for stain in present}


def _doubts(row: Row, summary: Summary | None) -> list[str]:
    if row["run_status"] != "ok" or summary is None:
        return [row["reason"] or "No reason was recorded."]
    return slide_doubts(summary)


def _methods(summaries: Sequence[Summary]) -> list[dict[str, Any]]:
    """For each way that slides were analysed, the facts of a methods paragraph."""
    groups = defaultdict(list)
    for summary in summaries:
        groups[summary.settings_digest].append(summary)
    settings = {digest: analysis_settings(group[0].settings) for digest, group in groups.items()}
    methods = []
    for digest, group in groups.items():
        first = group[0]
        libraries = {pair for summary in group for pair in summary.libraries.items()}
        methods.append(
            {
                "digest": digest,
                "slides": len(group),
                "with_regions": sum(summary.analysed_within == "regions" for summary in group),
                "versions": sorted({summary.version for summary in group}),
                "libraries": [" ".join(pair) for pair in sorted(libraries)],
                "mpp": sorted({round(s.grid.mpp, 2) for s in group if s.grid is not None}),
                "stains": [stain.name for stain in first.stains],
                "threshold_od": first.stain_model and first.stain_model.positive_threshold_od,
                "fixed_vectors": bool(settings[digest].get("stain.vectors")),
                "detector": first.detector.get("name", "sgms"),
                "cell_types": first.cell_types,
                "types_caveat": CAVEAT
                if first.classifier is None
                else "They are from your own classifier.",
                "compartment": settings[digest].get("score.compartment", "nucleus"),
                "settings": settings[digest],
                "differing": [
                    key
                    for key, value in settings[digest].items()
                    if any(other.get(key) != value for other in settings.values())
                ],
            }
        )
    return methods
