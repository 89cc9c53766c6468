"""Lymphoid aggregates: compact patches of immune cells that stand out from their surroundings."""

import math
from typing import NamedTuple

import numpy as np
import shapely

from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.windows import Mask
from wsi_pipeline.spatial.lattice import Lattice, blur, enclosed, over_disc, patches_holding
from wsi_pipeline.spatial.settings import MapSettings
from wsi_pipeline.spatial.tissues import NEST_NUCLEI, Census

_RADIUS_UM = 40
"""Densities are taken over a disc of this radius."""
_LEVELS = (1.0, 1.4, 2.0)
"""A patch that is no aggregate may hold one, at these multiples of the least density."""
_SURROUNDINGS_UM, _CONTRAST = 80, 2
"""An aggregate is this many times as dense as the stroma within that distance of it."""
_COMPACTNESS = 0.5
"""A disc has 1, and an ellipse that is 3.7 times as long as it is wide has a half."""
_CENTRE_SHARE = 0.25
"""The most that a germinal centre holds of the section's epithelial cells."""
_CELL_UM2 = 30
"""No cell is smaller, so a crumb of outline with less room for each holds no aggregate."""


class Aggregates(NamedTuple):
    outlines: list[shapely.Polygon]
    """The outlines in level-0 pixels, from the top of the slide down."""
    centres: Mask
    """The squares of germinal centres, and of other holes that the outlines take in."""


def find_aggregates(
    census: Census, tissue: Mask, stroma: Mask, lattice: Lattice, settings: MapSettings
) -> Aggregates:
    """Find a section's aggregates.

    Args:
        census: The nuclei in each square.
        tissue, stroma: The squares of analysed tissue, and those of them that are no epithelium.
    """
    from scipy import ndimage

    radius, whole = _RADIUS_UM / lattice.side_um, Box.of_shape(tissue.shape)
    immune, squares = (over_disc(np.add, one, radius) for one in (census.immune, tissue.view("u1")))
    open_ = tissue & (2 * immune > over_disc(np.add, census.every, radius))
    found, centres = np.zeros_like(tissue), np.zeros_like(tissue)
    most_epithelial = _CENTRE_SHARE * census.epithelial.sum()
    for level in _LEVELS:
        least = level * settings.aggregate_per_mm2 * (lattice.side_um / 1000) ** 2
        # A disc at the tissue's edge is judged by its tissue, but a speck is not blown up.
        needed = np.ceil(least * np.arange(256).clip(min=2 * radius**2)).astype(np.int16)
        if not (dense := open_ & ~found & (immune >= needed[squares])).any():
            break
        # The disc shaves a small aggregate's rim, which the nearer squares give back.
        dense |= lattice.dilate(dense, 1.5 * lattice.side_um) & (blur(census.immune) >= 12 * least)
        dense = patches_holding(dense, census.immune, settings.aggregate_cells)
        labels, _ = ndimage.label(dense, np.ones((3, 3)))
        for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
            box = Box(rows.start, columns.start, rows.stop, columns.stop)
            at = box.grown(math.ceil(_SURROUNDINGS_UM / lattice.side_um)).clipped(whole).slices
            patch, near = labels[at] == label, Census(*(counts[at] for counts in census))
            holes = enclosed(patch)
            if (
                _is_compact(patch | holes)
                and _stands_out(patch, stroma[at] & ~holes, near, lattice)
                and _are_centres(holes, patch, near, most_epithelial)
            ):
                found[at] |= patch | holes
                centres[at] |= holes
    least_px2 = settings.aggregate_cells * _CELL_UM2 / lattice.um_per_px.prod()
    outlines = [one for one in lattice.outline(found).geoms if one.area >= least_px2]
    return Aggregates(sorted(outlines, key=lambda one: one.bounds[1::-1]), centres)


def _is_compact(patch: Mask) -> bool:
    """Whether a patch's moment of inertia is near that of a disc of its area."""
    places = np.argwhere(patch)
    inertia = np.square(places).sum() - np.square(places.sum(axis=0)).sum() / len(places)
    return bool(len(places) ** 2 >= _COMPACTNESS * 2 * math.pi * inertia)


def _stands_out(patch: Mask, stroma: Mask, census: Census, lattice: Lattice) -> bool:
    around = stroma & lattice.dilate(patch, _SURROUNDINGS_UM) & ~patch
    inside, outside = (census.immune[own].sum() for own in (patch, around))
    return bool(inside * around.sum() >= _CONTRAST * outside * patch.sum())


def _are_centres(holes: Mask, patch: Mask, census: Census, most_epithelial: float) -> bool:
    """Whether a patch's holes are part of it, and not the nests of an inflamed tumour.

    A germinal centre's large cells are often typed as epithelial. But it is the only such hole in
    its follicle, at most thrice the size of its mantle, and a small part of all epithelium.
    """
    from scipy import ndimage

    nests = patches_holding(holes, census.epithelial, NEST_NUCLEI)
    return bool(
        ndimage.label(nests, np.ones((3, 3)))[1] <= 1
        and holes.sum() <= 3 * patch.sum()
        and census.epithelial[nests].sum() <= most_epithelial
    )
