"""Normalising a whole slide on Dask: workers read and recolour, and the caller writes."""

import logging
import threading
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np
from distributed import Client
from numpy.typing import NDArray

from wsi_pipeline.cluster.tasks import ClusterTasks, hold
from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.tiff_writer import write_pyramid
from wsi_pipeline.pipeline.job import Job
from wsi_pipeline.slide.pixels import WHITE
from wsi_pipeline.slide.resample import Scale
from wsi_pipeline.stain.normalize import Normalizer

BLOCK_PX = 2048

_log = logging.getLogger(__name__)


def write_normalized(
    job: Job,
    normalizer: Normalizer,
    path: Path,
    client: Client,
    *,
    jpeg_quality: int | None,
    advance: Callable[[float], None],
) -> None:
    """Write level 0 of the job's slide, normalised, with a new pyramid. Few blocks are in flight.

    ``advance`` is told the share that is done.
    """
    slide = job.view.slide
    whole = Box.of_shape(slide.shape)
    tasks = ClusterTasks(client, priority=0, stop=threading.Event())

    def blocks() -> Iterator[tuple[Box, NDArray[np.uint8]]]:
        done = scanned = damaged = 0
        shared = tasks.start(hold, (job, normalizer))
        for box, (rgb, lost) in tasks.map(_normalize_block, whole.tiles(BLOCK_PX), shared):
            done, damaged = done + box.area, damaged + lost
            advance(done / whole.area)
            if rgb is not None:
                scanned += box.area
                yield box, rgb
        if damaged:
            problem = f"{slide.name}: {damaged / scanned:.2%} of it cannot be decoded"
            if damaged > job.settings.output.max_damaged_share * scanned:
                raise SlideError(f"{problem}. Copy it again, or raise output.max_damaged_share.")
            _log.warning("%s, and is left blank.", problem)

    write_pyramid(
        path,
        blocks(),
        shape=slide.shape,
        pixel_um=slide.pixel_um,
        jpeg_quality=jpeg_quality,
        fill=normalizer(np.array(WHITE, np.uint8)).tolist(),
    )


def _normalize_block(
    box: Box, shared: tuple[Job, Normalizer]
) -> tuple[NDArray[np.uint8] | None, int]:
    """The block's pixels, or None if it was not scanned, and how many could not be decoded."""
    job, normalizer = shared
    slide = job.view.slide
    pixels = slide.read_level(0, Scale(Fraction(1), Fraction(1), slide.shape), box, 1)
    rgb = None if pixels.missing.all() else normalizer(pixels.rgb)
    return rgb, int(np.count_nonzero(pixels.damaged))
