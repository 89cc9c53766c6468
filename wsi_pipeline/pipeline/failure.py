"""Recording why a slide failed. An earlier result is never given up for a failure."""

import logging

from wsi_pipeline.core.errors import PipelineError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.remote import Place
from wsi_pipeline.pipeline.plan import Plan, planned_summary
from wsi_pipeline.pipeline.progress import Outcome
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.regions.tma.array_map import MapMismatch
from wsi_pipeline.store import layout
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.stages import FIT
from wsi_pipeline.store.summary import read_finished, write_summary

logger = logging.getLogger(__name__)


def record_failure(task: Task, folder: Folder, error: Exception) -> Outcome:
    """Write a failed summary for a slide whose folder is claimed, or beside a result that stays."""
    logger.debug("%s failed", task.slide_id, exc_info=error)
    message = _explain(error, task)
    failed = {"run_status": "failed", "reason": _without_path(message, task), "origin": None}
    summary = planned_summary(task, Plan(FIT)).model_copy(update=failed)
    if isinstance(error, MapMismatch) and error.picture:
        (picture := folder / layout.TMA_DOUBT).write_bytes(error.picture)
        message += f" The picture is {picture}."
    if (stored := read_finished(folder)) is None:
        from wsi_pipeline.report.slide_report import render_slide_report

        (folder / layout.REPORT).write_bytes(
            render_slide_report(StoredSlide(folder, summary)).encode()
        )
        write_summary(folder, summary)
        return Outcome(summary, error=message)

    old, new, beside = (
        stored.inputs,
        task.summary.inputs,
        folder.parent / layout.FAILURES / folder.name,
    )
    maps = {old["tma_digest"], new["tma_digest"]} - {None}
    kept = f"{message} Its earlier result is kept"
    if old["fingerprint"] != new["fingerprint"] or len(maps) > 1:  # It may be other patients'.
        write_summary(beside, summary)
        return Outcome(summary, error=f"{kept}, but is of another slide or map, and is left out.")
    if stored.metadata != task.metadata:
        write_summary(folder, stored.model_copy(update={"metadata": task.metadata}))
    beside.remove()
    return Outcome(summary, error=f"{kept}.")


def _explain(error: Exception, task: Task) -> str:
    name = task.source or task.slide_id
    if isinstance(error, PipelineError):
        return str(error)
    from distributed import KilledWorker

    if isinstance(error, KilledWorker | MemoryError):
        return (
            f"{name}: workers keep dying on it, most likely for lack of memory. "
            "Run again with fewer --workers or a smaller --tile-size."
        )
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    return f"{name}: {cause}. Run again; if it recurs, report it with --verbose's output."


def _without_path(message: str, task: Task) -> str:
    """A message with the slide's id in place of its path, which can identify a patient."""
    if isinstance(path := task.source, Place):
        message = message.replace(str(path), task.slide_id)
        if not path.name.startswith(task.slide_id):
            message = message.replace(path.stem, task.slide_id)
    return message
