"""Bringing many slides up to date on one cluster. They overlap, and a failure stops no other.

Each slide has a thread that submits a few pieces of work at a time. It reads its `Task` from the
record under the slide's lock, and again once that is freed, so that no edit made meanwhile is lost.
"""

from __future__ import annotations

import errno
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from wsi_pipeline.cluster.connect import Where, connect
from wsi_pipeline.cluster.tasks import ClusterTasks, Tasks, count_threads
from wsi_pipeline.cluster.watchdog import Watchdog
from wsi_pipeline.core.errors import PipelineError, SlideError, UsageError
from wsi_pipeline.core.folder import Folder, read_each
from wsi_pipeline.core.remote import Place, Remote
from wsi_pipeline.pipeline.failure import record_failure
from wsi_pipeline.pipeline.plan import Plan, plan_slide
from wsi_pipeline.pipeline.progress import Outcome, Progress
from wsi_pipeline.pipeline.rehearsal import rehearsal_of
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.slide.remote.mirror import forget_mirrors
from wsi_pipeline.store import layout
from wsi_pipeline.store.stages import TABULATE, stages_from
from wsi_pipeline.store.summary import Summary, read_finished, write_summary
from wsi_pipeline.store.workspace import claim, complete_publishing, is_publishing

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger(__name__)

MOST_SLIDES_AT_ONCE = 128
MOST_REMOTE_BYTES = 10**10
"""While slides at URLs of this size in all are in progress, no other is begun."""
SMALL_JOB_BYTES = 200_000_000
"""Files smaller than this in all are done before worker processes would have started."""
MANY_SLIDES = 50
"""A cohort of this many slides is mostly of small images, which would keep threads waiting."""

_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class TaskReader(Protocol):
    """The record of the study, as the runner needs it."""

    def read(self, slide_id: str, stored: Summary | None) -> Task | None:
        """The slide's task as it stands now, building on ``stored``; None if there is none."""

    def settle(self, slide_id: str) -> None:
        """Let a microarray's verdicts follow its cores, before and after the work on it."""


class Renewal(NamedTuple):
    """An --overwrite. It notes how far it has come, so that the same command can go on."""

    pending: set[str]
    """The slides whose results are still to be replaced."""
    done: Folder
    """A folder with an empty file for each slide whose result has been replaced."""


class _Due(NamedTuple):
    """A slide that needs the workers."""

    path: Place | None
    size: int
    """About how many bytes are to be read from disk."""


class _Busy(Exception):
    """Another run holds the slide."""


