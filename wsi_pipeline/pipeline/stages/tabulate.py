"""Tabulate and report: from measured and scored rows to the files that people read."""

import json

import imagecodecs

from wsi_pipeline.cluster.tasks import Held, Tasks
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Box
from wsi_pipeline.pipeline.job import Job
from wsi_pipeline.report.slide_pictures import choose_fields, overview_map
from wsi_pipeline.report.slide_report import render_slide_report
from wsi_pipeline.store import layout
from wsi_pipeline.store.batches import Batches
from wsi_pipeline.store.fields import write_fields
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.statistics import describe_nuclei
from wsi_pipeline.store.summary import Summary
from wsi_pipeline.store.table import table_schema, write_table

_FIELD_QUALITY = 92


def start_tabulating(
    job: Held[Job],
    rows: Held[Batches],
    summary: Summary,
    known_fields: dict[Box, bytes],
    staged: Folder,
    tasks: Tasks,
) -> Held[None]:
    """Start on the table, its statistics and the report. ``staged`` must hold the slide's maps."""
    table = tasks.start(_write_table, job, rows, staged)
    statistics = tasks.start(_write_statistics, job, rows, staged)
    return tasks.start(_write_report, job, summary, known_fields, staged, table, statistics)


def _write_table(job: Job, rows: Batches, staged: Folder) -> None:
    schema = table_schema(job.columns)
    batches = (rows.read(index, schema.names) for index in range(len(rows)))
    write_table(staged / layout.TABLE, batches, schema)


def _write_statistics(job: Job, rows: Batches, staged: Folder) -> None:
    statistics = describe_nuclei(rows, job.columns, job.regions)
    (staged / layout.STATISTICS).write_bytes(json.dumps(statistics, separators=(",", ":")).encode())


def _write_report(
    job: Job, summary: Summary, known: dict[Box, bytes], staged: Folder, *_after: None
) -> None:
    """The slide is read only for sample fields that no earlier report showed."""
    result = StoredSlide(staged, summary)
    density = overview_map(result) if summary.nuclei else None
    fields = {
        box: known.get(box)
        or bytes(imagecodecs.jpeg8_encode(job.view.read(box).rgb, _FIELD_QUALITY))
        for box in ([] if density is None else choose_fields(result, density))
    }
    write_fields(staged, fields)
    (staged / layout.REPORT).write_bytes(render_slide_report(result, density).encode())
