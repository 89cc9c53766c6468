"""A forecast of a run's time and disk, from a rehearsal on this machine.

A few patches from all over the tissue are laid side by side and taken through the real passes and
writers. One larger piece of the file is read against the clock, for its codec and its storage.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.pipeline.in_memory import fit_here, worked_in_memory
from wsi_pipeline.pipeline.slide_model import SlideModel
from wsi_pipeline.pipeline.stages.describe import start_table
from wsi_pipeline.pipeline.stages.fit import halo_px
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.regions.regions import Regions
from wsi_pipeline.store import layout
from wsi_pipeline.synthetic.render import render_image
from wsi_pipeline.synthetic.specimen import Specimen
from wsi_pipeline.tissue.sample import Patch, read_patches, sample_order
from wsi_pipeline.tissue.shortlist import PATCH_PX
from wsi_pipeline.tissue.survey import Survey, survey_slide

START_SECONDS = 1.5
"""Imports, the local cluster and the cohort's files: once a run, however many slides."""

_SLIDE_SECONDS = 0.5
_SLIDE_BYTES = 600_000
"""The report and other costs that every slide has, whatever its size."""

_BLANK_BYTES = 100_000
_PARALLEL_EFFICIENCY = 0.92

_SIDE_PATCHES = 5
_TIMED_READ_PX = 1024


class Forecast(NamedTuple):
    seconds: float
    """The time of a run on this slide alone, start-up included."""
    cpu_seconds: float
    disk_bytes: int
    nuclei: int | None
    """The number of nuclei, or None if there is no tissue."""
    warnings: tuple[str, ...] = ()
    """What the rehearsal's fits had to say."""


class _Rehearsal(NamedTuple):
    """What analysing one image cost."""

    model: SlideModel
    tissue_mm2: float
    halo_px: int
    fit_seconds: float
    tile_seconds: float
    disk_bytes: int
    nuclei: int


class _Load(NamedTuple):
    """Analysed pixels that each step of a run would handle."""

    read: float
    detected: float
    shards: int
    share: float
    """The share of the tissue that lies in the drawn regions."""


def forecast_run(
    task: Task, survey: Survey, regions: Regions | None, *, survey_seconds: float, workers: int
) -> Forecast:
    """What ``run`` would take on ``workers`` cores like this machine's, once it is compiled."""
    seconds = START_SECONDS + _SLIDE_SECONDS + survey_seconds
    with _stopwatch() as sampling:
        patches = _take_patches(task, survey)
    blank = Forecast(seconds, seconds, _BLANK_BYTES, None)
    if not patches:
        fit_here(task)  # Raises if damage hides the tissue.
        return blank
    # The first time loads what will be timed, and the second shows what any image costs.
    *_, least = (_rehearse(replace(task, source=_warm_up_image(), mpp=0.5)) for _ in range(2))
    image = _side_by_side(patches, survey)
    if (cost := _rehearse(replace(task, source=image, mpp=task.view.grid.mpp))) is None:
        return blank

    load = _load(task, survey, regions, cost.halo_px)
    pixels = image.shape[0] * image.shape[1]
    stored = pixels * load.share * survey.tissue_mm2 / cost.tissue_mm2
    sampled = min(task.settings.tissue.sample_patches * PATCH_PX**2, stored)
    growth = max(1, sampled / pixels)
    seconds += cost.fit_seconds * growth
    # Glass inside a tile costs about half of what tissue does.
    analysed = load.detected - (load.detected - stored) / 2
    parallel = (
        sampling[0] * growth
        + _time_reading(task, patches[0].box) * load.read
        + max(cost.tile_seconds - (least.tile_seconds if least else 0), 0) * analysed / pixels
    )
    busy = 1 + (min(workers, load.shards) - 1) * _PARALLEL_EFFICIENCY
    return Forecast(
        seconds + parallel / max(busy, 1),
        seconds + parallel,
        _SLIDE_BYTES + round(cost.disk_bytes * stored / pixels),
        round(cost.nuclei * stored / pixels),
        cost.model.warnings,
    )


@contextmanager
def _stopwatch() -> Iterator[list[float]]:
    """Gives a list that holds the block's CPU time afterwards."""
    start, spent = time.process_time(), [0.0]
    yield spent
    spent[0] = time.process_time() - start


