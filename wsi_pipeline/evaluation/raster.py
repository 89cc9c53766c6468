"""Polygons painted as a label image."""

import numpy as np
import shapely
from numpy.typing import NDArray


def paint_polygons(polygons: NDArray[np.object_], shape: tuple[int, int]) -> NDArray[np.int32]:
    """Label i + 1 on the pixels whose centre is inside polygon i. Where they overlap, the later.

    Coordinates count from the top-left corner of the first pixel.
    """
    parts, polygon_of = shapely.get_parts(polygons, return_index=True)
    rings, part_of = shapely.get_rings(parts, return_index=True)
    points, ring_of = shapely.get_coordinates(rings, return_index=True)
    edges = np.flatnonzero(np.diff(ring_of) == 0)
    (x0, y0), (x1, y1) = points[edges].T - 0.5, points[edges + 1].T - 0.5

    # Sorted along a row of pixel centres, a polygon's crossings alternately enter and leave it.
    first, last = np.ceil(np.sort([y0, y1], axis=0)).clip(0, shape[0]).astype(np.intp)
    edge, row = _ranges(first, last)
    x = x0[edge] + (row - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    label = polygon_of[part_of[ring_of[edges[edge]]]].astype(np.int32) + 1
    order = np.lexsort((x, row, label))
    crossings = (row * shape[1] + np.ceil(x).clip(0, shape[1]).astype(np.intp))[order]
    span, pixels = _ranges(crossings[::2], crossings[1::2])
    labels = np.zeros(shape, np.int32)
    np.maximum.at(labels.reshape(-1), pixels, label[order[::2]][span])
    return labels


def _ranges(
    starts: NDArray[np.intp], stops: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """List every number of every ``range(start, stop)``, as its range's index and the number."""
    lengths = stops - starts
    which = np.repeat(np.arange(len(starts)), lengths)
    return which, np.arange(len(which)) + (stops - np.cumsum(lengths))[which]
