"""Many slides on one cluster: they overlap, and one that fails does not stop the rest."""

from __future__ import annotations

import errno
import json
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from wsi_pipeline.cluster.connect import Where, connect
from wsi_pipeline.cluster.tasks import ClusterTasks, count_threads
from wsi_pipeline.cluster.watchdog import Watchdog
from wsi_pipeline.core.config import digest_of
from wsi_pipeline.core.errors import PipelineError, SlideError, UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.remote import Remote
from wsi_pipeline.pipeline.planning.plan import Plan, plan_slide
from wsi_pipeline.pipeline.planning.request import Request
from wsi_pipeline.pipeline.progress import Outcome, Progress
from wsi_pipeline.regions.tma.array_map import MapMismatch
from wsi_pipeline.slide.remote.mirror import forget_mirrors
from wsi_pipeline.store import layout
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.stages import Stage
from wsi_pipeline.store.summary import Summary, read_summary, write_summary
from wsi_pipeline.store.workspace import (
    check_not_foreign,
    claim,
    complete_publishing,
    is_publishing,
)

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger(__name__)

MOST_SLIDES_AT_ONCE = 128
MOST_REMOTE_BYTES = 10**10
"""While slides at URLs of this size in all are in progress, no other is begun."""


@dataclass(frozen=True)
class Run:
    """The slides of one run, with what their folders hold."""

    requests: Sequence[Request]
    results: Folder
    finished: dict[str, Summary]
    """The results that can stay as they are."""
    to_renew: set[str]
    journal: Folder
    """An --overwrite that is interrupted notes here how far it came, so that it can go on."""


def prepare_run(requests: Sequence[Request], results: Folder, *, overwrite: bool) -> Run:
    """Look at each slide's folder. Raises UsageError if anything is in the way."""
    key = digest_of([(one.slide_id, one.stamps[Stage.SCORE].digest) for one in requests])
    journal = results / f".overwritten-{key}"
    renewed = json.loads(journal.read_bytes()) if overwrite and journal.exists() else []
    to_renew = {
        one.slide_id
        for one in requests
        if overwrite and not (one.slide_id in renewed and _is_as_renewed(one))
    }
    stored = {one.slide_id: _check_folder(one, one.slide_id in to_renew) for one in requests}
    finished = {name: summary for name, summary in stored.items() if summary is not None}
    return Run(requests, results, finished, to_renew, journal)


def complete_run(run: Run, where: Where, *, mode: str, progress: Progress) -> list[Outcome]:
    """Give every slide a result or a reason. No cluster is started if all are finished."""
    pending = [request for request in run.requests if request.slide_id not in run.finished]
    renewed = [one.slide_id for one in run.requests if one.slide_id not in run.to_renew]
    outcomes: list[Outcome] = []
    outdated = (failures := run.results / layout.FAILURES).names()

    def note(outcome: Outcome) -> None:
        outcomes.append(outcome)
        if outcome.error is None and outcome.summary.slide_id in outdated:
            (failures / outcome.summary.slide_id).remove()
            (run.results / outcome.summary.slide_id / layout.TMA_DOUBT).remove()
        if outcome.summary.slide_id in run.to_renew and outcome.error is None:
            renewed.append(outcome.summary.slide_id)
            run.journal.write_bytes(json.dumps(renewed).encode())
        progress.finish(outcome)

    for request in run.requests:
        if stored := run.finished.get(request.slide_id):
            note(_skip(request, stored))
    if pending:
        from wsi_pipeline.pipeline.worker_check import check_workers

        with connect(where, mode=mode) as client:
            check_workers(client, [request.path for request in pending], run.results)
            progress.begin([request.slide_id for request in pending])
            _Batch(client, failures, run.to_renew, progress).run(
                pending, note, Watchdog(where.patience_seconds)
            )
            if any(isinstance(request.path, Remote) for request in pending):
                client.run(forget_mirrors, on_error="ignore")  # Workers may outlive the run.
    if any(isinstance(request.path, Remote) for request in run.requests):
        forget_mirrors()
    run.journal.remove()
    return outcomes


def _remote_bytes(request: Request) -> int:
    with suppress(OSError):  # It fails in its turn.
        return request.path.stat().st_size if isinstance(request.path, Remote) else 0
    return 0


def _is_as_renewed(request: Request) -> bool:
    try:
        return plan_slide(request, overwrite=False).first is None
    except PipelineError:
        return False


def _check_folder(request: Request, overwrite: bool) -> Summary | None:
    """The slide's finished result, if it can stay. Raises if something else is in the way."""
    try:
        plan = plan_slide(request, overwrite=overwrite)
    except SlideError:
        plan = None  # It fails again in its turn, and is reported then.
    if plan and not plan.first and not is_publishing(request.folder):
        return plan.stored
    check_not_foreign(request.folder)
    return None