@dataclass
class Runner:
    """Brings the slides of a results folder up to date with the study's record."""

    results: Folder
    record: TaskReader
    where: Where
    progress: Progress
    mode: str = "auto"
    renewal: Renewal | None = None
    _stop: threading.Event = field(default_factory=threading.Event)

    def update(self, slide_ids: Sequence[str]) -> dict[str, str]:
        """Give each slide a result or a reason. No cluster is started if none needs it.

        Returns the error of each slide that failed.
        """
        errors, failures = {}, self.results / layout.FAILURES
        failed_before = failures.names()

        def note(slide_id: str, outcome: Outcome | None) -> None:
            if outcome is None:
                return
            if outcome.error is not None:
                errors[slide_id] = outcome.error
            elif slide_id in failed_before:
                (failures / slide_id).remove()
                (self.results / slide_id / layout.TMA_DOUBT).remove()
            if self.renewal is not None and outcome.error is None and not outcome.skipped:
                (self.renewal.done / slide_id).write_bytes(b"")
            self.progress.finish(outcome)

        due, looked_at = {}, read_each(self.results, self._look, slide_ids)
        for slide_id, found in zip(slide_ids, looked_at, strict=True):
            if isinstance(found, _Due):
                due[slide_id] = found
            else:
                note(slide_id, found)
        if due:
            self._work_on(due, note)
        return errors

    def _work_on(
        self, due: Mapping[str, _Due], note: Callable[[str, Outcome | None], None]
    ) -> None:
        from wsi_pipeline.pipeline.worker_check import check_workers

        paths, mode = [one.path for one in due.values() if one.path], self.mode
        if mode == "auto" and len(due) >= MANY_SLIDES and self.where.workers != 1:
            mode = "processes"
        elif mode == "auto" and sum(one.size for one in due.values()) < SMALL_JOB_BYTES:
            mode = "threads"
        first = self._read(next(iter(due)))[0] if paths else None
        with connect(self.where, mode=mode, rehearsal=rehearsal_of(first)) as client:
            check_workers(client, paths, self.results)
            self.progress.begin(list(due))
            self._overlap(client, due, note)
            if any(isinstance(path, Remote) for path in paths):
                client.run(forget_mirrors, on_error="ignore")  # Workers may outlive the run.

    def _overlap(
        self, client: Client, due: Mapping[str, _Due], note: Callable[[str, Outcome | None], None]
    ) -> None:
        """Work on several slides at once. Each has a thread that submits its work and waits."""
        from wsi_pipeline.pipeline import execute  # noqa: F401  Imported once, not by each thread.
        from wsi_pipeline.pipeline.compile_ahead import compiling_ahead

        waiting, watchdog = list(enumerate(due))[::-1], Watchdog(self.where.patience_seconds)
        running: dict[Future[Outcome | None], tuple[str, int]] = {}
        self._stop.clear()
        with compiling_ahead(), ThreadPoolExecutor(MOST_SLIDES_AT_ONCE) as pool:
            try:
                while waiting or running:
                    watchdog.check(threads := count_threads(client))
                    while (
                        waiting
                        and len(running) < min(1 + threads, MOST_SLIDES_AT_ONCE)
                        and sum(size for _, size in running.values()) < MOST_REMOTE_BYTES
                    ):
                        position, slide_id = waiting.pop()
                        workers = ClusterTasks(
                            client,
                            priority=-position,
                            stop=self._stop,
                            slides_left=len(waiting) + 1,
                        )
                        future = pool.submit(self._take_turns, slide_id, workers)
                        running[future] = slide_id, _remote_bytes(due[slide_id].path)
                    for future in wait(running, timeout=5, return_when=FIRST_COMPLETED).done:
                        note(running.pop(future)[0], future.result())
            finally:
                self._stop.set()

    def _read(self, slide_id: str) -> tuple[Task | None, Summary | None]:
        """A slide's task, and the result that it builds on. Without its file, a slide needs one."""
        is_renewed = self.renewal is not None and slide_id in self.renewal.pending
        stored = None if is_renewed else read_finished(self.results / slide_id)
        task = self.record.read(slide_id, stored)
        return (None, None) if task and task.source is None and stored is None else (task, stored)

    def _look(self, slide_id: str) -> _Due | Outcome | None:
        """Deal with a slide that needs no workers."""
        folder, (task, stored) = self.results / slide_id, self._read(slide_id)
        if task is None:
            return None
        try:
            plan = _plan(task, folder, stored)
        except SlideError:
            return self._take_turns(slide_id, None)  # It fails again there, and is reported.
        if plan.first is None and not is_publishing(folder):
            assert stored is not None
            is_current = _refreshed(stored, task) == stored
            return Outcome(stored, skipped=True) if is_current else self._take_turns(slide_id, None)
        if not isinstance(task.source, Place):
            assert stored is not None
            due = _Due(None, stored.sizes.get(layout.TABLE, 0))
            return self._take_turns(slide_id, None) if plan.obstacle else due
        (folder / layout.PRIVATE).make()  # From now on, the tables say that it is unfinished.
        return _Due(task.source, _file_bytes(task.source))

    def _take_turns(self, slide_id: str, workers: Tasks | None) -> Outcome | None:
        """Work on a slide until its task stands still.

        The task is read again after the lock is freed. So whoever changes it, and then finds the
        slide locked, can leave it to the run that holds it.
        """
        folder, outcome, done = self.results / slide_id, None, None
        try:
            while (task := self._read(slide_id)[0]) is not None and task.summary != done:
                keep_waiting = _give_up if task.source is None else self._check_not_stopped
                with claim(folder, keep_waiting, is_quiet=task.source is None):
                    complete_publishing(folder)
                    task, stored = self._read(slide_id)
                    if task is None:
                        break
                    done, turn = task.summary, self._turn(task, stored, workers)
                outcome = outcome if outcome and turn and turn.skipped else turn
        except _Busy:
            logger.warning("%s is left to another run that is working on it.", slide_id)
        except OSError as error:
            raise PipelineError(
                f"{folder}: {error.strerror or error}. Make room or give write access, "
                "then run the same command to go on."
            ) from error
        return outcome

    def _turn(self, task: Task, stored: Summary | None, workers: Tasks | None) -> Outcome | None:
        slide_id, folder = task.slide_id, self.results / task.slide_id
        try:
            plan = _plan(task, folder, stored)
            if plan.first is None:
                assert stored is not None
                if (current := _refreshed(stored, task)) != stored:
                    write_summary(folder, current)
                return Outcome(current, skipped=True)
            if plan.obstacle is not None or workers is None:
                raise SlideError(plan.obstacle or f"{folder} has changed meanwhile. Run again.")
            from wsi_pipeline.pipeline.execute import execute

            if task.tma is not None:
                self.record.settle(slide_id)
            summary = execute(task, plan, folder, workers, partial(self.progress.advance, slide_id))
        except Exception as error:
            is_wrong_call = isinstance(error, UsageError) and task.source is not None
            is_disk_full = isinstance(error, OSError) and error.errno in _DISK_IS_FULL
            if is_wrong_call or is_disk_full or isinstance(error, CancelledError):
                raise
            self._check_not_stopped()
            return record_failure(task, folder, error)
        if self.renewal is not None:
            self.renewal.pending.discard(slide_id)
        if task.tma is not None:
            self.record.settle(slide_id)
        stages = "".join(f"{one.name}, " for one in stages_from(plan.first) if one is not TABULATE)
        redone = f"Its result had {plan.reason}. Done again: {stages}tables and report."
        return Outcome(summary, redone=plan.reason and redone)

    def _check_not_stopped(self) -> None:
        if self._stop.is_set():
            raise CancelledError


def _plan(task: Task, folder: Folder, stored: Summary | None) -> Plan:
    """Plan a slide's work. Only a run that has the slide's file looks for lost parts unasked."""
    if task.problem is not None:
        raise SlideError(task.problem)
    return plan_slide(task, folder, stored, mend=task.source is not None)


def _refreshed(stored: Summary, task: Task) -> Summary:
    """A summary with the manifest's present columns, and the present state of the slide's file."""
    file = stored.file
    if file is not None and isinstance(task.source, Place):
        file = file.now(task.source)
    return stored.model_copy(update={"metadata": task.metadata, "file": file})


def _give_up() -> None:
    raise _Busy


def _remote_bytes(path: Place | None) -> int:
    with suppress(OSError):  # It fails in its turn.
        return path.stat().st_size if isinstance(path, Remote) else 0
    return 0


def _file_bytes(path: Place) -> int:
    """The size of a slide's file. Slides at URLs, or made of many files, count as large."""
    is_in_parts = path.suffix.lower() in (".mrxs", ".dcm", ".vms", ".vmu")
    if not isinstance(path, Path) or path.is_dir() or is_in_parts:
        return SMALL_JOB_BYTES
    return path.stat().st_size if path.exists() else 0
