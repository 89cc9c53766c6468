"""Measure: the rows and the labels of one shard, from what was stored of it, within the regions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wsi_pipeline.core.grid import Box, Grid
from wsi_pipeline.measure.bodies import measure_bodies
from wsi_pipeline.measure.neighbours import Neighbours
from wsi_pipeline.measure.rows import Columns, measure_nuclei, window_around
from wsi_pipeline.measure.settings import NEIGHBOURHOOD_UM
from wsi_pipeline.nuclei.network.layers import CELL_TYPES
from wsi_pipeline.pipeline.stages.found import Found
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.store.detections import Detections, join


class Measured(NamedTuple):
    labels: NDArray[np.uint32]
    """Each of the shard's pixels has its ``nucleus_id``, or 0."""
    rows: Columns
    """Of the nuclei centred in the shard, by id. It has no columns if there are none."""


def measure_shard(
    shard: Box, found: Found, read_depths: Callable[[Box], NDArray[np.uint8]], task: Task
) -> Measured:
    own, around, grid = found.own(shard), found.around(shard), found.grid
    region = _regions_of(own, task)
    chosen, overhanging = own.where(region >= 0), around.touching(shard)
    masks, labels = chosen.masks(), np.zeros(shard.shape, np.uint32)
    masks.within(shard).paint(chosen.ids, labels)
    overhanging = overhanging.where(_regions_of(overhanging, task) >= 0)
    overhanging.masks().within(shard).paint(overhanging.ids, labels)
    if not len(chosen):
        return Measured(labels, {})

    ring_um, body_um = task.settings.measure.ring_um, task.settings.measure.body_um
    window = window_around(masks, max(ring_um, 2 * body_um * task.has_bodies), grid)
    outside = own.where(region < 0)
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
    )
    rows |= _measure_neighbours(join([chosen, outside, around]), len(chosen), task, grid)
    if task.scored_stain is not None and task.has_bodies:
        every = np.zeros(window.shape, np.uint32)
        for some in (chosen, others):
            some.masks().within(window).paint(some.ids, every)
        depth = depths[task.stain_names.index(task.scored_stain)]
        rows |= measure_bodies(
            masks.within(window), chosen.ids, every, depth, pixel_um=grid.pixel_um, body_um=body_um
        )
    if task.regions is not None:
        names, classes, _ = zip(*task.regions.regions, strict=True)
        rows["region"] = pa.array(names).take(region[region >= 0])
        rows["region_class"] = pa.array(classes).take(region[region >= 0])
    return Measured(labels, rows)


def _measure_neighbours(crowd: Detections, count: int, task: Task, grid: Grid) -> Columns:
    """Of the first ``count`` nuclei of the crowd."""
    neighbours = Neighbours.of(crowd.positions_px * grid.level_0_um[::-1, None])
    rows: Columns = {"nearest_neighbour_um": neighbours.nearest_um()[:count]}
    if task.has_built_in_types:
        kinds = np.eye(len(CELL_TYPES), dtype=np.uint8)[crowd.levels("types").argmax(axis=1)]
        for name, counts in zip(
            CELL_TYPES, neighbours.sums(kinds, NEIGHBOURHOOD_UM).T, strict=True
        ):
            rows[f"{name}_neighbours"] = counts[:count].copy()
    return rows


def _regions_of(nuclei: Detections, task: Task) -> NDArray[np.intp]:
    """The number of each nucleus's region, or -1 if it is in none of those that were drawn."""
    if task.regions is None:
        return np.zeros(len(nuclei), np.intp)
    return task.regions.assign(*nuclei.positions_px)
