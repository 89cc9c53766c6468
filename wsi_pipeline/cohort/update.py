"""The one way to bring results up to date, which every command takes after editing the record."""

import logging
from collections.abc import Collection, Iterable
from itertools import compress
from typing import NamedTuple

from wsi_pipeline.cluster.connect import Where
from wsi_pipeline.cohort.listing import require_slides
from wsi_pipeline.cohort.publish import check_results_folder, write_cohort_files
from wsi_pipeline.cohort.results import Results
from wsi_pipeline.cohort.study.record import Study, editing
from wsi_pipeline.cohort.study.tasks import RecordedTasks
from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.core.folder import Folder, read_each
from wsi_pipeline.pipeline.plan import plan_slide
from wsi_pipeline.pipeline.progress import Outcome, Progress
from wsi_pipeline.pipeline.runner import Runner
from wsi_pipeline.store import layout

logger = logging.getLogger(__name__)


class Update(NamedTuple):
    results: Results
    errors: dict[str, str]
    """The error of each slide that is still behind the record."""


class _Log(Progress):
    def finish(self, outcome: Outcome) -> None:
        if outcome.redone is not None:
            logger.warning("%s: %s", outcome.summary.slide_id, outcome.redone)


def bring_up_to_date(
    results: Folder,
    slide_ids: Iterable[str] | None = None,
    *,
    failed: Collection[str] = (),
    where: Where | None = None,
    progress: Progress | None = None,
) -> Update:
    """Give finished slides all that has been decided, without their files, and rebuild the tables.

    Args:
        results: The results folder.
        slide_ids: The slides that may be behind; by default, all.
        failed: Slides that have just failed, and are not to be tried again.
        where: Where any work is done.
        progress: Is told how that work goes. By default, what is done again is logged.
    """
    check_results_folder(results)
    require_slides(results)
    try:
        with editing(results) as study:  # Completes an edit that was killed.
            passed_over = {*failed, *study.dropped, *(results / layout.FAILURES).names()}
        names = results.names() if slide_ids is None else slide_ids
        runner = Runner(results, RecordedTasks(results), where or Where(), progress or _Log())
        errors = runner.update(
            [name for name in names if name[0] != "." and name not in passed_over]
        )
        for slide_id, error in errors.items():
            logger.warning("%s is not up to date. %s", slide_id, error)
        return Update(write_cohort_files(results, errors), errors)
    except OSError as error:
        raise UsageError(
            f"{results}: cannot write the cohort's tables ({error.strerror or error}). "
            "Check the folder's rights and free space."
        ) from error


def list_behind(results: Results) -> list[str]:
    """The finished slides that lack some decision of the record. Nothing is written."""
    study, tasks = Study(results.folder), RecordedTasks(results.folder)

    def is_behind(slide_id: str) -> bool:
        stored = results[slide_id].summary
        if stored.run_status != "ok" or (task := tasks.read(slide_id, stored, study)) is None:
            return False
        if task.problem is not None or task.metadata != stored.metadata:
            return True
        return plan_slide(task, results[slide_id].folder, stored, mend=False).first is not None

    return list(compress(results, read_each(results.folder, is_behind, list(results))))
