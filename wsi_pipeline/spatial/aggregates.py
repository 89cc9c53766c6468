"""Lymphoid aggregates: patches in which immune cells lie close together, and outnumber the rest."""

import numpy as np
import shapely

from wsi_pipeline.core.windows import Mask
from wsi_pipeline.spatial.lattice import Lattice, blur, enclosed, over_disc, patches_holding
from wsi_pipeline.spatial.settings import MapSettings
from wsi_pipeline.spatial.tissues import NEST_NUCLEI, Census

_RADIUS_UM = 40
"""Densities are taken over a disc of this radius."""
_CENTRE_MM2, _CENTRE_SHARE = 0.2, 0.25
"""The most that a germinal centre has of area, and of the slide's epithelial cells."""
_CELL_UM2 = 30
"""No cell is smaller, so a crumb of outline with less room for each holds no aggregate."""


def find_aggregates(census: Census, tissue: Mask, lattice: Lattice, settings: MapSettings) -> Mask:
    """The squares of lymphoid aggregates, with their germinal centres.

    Args:
        census: The nuclei in each square.
        tissue: The squares of analysed tissue.
    """
    radius, square_mm2 = _RADIUS_UM / lattice.side_um, (lattice.side_um / 1000) ** 2
    immune, every, squares = (
        over_disc(np.add, counts, radius)
        for counts in (census.immune, census.every, tissue.view(np.uint8))
    )
    least = settings.aggregate_per_mm2 * square_mm2
    # A disc at the tissue's edge is judged by its tissue, but a speck is not blown up.
    needed = np.ceil(least * np.arange(256).clip(min=2 * radius**2)).astype(np.int16)[squares]
    dense = tissue & (immune >= needed) & (2 * immune > every)
    # The disc shaves a small aggregate's rim, which the nearer squares give back.
    dense |= lattice.dilate(dense, 1.5 * lattice.side_um) & (blur(census.immune) >= 12 * least)
    dense = patches_holding(dense, census.immune, settings.aggregate_cells)
    return dense | _centres(dense, census, square_mm2) if dense.any() else dense


def outline_aggregates(
    marked: Mask, lattice: Lattice, settings: MapSettings
) -> list[shapely.Polygon]:
    """The outlines of `find_aggregates`' squares in level-0 pixels, from the slide's top down."""
    least_px2 = settings.aggregate_cells * _CELL_UM2 / lattice.um_per_px.prod()
    kept = [one for one in lattice.outline(marked).geoms if one.area >= least_px2]
    return sorted(kept, key=lambda one: (one.bounds[1], one.bounds[0]))


def _centres(dense: Mask, census: Census, square_mm2: float) -> Mask:
    """The holes that belong to their aggregates.

    A germinal centre's large cells are often typed as epithelial. It is told from the nests of an
    inflamed tumour by being the only such hole in its aggregate, and by holding few cells.
    """
    from scipy import ndimage

    holes = enclosed(dense)
    labels, count = ndimage.label(holes, np.ones((3, 3)))
    own = labels[holes]
    is_small = np.bincount(own, minlength=count + 1) * square_mm2 <= _CENTRE_MM2
    epithelial = np.bincount(own, census.epithelial[holes], count + 1)
    is_nest = epithelial >= NEST_NUCLEI
    ndimage.label(dense | holes, np.ones((3, 3)), output=labels)
    owner = np.zeros(count + 1, np.intp)
    owner[own] = labels[holes]
    is_alone = np.bincount(owner, is_nest)[owner] == 1
    is_centre = is_alone & (epithelial <= _CENTRE_SHARE * census.epithelial.sum())
    holes[holes] = (is_small & (is_centre | ~is_nest))[own]
    return holes
