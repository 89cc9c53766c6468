"""One pass over a slide's nuclei that describes the slide, each region and each class."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from wsi_pipeline.measure.neighbours import REACH, UNITS_PER_UM, nearest_distances_um
from wsi_pipeline.measure.tally import Binned, Tally

if TYPE_CHECKING:
    from wsi_pipeline.regions.regions import Regions

SHAPE_MEASURES = (
    "area_um2",
    "perimeter_um",
    "major_axis_um",
    "minor_axis_um",
    "eccentricity",
    "solidity",
    "circularity",
)
"""Not measured on a nucleus that the slide's edge cuts."""

NEIGHBOUR_MEASURE = "nearest_neighbour_um"

_CACHED_BATCHES = 128
"""Three rows of shards on a wide slide, so that each batch's positions are read about once."""


def describe_nuclei(
    dataset: ds.Dataset,
    *,
    stain_names: Sequence[str],
    pixel_um: tuple[float, float],
    regions: "Regions | None" = None,
) -> dict[str, Any]:
    """Describe a table of nuclei, reading one Arrow file or Parquet row group at a time.

    ``pixel_um`` is the height and width of a level-0 pixel. A region has all the nuclei whose
    centroid is inside it, and a class has those in any of its regions, once each.

    Returns JSON: ``measures`` (their names), ``has_positive``, and a `Tally.to_json` for the
    ``slide`` and for each of the ``classes``. ``regions`` holds, by name, each region's
    ``class`` and `Tally.describe`.
    """
    stains = [f"{name}_{part}" for name in stain_names for part in ("mean", "ring_mean")]
    has_positive = "positive" in dataset.schema.names
    columns = [*SHAPE_MEASURES, *stains, "x_px", "y_px", "touches_edge"]
    batches = _Batches(dataset, pixel_um)
    names = [*SHAPE_MEASURES, *stains, NEIGHBOUR_MEASURE]
    slide = Tally.empty(len(names))
    by_region = _RegionTallies(regions, batches, slide) if regions is not None else None

    for index in range(len(batches)):
        table = batches.read(index, [*columns, "positive"] if has_positive else columns)
        cut = _column(table, "touches_edge") > 0
        measures = [np.where(cut, np.nan, _column(table, name)) for name in SHAPE_MEASURES]
        measures += [_column(table, name) for name in stains]
        measures.append(batches.nearest_distances_um(index))
        positive = _column(table, "positive") > 0 if has_positive else np.zeros_like(cut)
        binned = Binned.of(measures, positive)
        slide = slide.plus(Tally.of(binned))
        if by_region is not None:
            by_region.add(index, _column(table, "x_px"), _column(table, "y_px"), binned)

    classes = by_region.classes if by_region is not None else {}
    return {
        "measures": names,
        "has_positive": has_positive,
        "slide": slide.to_json(),
        "classes": {name: classes[name].to_json() for name in sorted(classes)},
        "regions": by_region.described() if by_region is not None else {},
    }


def _column(table: pa.Table, name: str) -> np.ndarray:
    return table[name].to_numpy().astype(np.float64, copy=False)


class _Batches:
    """The files or row groups of a table, and where on the slide each lies."""

    def __init__(self, dataset: ds.Dataset, pixel_um: tuple[float, float]) -> None:
        fragments = list(dataset.get_fragments())
        if isinstance(dataset.format, ds.ParquetFileFormat):
            fragments = [group for file in fragments for group in file.split_by_row_group()]
        sizes = [fragment.count_rows() for fragment in fragments]
        self._fragments = list(compress(fragments, sizes))
        self._alone = sum(sizes) == 1
        self._scale = np.array([[pixel_um[1]], [pixel_um[0]]]) * UNITS_PER_UM
        self._points = lru_cache(_CACHED_BATCHES)(self._read_points)
        boxes = [self._box(index) for index in range(len(self))]
        self._boxes = np.array(boxes, np.int64).reshape(-1, 2, 2)

    def __len__(self) -> int:
        return len(self._fragments)

    def read(self, index: int, columns: list[str]) -> pa.Table:
        return self._fragments[index].to_table(columns=columns, use_threads=False)

    def _read_points(self, index: int) -> np.ndarray:
        table = self.read(index, ["x_px", "y_px"])
        positions = np.stack([_column(table, "x_px"), _column(table, "y_px")])
        return np.rint(positions * self._scale).astype(np.int32)

    def _box(self, index: int) -> np.ndarray:
        points = self._points(index)
        return np.stack([points.min(axis=1), points.max(axis=1)])

    def _near(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The batches that meet a box."""
        return np.flatnonzero(((self._boxes[:, 0] <= high) & (self._boxes[:, 1] >= low)).all(1))

    def last_within(self, bounds_px: Sequence[float]) -> int:
        """The last batch that may have nuclei within (xmin, ymin, xmax, ymax)."""
        low, high = np.reshape(bounds_px, (2, 2)) * self._scale.T
        return int(self._near(low - 1, high + 1).max(initial=-1))

    def nearest_distances_um(self, index: int) -> np.ndarray:
        if self._alone:
            return np.full(1, np.nan)
        low, high = self._boxes[index, 0] - REACH, self._boxes[index, 1] + REACH
        others = [np.empty((2, 0), np.int32)]
        for other in self._near(low, high).tolist():
            if other != index:
                x, y = points = self._points(other)
                near = (x >= low[0]) & (x <= high[0]) & (y >= low[1]) & (y <= high[1])
                others.append(points.compress(near, axis=1))
        return nearest_distances_um(self._points(index), np.concatenate(others, axis=1))


class _RegionTallies:
    """Tallies by region and class. A region's histograms are let go after its last batch."""

    def __init__(self, regions: "Regions", batches: _Batches, empty: Tally) -> None:
        self.classes = {region.class_name: empty for region in regions.regions}
        self._regions = regions
        self._batches = batches
        self._open: dict[int, Tally] = {}
        self._closed = [empty.describe()] * len(regions.regions)

    def add(self, batch: int, x_px: np.ndarray, y_px: np.ndarray, binned: Binned) -> None:
        in_class: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(x_px), bool))
        for index, rows in self._regions.members(x_px, y_px):
            region = self._regions.regions[index]
            in_class[region.class_name][rows] = True
            tally = Tally.of(binned.rows(rows))
            if index in self._open:
                tally = tally.plus(self._open.pop(index))
            if batch < self._batches.last_within(region.geometry.bounds):
                self._open[index] = tally
            else:
                self._closed[index] = tally.describe()
        for name, inside in in_class.items():
            tally = Tally.of(binned.rows(np.flatnonzero(inside)))
            self.classes[name] = self.classes[name].plus(tally)

    def described(self) -> dict[str, dict[str, Any]]:
        return {
            region.name: {"class": region.class_name}
            | (self._open[index].describe() if index in self._open else self._closed[index])
            for index, region in enumerate(self._regions.regions)
        }
