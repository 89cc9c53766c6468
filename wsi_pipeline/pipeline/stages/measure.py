"""Measure: the rows and the labels of one shard, from what was stored of it, within the regions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wsi_pipeline.core.grid import Box, Grid
from wsi_pipeline.measure.neighbours import nearest_neighbours_um
from wsi_pipeline.measure.rows import Columns, measure_nuclei, ring_window
from wsi_pipeline.pipeline.job import Job
from wsi_pipeline.pipeline.search import max_radius_px, rim_px
from wsi_pipeline.pipeline.settings import Settings
from wsi_pipeline.store.detections import Detections, join


class Measured(NamedTuple):
    labels: NDArray[np.uint32]
    """Each of the shard's pixels has its ``nucleus_id``, or 0."""
    rows: Columns
    """Of the nuclei centred in the shard, by id. It has no columns if there are none."""


def neighbouring_shards(
    shard: Box, shards: Sequence[Box], settings: Settings, grid: Grid
) -> list[Box]:
    """Those whose nuclei may reach into a shard, or matter to its own."""
    near = shard.grown(rim_px(settings, grid) + max_radius_px(settings, grid))
    return [other for other in shards if other != shard and other.clipped(near).area]


def measure_shard(
    shard: Box,
    own: Detections,
    around: Detections,
    read_depths: Callable[[Box], NDArray[np.uint8]],
    job: Job,
    grid: Grid,
) -> Measured:
    """``around`` are the nuclei of the neighbouring shards, or at least those of their rims."""
    region = _regions_of(own, job)
    chosen, overhanging = own.where(region >= 0), around.touching(shard)
    masks, labels = chosen.masks(), np.zeros(shard.shape, np.uint32)
    masks.within(shard).paint(chosen.ids, labels)
    overhanging = overhanging.where(_regions_of(overhanging, job) >= 0)
    overhanging.masks().within(shard).paint(overhanging.ids, labels)
    if not len(chosen):
        return Measured(labels, {})

    ring_um = job.settings.measure.ring_um
    window = ring_window(masks.box, ring_um, grid)
    outside = own.where(region < 0)
    others = join([around.touching(window), outside.touching(window)])
    rows = dict(zip(chosen.table.column_names, chosen.table.columns, strict=True))
    rows |= measure_nuclei(
        masks,
        others.masks(),
        read_depths(window),
        grid=grid,
        stain_names=[stain.name for stain in job.settings.stain.priors],
        ring_um=ring_um,
    )
    positions = [
        one.positions_px * grid.level_0_um[::-1, None] for one in (chosen, outside, around)
    ]
    rows["nearest_neighbour_um"] = nearest_neighbours_um(positions[0], positions[1:])
    if job.regions is not None:
        names, classes, _ = zip(*job.regions.regions, strict=True)
        rows["region"] = pa.array(names).take(region[region >= 0])
        rows["region_class"] = pa.array(classes).take(region[region >= 0])
    return Measured(labels, rows)


def _regions_of(nuclei: Detections, job: Job) -> NDArray[np.intp]:
    """The number of each nucleus's region, or -1 if it is in none of those that were drawn."""
    if job.regions is None:
        return np.zeros(len(nuclei), np.intp)
    return job.regions.assign(*nuclei.positions_px)
