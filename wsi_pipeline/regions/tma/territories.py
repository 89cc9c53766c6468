"""Sharing a microarray's tissue out among its places, and judging what each has got."""

from collections.abc import Iterator

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from wsi_pipeline.regions.tma.array_map import Status
from wsi_pipeline.regions.tma.discs import Discs
from wsi_pipeline.regions.tma.lattice import ON_A_LINE, Lattice

_DEBRIS_SHARE, _CRUMB_SHARE, _SMALL_SHARE, _DOUBLED_SHARE = 0.03, 0.12, 0.4, 1.15
"""The shares of a core's area that make a piece debris, small or doubled."""
_MARGIN_PX = 2


def by_size(share: float) -> Status:
    """The status of a core with this share of the usual area."""
    return "ok" if share >= _SMALL_SHARE else "small" if share > _DEBRIS_SHARE else "missing"


def find_territories(
    tissue: NDArray[np.bool_], sites: NDArray[np.float64], discs: Discs, lattice: Lattice
) -> Iterator[tuple[int, Status, shapely.Polygon]]:
    """For each of the sites (n, 2) that has tissue: its index, status and outline."""
    disc, step = np.pi * discs.diameter**2 / 4, np.hypot(*lattice.steps.T).min()
    # Markers and dirt get sites of their own, or the cores beside them would take their tissue.
    flat = np.vstack([sites, discs.centres[KDTree(sites).query(discs.centres)[0] > 0.8 * step]])
    owners, pixels = _share_out(tissue, flat, discs, step)
    areas = np.bincount(owners, minlength=len(flat))
    by_owner = np.split(pixels[np.argsort(owners, kind="stable")], np.cumsum(areas)[:-1])
    held = np.flatnonzero(areas > _DEBRIS_SHARE * disc)
    areas, middles = areas[held], np.array([by_owner[one].mean(axis=0) for one in held])
    hulls = np.array([shapely.linestrings(by_owner[one]).convex_hull for one in held])
    # A piece of a torn core is as far off as the whole, even if it lies on the next place.
    whole = discs.centres[discs.is_whole]
    distances, nearest = KDTree(whole).query(middles)
    centres = np.where(distances[:, None] < discs.diameter / 2, whole[nearest], middles)
    straight = [lattice.straighten(one) for one in (middles, centres)]
    offsets = np.abs(straight - lattice.straighten(flat[held])).max(axis=(0, 2))
    statuses = _judge(areas, areas[held < len(sites)], hulls, offsets, disc)

    outlines = shapely.buffer(hulls, _MARGIN_PX, quad_segs=2)
    if len(held) > 1:
        frame = shapely.box(*shapely.total_bounds(outlines))
        cells = shapely.voronoi_polygons(
            shapely.multipoints(middles), extend_to=frame, ordered=True
        )
        outlines = shapely.intersection(outlines, shapely.get_parts(cells))
    for index, status, outline in zip(held.tolist(), statuses, outlines, strict=True):
        if index < len(sites):
            yield index, status, outline


def _judge(
    areas: NDArray[np.int64],
    usual: NDArray[np.int64],
    hulls: NDArray[np.object_],
    offsets: NDArray[np.float64],
    disc: float,
) -> list[Status]:
    shares, full = areas / np.median(usual), max(disc, float(np.quantile(usual, 0.75)))
    is_long = np.pi * shapely.minimum_bounding_radius(hulls) ** 2 > 1.5 * full
    doubled = (areas > _DOUBLED_SHARE * full) & is_long
    # A scrap may be the rim of its own core, but a whole core has no reason to be far off.
    displaced = offsets > ON_A_LINE * np.where(shares < _SMALL_SHARE, 1.2, 1)
    displaced |= (shares > _DEBRIS_SHARE) & (shares < _CRUMB_SHARE)  # It may have come from afar.
    # Where two touch, either may have spilt over the line between them.
    pairs = shapely.STRtree(hulls).query(hulls, "dwithin", distance=1.5)
    one, other = pairs[:, pairs[0] != pairs[1]]
    displaced[one[shares[one] < 0.7]] = True
    doubled[one[is_long[one]]] = True
    doubled[one[(doubled | displaced)[other] & ~displaced[one]]] = True
    return [
        "doubled" if doubled[at] else "displaced" if displaced[at] else by_size(shares[at])
        for at in range(len(areas))
    ]


def _share_out(
    tissue: NDArray[np.bool_], sites: NDArray[np.float64], discs: Discs, step: float
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For the pixels that belong to a site: its index, and their rows and columns.

    A piece no larger than a core stays whole. Only cores that touch are cut apart.
    """
    centres = sites.copy()
    distances, nearest = KDTree(sites).query(discs.centres)
    for index in np.flatnonzero(discs.is_whole & (distances < ON_A_LINE * step)):
        centres[nearest[index]] = discs.centres[index]

    piece, pixels = ndimage.label(tissue)[0][tissue] - 1, np.argwhere(tissue)
    sizes = np.bincount(piece)
    middles = np.stack([np.bincount(piece, own) / sizes for own in pixels.T], axis=1)
    shares = (sizes / (np.pi * discs.diameter**2 / 4))[piece]
    distances, owners = (found[piece] for found in KDTree(centres).query(middles))
    is_cut = shares >= _DOUBLED_SHARE
    distances[is_cut], owners[is_cut] = KDTree(centres).query(pixels[is_cut])
    # A scrap between two places could be of either, and counts for neither.
    near, far = min(0.62 * discs.diameter, 0.48 * step), max(0.75 * step, discs.diameter)
    kept = distances < np.where(shares < _SMALL_SHARE, near, far)
    return owners[kept], pixels[kept]
