"""What the detect stage found, as the later stages see it: a shard, and what lies around it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.grid import Box, Grid
from wsi_pipeline.measure.settings import MAX_RING_UM, NEIGHBOUR_REACH_UM
from wsi_pipeline.pipeline.settings import Settings
from wsi_pipeline.store.detections import Detections, DetectionStore, join

if TYPE_CHECKING:
    from wsi_pipeline.regions.regions import Regions


def max_radius_px(settings: Settings, grid: Grid) -> int:
    """How far, in rows or columns, a kept nucleus reaches from the pixel of its centroid."""
    return math.ceil(settings.measure.max_radius_um / min(grid.pixel_um))


def rim_px(settings: Settings, grid: Grid) -> int:
    """How far from a nucleus's centroid others matter to it: in its ring, or as neighbours."""
    reach_um = max(settings.measure.max_radius_um + MAX_RING_UM, NEIGHBOUR_REACH_UM)
    return math.ceil(reach_um / min(grid.pixel_um)) + 2


def are_within(nuclei: Detections, regions: "Regions | None") -> NDArray[np.bool_]:
    """Which nuclei lie in any of the regions. Without regions, all do."""
    if regions is None:
        return np.ones(len(nuclei), bool)
    return regions.assign(*nuclei.positions_px) >= 0


@dataclass(frozen=True)
class Found:
    """The stored detections of one slide."""

    store: DetectionStore
    shards: Sequence[Box]
    settings: Settings
    grid: Grid

    def own(self, shard: Box) -> Detections:
        """The nuclei centred in a shard, by id."""
        return self.store.nuclei(shard)

    def around(self, shard: Box) -> Detections:
        """The nuclei of other shards that reach into this one, or may matter to its own."""
        rim = shard.grown(rim_px(self.settings, self.grid))
        return join([self.store.rim(one).touching(rim) for one in self.near(shard) if one != shard])

    def near(self, shard: Box) -> list[Box]:
        """The shards whose nuclei or depths may matter to those of a shard, itself among them."""
        reach = rim_px(self.settings, self.grid) + max_radius_px(self.settings, self.grid)
        grown = shard.grown(reach)
        return [one for one in self.shards if one.clipped(grown).area]

    def with_only(self, *columns: str) -> Self:
        """The same detections, of which only these columns are read beside their places."""
        return replace(self, store=replace(self.store, columns=columns))

    def shard_at(self, x_px: float, y_px: float) -> Box:
        row, column = int(y_px / self.grid.step[0]), int(x_px / self.grid.step[1])
        return next(
            one for one in self.shards if one.clipped(Box(row, column, row + 1, column + 1)).area
        )
