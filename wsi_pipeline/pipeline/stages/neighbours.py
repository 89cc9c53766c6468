"""Each nucleus's neighbours by type: a part of the scoring stage, once all types are known."""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.classification.cell_types import neighbour_groups
from wsi_pipeline.core.grid import Grid
from wsi_pipeline.measure.neighbours import Neighbours
from wsi_pipeline.measure.settings import NEIGHBOURHOOD_UM
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.store.batches import Batches

Counts = dict[str, NDArray[np.int32]]


def count_neighbours(
    positions_px: NDArray[np.float64],
    kinds: NDArray[np.integer],
    own: NDArray[np.intp],
    task: Task,
    grid: Grid,
) -> Counts:
    """The columns of the nuclei at ``own`` in a crowd, whose ``kinds`` index the task's types."""
    groups = neighbour_groups(task.cell_types)
    members = np.array([[name in one for one in groups.values()] for name in task.cell_types], "u1")
    neighbours = Neighbours.of(positions_px * grid.level_0_um[::-1, None])
    sums = neighbours.sums(members[kinds], NEIGHBOURHOOD_UM)[own]
    return {f"{name}_neighbours": sums[:, at].copy() for at, name in enumerate(groups)}


def count_taught_neighbours(
    rows: Batches, index: int, task: Task, bounds_px: NDArray[np.float64], grid: Grid
) -> Counts:
    """Count a batch's neighbours by type among all rows. ``bounds_px`` are every batch's."""
    reach_px = np.multiply.outer([-1, 1], (NEIGHBOURHOOD_UM + 1) / grid.level_0_um[::-1])
    low, high = bounds_px[index].reshape(2, 2) + reach_px
    is_near = ((bounds_px[:, :2] <= high) & (bounds_px[:, 2:] >= low)).all(axis=1)
    positions, kinds = [], []
    for other in (index, *(one for one in np.flatnonzero(is_near).tolist() if one != index)):
        points = rows.positions_px(other)
        inside = ((low <= points.T) & (high >= points.T)).all(axis=1)
        positions.append(points[:, inside])
        kinds.append(rows.type_numbers(other, task.cell_types)[inside])
    own = np.arange(len(kinds[0]))
    return count_neighbours(np.hstack(positions), np.concatenate(kinds), own, task, grid)
