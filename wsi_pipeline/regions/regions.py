"""Drawn regions of a slide: which nuclei they hold, and how much tissue."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from wsi_pipeline.core.grid import SQUARE_PX, Grid

# Points are tested a hair to the right and below, so that one on the border between two
# regions belongs to exactly one of them.
_NUDGE_X, _NUDGE_Y = 1e-6, 0.618e-6
_PIECES_AT_ONCE = 250_000


class Region(NamedTuple):
    name: str
    """The region's name, which is unique on its slide."""
    class_name: str
    geometry: shapely.Polygon | shapely.MultiPolygon
    """Valid, in level-0 pixels, inside the slide, and without what was excluded."""


class Regions:
    """The regions of one slide. They may overlap. Threads may share them."""

    def __init__(
        self,
        regions: Iterable[Region],
        warnings: Iterable[str] = (),
        only_exclusions: bool = False,
        before_review: "Regions | None" = None,
    ) -> None:
        self.before_review = before_review
        """The regions before a reviewer's exclusions, if there are any. They may be empty."""
        self.only_exclusions = only_exclusions
        """True if the one region is the whole slide, less what was excluded."""
        self.regions, self.warnings = tuple(regions), tuple(warnings)
        self._geometries = np.array([region.geometry for region in self.regions], object)
        self._tree = shapely.STRtree(self._geometries)
        self._bounds = shapely.bounds(self._geometries)
        self._lock = threading.Lock()  # GEOS indexes a prepared geometry at its first use.

    @property
    def drawn(self) -> "Regions | None":
        """The regions as they were before any review. None stands for the whole slide."""
        return self if self.before_review is None else self.before_review or None

    def near_blocks(self, grid: Grid, side_px: int, margin_px: int) -> NDArray[np.bool_]:
        """A map of the grid's blocks of ``side_px``: True within a margin of any region."""
        near = np.zeros(grid.box.coarser(side_px).shape, bool)
        step = np.array(grid.step)[:, None]
        corners = np.indices(near.shape).reshape(2, -1) * side_px
        (top, left), (bottom, right) = (
            (corners + by) * step for by in (-margin_px, side_px + margin_px)
        )
        blocks = shapely.STRtree(shapely.box(left, top, right, bottom))
        with self._lock:
            near.flat[blocks.query(self._geometries, "intersects")[1]] = True
        return near

    def members(self, x_px: ArrayLike, y_px: ArrayLike) -> Iterator[tuple[int, NDArray[np.intp]]]:
        """Each region that holds any of these level-0 points: its index, and theirs, ascending."""
        x, y = np.asarray(x_px, float) + _NUDGE_X, np.asarray(y_px, float) + _NUDGE_Y
        if not x.size:
            return
        order = np.argsort(y)
        x, y = x[order], y[order]
        near = np.sort(self._tree.query(shapely.box(x.min(), y[0], x.max(), y[-1])))
        rows = np.searchsorted(y, self._bounds[near][:, [1, 3]])
        for index, (start, stop) in zip(near.tolist(), rows.tolist(), strict=True):
            left, _, right, _ = self._bounds[index]
            inside = start + np.flatnonzero((x[start:stop] >= left) & (x[start:stop] <= right))
            with self._lock:
                shapely.prepare(self._geometries[index])
                inside = inside[shapely.contains_xy(self._geometries[index], x[inside], y[inside])]
            if inside.size:
                yield index, np.sort(order[inside])

    def assign(self, x_px: ArrayLike, y_px: ArrayLike) -> NDArray[np.intp]:
        """For each point the smallest region that holds it (of equals, the first), or -1."""
        chosen, smallest = np.full(np.shape(x_px), -1), np.full(np.shape(x_px), np.inf)
        for index, points in self.members(x_px, y_px):
            points = points[self._areas[index] < smallest[points]]
            chosen[points], smallest[points] = index, self._areas[index]
        return chosen

    def areas_mm2(
        self, mask: NDArray[np.bool_], grid: Grid
    ) -> tuple[float, dict[str, float], dict[str, float]]:
        """The exact area of the marked squares: in all regions, by class, and by region.

        A region has its whole area; in a class and in the total, overlaps count once.
        """
        by_class = defaultdict(list)
        for region in self.regions:
            by_class[region.class_name].append(region.geometry)
        classes = [shapely.disjoint_subset_union_all(parts) for parts in by_class.values()]
        whole = classes[0] if len(classes) == 1 else shapely.disjoint_subset_union_all(classes)
        squares = _marked_squares(
            np.array([whole, *classes, *self._geometries], object), mask, grid
        )
        total, *rest = (
            squares * (SQUARE_PX**2 * grid.pixel_um[0] * grid.pixel_um[1] / 1e6)
        ).tolist()
        names = [region.name for region in self.regions]
        return (
            total,
            dict(zip(by_class, rest[: len(classes)], strict=True)),
            dict(zip(names, rest[len(classes) :], strict=True)),
        )

    def to_json(self) -> str:
        """A GeoJSON FeatureCollection in level-0 pixels."""
        features = ",\n".join(
            f'{{"type":"Feature","geometry":{outline},"properties":'
            f"{json.dumps({'name': name, 'classification': {'name': class_name}})}}}"
            for (name, class_name, _), outline in zip(
                self.regions, shapely.to_geojson(self._geometries), strict=True
            )
        )
        head = json.dumps(
            {
                "type": "FeatureCollection",
                "warnings": self.warnings,
                "only_exclusions": self.only_exclusions,
                "before_review": None
                if self.before_review is None
                else self.before_review.to_json(),
            }
        )
        return f'{head[:-1]},"features":[\n{features}]}}\n'

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Read what ``to_json`` wrote. For users' files there is ``read_regions``."""
        content = json.loads(text)
        outlines = shapely.get_parts(shapely.from_geojson(text))
        properties = (feature["properties"] for feature in content["features"])
        regions = (
            Region(one["name"], one["classification"]["name"], outline)
            for one, outline in zip(properties, outlines, strict=True)
        )
        before = cls.from_json(earlier) if (earlier := content.get("before_review")) else None
        return cls(regions, content["warnings"], content.get("only_exclusions", False), before)

    @cached_property
    def _areas(self) -> NDArray[np.float64]:
        return shapely.area(self._geometries)

    def __len__(self) -> int:
        return len(self.regions)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.regions, self.warnings, self.only_exclusions, self.before_review)

    def __repr__(self) -> str:
        classes = sorted({region.class_name for region in self.regions})
        return f"<Regions: {len(self)} of the classes {', '.join(classes)}>"