def _take_patches(task: Task, survey: Survey) -> list[Patch]:
    """The first few patches of the run's own sample."""
    settings, candidates = task.settings, sample_order(survey, task.view.grid)
    patches: list[Patch] = []
    tried = 0
    while tried < len(candidates) and (short := _SIDE_PATCHES**2 - len(patches)):
        boxes = candidates[tried : tried + short]
        patches += read_patches(task.view, boxes, survey, settings.tissue, settings.stain.priors)
        tried += len(boxes)
    return patches


def _side_by_side(patches: list[Patch], survey: Survey) -> NDArray[np.uint8]:
    if len(patches) == 1:
        return patches[0].rgb
    rows = math.isqrt(len(patches))
    whole = Box(0, 0, rows, len(patches) // rows).finer(PATCH_PX)
    image = np.full((*whole.shape, 3), survey.glass.colour, np.uint8)
    for place, patch in zip(whole.tiles(PATCH_PX), patches, strict=False):
        image[place.slices][Box.of_shape(patch.rgb.shape).slices] = patch.rgb
    return image


@cache
def _warm_up_image() -> NDArray[np.uint8]:
    return render_image(Specimen(shape=(128, 128))).rgb


def _rehearse(task: Task) -> _Rehearsal | None:
    with _stopwatch() as fitting:
        fit = fit_here(task)
    if not fit.model.has_tissue:
        return None
    with _stopwatch() as analysing, worked_in_memory(task, fit) as work:
        start_table(work, work.staged / layout.TABLE)
        size, nuclei = sum(work.staged.sizes().values()), work.summary.nuclei or 0
    tissue_mm2 = survey_slide(task.view, task.settings.tissue).tissue_mm2
    halo = halo_px(task, fit)
    return _Rehearsal(fit.model, tissue_mm2, halo, fitting[0], analysing[0], size, nuclei)


def _time_reading(task: Task, near: Box) -> float:
    """Seconds per analysed pixel, by the wall clock, since storage may be what is slow."""
    box = near.coarser(_TIMED_READ_PX).finer(_TIMED_READ_PX).clipped(task.view.grid.box)
    start = time.perf_counter()
    task.view.read(box)
    return (time.perf_counter() - start) / box.area


def _load(task: Task, survey: Survey, regions: Regions | None, halo: int) -> _Load:
    grid, execution = task.view.grid, task.settings.execution
    corners = survey.patches * PATCH_PX
    if not len(corners):
        return _Load(grid.box.area, grid.box.area, 1, 1)
    if regions is not None:
        y_px, x_px = ((corners + PATCH_PX / 2) * grid.step).T
        corners = corners[regions.assign(x_px, y_px) >= 0]
    # A shard is cropped to its tissue, and then widened by the halo.
    shards, shard_of = np.unique(corners // execution.shard_px, axis=0, return_inverse=True)
    first, last = np.full(shards.shape, max(grid.shape)), np.zeros(shards.shape, np.int64)
    np.minimum.at(first, shard_of.ravel(), corners)
    np.maximum.at(last, shard_of.ravel(), corners + PATCH_PX)
    spans = np.minimum(last + halo, grid.shape) - np.maximum(first - halo, 0)
    share = len(corners) / len(survey.patches)
    windows = (shard.grown(halo).clipped(grid.box) for shard in grid.box.tiles(execution.shard_px))
    read = share * SQUARE_PX**2 * sum(_decoded_squares(task, survey, window) for window in windows)
    return _Load(read, spans.prod(axis=1).sum(), len(shards), share)


def _decoded_squares(task: Task, survey: Survey, window: Box) -> int:
    """About how many squares a read decodes, given that a file's tiles are decoded whole."""
    wanted, sides = (
        survey.shortlist.wanted(window.coarser(SQUARE_PX)),
        task.view.slide.source.levels[0].block,
    )
    size = wanted.size
    for axis, (side, step) in enumerate(zip(sides, task.view.grid.step, strict=True)):
        starts = np.arange(0, wanted.shape[axis], math.ceil(side / step / SQUARE_PX))
        wanted = np.logical_or.reduceat(wanted, starts, axis)
    return round(size * float(wanted.mean()))
