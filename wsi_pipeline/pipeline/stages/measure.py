"""Measure: a row for each nucleus within the drawn regions, from what was stored of its shard."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.cluster.tasks import Held
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import Box
from wsi_pipeline.measure.background import BACKGROUND_UM
from wsi_pipeline.measure.bodies import BODIES_REACH_UM, measure_bodies
from wsi_pipeline.measure.neighbours import Neighbours
from wsi_pipeline.measure.rows import Columns, measure_nuclei, window_around
from wsi_pipeline.pipeline.stages.found import Found, are_within
from wsi_pipeline.pipeline.stages.tissue_map import area_warnings, store_mask
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.pipeline.work import Work
from wsi_pipeline.store.batches import Batches, as_table, write_batch
from wsi_pipeline.store.detections import join
from wsi_pipeline.store.ome_zarr.images import ImageWriter
from wsi_pipeline.store.summary import Stain


def run(work: Work) -> None:
    """Measure the nuclei within the drawn regions, and the tissue. A review plays no part yet."""
    task, model, found = work.task, work.model, work.hold(work.found)
    areas = work.start(store_mask, work.held_task, model, work.search, found, work.staged)
    files = work.collect(work.measuring or start_measuring(work, after={}))
    work.rows = Batches([file for _, file in sorted(files.items()) if file])

    drawn = task.regions and task.regions.drawn
    work.note(
        warnings=(*model.slide.warnings, *(drawn.warnings if drawn else ()), *model.warnings),
        analysed_within="slide" if drawn is None or drawn.only_exclusions else "regions",
        slide=model.slide.model_dump(mode="json"),
        grid=model.grid,
        detector={"name": task.detector and task.detector.name, **model.detector},
    )
    if model.has_tissue:
        work.note(
            stains=tuple(map(Stain.model_validate, model.stains.named_vectors())),
            stain_model=model.stains,
            tissue_model=model.tissue.model_dump(mode="json", exclude={"settings"}),
        )
    by_class = work.workers.get(areas)
    work.note(areas_mm2=by_class, warnings=work.summary.warnings + area_warnings(by_class, task))


def start_measuring(work: Work, after: Mapping[Box, Held[None]]) -> dict[Box, Held[Folder | None]]:
    """Start a task for each shard, which waits for those of ``after`` that detect near it."""

    def awaited(shard: Box) -> list[Held[None]]:
        return [after[one] for one in work.found.near(shard) if one in after]

    shared = work.hold(work.found), work.depths, work.workspace.parts
    return work.start_each(_store_rows, work.found.shards, *shared, own=awaited, can_wait=True)


def _store_rows(
    shard: Box, task: Task, found: Found, depths: ImageWriter, parts: Folder, *_after: None
) -> Folder | None:
    """The file of a shard's rows, unless it has none."""
    read_depths = partial(depths.read_depths, stains=len(task.stain_names))
    if not (rows := measure_shard(shard, found, read_depths, task)):
        return None
    write_batch(file := parts / f"{shard.top}-{shard.left}.arrow", as_table(rows, task.columns))
    return file


def measure_shard(
    shard: Box, found: Found, read_depths: Callable[[Box], NDArray[np.uint8]], task: Task
) -> Columns:
    """The rows of the nuclei centred in a shard, by id. They have no columns if there are none."""
    own, grid = found.with_only("mask", "outline", "probability").own(shard), found.grid
    is_chosen = are_within(own, task.regions and task.regions.drawn)
    if not is_chosen.any():
        return {}
    chosen, outside = own.where(is_chosen), own.where(~is_chosen)
    masks, around = chosen.masks(), found.with_only("mask").around(shard)

    ring_um = task.settings.measure.ring_um
    reaches_um = (BODIES_REACH_UM if one.has_bodies else BACKGROUND_UM for one in task.scorings)
    window = window_around(masks, max([ring_um, *reaches_um]), grid)
    others, depths = join([around.touching(window), outside.touching(window)]), read_depths(window)
    rows = dict(zip(chosen.table.column_names, chosen.table.columns, strict=True))
    rows |= measure_nuclei(
        masks,
        others.masks(),
        window,
        depths,
        grid=grid,
        stain_names=task.stain_names,
        ring_um=ring_um,
        chromogens=task.settings.stain.chromogens,
        drawn=chosen.outlines(),
    )
    crowd_um = join([chosen, outside, around]).positions_px * grid.level_0_um[::-1, None]
    rows["nearest_neighbour_um"] = Neighbours.of(crowd_um).nearest_um()[: len(chosen)]
    for marker in (one.marker for one in task.scorings if one.has_bodies):
        every = join([chosen, others]).by_id()
        bodies = measure_bodies(
            every.masks().within(window),
            depths[task.stain_names.index(marker.stain)],
            pixel_um=grid.pixel_um,
            body_um=task.settings.measure.body_um,
        )
        places = np.searchsorted(every.ids, chosen.ids)
        rows |= {marker.column(name): values[places] for name, values in bodies.items()}
    return rows
