"""One slide's way through the passes, from its file to a published result."""

import time
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from itertools import pairwise
from typing import Any

from wsi_pipeline.cluster.allocator import keep_freed_memory
from wsi_pipeline.cluster.tasks import Held, InlineTasks, Tasks
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import Box
from wsi_pipeline.pipeline.job import Job
from wsi_pipeline.pipeline.request import Request
from wsi_pipeline.pipeline.settings import digest_of
from wsi_pipeline.pipeline.stages import fit as global_pass
from wsi_pipeline.pipeline.stages.detect import analyse_shard, halo_px, plan_shards
from wsi_pipeline.pipeline.stages.fit import SlideModel
from wsi_pipeline.pipeline.stages.tabulate import Renderer, finish, image_writer
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.store.parts import Part
from wsi_pipeline.store.summary import Summary
from wsi_pipeline.store.workspace import Workspace
from wsi_pipeline.tissue.mask import Square
from wsi_pipeline.tissue.survey import WHOLE_IMAGE_PX

LIBRARIES = ("numpy", "numba", "openslide-bin", "imagecodecs", "dask", "zarr", "pyarrow")

# Typical shares of a slide's time that have passed when the tile pass begins and ends.
_BEFORE_TILES, _AFTER_TILES = 0.08, 0.92


def run_slide(
    request: Request, tasks: Tasks, *, render: Renderer, advance: Callable[[float], None]
) -> Summary:
    """Analyse a slide whose folder is claimed, going on from any work that still applies.

    ``advance`` is told the share of the work that is done.
    """
    job = _open_job(request)
    with job.view.slide:
        shape = job.view.grid.shape
        if shape[0] * shape[1] <= WHOLE_IMAGE_PX and max(shape) <= job.settings.execution.shard_px:
            # Scheduling each step of a small image would take as long as the steps do.
            staging = tasks.start(_stage, request, job, InlineTasks(), render, lambda share: None)
            workspace, summary = tasks.get(staging)
        else:
            workspace, summary = _stage(request, job, tasks, render, advance)
    workspace.complete(summary)
    return summary


def _stage(
    request: Request, job: Job, tasks: Tasks, render: Renderer, advance: Callable[[float], None]
) -> tuple[Workspace, Summary]:
    """Take a slide through the passes, up to a staged result that lacks only its summary."""
    clock = [time.monotonic()]
    held_job = tasks.start(_on_worker, job)
    survey = global_pass.start_survey(held_job, tasks)
    patches = job.settings.tissue.sample_patches
    sample = global_pass.start_sample(held_job, survey, tasks, patches=patches)
    if sample is None:
        model, shards, fitted = None, [], {}
        stains = global_pass.expected_stains(job)
    else:
        model = global_pass.start_model(held_job, survey, sample, tasks)
        del sample  # Lets the workers drop its pixels.
        shards, fitted = tasks.get(tasks.start(_plan, held_job, model))
        stains = fitted["stain_model"]
    workspace = _open_workspace(request, job, stains, fitted)

    clock.append(time.monotonic())
    nuclei = _run_tile_pass(shards, held_job, model, workspace, tasks, advance)

    clock.append(time.monotonic())
    info = job.view.slide.info
    warnings = info.warnings + (() if job.regions is None else job.regions.warnings)
    summary = request.summary(
        run_status="ok",
        warnings=warnings + fitted.pop("warnings", ()),
        nuclei=nuclei,
        stains=stains.named_vectors() if fitted else (),
        libraries=_library_versions(),
        origin=request.origin,
        slide=info.model_dump(mode="json"),
        grid=job.view.grid,
        **fitted,
    )
    parts = [Part(workspace.parts, shard) for shard in sorted(shards)]
    summary = finish(
        job, held_job, survey, stains, parts, workspace.staged, summary, render=render, tasks=tasks
    )
    spans = (round(end - start, 2) for start, end in pairwise([*clock, time.monotonic()]))
    seconds = dict(zip(("global_pass", "tile_pass", "finish"), spans, strict=True))
    return workspace, summary.model_copy(update={"seconds": seconds})


@cache
def _library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


def _open_job(request: Request) -> Job:
    """Open the slide here first, so that a bad file or bad regions fail before any task."""
    options: dict[str, Any] = {"mpp": request.mpp, "fingerprint": request.origin.fingerprint}
    if request.regions is not None:
        from wsi_pipeline.regions.files import read_regions

        with Job(request.path, request.settings, **options).view.slide as slide:
            options["regions"] = read_regions(request.regions, slide)
    return Job(request.path.absolute(), request.settings, detector=request.detector, **options)


def _on_worker(job: Job) -> Job:
    """Tasks that share this value share its open slide, which closes when it is released."""
    return job


def _plan(job: Job, model: SlideModel) -> tuple[list[Box], dict[str, Any]]:
    """The shards to analyse, and the model as the summary records it."""
    name = "sgms" if job.detector is None else job.detector.name
    detector = dict(model.detector.describe())
    return plan_shards(job, model), {
        "warnings": (*model.tissue.warnings, *model.stains.warnings, *detector.pop("warnings", ())),
        "stain_model": model.stains,
        "tissue_model": model.tissue.model_dump(mode="json", exclude={"settings"}),
        "detector": {"name": name, "halo_px": halo_px(job, model), **detector},
    }


def _open_workspace(
    request: Request, job: Job, stains: StainModel, fitted: dict[str, Any]
) -> Workspace:
    settings = request.settings
    key = digest_of(
        job.release,
        request.settings_digest,
        request.origin.model_dump(),
        fitted | {"stain_model": stains.model_dump()},
        settings.execution.shard_px,
        settings.output.images,
    )
    workspace = Workspace(request.folder, key)
    workspace.begin()
    if settings.output.images:
        image_writer(job, workspace.staged).create(
            list(zip(stains.names, stains.vectors, strict=True)),
            {int(square): square.name.lower() for square in Square if square > Square.TISSUE},
        )
    return workspace


def _run_tile_pass(
    shards: list[Box],
    job: Held,
    model: Held,
    workspace: Workspace,
    tasks: Tasks,
    advance: Callable[[float], None],
) -> int:
    """Analyse the shards that are not done yet, and count the nuclei of all."""
    nuclei = 0
    advance(_BEFORE_TILES)
    for done, (_, count) in enumerate(tasks.map(_store_shard, shards, job, model, workspace), 1):
        nuclei += count
        advance(_BEFORE_TILES + (_AFTER_TILES - _BEFORE_TILES) * done / len(shards))
    return nuclei


def _store_shard(shard: Box, job: Job, model: SlideModel, workspace: Workspace) -> int:
    """Writes the same bytes each time, since Dask may run a task more than once."""
    if not workspace.is_open():
        raise SlideError(
            f"{workspace.folder}: a worker cannot see this folder. "
            "Put the results where every node can reach them."
        )
    part = Part(workspace.parts, shard)
    if (count := part.completed_nuclei()) is not None:
        return count
    keep_freed_memory()
    result = analyse_shard(shard, job, model)
    if job.settings.output.images:
        writer = image_writer(job, workspace.staged)
        writer.write_shard("depths", shard, result.depths)
        writer.write_shard("nuclei", shard, result.labels)
    return part.write(result.nuclei, result.squares)
