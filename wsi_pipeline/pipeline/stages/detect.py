"""Detect: the mask, the stain depths and the nuclei of each shard. Later stages need no slide."""

import heapq
from collections.abc import Mapping, Sequence

import numpy as np

from wsi_pipeline.cluster.tasks import Held
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.pipeline.search import Search, write_search
from wsi_pipeline.pipeline.stages import fit as fit_stage
from wsi_pipeline.pipeline.stages.fit import Fit
from wsi_pipeline.pipeline.stages.found import rim_px
from wsi_pipeline.pipeline.stages.identity import check_ids_fit
from wsi_pipeline.pipeline.stages.images import start_pyramid
from wsi_pipeline.pipeline.stages.measure import start_measuring
from wsi_pipeline.pipeline.stages.shard import Detected, detect_shard
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.pipeline.work import Work
from wsi_pipeline.store.detections import DetectionStore, join
from wsi_pipeline.store.ome_zarr.images import ImageWriter
from wsi_pipeline.store.stages import FIT

_COST_OF_QUARTERS = 1.25
"""Four quarters take this much longer than their shard, since each has its margins."""
_FEW_SQUARES = (1024 // SQUARE_PX) ** 2
"""A shard with no more to search than this is never cut, since its margins would cost too much."""


def run(work: Work) -> None:
    """Detect every shard that has something to search, and store its depths and its nuclei."""
    if not work.does(FIT):
        fit_stage.run(work)
    task, model = work.task, work.model
    check_ids_fit(model.grid, task.source)
    search = Search.of(model, task.regions, task.settings, task.tma)
    write_search(work.staged, search)
    images, shards = work.depths, work.found.shards
    shared = work.fit, work.hold(search)
    late = late_shards(search.sizes(model), int(work.workers.threads))

    def start_quarters(shard: Box) -> list[Held[Detected]]:
        if shard not in late or work.detections.has(shard):
            return []
        quarters = shard.tiles(search.shard_px // 2)
        return [
            work.start(detect_shard, quarter, work.held_task, *shared)
            for quarter in quarters
            if search.squares(quarter, model).any()
        ]

    detecting = work.start_each(
        _store_detections, shards, *shared, images, work.detections, own=start_quarters
    )
    images.create_depths(list(zip(model.stains.names, model.stains.vectors, strict=True)))
    work.measuring = start_measuring(work, after=detecting)
    work.meanwhile.append(start_pyramid(work, images, ["depths"], shards, after=detecting.values()))
    work.collect(detecting)


def late_shards(sizes: Mapping[Box, int], threads: int) -> set[Box]:
    """The shards that would keep other threads waiting, and are better detected in quarters.

    They are found by dealing out the shards, the largest first, each to the least loaded thread.
    """
    loads, late = [0] * max(threads, 1), set()
    share = _COST_OF_QUARTERS * sum(sizes.values()) / len(loads)
    for shard in sorted(sizes, key=lambda shard: -sizes[shard]):
        load = loads[0] + sizes[shard]
        heapq.heapreplace(loads, load)
        if load > share and sizes[shard] > _FEW_SQUARES:
            late.add(shard)
    return late


def _store_detections(
    shard: Box,
    task: Task,
    fit: Fit,
    search: Search,
    images: ImageWriter,
    store: DetectionStore,
    *quarters: Detected,
) -> None:
    """Store a shard, from its quarters or else detected here, unless that was done before."""
    if not store.has(shard):
        whole = _joined(shard, quarters) if quarters else detect_shard(shard, task, fit, search)
        images.write_shard("depths", shard, whole.depths)
        store.write(shard, whole.nuclei, whole.mask, rim_px(task.settings, fit.model.grid))


def _joined(shard: Box, quarters: Sequence[Detected]) -> Detected:
    mask = np.zeros(shard.coarser(SQUARE_PX).shape, np.uint8)
    depths = np.zeros((len(quarters[0].depths), *shard.shape), np.uint8)
    for quarter in quarters:
        own = quarter.box.relative_to(shard)
        mask[own.coarser(SQUARE_PX).slices], depths[:, *own.slices] = quarter.mask, quarter.depths
    return Detected(shard, mask, depths, join([quarter.nuclei for quarter in quarters]).by_id())
