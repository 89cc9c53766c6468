"""statistics.json: one pass over the nuclei describes the slide, each region and each class."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from wsi_pipeline.measure.columns import Column, Pooling, counted, distributions
from wsi_pipeline.measure.tally import Binned, Described, StoredTally, Tally
from wsi_pipeline.spatial.names import NO_TYPES
from wsi_pipeline.spatial.numbers import MapStatistics, unmapped

if TYPE_CHECKING:
    from wsi_pipeline.regions.regions import Regions
    from wsi_pipeline.store.batches import Batches

Tallies = list[Tally]
"""A tally for each cell type, or just one if there are no types."""


class Nuclei(TypedDict):
    """Some or all of a slide's nuclei."""

    slide: StoredTally
    classes: dict[str, StoredTally]
    """A class has the nuclei in any of its regions, once each."""
    regions: dict[str, Described]
    """A region has all the nuclei whose centroid is inside it."""


class HotSpot(TypedDict):
    x_px: float
    y_px: float
    radius_um: float
    positive_fraction: float


class Statistics(Nuclei):
    """Counts and distributions, in the form that cohort tables pool."""

    measures: list[str]
    """The columns that each tally has distributions of."""
    flags: list[str]
    """The flags that each tally counts."""
    region_classes: dict[str, str]
    types: dict[str, Nuclei]
    hotspot: HotSpot | None
    """A second chromogen has a key of its own, such as ``fast_red_hotspot``."""
    map: MapStatistics


def describe_nuclei(
    batches: Batches,
    columns: Sequence[Column],
    regions: Regions | None = None,
    types: Sequence[str] = (),
) -> Statistics:
    """Pool each of the columns as it says. The hot spot and the map are filled in later."""
    measures, flags = distributions(columns), counted(columns)
    names = {
        *(one.name for one in measures),
        *(flag.column for flag in flags),
        "x_px",
        "y_px",
        "touches_edge",
    }
    slide = [Tally.empty(len(measures), len(flags))] * max(len(types), 1)
    by_region = _RegionTallies(regions, batches, slide)
    for index in range(len(batches)):
        table = batches.read(index, list(names))
        values = {name: table[name].to_numpy().astype(np.float64, copy=False) for name in names}
        for column in measures:
            if column.pooling is Pooling.SHAPE:
                values[column.name] = np.where(values["touches_edge"], np.nan, values[column.name])
        binned = Binned.of(
            [values[one.name] for one in measures],
            [values[one.column] == one.value for one in flags],
        )
        kinds = batches.type_numbers(index, types) if types else np.zeros(len(table), np.intp)
        slide = _plus(slide, binned, kinds, np.arange(len(table)))
        by_region.add(index, values["x_px"], values["y_px"], binned, kinds)

    def nuclei(kind: int | None) -> Nuclei:
        return {
            "slide": _pick(slide, kind).to_json(),
            "classes": {
                name: _pick(one, kind).to_json() for name, one in sorted(by_region.classes.items())
            },
            "regions": {name: by_region.described(name)[kind] for name in by_region.region_classes},
        }

    return {
        "measures": [column.name for column in measures],
        "flags": [flag.name for flag in flags],
        **nuclei(None),
        "region_classes": by_region.region_classes,
        "types": {name: nuclei(kind) for kind, name in enumerate(types)},
        "hotspot": None,
        "map": unmapped(NO_TYPES),
    }


def _plus(tallies: Tallies, binned: Binned, kinds: np.ndarray, rows: np.ndarray) -> Tallies:
    return [
        one.plus(Tally.of(binned.rows(rows[kinds[rows] == kind])))
        for kind, one in enumerate(tallies)
    ]


def _pick(tallies: Tallies, kind: int | None) -> Tally:
    """The tally of one type, or with None that of all."""
    return reduce(Tally.plus, tallies) if kind is None else tallies[kind]


class _RegionTallies:
    """Tallies by region and class. A region's histograms are let go after its last batch."""

    def __init__(self, regions: Regions | None, batches: Batches, empty: Tallies) -> None:
        self.region_classes = (
            {one.name: one.class_name for one in regions.regions} if regions else {}
        )
        self.classes = dict.fromkeys(self.region_classes.values(), empty)
        self._regions, self._batches, self._empty = regions, batches, empty
        self._open: dict[str, Tallies] = {}
        self._closed: dict[str, dict[int | None, Described]] = {}

    def add(
        self, batch: int, x_px: np.ndarray, y_px: np.ndarray, binned: Binned, kinds: np.ndarray
    ) -> None:
        if self._regions is None:
            return
        in_class: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(x_px), bool))
        for index, rows in self._regions.members(x_px, y_px):
            name, class_name, geometry = self._regions.regions[index]
            in_class[class_name][rows] = True
            self._open[name] = _plus(self._open.get(name, self._empty), binned, kinds, rows)
            if batch >= max(self._batches.near(geometry.bounds), default=-1):
                self.described(name)
        for name, inside in in_class.items():
            self.classes[name] = _plus(self.classes[name], binned, kinds, np.flatnonzero(inside))

    def described(self, name: str) -> dict[int | None, Described]:
        """A region by the number of each type, and under None as a whole. This closes it."""
        if name not in self._closed:
            tallies = self._open.pop(name, self._empty)
            kinds = [None, *range(len(tallies) if len(tallies) > 1 else 0)]
            self._closed[name] = {kind: _pick(tallies, kind).describe() for kind in kinds}
        return self._closed[name]
