"""Lines as short straight segments, and the exact distance of many points from the nearest."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel

Vectors = NDArray[np.float64]
"""Positions or directions as x and y in µm, of shape (2, n)."""


@dataclass(frozen=True)
class Segments:
    """The segments of some lines, each line's in order."""

    starts: Vectors
    stops: Vectors
    lines: NDArray[np.intp]
    """The number of each segment's line."""

    @classmethod
    def along(
        cls, lines: shapely.MultiLineString, um_per_px: Vectors, *, longest_um: float = np.inf
    ) -> Self:
        """The segments of lines in level-0 pixels, cut so that none is over ``longest_um``."""
        cut = shapely.segmentize(lines, longest_um / um_per_px.max())
        vertices, line = shapely.get_coordinates(shapely.get_parts(cut), return_index=True)
        first = np.flatnonzero((line[1:] == line[:-1]) & np.diff(vertices, axis=0).any(axis=1))
        return cls(vertices[first].T * um_per_px, vertices[first + 1].T * um_per_px, line[first])

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def middles(self) -> Vectors:
        return (self.starts + self.stops) / 2

    @cached_property
    def lengths(self) -> NDArray[np.float64]:
        return np.sqrt(np.square(self.stops - self.starts).sum(axis=0))

    @cached_property
    def normals(self) -> Vectors:
        """Unit vectors across the segments. They point out of a polygon that Shapely oriented."""
        x, y = (self.stops - self.starts) / self.lengths
        return np.stack([y, -x])

    def nearest(self, points: Vectors) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """Each point's distance from the nearest segment, and which that is."""
        order, ends, boxes = self._tree
        squared, leaves = np.empty(points.shape[1]), np.empty(points.shape[1], np.int64)
        _find_nearest(np.ascontiguousarray(points), ends, boxes, squared, leaves)
        return np.sqrt(squared), order[leaves]

    def across(self, points: Vectors) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """Each point's distance from the nearest line, signed by its normal, and that line."""
        distances, own = self.nearest(points)
        # Beyond a corner, the side is told by the normals of both segments that meet there.
        offsets, steps = points - self.starts[:, own], (self.stops - self.starts)[:, own]
        along = (offsets * steps).sum(axis=0) / np.square(self.lengths[own])
        other = (own + (along >= 1) - (along <= 0)).clip(0, len(self) - 1)
        other = np.where(self.lines[other] == self.lines[own], other, own)
        normals = self.normals[:, own] + self.normals[:, other]
        sides = ((offsets - steps * along.clip(0, 1)) * normals).sum(axis=0)
        return np.copysign(distances, sides), self.lines[own]

    @cached_property
    def _tree(self) -> tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.float64]]:
        """A binary tree of boxes, in which node i holds nodes 2i and 2i + 1.

        Returns the segment at each leaf, its two ends, and each node's box. Some segments have two
        leaves, so that the tree is full.
        """
        from scipy.spatial import KDTree

        count = 1 << (len(self) - 1).bit_length()
        order = KDTree(self.middles.T, leafsize=1).indices[np.arange(count) * len(self) // count]
        starts, stops = self.starts.T[order], self.stops.T[order]
        low, high = [np.minimum(starts, stops)], [np.maximum(starts, stops)]
        while len(low[0]) > 1:
            low.insert(0, np.minimum(low[0][::2], low[0][1::2]))
            high.insert(0, np.maximum(high[0][::2], high[0][1::2]))
        boxes = np.hstack([np.vstack([side[0], *side]) for side in (low, high)])
        return order, np.hstack([starts, stops]), boxes


@kernel
def _find_nearest(
    points: Vectors,
    ends: NDArray[np.float64],
    boxes: NDArray[np.float64],
    squared: NDArray[np.float64],
    leaves: NDArray[np.int64],
) -> None:
    """Search the tree depth first, the nearer child first, and skip boxes that are too far."""
    nodes, gaps = np.empty(64, np.int64), np.empty(64)
    for point in range(points.shape[1]):
        x, y, best = points[0, point], points[1, point], np.inf
        nodes[0], gaps[0], waiting = 1, 0.0, 1
        while waiting:
            waiting -= 1
            node = nodes[waiting]
            if gaps[waiting] >= best:
                continue
            if node >= len(ends):
                leaf = node - len(ends)
                from_x, from_y = x - ends[leaf, 0], y - ends[leaf, 1]
                run, rise = ends[leaf, 2] - ends[leaf, 0], ends[leaf, 3] - ends[leaf, 1]
                along = (from_x * run + from_y * rise) / (run * run + rise * rise)
                along = min(max(along, 0.0), 1.0)
                distance = (from_x - along * run) ** 2 + (from_y - along * rise) ** 2
                if distance < best:
                    best, leaves[point] = distance, leaf
                continue
            for child in range(2 * node, 2 * node + 2):
                aside = max(boxes[child, 0] - x, x - boxes[child, 2], 0.0)
                above = max(boxes[child, 1] - y, y - boxes[child, 3], 0.0)
                nodes[waiting], gaps[waiting] = child, aside * aside + above * above
                waiting += 1
            last = waiting - 1
            if gaps[last] > gaps[last - 1]:
                nodes[last], nodes[last - 1] = nodes[last - 1], nodes[last]
                gaps[last], gaps[last - 1] = gaps[last - 1], gaps[last]
        squared[point] = best
