"""The column that tables of format 1 lack, and that their statistics have."""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.grid import Grid
from wsi_pipeline.measure.neighbours import Neighbours
from wsi_pipeline.measure.settings import NEIGHBOUR_REACH_UM
from wsi_pipeline.store.batches import Batches


def find_neighbours(batches: Batches, index: int, grid: Grid) -> NDArray[np.float64]:
    """The distance from each nucleus of a batch to the nearest other in the table."""
    scale = grid.level_0_um[::-1]
    reach_px = np.concatenate([-NEIGHBOUR_REACH_UM / scale, NEIGHBOUR_REACH_UM / scale])
    near = [one for one in batches.near(batches.bounds_px[index] + reach_px) if one != index]
    own, *others = (batches.positions_px(one) * scale[:, None] for one in (index, *near))
    return Neighbours.of(np.hstack([own, *others])).nearest_um()[: own.shape[1]]
