"""The lie of one section: its tissues, tumour, border and aggregates, and where a point falls."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_pipeline.core.grid import Grid
from wsi_pipeline.core.windows import Mask
from wsi_pipeline.regions.regions import Region, Regions
from wsi_pipeline.regions.tumour import DrawnTumour
from wsi_pipeline.spatial.aggregates import find_aggregates
from wsi_pipeline.spatial.border import find_border
from wsi_pipeline.spatial.lattice import Lattice, Points, polygons_of
from wsi_pipeline.spatial.names import Source
from wsi_pipeline.spatial.outline import outline_behind, outline_nests
from wsi_pipeline.spatial.segments import Segments
from wsi_pipeline.spatial.settings import MapSettings
from wsi_pipeline.spatial.tissues import (
    EPITHELIUM,
    SQUARE_UM,
    STROMA,
    Cells,
    Census,
    Roles,
    map_tissues,
)
from wsi_pipeline.tissue.classes import Square, sum_blocks

_STEP_UM = 0.01
"""Distances are rounded up to this, so that none is zero and its sign tells the side."""


class Ground(NamedTuple):
    """The tissue of a slide or a core."""

    grid: Grid
    mask: NDArray[np.uint8]
    """A `Square` for each of the grid's squares, or `UNSCANNED` where tissue was not searched."""
    regions: Regions | None = None


class Places(NamedTuple):
    """Where each of some points lies."""

    distance_um: NDArray[np.float32]
    """The distance from the border: negative in the tumour, and infinite without a border."""
    tissue: NDArray[np.uint8]
    """`EPITHELIUM` or `STROMA`, or 0 if the cell types do not tell."""
    aggregate: NDArray[np.intp]
    """The index of its aggregate, or -1."""


@dataclass(frozen=True)
class Survey:
    """The shapes and maps of one section. Shapes are in level-0 pixels, and may be empty."""

    lattice: Lattice
    roles: Roles
    squares: NDArray[np.intp]
    """The flat index of each square of the lattice that has analysed tissue."""
    squares_mm2: NDArray[np.float64]
    tissues: NDArray[np.uint8]
    """A map of `EPITHELIUM` and `STROMA`. It is all 0 without an epithelial type."""
    source: Source | None
    """How the tumour was looked for, whether or not any was found."""
    outline: shapely.MultiPolygon
    border: shapely.MultiLineString
    aggregates: list[shapely.Polygon]

    def locate(self, points: Points) -> Places:
        distances = np.full(points.shape[1], np.inf)
        if len(self._segments):
            distances = self._segments.nearest(points * self.lattice.um_per_px)[0]
            distances = np.maximum(np.rint(distances / _STEP_UM), 1) * _STEP_UM
        distances[self._tumour.assign(*points) >= 0] *= -1
        tissues = self.tissues.ravel()[self.lattice.squares_of(points)]
        return Places(distances.astype(np.float32), tissues, self._aggregates.assign(*points))

    @cached_property
    def _segments(self) -> Segments:
        # A long segment's box would hide little from the search.
        return Segments.along(self.border, self.lattice.um_per_px, longest_um=200)

    @cached_property
    def _tumour(self) -> Regions:
        return Regions(Region("", "", part) for part in self.outline.geoms)

    @cached_property
    def _aggregates(self) -> Regions:
        return Regions(Region("", "", part) for part in self.aggregates)


def survey(
    batches: Iterable[Cells],
    roles: Roles,
    ground: Ground,
    drawn: DrawnTumour | None,
    settings: MapSettings,
) -> Survey:
    """Map one section. Nothing depends on the order of its nuclei, or on how they are batched.

    Args:
        batches: All the section's nuclei. They are gone through once.
        roles: The parts that their types play.
        drawn: The tumour as the user drew it. Without one it is outlined from the types.
    """
    lattice = Lattice.of(ground.grid, SQUARE_UM)
    area = lattice.analysed_mm2(ground.mask, ground.regions)
    squares = np.flatnonzero(area)
    tissue, area = area > 0, area.ravel()[squares]
    census = Census.of(batches, roles, lattice)
    tissue |= census.every > 0

    tissues = map_tissues(census, tissue & roles.epithelial.any())
    aggregates, centres = find_aggregates(
        census, tissue, tissue & (tissues != EPITHELIUM), lattice, settings
    )
    tissues[centres & (tissues == EPITHELIUM)] = STROMA

    source: Source | None = None
    outline, border = shapely.MultiPolygon(), shapely.MultiLineString()
    if drawn is not None:
        source = "drawn"
        evidence = census.tumour if census.tumour.any() else census.every
        outline, border = _as_drawn(drawn, evidence, tissue, ground, lattice)
    elif roles.epithelial.any():
        source = "taught" if roles.is_tumour_taught else "epithelium"
        nests = tissues == EPITHELIUM
        outline = outline_nests(census, nests, tissue, lattice, join_um=settings.join_um)
        border = find_border(outline, tissue, ground.regions, lattice)
    return Survey(lattice, roles, squares, area, tissues, source, outline, border, aggregates)


def _as_drawn(
    drawn: DrawnTumour, evidence: NDArray[np.int16], tissue: Mask, ground: Ground, lattice: Lattice
) -> tuple[shapely.MultiPolygon, shapely.MultiLineString]:
    """The outline and the border. Under ink, folds and blur, a drawn line is taken at its word."""
    frame = shapely.box(0, 0, *lattice.size_px.ravel())
    section = sum_blocks(ground.mask != Square.GLASS.value, lattice.factor) > 0
    outline = polygons_of(shapely.intersection(drawn.area, frame))
    parts = shapely.get_parts(shapely.line_merge(shapely.intersection(drawn.front, frame)))
    border = shapely.MultiLineString(list(parts))
    if drawn.front.is_empty:
        border = find_border(outline, section, ground.regions, lattice)
    elif drawn.area.is_empty and not border.is_empty:
        outline = outline_behind(border, evidence, tissue, section, lattice)
    return polygons_of(shapely.difference(outline, drawn.excluded)), border
