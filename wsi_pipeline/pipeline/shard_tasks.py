"""The tasks that take shards through a stage and store them.

Each stored object has one writer, which writes the same bytes each time, since Dask may run a task
more than once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.folder import Folder
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.pipeline.search import Search
from wsi_pipeline.pipeline.slide_model import SlideModel
from wsi_pipeline.pipeline.stages.detect import detect_shard
from wsi_pipeline.pipeline.stages.fit import Fit
from wsi_pipeline.pipeline.stages.found import Found, rim_px
from wsi_pipeline.pipeline.stages.measure import measure_shard
from wsi_pipeline.pipeline.stages.tissue_map import join_masks
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.store import layout
from wsi_pipeline.store.batches import as_table, write_batch
from wsi_pipeline.store.detections import DetectionStore
from wsi_pipeline.store.ome_zarr.images import ImageWriter
from wsi_pipeline.store.workspace import Workspace
from wsi_pipeline.tissue.classes import Square


@dataclass(frozen=True)
class ShardWork:
    """What all of a slide's shards share."""

    model: SlideModel
    search: Search
    shards: Sequence[Box]
    workspace: Workspace
    detections: DetectionStore
    depths: ImageWriter
    labels: ImageWriter | None
    """None if no images are kept."""

    def rows_file(self, shard: Box) -> Folder:
        return self.workspace.parts / f"{shard.top}-{shard.left}.arrow"


def store_detections(shard: Box, task: Task, fit: Fit, work: ShardWork) -> None:
    """Detect a shard, unless that was done before an interruption."""
    _check_open(work.workspace)
    if not work.detections.has(shard):
        mask, depths, nuclei = detect_shard(shard, task, fit, work.search)
        work.depths.write_shard("depths", shard, depths)
        work.detections.write(shard, nuclei, mask, rim_px(task.settings, work.model.grid))


def store_measurements(shard: Box, task: Task, work: ShardWork) -> int:
    """Measure a shard, and count its nuclei."""
    _check_open(work.workspace)
    found = Found(work.detections, work.shards, task.settings, work.model.grid)
    read_depths = partial(work.depths.read_depths, stains=len(task.stain_names))
    labels, rows = measure_shard(shard, found, read_depths, task)
    if work.labels is not None:
        work.labels.write_shard("nuclei", shard, labels)
    table = as_table(rows, task.columns)
    if len(table):
        write_batch(work.rows_file(shard), table)
    return len(table)


def store_mask(task: Task, work: ShardWork) -> NDArray[np.uint8]:
    """Join the slide's mask, and store it with the regions."""
    staged, mask = work.workspace.staged, join_masks(task, work.model, work.search, work.detections)
    (staged / layout.MASK).write_bytes(imagecodecs.png_encode(mask, level=1, filter=0))
    if task.regions is not None:
        (staged / layout.REGIONS).write_bytes(task.regions.to_json().encode())
    return mask


def filled_shards(mask: NDArray[np.uint8], work: ShardWork) -> list[Box]:
    """Those that hold anything but glass."""
    shards = work.model.grid.box.tiles(work.search.shard_px)
    return [shard for shard in shards if mask[shard.coarser(SQUARE_PX).slices].any()]


def store_mask_images(shard: Box, mask: NDArray[np.uint8], writer: ImageWriter) -> None:
    own = mask[shard.coarser(SQUARE_PX).slices]
    layers = {
        "tissue": (own == Square.TISSUE).view(np.uint8),
        "artefacts": own * (own > Square.TISSUE),
    }
    for name, layer in layers.items():
        if layer.any():
            pixels = layer.repeat(SQUARE_PX, axis=1)[:, : shard.shape[1]].repeat(SQUARE_PX, axis=0)
            writer.write_shard(name, shard, pixels[: shard.shape[0]])


def _check_open(workspace: Workspace) -> None:
    if not workspace.is_open():
        raise SlideError(
            f"{workspace.folder}: a worker cannot see this folder. "
            "Put the results where every node can reach them."
        )
