"""statistics.json: one pass over the nuclei describes the slide, each region and each class."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from wsi_pipeline.measure.columns import Column, Pooling, counted, distributions
from wsi_pipeline.measure.tally import Binned, Described, StoredTally, Tally

if TYPE_CHECKING:
    from wsi_pipeline.regions.regions import Regions
    from wsi_pipeline.store.batches import Batches


class Statistics(TypedDict):
    """Counts and distributions, in the form that cohort tables pool."""

    measures: list[str]
    """The columns that each tally has distributions of."""
    flags: list[str]
    """The columns that it counts."""
    slide: StoredTally
    classes: dict[str, StoredTally]
    """A class has the nuclei in any of its regions, once each."""
    regions: dict[str, Described]
    """A region has all the nuclei whose centroid is inside it."""
    region_classes: dict[str, str]


def describe_nuclei(
    batches: Batches, columns: Sequence[Column], regions: Regions | None = None
) -> Statistics:
    """Pool each of the columns as it says."""
    measures, flags = distributions(columns), counted(columns)
    names = [*(column.name for column in (*measures, *flags)), "x_px", "y_px", "touches_edge"]
    slide = Tally.empty(len(measures), len(flags))
    by_region = _RegionTallies(regions, batches, slide) if regions is not None else None
    for index in range(len(batches)):
        table = batches.read(index, names)
        values = {name: table[name].to_numpy().astype(np.float64, copy=False) for name in names}
        for column in measures:
            if column.pooling is Pooling.SHAPE:
                values[column.name] = np.where(values["touches_edge"], np.nan, values[column.name])
        binned = Binned.of(*([values[one.name] for one in some] for some in (measures, flags)))
        slide = slide.plus(Tally.of(binned))
        if by_region is not None:
            by_region.add(index, values["x_px"], values["y_px"], binned)

    classes = by_region.classes if by_region is not None else {}
    return {
        "measures": [column.name for column in measures],
        "flags": [column.name for column in flags],
        "slide": slide.to_json(),
        "classes": {name: classes[name].to_json() for name in sorted(classes)},
        "regions": by_region.described() if by_region is not None else {},
        "region_classes": {one.name: one.class_name for one in regions.regions} if regions else {},
    }


class _RegionTallies:
    """Tallies by region and class. A region's histograms are let go after its last batch."""

    def __init__(self, regions: Regions, batches: Batches, empty: Tally) -> None:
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
            if batch < max(self._batches.near(region.geometry.bounds), default=-1):
                self._open[index] = tally
            else:
                self._closed[index] = tally.describe()
        for name, inside in in_class.items():
            tally = Tally.of(binned.rows(np.flatnonzero(inside)))
            self.classes[name] = self.classes[name].plus(tally)

    def described(self) -> dict[str, Described]:
        return {
            region.name: self._open[index].describe()
            if index in self._open
            else self._closed[index]
            for index, region in enumerate(self._regions.regions)
        }
