"""The nuclei in a part of a slide: their outlines, and the one that a click means."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from wsi_pipeline.core.errors import UsageError
from wsi_pipeline.regions.examples import SLACK_UM
from wsi_pipeline.store.result import StoredSlide
from wsi_pipeline.store.table import centroid_filter
from wsi_pipeline.viewer.layers import classes_of, columns_of, rings_of

MAX_AREA_MM2 = 3.0
"""The page asks for no more at once: beyond it, outlines are too small to see."""


def outlines_in(result: StoredSlide, box: Sequence[float], column: str) -> dict[str, Any]:
    """Each nucleus's value in a column, and where its outline starts in ``points``."""
    table = _nuclei_in(result, box, ["geometry", column])
    outlines = shapely.from_wkb(table["geometry"].to_numpy(zero_copy_only=False))
    return {
        "values": table[column].to_pylist(),
        "classes": classes_of(result, column),
        "starts": np.append(0, 2 * shapely.get_num_coordinates(outlines).cumsum()).tolist(),
        "points": shapely.get_coordinates(outlines).round(1).ravel().tolist(),
    }


def nucleus_at(
    result: StoredSlide, x_px: float, y_px: float, columns: Sequence[str] = ()
) -> dict[str, Any] | None:
    """The position, ``geometry`` and other columns of the nucleus at a place, if one is there."""
    if not result.summary.nuclei:
        return None
    pixel_um = result.grid.level_0_um.min()
    reach = (result.summary.settings["measure"]["max_radius_um"] + SLACK_UM) / pixel_um
    box = (x_px - reach, y_px - reach, x_px + reach, y_px + reach)
    table = _nuclei_in(result, box, ["nucleus_id", "x_px", "y_px", "geometry", *columns])
    outlines = shapely.from_wkb(table["geometry"].to_numpy(zero_copy_only=False))
    distances = shapely.distance(outlines, shapely.Point(x_px, y_px))
    if distances.min(initial=np.inf) > SLACK_UM / pixel_um:
        return None
    nearest = int(distances.argmin())
    return table.slice(nearest, 1).to_pylist()[0] | {"geometry": outlines[nearest]}


def describe_nucleus(result: StoredSlide, x_px: float, y_px: float) -> dict[str, Any] | None:
    """The outline of the nucleus at a place, and the name, value and meaning of its measures."""
    columns = columns_of(result)
    if (row := nucleus_at(result, x_px, y_px, [one.name for one in columns])) is None:
        return None
    measures = [(one.name, row[one.name], one.meaning.replace("`", "")) for one in columns]
    place = [(name, row[name]) for name in ("x_px", "y_px")]
    return {
        "centre": [row["x_px"], row["y_px"]],
        "outline": rings_of([row["geometry"]])[0],
        "measures": [("nucleus_id", str(row["nucleus_id"])), *measures, *place],
    }


def _nuclei_in(result: StoredSlide, box: Sequence[float], columns: list[str]) -> pa.Table:
    dataset, (xmin, ymin, xmax, ymax) = result.dataset(), box
    area_mm2 = (xmax - xmin) * (ymax - ymin) * result.grid.level_0_um.prod() / 1e6
    if not 0 < area_mm2 <= 1.01 * MAX_AREA_MM2 or not set(columns) <= set(dataset.schema.names):
        raise UsageError(f"Ask for a column of the table, in up to {MAX_AREA_MM2:g} mm².")
    return dataset.to_table(
        columns=list(dict.fromkeys(columns)), filter=centroid_filter(box), use_threads=False
    )
