"""Writing the cohort's tables and report beside the slides' results."""

import logging
from collections.abc import Iterable

from wsi_pipeline.cohort.columns import COHORT_FILES, COUNTS, REPORT
from wsi_pipeline.cohort.listing import list_slides, refuse_one_slide
from wsi_pipeline.cohort.results import Results
from wsi_pipeline.cohort.spreadsheet import format_csv
from wsi_pipeline.cohort.tables import build_tables
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder, read_each
from wsi_pipeline.core.locks import locked
from wsi_pipeline.report.cohort_report import MARK, render_cohort_report, small_thumbnail

logger = logging.getLogger(__name__)

LOCK = ".summarize.lock"
_HEAD_BYTES = 65536


def check_results_folder(folder: Folder) -> None:
    """Refuse a folder in which the cohort's files would replace someone else's."""
    refuse_one_slide(folder)
    for name in sorted(set(folder.names()).intersection(COHORT_FILES)):
        try:
            with (folder / name).open() as file:
                head = file.read(_HEAD_BYTES)
        except FileNotFoundError:
            continue  # Another process has just removed a stale table.
        except OSError:
            head = b"unreadable"
        if head and (MARK if name == REPORT else ",".join(COUNTS.names)).encode() not in head:
            raise UsageError(
                f"{folder / name} is in the way: it is not as wsi-pipeline writes it. "
                "Move it, or choose another results folder."
            )


def write_cohort_files(folder: Folder, behind: Iterable[str]) -> Results:
    """Write the tables that apply and the report, each whole, and remove the other tables.

    ``behind`` names the slides that could not be brought up to date.
    """
    with locked(folder / LOCK):
        # Listed in turn, so that the last of many runs to finish sees all of their slides.
        listing = list_slides(folder)._replace(behind=tuple(behind))
        cohort = build_tables(folder, listing)
        results = listing.finished
        thumbnails = read_each(folder, small_thumbnail, results.values())
        report = render_cohort_report(
            tables={name: table.rows for name, table in cohort.tables.items()},
            metadata=cohort.metadata,
            results=results,
            thumbnails=dict(zip(results, thumbnails, strict=True)),
            warnings=cohort.warnings,
        )
        for name, table in cohort.tables.items():
            if table.rows:
                (folder / f"{name}.csv").write_bytes(format_csv(table.columns, table.rows))
            else:
                (folder / f"{name}.csv").remove()
        (folder / REPORT).write_bytes(report.encode())
    for warning in cohort.warnings:
        logger.warning("%s", warning)
    for name in listing.renamed:  # Not in the report: an old id is often a revealing file name.
        logger.warning(
            "%s is left out: a manifest lists that slide under another id. Its folder is kept.",
            name,
        )
    return Results(folder, listing=listing)
