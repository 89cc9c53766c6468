"""The tumour's outline: around its nests, or on one side of a drawn invasive front."""

import math

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_pipeline.core.windows import Mask
from wsi_pipeline.spatial.border import GAP_UM, RIM_UM
from wsi_pipeline.spatial.lattice import Lattice, blur, enclosed, patches_holding
from wsi_pipeline.spatial.segments import Segments
from wsi_pipeline.spatial.tissues import NEST_NUCLEI, Census

_FOCUS_NUCLEI, _FOCUS_SHARE = 100, 0.02
"""A separate focus needs this many tumour cells or, in a small image, this share of all nuclei."""
_FRONT_UM = 300
"""The two sides of a drawn front are compared this far from it."""


def outline_nests(
    census: Census, epithelium: Mask, tissue: Mask, lattice: Lattice, *, join_um: float
) -> shapely.MultiPolygon:
    """The nests of tumour cells, the stroma between them, and all that these enclose.

    The host's tissue is what a disc of diameter ``join_um`` can reach without touching a nest. The
    disc needs some footing in the tissue, so a thin rim at the section's edge is not the host's.

    Args:
        census: The nuclei in each square.
        epithelium, tissue: The squares of epithelium, and of all analysed tissue.
    """
    is_mostly_tumour = 2 * blur(census.tumour) > blur(census.epithelial)
    nests = patches_holding(epithelium & is_mostly_tumour, census.tumour, NEST_NUCLEI)
    if not nests.any():
        return shapely.MultiPolygon()
    radius = max(join_um / 2, RIM_UM)
    pad = math.ceil(radius / lattice.side_um) + 1
    near = lattice.dilate(np.pad(nests, pad), radius)
    footing = lattice.dilate(np.pad(tissue, pad), radius - RIM_UM)
    tumour = (near & ~lattice.dilate(footing & ~near, radius))[pad:-pad, pad:-pad]
    section = _section(tissue, lattice)
    tumour &= section
    tumour |= _bays(tumour, section, most_squares=2 * math.pi * (radius / lattice.side_um) ** 2)
    least = min(_FOCUS_NUCLEI, _FOCUS_SHARE * census.every.sum())
    tumour = patches_holding(tumour, census.tumour * nests, least)
    return lattice.outline(tumour | enclosed(tumour))


def outline_behind(
    front: shapely.MultiLineString,
    evidence: NDArray[np.integer],
    tissue: Mask,
    section: Mask,
    lattice: Lattice,
) -> shapely.MultiPolygon:
    """The tissue on the tumour's side of some lines, in the sections that they cross.

    Args:
        front: The lines, in level-0 pixels. A place is on a side of the nearest.
        evidence: A count for each square. Of each line's sides, the tumour's has the higher mean.
        tissue, section: The squares of analysed tissue, and of all tissue.
    """
    segments = Segments.along(front, lattice.um_per_px, longest_um=lattice.side_um)
    crossed = np.zeros(lattice.shape, bool)
    crossed.flat[lattice.squares_of(segments.middles / lattice.um_per_px)] = True
    squares = np.flatnonzero(patches_holding(_section(section, lattice), crossed, 1))
    if not len(squares):
        return shapely.MultiPolygon()
    across, lines = segments.across(lattice.centres(squares) * lattice.um_per_px)

    near = (np.abs(across) < _FRONT_UM) & tissue.flat[squares]
    sides, count = (2 * lines + (across > 0))[near], 2 * len(front.geoms)
    means = np.bincount(sides, evidence.flat[squares[near]], count) / np.maximum(
        np.bincount(sides, minlength=count), 1
    )
    depth = across * np.where(means[1::2] > means[::2], 1, -1)[lines]
    height = np.full(lattice.shape, -lattice.side_um, np.float32)
    height.flat[squares] = depth.clip(-lattice.side_um, lattice.side_um)
    height[enclosed(height > 0) & ~section] = lattice.side_um
    return lattice.trace(height)


def _bays(tumour: Mask, section: Mask, *, most_squares: float) -> Mask:
    """Small patches of stroma that meet the tumour along more of their rim than they meet glass."""
    rest = section & ~tumour
    rims = np.pad(np.where(section, tumour, np.int8(-1)), 1, constant_values=-1)
    balance = rims[:-2, 1:-1] + rims[2:, 1:-1] + rims[1:-1, :-2] + rims[1:-1, 2:]
    return patches_holding(rest & ~patches_holding(rest, rest, most_squares), balance, 1)


def _section(tissue: Mask, lattice: Lattice) -> Mask:
    """The tissue, its clefts, and a square around it, so that an outline clears its last nuclei."""
    return lattice.dilate(lattice.close(tissue, GAP_UM), lattice.side_um)
