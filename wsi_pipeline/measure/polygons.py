"""Sums over outlines that were drawn between pixels: moments, perimeter, hull and irregularity."""

import math

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel, subkernel
from wsi_pipeline.measure.outlines import UNIT, Outlines

_PIECES = 8
"""Each side is compared with the ellipse in this many pieces."""


def sum_polygons(outlines: Outlines, pixel_um: tuple[float, float]) -> NDArray[np.float64]:
    """The sums that `measure_shapes` needs, as an array of shape (7, nuclei).

    Its rows are the area, the perimeter, the variances in y and x, their covariance, the solidity
    and the irregularity. Lengths are in µm, for pixels of the given height and width.
    """
    sums = np.empty((len(outlines.ends) - 1, 7))
    _sum_all(*outlines, pixel_um[0] / UNIT, pixel_um[1] / UNIT, sums)
    return sums.T


@kernel
def _sum_all(
    vertices: NDArray[np.int32],
    ends: NDArray[np.int32],
    height: float,
    width: float,
    sums: NDArray[np.float64],
) -> None:
    """Green's theorem: each side adds the triangle that it makes with the origin."""
    for index in range(len(sums)):
        ring = vertices[ends[index] : ends[index + 1]]
        twice = perimeter = x = y = xx = yy = xy = 0.0
        for at in range(len(ring) - 1):
            x0, y0 = ring[at, 0] * width, ring[at, 1] * height
            x1, y1 = ring[at + 1, 0] * width, ring[at + 1, 1] * height
            cross = x0 * y1 - x1 * y0
            twice += cross
            perimeter += math.sqrt((x1 - x0) * (x1 - x0) + (y1 - y0) * (y1 - y0))
            x, y = x + cross * (x0 + x1), y + cross * (y0 + y1)
            xx += cross * (x0 * x0 + x0 * x1 + x1 * x1)
            yy += cross * (y0 * y0 + y0 * y1 + y1 * y1)
            xy += cross * (2 * x0 * y0 + x0 * y1 + x1 * y0 + 2 * x1 * y1)
        x, y = x / (3 * twice), y / (3 * twice)
        xx, yy, xy = xx / (6 * twice) - x * x, yy / (6 * twice) - y * y, xy / (12 * twice) - x * y

        # Of a thin triangle from the centre to r radii of the ellipse, 1 - 1 / r² lies outside.
        outside, limit = 0.0, 4 * (xx * yy - xy * xy)
        for at in range(len(ring) - 1):
            x0, y0 = ring[at, 0] * width - x, ring[at, 1] * height - y
            dx, dy = ring[at + 1, 0] * width - x - x0, ring[at + 1, 1] * height - y - y0
            for piece in range(_PIECES):
                u, v = x0 + dx * ((piece + 0.5) / _PIECES), y0 + dy * ((piece + 0.5) / _PIECES)
                form = max(yy * u * u - 2 * xy * u * v + xx * v * v, limit)
                outside += (x0 * dy - y0 * dx) * (1 - limit / form)

        row = sums[index]
        row[0], row[1], row[2], row[3], row[4] = twice / 2, perimeter, yy, xx, xy
        row[5] = min(twice / (_twice_hull_area(ring) * height * width), 1.0)
        row[6] = max(outside / (_PIECES * twice), 0.0)


@subkernel
def _twice_hull_area(ring: NDArray[np.int32]) -> int:
    """Wrap the ring from its top-left vertex. A simple polygon meets its hull in its own order."""
    count, first = len(ring) - 1, 0
    for at in range(count):
        if (ring[at, 1], ring[at, 0]) < (ring[first, 1], ring[first, 0]):
            first = at
    twice, done = 0, 0
    while done < count:
        here = (first + done) % count
        x, y = np.int64(ring[here, 0]), np.int64(ring[here, 1])
        best_x = best_y = 0
        for ahead in range(done + 1, count + 1):
            at = first + ahead - count * (first + ahead >= count)
            dx, dy = ring[at, 0] - x, ring[at, 1] - y
            if best_x * dy <= best_y * dx and (dx or dy):
                best_x, best_y, done = dx, dy, ahead
        twice += int(x * best_y - y * best_x)
    return twice
