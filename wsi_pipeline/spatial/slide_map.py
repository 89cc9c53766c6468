"""A slide's map, put together from the maps of its sections: itself, or each of its cores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_pipeline.core.grid import SQUARE_PX, Box, Grid
from wsi_pipeline.spatial.account import Account
from wsi_pipeline.spatial.lattice import Lattice, polygons_of
from wsi_pipeline.spatial.names import Source
from wsi_pipeline.spatial.numbers import Aggregate, MapStatistics, explain
from wsi_pipeline.spatial.settings import MapSettings
from wsi_pipeline.spatial.tissues import SQUARE_UM


class TumourMap(NamedTuple):
    """A slide's tumour and its surroundings. Shapes are in level-0 pixels, and may be empty."""

    source: Source | None
    """How the tumour was looked for. It is None if the types gave no way to."""
    reason: str | None
    """Why there is no tumour, or what else its figures lack."""
    margin_um: float
    outline: shapely.MultiPolygon
    border: shapely.MultiLineString
    """The parts of the outline where the tumour meets other tissue."""
    aggregates: list[Aggregate]
    zones: NDArray[np.uint8]
    """A map from the slide's corner: 1 to 4 for `ZONES`, and 0 off the tissue or without tumour."""
    tissues: NDArray[np.uint8]
    """A map like ``zones``, with 1 and 2 for `TISSUES`."""
    square_px: tuple[float, float]
    """Height and width of the maps' squares in level-0 pixels."""


def join_maps(
    sections: Sequence[tuple[Account, Box]], whole: MapStatistics, grid: Grid, settings: MapSettings
) -> TumourMap:
    """The map of a slide, given its statistics and each section with its squares of the mask."""
    lattice = Lattice.of(grid, SQUARE_UM)
    zones, tissues = np.zeros((2, *lattice.shape), np.uint8)
    outlines, borders, aggregates = [], [], []
    for account, squares in sections:
        found, corner = account.survey, np.multiply(squares[:2], grid.step)[::-1] * SQUARE_PX
        at = Box.of_shape(found.tissues.shape).moved(*squares.coarser(lattice.factor)[:2]).slices
        for target, own in ((zones, account.zones * account.has_tumour), (tissues, found.tissues)):
            np.copyto(target[at], own, where=own > 0)
        if account.has_tumour:
            outlines.append(_moved(found.outline, corner))
            borders += _moved(found.border, corner).geoms
        aggregates += [Aggregate(_moved(one, corner), own) for one, own in account.aggregates()]
    outline = polygons_of(shapely.union_all(outlines))
    return TumourMap(
        whole["source"],
        explain(whole),
        settings.margin_um,
        outline,
        shapely.MultiLineString(borders),
        aggregates,
        zones,
        tissues,
        lattice.square_px,
    )


def _moved(shape: shapely.Geometry, by: NDArray[np.float64]) -> shapely.Geometry:
    return shapely.transform(shape, lambda xy: xy + by)