def _marked_squares(
    geometries: NDArray[np.object_], mask: NDArray[np.bool_], grid: Grid
) -> NDArray[np.float64]:
    """The area, in squares, that each geometry shares with the marked squares.

    By Green's theorem this is the integral along the outline of F dy, where F is the marked
    length to the left in the same row. Within a square F is linear, so the midpoint rule is exact.
    The cost follows the outlines' length, not their area.
    """
    extent = shapely.box(0, 0, grid.shape[1] * grid.step[1], grid.shape[0] * grid.step[0])
    beyond = ~shapely.covers(extent, geometries)
    geometries[beyond] = shapely.intersection(geometries[beyond], extent)
    parts, owner = shapely.get_parts(shapely.orient_polygons(geometries), return_index=True)
    rings, part = shapely.get_rings(parts, return_index=True)
    points, ring = shapely.get_coordinates(rings, return_index=True)
    points /= np.array(grid.step[::-1]) * SQUARE_PX
    edges = np.flatnonzero((ring[1:] == ring[:-1]) & (points[1:, 1] != points[:-1, 1]))
    starts, stops, owners = points[edges], points[edges + 1], owner[part[ring[edges]]]

    marked_left = mask.cumsum(axis=1, dtype=np.min_scalar_type(mask.shape[1]))
    areas = np.zeros(len(geometries))
    batch = np.cumsum(np.abs(stops - starts).sum(axis=1) + 1) // _PIECES_AT_ONCE
    for some in np.split(np.arange(len(edges)), np.flatnonzero(np.diff(batch)) + 1):
        edge, middle, rise = _cut_at_squares(starts[some], stops[some])
        column, row = middle.astype(np.intp).clip(0, np.array(mask.shape[::-1]) - 1).T
        length = marked_left[row, column] - mask[row, column] * (column + 1 - middle[:, 0])
        areas += np.bincount(owners[some][edge], length * rise, len(areas))
    return areas.round(6).clip(0) + 0.0  # Rounding noise must not pass for tissue.


def _cut_at_squares(
    starts: NDArray[np.float64], stops: NDArray[np.float64]
) -> tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.float64]]:
    """Cut edges at every whole x and y. For each piece: its edge, its midpoint and its rise."""
    every = np.arange(len(starts))
    edges, shares = [every, every], [np.zeros(len(starts)), np.ones(len(starts))]
    for start, stop in zip(starts.T, stops.T, strict=True):
        first = np.floor(np.minimum(start, stop)) + 1
        count = (np.ceil(np.maximum(start, stop)) - first).clip(0).astype(np.intp)
        edge = every.repeat(count)
        line = first[edge] + np.arange(len(edge)) - (count.cumsum() - count)[edge]
        edges.append(edge)
        shares.append((line - start[edge]) / (stop - start)[edge])
    edge, share = np.concatenate(edges), np.concatenate(shares)
    order = np.lexsort((share, edge))
    edge, share = edge[order], share[order]
    piece = np.flatnonzero(edge[1:] == edge[:-1])
    edge, begin, end = edge[piece], share[piece], share[piece + 1]
    vector = (stops - starts)[edge]
    return edge, starts[edge] + vector * ((begin + end) / 2)[:, None], vector[:, 1] * (end - begin)
