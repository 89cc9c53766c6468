"""The one driver: it takes a slide through the stages of its plan, on Dask or inline."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from wsi_pipeline.cluster.tasks import InlineTasks, Tasks, gather
from wsi_pipeline.core.config import digest_of
from wsi_pipeline.core.errors import SlideError, WrongChoice
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Grid
from wsi_pipeline.core.new_file import syncing_behind
from wsi_pipeline.core.remote import Place, Remote
from wsi_pipeline.pipeline.plan import Plan, planned_summary
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.pipeline.work import Work
from wsi_pipeline.slide.discover import fingerprint
from wsi_pipeline.slide.file_state import FileState, file_state
from wsi_pipeline.slide.info import SlideInfo
from wsi_pipeline.store import layout
from wsi_pipeline.store.stages import DETECT, FIT, MEASURE, STAGES, Stage
from wsi_pipeline.store.summary import Summary
from wsi_pipeline.store.workspace import Workspace

LIBRARIES = (
    "numpy",
    "numba",
    "onnxruntime",
    "openslide-bin",
    "imagecodecs",
    "dask",
    "zarr",
    "pyarrow",
)

SMALL_IMAGE_PX = 1 << 22
"""Scheduling each step of an image of this size would take as long as the steps do."""

_LARGE_PARTS = (layout.DETECTIONS, layout.DEPTHS, layout.LABELS, layout.TABLE, layout.UNREVIEWED)
_SHARES = {FIT: (0, 0.06), DETECT: (0.06, 0.8), MEASURE: (0.8, 0.93)}
"""The shares of a slide's time that have typically passed when a stage begins and ends."""

# Imported here and once, since threads that import the same modules can lock each other out.
_RUN = {one: import_module(f"wsi_pipeline.pipeline.stages.{one.name}").run for one in STAGES}


def execute(
    task: Task, plan: Plan, folder: Folder, workers: Tasks, advance: Callable[[float], None]
) -> Summary:
    """Do what a plan says and publish the result, going on from any work that still applies.

    Args:
        task: What is wanted of the slide.
        plan: The stages that are due.
        folder: The slide's folder, which the caller has claimed.
        workers: Where the work is done.
        advance: Is told the share of the work that is done.
    """
    assert plan.first is not None
    if task.fingerprint is None and isinstance(task.source, Place):
        task = replace(task, fingerprint=fingerprint(task.source))
    slide, grid = _look_at(task, plan, workers)
    task, file = task.placed_on(slide), plan.stored.file if plan.stored else None
    is_small = (
        grid.box.area <= SMALL_IMAGE_PX and max(grid.shape) <= task.settings.execution.shard_px
    )
    path = task.source if plan.first.is_before(MEASURE) else None
    if isinstance(path, Place):
        file = file_state(path) if is_small else workers.get(workers.start(file_state, path))
    summary = planned_summary(task, plan)
    summary = summary.model_copy(update={"file": file, "libraries": _library_versions()})
    workspace = Workspace(folder, _key(task, plan.first, summary))
    work = partial(Work, task, plan, workspace, summary=summary)
    try:
        if is_small:
            summary = workers.get(workers.start(_run_small, work(InlineTasks())))
        else:
            summary = run_stages(work(workers), advance)
        _check_unchanged(path, file)
    except WrongChoice:
        raise
    except SlideError:
        workspace.discard()  # What was read of a faulty slide is not to be built on.
        _check_unchanged(path, file)
        raise
    workspace.complete(summary, plan.first)
    return summary


def run_stages(
    work: Work, advance: Callable[[float], None] | None = None, stages: Sequence[Stage] = STAGES
) -> Summary:
    """Run those of the stages that are due, up to a staged result that lacks only its summary."""
    work.workspace.begin()
    skipped = [part for stage in stages if not work.does(stage) for part in stage.outputs]
    redone = [part for stage in stages if work.does(stage) for part in stage.outputs]
    work.workspace.carry_over(*set(skipped).difference(redone, _LARGE_PARTS))
    seconds = {}
    try:
        for stage in filter(work.does, stages):
            start, (begin, end) = time.monotonic(), _SHARES.get(stage, (0, 0))
            work.advance = partial(_advance_within, advance if end else None, begin, end)
            _RUN[stage](work)
            work.advance(1)
            seconds[stage.name] = round(time.monotonic() - start, 2)
        work.compute(gather, *work.meanwhile)
    finally:  # After a failure, no task is left to begin on a folder that is no longer claimed.
        work.workers.cancel()
    work.note(seconds=seconds)
    return work.summary


def _run_small(work: Work) -> Summary:
    """A small image would spend a fifth of its time waiting for each file to reach the disk."""
    work.workspace.discard()  # What a power cut interrupted may be damaged, and is soon done again.
    with syncing_behind(Path(work.staged.url)):
        return run_stages(work)


def _advance_within(
    advance: Callable[[float], None] | None, begin: float, end: float, share: float
) -> None:
    if advance is not None:
        advance(begin + (end - begin) * share)


def _key(task: Task, first: Stage, summary: Summary) -> str:
    """Names unfinished work by what detection depends on, so that a corrected map resumes it."""
    file, inputs = summary.file, summary.inputs
    return digest_of(
        task.release,
        first.name,
        summary.stages[DETECT.name].digest,
        [inputs[key] for key in ("fingerprint", "mpp", "mpp_forced", "regions_digest")],
        task.tma and task.tma.has_outlines,
        file and (file.touched if file.checksum is None else file.checksum),
        task.settings.slide.model_dump(),
        task.settings.execution.shard_px,
        task.settings.output.images,
    )


def _look_at(task: Task, plan: Plan, workers: Tasks) -> tuple[SlideInfo, Grid]:
    """A bad file fails here, before any other work. A redo leaves the slide closed."""
    if plan.stored is not None and plan.stored.grid is not None:
        return SlideInfo.model_validate(plan.stored.slide), plan.stored.grid
    if isinstance(task.source, Remote):  # It may have to be copied, and only workers do that.
        return workers.get(workers.start(_open, task))
    return _open(task)


def _open(task: Task) -> tuple[SlideInfo, Grid]:
    with task.view.slide as slide:
        return slide.info, task.view.grid


def _check_unchanged(path: object, file: FileState | None) -> None:
    if isinstance(path, Place) and file is not None and file.may_be_changed_in(file.now(path)):
        raise SlideError(
            f"{path}: the file changed while it was analysed. Run again once it is fully copied."
        )


@cache
def _library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}
