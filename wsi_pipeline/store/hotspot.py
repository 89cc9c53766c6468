"""The hot spot of a slide's nuclei, found from their batches."""

import math

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.classification.hotspot import best_window, likely_windows
from wsi_pipeline.core.grid import SQUARE_PX, Grid
from wsi_pipeline.spatial.lattice import Lattice
from wsi_pipeline.store.batches import Batches
from wsi_pipeline.store.statistics import HotSpot

_SQUARE_UM = 32
"""About the side of the squares that nuclei are counted in."""


def find_hotspot(batches: Batches, flag: str, grid: Grid, least: int) -> HotSpot | None:
    """The hot spot of the column ``flag``; None if no window holds ``least`` nuclei."""
    lattice, (height_um, width_um) = Lattice.of(grid, _SQUARE_UM), grid.level_0_um.tolist()
    nuclei, positives = np.zeros((2, *lattice.shape), np.int32)

    def is_positive(index: int) -> NDArray[np.bool_]:
        return batches.read(index, [flag])[0].to_numpy()

    for index in range(len(batches)):
        squares = lattice.squares_of(batches.positions_px(index))
        np.add.at(nuclei.ravel(), squares, np.int32(1))
        np.add.at(positives.ravel(), squares[is_positive(index)], np.int32(1))
    windows = likely_windows(
        nuclei, positives, np.multiply(grid.pixel_um, lattice.factor * SQUARE_PX), least
    )
    scale = np.array([[width_um], [height_um]])
    bounds = np.vstack([(windows[:2] - windows[2]) / scale, (windows[:2] + windows[2]) / scale])
    near = sorted({index for one in bounds.T for index in batches.near(one)})
    found = best_window(
        windows, ((batches.positions_px(one) * scale, is_positive(one)) for one in near), least
    )
    if found is None:
        return None
    return {
        "x_px": round(found.x_um / width_um, 3),
        "y_px": round(found.y_um / height_um, 3),
        "radius_um": math.ceil(1000 * found.radius_um) / 1000,
        "positive_fraction": found.positive_fraction,
    }