def _skip(request: Request, stored: Summary) -> Outcome:
    current = request.with_metadata(stored).model_copy(update={"file": request.file_now(stored)})
    if current != stored:
        write_summary(request.folder, current)
    return Outcome(current, skipped=True)


@dataclass(frozen=True)
class _Batch:
    """Each slide in progress has a thread that submits its tasks and waits for them."""

    client: Client
    failures: Folder
    to_renew: set[str]
    progress: Progress
    stop: threading.Event = field(default_factory=threading.Event)

    def run(
        self, requests: Sequence[Request], note: Callable[[Outcome], None], watchdog: Watchdog
    ) -> None:
        from wsi_pipeline.pipeline import slide_run  # noqa: F401  Imported once, not by each thread.

        waiting = list(enumerate(requests))[::-1]
        running: dict[Future[Outcome], int] = {}
        with ThreadPoolExecutor(MOST_SLIDES_AT_ONCE) as pool:
            try:
                while waiting or running:
                    watchdog.check(threads := count_threads(self.client))
                    at_once = min(1 + threads, MOST_SLIDES_AT_ONCE)
                    while (
                        waiting
                        and len(running) < at_once
                        and sum(running.values()) < MOST_REMOTE_BYTES
                    ):
                        position, request = waiting.pop()
                        future = pool.submit(self._attempt, position, request)
                        running[future] = _remote_bytes(request)
                    for future in wait(running, timeout=5, return_when=FIRST_COMPLETED).done:
                        del running[future]
                        note(future.result())
            finally:
                self.stop.set()

    def _attempt(self, position: int, request: Request) -> Outcome:
        try:
            with claim(request.folder, self._check_not_stopped):
                try:
                    return self._analyse(position, request)
                except (UsageError, CancelledError):
                    raise
                except Exception as error:
                    if _is_full_disk(error):
                        raise
                    self._check_not_stopped()
                    return self._fail(request, error)
        except OSError as error:
            raise PipelineError(
                f"{request.folder}: {error.strerror or error}. Make room or give write access, "
                "then run the same command to go on."
            ) from error

    def _analyse(self, position: int, request: Request) -> Outcome:
        from wsi_pipeline.pipeline.slide_run import run_slide

        complete_publishing(request.folder)
        plan = plan_slide(request, overwrite=request.slide_id in self.to_renew)
        if plan.first is None and plan.stored is not None:
            return _skip(request, plan.stored)  # Another run made it while this one waited.
        tasks = ClusterTasks(self.client, priority=-position, stop=self.stop)
        summary = run_slide(request, plan, tasks, partial(self.progress.advance, request.slide_id))
        return Outcome(summary, redone=_say_what_is_redone(plan))

    def _fail(self, request: Request, error: Exception) -> Outcome:
        """Record a failure, unless an earlier result is there: that is never given up for one."""
        from wsi_pipeline.report.slide_report import render_slide_report

        logger.debug("%s failed", request.slide_id, exc_info=error)
        message = _explain(error, request)
        reason = message
        for spelling in (str(request.path.absolute()), str(request.path)):
            reason = reason.replace(spelling, request.slide_id)
        if not request.path.name.startswith(request.slide_id):
            reason = reason.replace(request.path.stem, request.slide_id)
        summary = request.summary("failed").model_copy(update={"reason": reason})
        if isinstance(error, MapMismatch) and error.picture:
            (picture := request.folder / layout.TMA_DOUBT).write_bytes(error.picture)
            message += f" The picture is {picture}."
        stored = read_summary(request.folder)
        if stored is not None and stored.run_status != "failed":
            kept = f"{message} Its earlier result is kept"
            if not request.may_be_of(stored):
                write_summary(self.failures / request.slide_id, summary)
                return Outcome(
                    summary, error=f"{kept}, but is of another slide or map, and is left out."
                )
            if (current := request.with_metadata(stored)) != stored:
                write_summary(request.folder, current)
            (self.failures / request.slide_id).remove()
            return Outcome(summary, error=f"{kept}.")
        page = render_slide_report(StoredSlide(request.folder, summary))
        (request.folder / layout.REPORT).write_bytes(page.encode())
        write_summary(request.folder, summary)
        return Outcome(summary, error=message)

    def _check_not_stopped(self) -> None:
        if self.stop.is_set():
            raise CancelledError


def _say_what_is_redone(plan: Plan) -> str | None:
    if plan.first is None or plan.reason is None:
        return None
    stages = [stage for stage in Stage if not stage.is_before(plan.first)]
    return f"Its result had {plan.reason}. Done again: {', '.join(stages)}, tables and report."


def _is_full_disk(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _explain(error: Exception, request: Request) -> str:
    from distributed import KilledWorker

    if isinstance(error, PipelineError):
        return str(error)
    if isinstance(error, KilledWorker | MemoryError):
        return (
            f"{request.path}: workers keep dying on it, most likely for lack of memory. "
            "Run again with fewer --workers or a smaller --tile-size."
        )
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    return f"{request.path}: {cause}. Run again; if it recurs, report it with --verbose's output."
