"""One slide's way through the stages that its plan names, up to a published result."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib.metadata import version

from wsi_pipeline.cluster.tasks import InlineTasks, Tasks, hold
from wsi_pipeline.core.config import digest_of
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Grid
from wsi_pipeline.core.remote import Remote
from wsi_pipeline.pipeline.planning.plan import Plan
from wsi_pipeline.pipeline.planning.request import Request, StoredRequest
from wsi_pipeline.pipeline.progress import Clock
from wsi_pipeline.pipeline.stages.found import Found
from wsi_pipeline.pipeline.stages.score import score_nuclei
from wsi_pipeline.pipeline.stages.tabulate import start_tabulating
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.regions.tma.array_map import Core, MapMismatch
from wsi_pipeline.slide.file_state import FileState, file_state
from wsi_pipeline.slide.info import SlideInfo
from wsi_pipeline.store import layout
from wsi_pipeline.store.batches import Batches, as_table, write_batch
from wsi_pipeline.store.detections import DetectionStore
from wsi_pipeline.store.fields import read_fields
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.stages import Stage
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


def run_slide(
    request: Request, plan: Plan, tasks: Tasks, advance: Callable[[float], None]
) -> Summary:
    """Analyse a slide whose folder is claimed, going on from any work that still applies.

    ``advance`` is told the share of the work that is done.
    """
    assert plan.first is not None
    task, grid = _open_task(request, plan, tasks)
    reads_slide = plan.first.is_before(Stage.MEASURE)
    file = plan.stored.file if plan.stored else None
    is_small = (
        grid.box.area <= SMALL_IMAGE_PX and max(grid.shape) <= task.settings.execution.shard_px
    )
    if reads_slide:
        reader = InlineTasks() if is_small else tasks
        file = reader.get(reader.start(file_state, request.path.absolute()))
    key = digest_of(
        task.release,
        plan.first,
        plan.stamps[Stage.DETECT].digest,
        request.origin.model_dump(exclude={"tma_digest"}),  # So a corrected map resumes the work.
        request.array_map and request.array_map.has_outlines,
        file and (file.touched if file.checksum is None else file.checksum),
        request.settings.slide.model_dump(),
        request.settings.execution.shard_px,
        request.settings.output.images,
    )
    workspace = Workspace(request.folder, key)
    try:
        if is_small:
            arguments = request, plan, task, workspace, InlineTasks(), lambda share: None
            summary = tasks.get(tasks.start(_stage, *arguments))
        else:
            summary = _stage(request, plan, task, workspace, tasks, advance)
        if reads_slide:
            _check_unchanged(request, file)
    except MapMismatch:
        raise
    except SlideError:
        workspace.discard()  # What was read of a faulty slide is not to be built on.
        if reads_slide:
            _check_unchanged(request, file)
        raise
    summary = summary.model_copy(
        update={"file": file, "sizes": plan.stored.sizes if plan.stored else {}}
    )
    workspace.complete(summary, plan.first)
    return summary


def _check_unchanged(request: Request, file: FileState | None) -> None:
    if file is not None and file.may_be_changed_in(file.now(request.path)):
        raise SlideError(
            f"{request.path}: the file changed while it was analysed. "
            "Run again once it is fully copied."
        )


def _look_at(task: Task) -> tuple[SlideInfo, Grid]:
    with task.view.slide as slide:
        return slide.info, task.view.grid


def _open_task(request: Request, plan: Plan, tasks: Tasks) -> tuple[Task, Grid]:
    """A bad file or bad regions fail here, before any task. A redo leaves the slide closed."""
    task = Task(request.path, request.settings, request.mpp, fingerprint=request.origin.fingerprint)
    if plan.stored is not None and plan.stored.grid is not None:
        info, grid = SlideInfo.model_validate(plan.stored.slide), plan.stored.grid
    elif isinstance(request.path, Remote):  # It may have to be copied, and only workers do that.
        info, grid = tasks.get(tasks.start(_look_at, task))
    else:
        info, grid = _look_at(task)
    regions = request.read_regions(info)
    return replace(
        task,
        source=request.path.absolute(),
        regions=regions,
        detector=request.detector,
        classifier=request.classifier,
        tma=request.array_map,
        keeps_fields=isinstance(request, StoredRequest),
    ), grid


def _stage(
    request: Request,
    plan: Plan,
    task: Task,
    workspace: Workspace,
    tasks: Tasks,
    advance: Callable[[float], None],
) -> Summary:
    """Take a slide through its stages, up to a staged result that lacks only its summary."""
    workspace.begin()
    held_task, clock = tasks.start(hold, task), Clock()
    finish_images = None
    if plan.first is Stage.SCORE:
        assert plan.stored is not None
        summary, rows = plan.stored, Batches(table=request.folder / layout.TABLE)
        workspace.carry_over(layout.MASK, layout.REGIONS, layout.THUMBNAIL)
    else:
        from wsi_pipeline.pipeline.shard_passes import ShardPasses

        passes = ShardPasses(request, plan, task, held_task, workspace, tasks, advance, clock)
        summary, rows = passes.run()
        finish_images = passes.finish_images

    summary = _under_request(summary, request, plan).model_copy(
        update={"cell_types": task.cell_types}
    )
    detected = request.folder if plan.first in (Stage.MEASURE, Stage.SCORE) else workspace.staged
    found = tasks.start(_found, held_task, summary.grid, detected)
    cores = None
    if task.tma is not None:
        from wsi_pipeline.pipeline.stages.cores import place_cores

        cores = tasks.start(place_cores, held_task, StoredSlide(workspace.staged, summary))
        tasks.get(cores)  # A map that does not fit ends the run here.
    shared = held_task, tasks.start(hold, rows), found, cores, workspace.parts
    files = dict(tasks.map(_store_scores, range(len(rows)), *shared))
    scored = tasks.start(hold, rows.with_additions([files[at] for at in sorted(files)]))
    fields = read_fields(request.folder) if plan.stored else {}
    report = start_tabulating(held_task, scored, cores, summary, fields, workspace.staged, tasks)
    if finish_images is not None:
        finish_images()
    summary = tasks.get(report)
    clock.note(Stage.SCORE)
    return summary.model_copy(update={"seconds": clock.seconds})


def _under_request(summary: Summary, request: Request, plan: Plan) -> Summary:
    """What was measured, with all that a summary says of this run and its settings."""
    own = request.summary(summary.run_status, plan.stamps)
    names = (
        "format_version",
        "version",
        "slide_id",
        "settings",
        "stages",
        "settings_digest",
        "classifier",
    )
    threshold = request.settings.stain.positive_threshold_od
    update = {name: getattr(own, name) for name in names} | {
        "metadata": request.with_metadata(plan.stored or summary).metadata,
        "libraries": _library_versions(),
        "origin": request.origin,
        "stain_model": summary.stain_model and summary.stain_model.with_threshold(threshold),
    }
    return summary.model_copy(update=update)


def _found(task: Task, grid: Grid, result: Folder) -> Found:
    store = DetectionStore(result / layout.DETECTIONS)
    return Found(store, store.shards(), task.settings, grid)


def _store_scores(
    index: int, task: Task, rows: Batches, found: Found, cores: list[Core] | None, parts: Folder
) -> Folder:
    scores = score_nuclei(rows, index, found, task)
    if cores is not None:
        from wsi_pipeline.pipeline.stages.cores import name_cores

        scores["core"] = name_cores(cores, rows.positions_px(index))
    if not rows.has("nearest_neighbour_um"):
        from wsi_pipeline.store.earlier.migrate_table import find_neighbours

        scores["nearest_neighbour_um"] = find_neighbours(rows, index, found.grid)
    write_batch(file := parts / f"scores-{index}.arrow", as_table(scores, task.columns))
    return file


@cache
def _library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}
