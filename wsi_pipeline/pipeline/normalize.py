"""Normalising a whole slide on Dask: workers read, recolour and encode, and the caller writes."""

import logging
import threading
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np
from distributed import Client

from wsi_pipeline.cluster.tasks import ClusterTasks, hold
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.tiff_writer import Tile, TileEncoder, write_tiles
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.slide.pixels import WHITE
from wsi_pipeline.slide.resample import Scale
from wsi_pipeline.stain.normalize import Normalizer

BLOCK_PX = 2048

_log = logging.getLogger(__name__)


def write_normalized(
    task: Task,
    normalizer: Normalizer,
    path: Path,
    client: Client,
    *,
    jpeg_quality: int | None,
    advance: Callable[[float], None],
) -> None:
    """Write level 0 of the task's slide, normalised, with a new pyramid. Few blocks are in flight.

    ``advance`` is told the share that is done.
    """
    slide = task.view.slide
    whole = Box.of_shape(slide.shape)
    workers = ClusterTasks(client, priority=0, stop=threading.Event())

    encoder = TileEncoder(jpeg_quality)

    def tiles() -> Iterator[Tile]:
        done = scanned = damaged = 0
        shared = workers.start(hold, (task, normalizer, encoder))
        for box, (own, lost) in workers.map(_normalize_block, whole.tiles(BLOCK_PX), shared):
            done, damaged = done + box.area, damaged + lost
            advance(done / whole.area)
            if own:
                scanned += box.area
                yield from own
        if damaged:
            problem = f"{slide.name}: {damaged / scanned:.2%} of it cannot be decoded"
            if damaged > task.settings.output.max_damaged_share * scanned:
                raise SlideError(f"{problem}. Copy it again, or raise output.max_damaged_share.")
            _log.warning("%s, and is left blank.", problem)

    write_tiles(
        path,
        tiles(),
        encoder,
        shape=slide.shape,
        pixel_um=slide.pixel_um,
        fill=normalizer(np.array(WHITE, np.uint8)).tolist(),
    )


def _normalize_block(
    box: Box, shared: tuple[Task, Normalizer, TileEncoder]
) -> tuple[list[Tile], int]:
    """The block's tiles, unless it was not scanned, and how many pixels could not be decoded."""
    task, normalizer, encoder = shared
    slide = task.view.slide
    pixels = slide.read_level(0, Scale(Fraction(1), Fraction(1), slide.shape), box, 1)
    tiles = [] if pixels.missing.all() else encoder.encode(box, pixels.rgb, normalizer)
    return tiles, int(np.count_nonzero(pixels.damaged))
