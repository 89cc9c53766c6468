"""Score: what is said of each nucleus from the measurements, its own and its neighbours'."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.grid import Grid
from wsi_pipeline.pipeline.job import Job
from wsi_pipeline.store.batches import Batches

_CACHED_BATCHES = 128
"""Three rows of shards on a wide slide, so that each batch's positions are read about once."""


def score_nuclei(batches: Batches, job: Job, grid: Grid) -> Iterator[dict[str, NDArray]]:
    """For each batch in turn, its new columns."""
    nuclear = [stain.name for stain in job.settings.stain.priors if stain.nuclear]
    distances = None if batches.has("nearest_neighbour_um") else find_neighbours(batches, grid)
    for index in range(len(batches)):
        scores = {} if distances is None else {"nearest_neighbour_um": next(distances)}
        if len(nuclear) > 1:
            mean = batches.read(index, [f"{nuclear[1]}_mean"])[0].to_numpy()
            scores["positive"] = mean >= job.settings.stain.positive_threshold_od
        yield scores


def find_neighbours(batches: Batches, grid: Grid) -> Iterator[NDArray[np.float64]]:
    """For each batch in turn, the distance from each of its nuclei to the nearest other."""
    from wsi_pipeline.measure.neighbours import REACH_UM, nearest_neighbours_um

    level_0_um = np.divide(grid.pixel_um, grid.step)[::-1]
    reach_px = np.concatenate([-REACH_UM / level_0_um, REACH_UM / level_0_um])

    @lru_cache(_CACHED_BATCHES)
    def positions_um(index: int) -> NDArray[np.float64]:
        return batches.positions_px(index) * level_0_um[:, None]

    for index, bounds in enumerate(batches.bounds_px):
        own = positions_um(index)
        if len(batches) == own.shape[1] == 1:
            yield np.full(1, np.nan)
        else:
            others = (other for other in batches.near(bounds + reach_px) if other != index)
            yield nearest_neighbours_um(own, map(positions_um, others))
