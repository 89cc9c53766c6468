"""A core cut out of its slide: a small slide of its own, whose coordinates start at its corner."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_pipeline.core.grid import SQUARE_PX, Box, Grid
from wsi_pipeline.pipeline.stages.tissue_map import Areas, measure_areas
from wsi_pipeline.pipeline.task import Task
from wsi_pipeline.regions.files import UNCLASSIFIED, polygonal
from wsi_pipeline.regions.regions import Region, Regions
from wsi_pipeline.regions.tma.array_map import Core


class Cut(NamedTuple):
    """A rectangle of a slide."""

    task: Task
    """The slide's task, with what was analysed of the core as its regions."""
    grid: Grid
    mask: NDArray[np.uint8]
    squares: Box
    """The cut's place in the slide's mask."""

    @classmethod
    def whole(cls, task: Task, grid: Grid, mask: NDArray[np.uint8]) -> Self:
        return cls(task, grid, mask, grid.squares)

    @property
    def bounds_px(self) -> NDArray[np.float64]:
        """The cut's xmin, ymin, xmax and ymax on the slide."""
        return np.multiply(self.squares.finer(SQUARE_PX), self.grid.step * 2)[[1, 0, 3, 2]]

    @property
    def corner_px(self) -> NDArray[np.float64]:
        return self.bounds_px[:2]

    def areas(self) -> Areas:
        return measure_areas(self.task, self.grid, self.mask)


def cut_core(task: Task, core: Core, grid: Grid, mask: NDArray[np.uint8]) -> Cut:
    """Cut a core that has an outline out of a slide with this grid and mask."""
    from wsi_pipeline.regions.tma.cores import squares_in  # Finding cores takes long to import.

    outline = shapely.Polygon(core.outline)
    squares, _ = squares_in(outline, mask, grid)
    own = grid.model_copy(update={"shape": squares.finer(SQUARE_PX).clipped(grid.box).shape})
    cut = Cut(task, own, mask[squares.slices], squares)
    return cut._replace(task=replace(task, regions=_within(task.regions, outline, cut.corner_px)))


def _within(regions: Regions | None, outline: shapely.Polygon, corner: NDArray) -> Regions:
    """What was analysed of a core, counted from ``corner``."""
    whole = [Region("Core", UNCLASSIFIED, outline)]
    drawn = regions.regions if regions else whole
    parts = polygonal(shapely.intersection(np.array([one.geometry for one in drawn]), outline))
    moved = shapely.transform(parts, lambda xy: xy - corner)
    kept = [
        one._replace(geometry=part) for one, part in zip(drawn, moved, strict=True) if part.area
    ]
    before = None
    if regions is not None and (regions.only_exclusions or regions.before_review):
        before = _within(None if regions.only_exclusions else regions.drawn, outline, corner)
    return Regions(kept or [whole[0]._replace(geometry=shapely.Polygon())], before_review=before)
