"""The cohort report: which slides to doubt, and whether the numbers follow biology or the lab."""

import io
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
from PIL import Image

from wsi_pipeline.classification.cell_types import CAVEAT
from wsi_pipeline.core.words import row_name
from wsi_pipeline.report import cohort_evidence as evidence
from wsi_pipeline.report import cohort_outliers as outliers
from wsi_pipeline.report import cohort_samples as samples
from wsi_pipeline.report.doubts import slide_doubts
from wsi_pipeline.report.listing import Row, list_entries
from wsi_pipeline.report.methods import describe_analysis, describe_cohort
from wsi_pipeline.report.page import Context, image_url, render_page
from wsi_pipeline.store import layout
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.stages import analysis_settings
from wsi_pipeline.store.summary import Summary

MARK = '<meta name="generator" content="wsi-pipeline">'
"""The text near the top of every report that this program writes."""

THUMBNAIL_PX = (144, 96)

_STATUS_ORDER = ("failed", "unfinished", "no_tissue", "ok")
_NOT_POOLED = ("nuclei", "analysed_mm2", "artefact_share")
"""The only figures of a whole microarray that mean anything, since it holds many patients."""


class Line(NamedTuple):
    """A slide or a core in one of the report's tables."""

    position: int
    row: Row
    doubts: list[str]
    outliers: list[str]
    link: str | None
    thumbnail: str | None = None
    is_array: bool = False

    @property
    def needs_check(self) -> bool:
        """Whether it has doubts and no verdict yet."""
        return bool(self.doubts or self.outliers) and not self.row.get("qc_status")

    @property
    def figures(self) -> Row:
        """The part of the row that the table shows."""
        return {key: self.row.get(key) for key in _NOT_POOLED} if self.is_array else self.row

    @property
    def vectors(self) -> dict[str, list[float]]:
        """The vector of each stain that was found."""
        stains = (self.row.get("stain_names") or "").split()
        found = (stain for stain in stains if stain + samples.VECTORS[0] in self.row)
        return {stain: [self.row[stain + end] for end in samples.VECTORS] for stain in found}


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
    far_out, lines = samples.name_outliers(samples.slide_samples(slides, summaries), summaries), []
    for index, row in enumerate(slides):
        name = row["slide_id"]
        # A slide's own report knows nothing of the cohort, so the link tells it.
        note = "#rejected" if samples.is_rejected(row) else "#outlier" * (index in far_out)
        is_done = row["run_status"] == "ok" and name in summaries
        reason = row.get("reason") or "No reason was recorded."
        lines.append(
            Line(
                position=index,
                row=row,
                doubts=slide_doubts(summaries[name]) if is_done else [reason],
                outliers=far_out.get(index, []),
                link=None if row["run_status"] == "unfinished" else _link(name) + note,
                thumbnail=thumbnails.get(name),
                is_array=name in summaries and summaries[name].is_array,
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
    tables: Mapping[str, Sequence[Row]],
    metadata: Sequence[str],
    results: Mapping[str, StoredSlide],
    thumbnails: Mapping[str, str | None],
    warnings: Sequence[str],
) -> str:
    """The cohort's report, as one offline HTML page.

    Args:
        tables: The rows of each of the cohort's tables, by its name.
        metadata: The manifest's columns.
        results: The finished slides, by id.
        thumbnails: Their `small_thumbnail`, by id.
        warnings: What to know before comparing.
    """
    slides, patients = tables["slides"], tables["patients"]
    cores = [row for row in tables["cores"] if row["core_status"] != "empty"]
    summaries = {name: result.summary for name, result in results.items()}
    done = [results[row["slide_id"]] for row in slides if samples.counts(row)]
    of_cores = list(map(samples.core_sample, cores))
    lines, far_out = (
        list_lines(slides, summaries, thumbnails),
        samples.name_outliers(of_cores, summaries),
    )
    core_lines = [
        Line(
            len(slides) + at,
            row,
            samples.core_doubts(row),
            far_out.get(at, []),
            _link(row["slide_id"]),
        )
        for at, row in enumerate(cores)
    ]
    ids = list(map(row_name, (*slides, *cores)))
    of_maps = samples.typed_columns(summaries, [core for one in done for core in one.cores])
    return render_page(
        "cohort.html",
        lines=lines,
        core_lines=core_lines,
        patients=patients,
        patient_count=len({row["patient_id"] for row in patients if row.get("nuclei")}),
        entries={
            "slides": list_entries([line.figures for line in lines]),
            "patients": list_entries(patients),
            "cores": list_entries(cores),
        },
        statuses=Counter(
            "rejected" if samples.is_rejected(row) else row["run_status"] for row in slides
        ),
        nuclei=sum(result.summary.nuclei or 0 for result in done),
        area_mm2=sum(result.summary.analysed_mm2 or 0.0 for result in done),
        metadata=metadata,
        patient_metadata=[n for n in of_maps if any(row.get(n) for row in patients)],
        files=[f"{name}.csv" for name, rows in tables.items() if rows],
        warnings=warnings,
        methods=_methods(done),
        cohort_methods=describe_cohort(slides, cores, patients),
        evidence=evidence,
        outliers=outliers,
        **samples.comparison_context(
            samples.slide_samples(slides, summaries) + of_cores, ids, of_maps
        ),
    )


def _link(slide_id: str) -> str:
    return f"{quote(slide_id, safe='')}/{layout.REPORT}"


def _methods(results: Sequence[StoredSlide]) -> list[Context]:
    """The paragraph and the settings of each way that slides were analysed."""
    groups = defaultdict(list)
    for result in results:
        groups[result.summary.settings_digest].append(result)
    settings = {key: analysis_settings(group[0].summary.settings) for key, group in groups.items()}
    return [
        {
            "digest": digest,
            "paragraph": describe_analysis(group),
            "caveat": CAVEAT
            if (first := group[0].summary).cell_types and not first.classifier
            else "",
            "libraries": sorted({pair for one in group for pair in one.summary.libraries.items()}),
            "settings": settings[digest],
            "differing": [
                key
                for key, value in settings[digest].items()
                if any(other.get(key) != value for other in settings.values())
            ],
        }
        for digest, group in groups.items()
    ]
