"""The label images, and the upper levels of all images, which no stage has to wait for."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.cluster.tasks import Held, gather
from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.pipeline.stages.found import Found, are_within
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.pipeline.work import Work
from wsi_pipeline.store import layout
from wsi_pipeline.store.ome_zarr.images import LABEL_TYPES, OWNED_LEVELS, ImageWriter
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.tissue.classes import Square


def start_labels(work: Work) -> Held[None]:
    """Start to paint the nuclei that the table has, the tissue and the artefacts."""
    writer = ImageWriter(work.staged / layout.IMAGES, work.model.grid, work.search.shard_px)
    artefacts = {int(kind): kind.name.lower() for kind in Square if kind > Square.TISSUE}
    mask = work.start(StoredSlide.mask, work.result)
    shards = sorted({*work.compute(_filled_shards, mask, writer), *work.found.shards})
    shared = work.hold(work.found), mask, writer
    painted = work.start_each(_store_labels, shards, *shared, can_wait=True)
    created = work.start(writer.create_labels, artefacts, can_wait=True)
    return start_pyramid(work, writer, LABEL_TYPES, shards, after=[created, *painted.values()])


def start_pyramid(
    work: Work,
    writer: ImageWriter,
    layers: Iterable[str],
    shards: Sequence[Box],
    *,
    after: Iterable[Held[None]],
) -> Held[None]:
    """Start on the levels that lie over several shards, and that no one shard's task can write."""
    below = work.start(gather, *after)
    for level in range(OWNED_LEVELS, writer.levels):
        upper = writer.upper_shards(layers, level, shards)
        written = work.start_each(_store_upper_shard, upper, writer, below, can_wait=True)
        below = work.start(gather, *written.values())
    return below


def _store_upper_shard(
    shard: tuple[str, int, Box], task: Task, writer: ImageWriter, _below: None
) -> None:
    writer.write_upper_shard(shard)


def paint_nuclei(shard: Box, task: Task, found: Found) -> NDArray[np.uint32]:
    """For each pixel of a shard its ``nucleus_id``, or 0."""
    labels = np.zeros(shard.shape, np.uint32)
    found = found.with_only("mask")
    for nuclei in (found.own(shard), found.around(shard).touching(shard)):
        chosen = nuclei.where(are_within(nuclei, task.regions))
        chosen.masks().within(shard).paint(chosen.ids, labels)
    return labels


def _filled_shards(mask: NDArray[np.uint8], writer: ImageWriter) -> list[Box]:
    """The shards that hold anything but glass."""
    shards = writer.grid.box.tiles(writer.shard_px)
    return [shard for shard in shards if mask[shard.coarser(SQUARE_PX).slices].any()]


def _store_labels(
    shard: Box, task: Task, found: Found, mask: NDArray[np.uint8], writer: ImageWriter
) -> None:
    if shard in found.shards:
        writer.write_shard("nuclei", shard, paint_nuclei(shard, task, found))
    own = mask[shard.coarser(SQUARE_PX).slices]
    layers = {
        "tissue": (own == Square.TISSUE).view(np.uint8),
        "artefacts": own * (own > Square.TISSUE),
    }
    for name, layer in layers.items():
        if layer.any():
            pixels = layer.repeat(SQUARE_PX, axis=1)[:, : shard.shape[1]].repeat(SQUARE_PX, axis=0)
            writer.write_shard(name, shard, pixels[: shard.shape[0]])
