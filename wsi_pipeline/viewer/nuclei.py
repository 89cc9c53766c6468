"""The nuclei in a part of a slide, as the page draws them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.table import centroid_filter

MAX_AREA_MM2 = 3.0
"""The page asks for no more at once: beyond it, outlines are too small to see."""


def colourable(result: StoredSlide) -> list[str]:
    names = result.dataset().schema.names
    return [name for name in names if name not in ("nucleus_id", "geometry") and name[-3:] != "_px"]


def outlines_in(result: StoredSlide, box: Sequence[float], column: str) -> dict[str, Any]:
    """Each nucleus's centre, its value in a column, and where its outline starts in ``points``."""
    table = _nuclei_in(result, box, ["x_px", "y_px", "geometry", column])
    outlines = shapely.from_wkb(table["geometry"].to_numpy(zero_copy_only=False))
    return {
        "x": table["x_px"].to_numpy().round(1).tolist(),
        "y": table["y_px"].to_numpy().round(1).tolist(),
        "values": table[column].to_pylist(),
        "starts": np.append(0, 2 * shapely.get_num_coordinates(outlines).cumsum()).tolist(),
        "points": shapely.get_coordinates(outlines).round(1).ravel().tolist(),
    }


def measures_at(result: StoredSlide, x_px: float, y_px: float) -> dict[str, Any]:
    """The row of the nucleus that is centred there; empty if there is none."""
    columns = ["nucleus_id", "x_px", "y_px", *colourable(result)]
    rows = _nuclei_in(result, (x_px - 0.2, y_px - 0.2, x_px + 0.2, y_px + 0.2), columns)
    return next(iter(rows.to_pylist()), {})


def _nuclei_in(result: StoredSlide, box: Sequence[float], columns: list[str]) -> pa.Table:
    dataset, (xmin, ymin, xmax, ymax) = result.dataset(), box
    area_mm2 = (xmax - xmin) * (ymax - ymin) * result.grid.level_0_um.prod() / 1e6
    if not 0 < area_mm2 <= 1.01 * MAX_AREA_MM2 or not set(columns) <= set(dataset.schema.names):
        raise UsageError(f"Ask for a column of the table, in up to {MAX_AREA_MM2:g} mm².")
    return dataset.to_table(
        columns=list(dict.fromkeys(columns)), filter=centroid_filter(box), use_threads=False
    )
