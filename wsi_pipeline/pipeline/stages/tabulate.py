"""Tabulate and report: from measured and scored rows to the files that people read."""

import json

import imagecodecs

from wsi_pipeline.classification.grades import Scoring, lies_outside_nuclei
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Box
from wsi_pipeline.measure.tally import STATISTICS
from wsi_pipeline.nuclei.built_in import SGMS
from wsi_pipeline.pipeline.stages.describe import columns_of, describe, start_table
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.pipeline.work import Work
from wsi_pipeline.report.slide_pictures import choose_fields, overview_map
from wsi_pipeline.report.slide_report import render_slide_report
from wsi_pipeline.slide.view import View
from wsi_pipeline.store import layout
from wsi_pipeline.store.batches import Batches
from wsi_pipeline.store.fields import read_fields, write_fields
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.statistics import Statistics
from wsi_pipeline.store.summary import Summary
from wsi_pipeline.store.tumour_map import WHOLE_SLIDE, read_map_statistics

_FIELD_QUALITY = 92
_USUAL_MEDIAN_UM2 = 14, 120
OUTSIDE_CORES = (
    "Over a tenth of the nuclei lie in no core, and count for no patient. Check in the report that "
    "they belong to controls, or to cores that are marked as missing."
)
ONE_FIT = (
    "sgms adapts to the slide as a whole, so each core's count and nuclear size depend on the "
    "other cores. For H&E and H-DAB, use --detector network."
)
ODD_SIZE = (
    "The nuclei are far smaller or larger than usual. Check the pixel size, and if it is wrong "
    "give the true one in a manifest's mpp column."
)


def run(work: Work) -> None:
    """Write the table, its statistics and the report."""
    start, task, rows = work.start, work.held_task, work.hold(work.rows)
    parts = [
        start(_write_statistics, task, rows, work.result),
        start_table(work, work.staged / layout.TABLE),
    ]
    if work.task.tma is not None:
        from wsi_pipeline.pipeline.stages.cores import describe_cores

        parts.append(start(describe_cores, task, rows, work.hold(work.cores), work.result))
    fields = read_fields(work.workspace.folder) if work.plan.stored else {}
    work.summary = work.compute(_write_report, task, work.summary, fields, work.staged, *parts)


def _write_statistics(task: Task, rows: Batches, result: StoredSlide) -> None:
    mapped = read_map_statistics(result.folder)[WHOLE_SLIDE]
    statistics = describe(task, rows, columns_of(task, rows), mapped, result.grid)
    (result.folder / layout.STATISTICS).write_bytes(
        json.dumps(statistics, separators=(",", ":")).encode()
    )


def _write_report(
    task: Task, summary: Summary, known: dict[Box, bytes], staged: Folder, *_after: None
) -> Summary:
    """Gives the summary with its last warnings. The slide is read only for new sample fields."""
    tabulated = StoredSlide(staged, summary)
    doubts = {
        **{
            scoring.outside_warning: _scores_the_wrong_place(scoring, task, tabulated)
            for scoring in summary.scorings
        },
        OUTSIDE_CORES: _has_much_outside_cores(tabulated),
        ONE_FIT: bool(tabulated.cores) and summary.detector.get("name") == SGMS,
        ODD_SIZE: _has_odd_size(tabulated),
    }
    warnings = [one for one in summary.warnings if one not in doubts]
    warnings += [text for text, applies in doubts.items() if applies]
    result = StoredSlide(staged, summary.model_copy(update={"warnings": tuple(warnings)}))
    density = overview_map(result) if summary.nuclei else None
    boxes = [] if density is None else choose_fields(result, density)
    if task.source is None and boxes:
        boxes = list(known)
    fields = {
        box: known.get(box)
        or bytes(
            imagecodecs.jpeg8_encode(
                View(task.view.slide, result.grid).read(box).rgb, _FIELD_QUALITY
            )
        )
        for box in boxes
    }
    write_fields(staged, fields)
    (staged / layout.REPORT).write_bytes(render_slide_report(result, density).encode())
    return result.summary


def _described(statistics: Statistics, measure: str) -> dict[str, float | None]:
    values = statistics["slide"]["values"][statistics["measures"].index(measure)]
    return dict(zip(STATISTICS, values, strict=True))


def _has_much_outside_cores(result: StoredSlide) -> bool:
    inside = sum(core.summary.nuclei or 0 for core in result.cores)
    return bool(result.cores) and inside < 0.9 * (result.summary.nuclei or 0)


def _has_odd_size(result: StoredSlide) -> bool:
    median, (least, most) = _described(result.statistics, "area_um2")["median"], _USUAL_MEDIAN_UM2
    return (result.summary.nuclei or 0) >= 100 and not least <= (median or least) <= most


def _scores_the_wrong_place(scoring: Scoring, task: Task, result: StoredSlide) -> bool:
    marker, statistics, stains = scoring.marker, result.statistics, result.summary.stain_model
    is_own = bool(marker.prefix) and task.settings.score.second_compartment != "same"
    if scoring.has_bodies or task.is_compartment_named or is_own:
        return False
    if stains is None or not result.summary.nuclei:
        return False
    inside, ring = (
        _described(statistics, f"{marker.stain}_{part}") for part in ("mean", "ring_mean")
    )
    positives = statistics["slide"]["flagged"][statistics["flags"].index(marker.column("positive"))]
    return lies_outside_nuclei(
        nuclear_od=inside["mean"] or 0,
        ring_od=ring["mean"] or 0,
        strong_ring_od=ring["p90"] or 0,
        strong_od=stains.strengths[stains.names.index(marker.stain)],
        positive=positives / result.summary.nuclei,
    )
