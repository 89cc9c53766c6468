"""From one tile's labels to its share of the table, with ids that any tile can work out alone."""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wsi_pipeline.core.errors import SlideError
from wsi_pipeline.core.grid import SQUARE_PX, Box, Grid
from wsi_pipeline.measure.masks import Extents, find_centroids
from wsi_pipeline.measure.rows import measure_nuclei
from wsi_pipeline.nuclei.detector import Tile
from wsi_pipeline.pipeline.job import Job
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.tissue.mask import Square

ID_PX = 3
"""A nucleus's id numbers the square of this side that holds its centroid."""


def check_ids_fit(job: Job) -> None:
    if job.view.grid.box.coarser(ID_PX).area >= 2**32:
        raise SlideError(
            f"{job.view.slide.name}: too large for 32-bit nucleus ids at this resolution. "
            "Raise slide.analysis_mpp."
        )


def max_radius_px(job: Job) -> int:
    """How far, in rows or columns, a kept nucleus reaches from the pixel of its centroid."""
    return math.ceil(job.settings.measure.max_radius_um / min(job.view.grid.pixel_um))


def identify(
    job: Job, stains: StainModel, tile: Tile, labels: NDArray[np.int32], squares: NDArray[np.uint8],
    core: Box,
) -> tuple[NDArray[np.uint32], pa.Table]:  # fmt: skip
    """The id of each label (0 if it is dropped), and the rows of the nuclei centred in ``core``.

    ``squares`` are those that the tile touches.
    """
    grid, extents = job.view.grid, find_centroids(labels)
    area = np.maximum(extents.area, 1)
    rows, columns = ((2 * sums + area) // (2 * area) for sums in extents[1:3])
    top, left, bottom, right = extents.box.T
    radius = np.max([rows - top, columns - left, bottom - 1 - rows, right - 1 - columns], axis=0)
    kept = (extents.area > 0) & (radius <= max_radius_px(job))
    rows, columns = rows + tile.origin[0], columns + tile.origin[1]
    first_row, first_column = (start // SQUARE_PX for start in tile.origin)
    kept &= (
        squares[rows // SQUARE_PX - first_row, columns // SQUARE_PX - first_column] == Square.TISSUE
    )
    ids = _unique_ids(np.where(kept, _square_number(grid, rows, columns), 0), extents)
    region = np.zeros(len(ids), np.intp)
    if job.regions is not None:
        # The table's own x_px and y_px, so that every later test of membership agrees.
        y, x = (
            ((sums + start * area) / area + 0.5) * step
            for sums, start, step in zip(extents[1:3], tile.origin, grid.step, strict=True)
        )
        region = job.regions.assign(x, y)
        ids[region < 0] = 0
    owned = (ids > 0) & (rows >= core.top) & (rows < core.bottom)
    owned &= (columns >= core.left) & (columns < core.right)
    table = measure_nuclei(
        labels,
        tile.depths,
        owned,
        origin=tile.origin,
        step=grid.step,
        pixel_um=grid.pixel_um,
        slide_shape=grid.shape,
        stain_names=stains.names,
        settings=job.settings.measure,
        extents=extents,
    )
    return ids, _with_identity(table, ids[owned], region[owned], job, stains)


def table_schema(job: Job, stains: StainModel) -> pa.Schema:
    """The columns of a slide's table."""
    depths = np.zeros((len(stains.names), 1, 1), np.uint16)
    blank = Tile(np.zeros((1, 1, 3), np.uint8), depths)
    labels, squares = np.zeros((1, 1), np.int32), np.zeros((1, 1), np.uint8)
    return identify(job, stains, blank, labels, squares, Box(0, 0, 1, 1))[1].schema


def _square_number(
    grid: Grid, rows: NDArray[np.int64], columns: NDArray[np.int64]
) -> NDArray[np.int64]:
    return 1 + rows // ID_PX * grid.box.coarser(ID_PX).right + columns // ID_PX


def _unique_ids(ids: NDArray[np.int64], extents: Extents) -> NDArray[np.uint32]:
    """Of labels centred in one square, keep the largest. Nuclei are too big to share one."""
    order = np.lexsort((extents.column_sum, extents.row_sum, -extents.area, ids))
    unique = ids.astype(np.uint32)
    unique[order[1:][np.diff(ids[order]) == 0]] = 0
    return unique


def _with_identity(
    table: pa.Table, ids: NDArray[np.uint32], region: NDArray[np.intp], job: Job, stains: StainModel
) -> pa.Table:
    table = table.add_column(0, "nucleus_id", pa.array(ids))
    if stains.positive_threshold_od is not None:
        mean = table[f"{stains.names[stains.nuclear[1]]}_mean"].to_numpy()
        table = table.append_column("positive", pa.array(mean >= stains.positive_threshold_od))
    if job.regions is not None:
        drawn = job.regions.regions
        for column, words in (
            ("region", [one.name for one in drawn]),
            ("region_class", [one.class_name for one in drawn]),
        ):
            table = table.append_column(column, pa.array(words, pa.string()).take(region))
    return table
