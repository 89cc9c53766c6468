"""Many slides on one cluster: they overlap, and one that fails does not stop the rest."""

from __future__ import annotations

import errno
import json
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from wsi_pipeline.cluster.allocator import return_freed_memory
from wsi_pipeline.cluster.tasks import ClusterTasks, count_threads
from wsi_pipeline.core.errors import PipelineError, SlideError, UsageError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.pipeline.request import Request, reusable_summary
from wsi_pipeline.pipeline.settings import digest_of
from wsi_pipeline.store import layout
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.summary import Summary, read_summary, write_summary
from wsi_pipeline.store.workspace import (
    check_not_foreign,
    claim,
    complete_publishing,
    is_publishing,
)

if TYPE_CHECKING:
    from distributed import Client

    from wsi_pipeline.pipeline.stages.tabulate import Renderer

logger = logging.getLogger(__name__)

MOST_SLIDES_AT_ONCE = 128


class Outcome(NamedTuple):
    """What became of one slide."""

    summary: Summary
    skipped: bool = False
    """Its result was already there."""
    error: str | None = None
    """Why it failed. Unlike the summary's reason, this names the slide's file."""


class Progress:
    """Hears how a run goes. It is called from several threads; this one ignores it all."""

    def begin(self, slide_ids: Sequence[str]) -> None:
        """These slides are about to be analysed."""

    def advance(self, slide_id: str, share: float) -> None:
        """This share of the slide's work is done."""

    def finish(self, outcome: Outcome) -> None:
        """A slide is done, was skipped, or failed."""


def run_requests(
    requests: Sequence[Request],
    results: Folder,
    *,
    connect: Callable[[], AbstractContextManager[Client]],
    render: Renderer,
    overwrite: bool,
    progress: Progress,
) -> list[Outcome]:
    """Give every slide a result or a reason. No cluster is started if all are finished."""
    # An --overwrite that is interrupted notes how far it came, so the same command can go on.
    journal = (
        results / f".overwritten-{digest_of([(r.slide_id, r.settings_digest) for r in requests])}"
    )
    renewed = json.loads(journal.read_bytes()) if overwrite and journal.exists() else []
    to_renew = {request.slide_id for request in requests if overwrite} - set(renewed)
    finished = {r.slide_id: _check_folder(r, r.slide_id in to_renew) for r in requests}
    pending = [request for request in requests if finished[request.slide_id] is None]
    outcomes: list[Outcome] = []

    def note(outcome: Outcome) -> None:
        outcomes.append(outcome)
        if outcome.summary.slide_id in to_renew and outcome.error is None:
            renewed.append(outcome.summary.slide_id)
            journal.write_bytes(json.dumps(renewed).encode())
        progress.finish(outcome)

    for request in requests:
        if stored := finished[request.slide_id]:
            note(_skip(request, stored))
    if pending:
        from wsi_pipeline.pipeline.worker_check import check_workers

        with connect() as client:
            check_workers(client, [request.path for request in pending], results)
            progress.begin([request.slide_id for request in pending])
            _Batch(client, render, to_renew, progress).run(pending, note)
            client.run(return_freed_memory, on_error="ignore")
    if overwrite:
        journal.remove()
    return outcomes


def _check_folder(request: Request, overwrite: bool) -> Summary | None:
    """The slide's finished result, if it can stay. Raises if something else is in the way."""
    check_not_foreign(request.folder)
    try:
        stored = None if overwrite else reusable_summary(request)
    except SlideError:
        return None  # It fails again in its turn, and is reported then.
    return None if is_publishing(request.folder) else stored


def _skip(request: Request, stored: Summary) -> Outcome:
    # A run of the bare file, such as one job of an array, must not wipe a manifest's columns.
    if request.metadata and request.metadata != stored.metadata:
        stored = stored.model_copy(update={"metadata": request.metadata})
        write_summary(request.folder, stored)
    return Outcome(stored, skipped=True)


@dataclass(frozen=True)
class _Batch:
    """Each slide in progress has a thread that submits its tasks and waits for them."""

    client: Client
    render: Renderer
    to_renew: set[str]
    progress: Progress
    stop: threading.Event = field(default_factory=threading.Event)

    def run(self, requests: Sequence[Request], note: Callable[[Outcome], None]) -> None:
        from wsi_pipeline.pipeline import slide_run  # noqa: F401  Imported once, not by each thread.

        waiting = list(enumerate(requests))[::-1]
        running: set[Future[Outcome]] = set()
        with ThreadPoolExecutor(MOST_SLIDES_AT_ONCE) as pool:
            try:
                while waiting or running:
                    at_once = min(1 + count_threads(self.client), MOST_SLIDES_AT_ONCE)
                    while waiting and len(running) < at_once:
                        running.add(pool.submit(self._attempt, *waiting.pop()))
                    done, running = wait(running, timeout=5, return_when=FIRST_COMPLETED)
                    for future in done:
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
        if request.slide_id not in self.to_renew and (stored := reusable_summary(request)):
            return _skip(request, stored)  # Another run made it while this one waited.
        tasks = ClusterTasks(self.client, priority=-position, stop=self.stop)
        summary = run_slide(
            request,
            tasks,
            render=self.render,
            advance=lambda share: self.progress.advance(request.slide_id, share),
        )
        return Outcome(summary)

    def _fail(self, request: Request, error: Exception) -> Outcome:
        """Record a failure, unless an earlier result is there: that is never given up for one."""
        logger.debug("%s failed", request.slide_id, exc_info=error)
        message = _explain(error, request)
        reason = message
        for spelling in (str(request.path.absolute()), str(request.path)):
            reason = reason.replace(spelling, request.slide_id)
        if not request.path.name.startswith(request.slide_id):
            reason = reason.replace(request.path.stem, request.slide_id)
        summary = request.summary(run_status="failed", reason=reason)
        stored = read_summary(request.folder)
        if stored is not None and stored.run_status != "failed":
            return Outcome(summary, error=f"{message} Its earlier result is kept.")
        page = self.render(StoredSlide(request.folder, summary), None)
        (request.folder / layout.REPORT).write_bytes(page.encode())
        write_summary(request.folder, summary)
        return Outcome(summary, error=message)

    def _check_not_stopped(self) -> None:
        if self.stop.is_set():
            raise CancelledError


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
