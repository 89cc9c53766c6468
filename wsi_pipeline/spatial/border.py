"""The tumour's border: the parts of its outline where it meets the host's tissue."""

import numpy as np
import shapely
from numpy.typing import NDArray

from wsi_pipeline.core.windows import Mask
from wsi_pipeline.regions.regions import Regions
from wsi_pipeline.spatial.lattice import Lattice, Points
from wsi_pipeline.spatial.segments import Segments

GAP_UM = 48
"""A cleft or a lumen is part of the section, unless a disc of this radius fits in it."""
RIM_UM = 48
"""Tissue that reaches no farther than this beyond the outline is the section's edge."""

_SEGMENT_UM = 16
_STRETCH_UM = 240
"""Each place of the outline goes with most of the stretch around it, which drops specks of border
and bridges short breaks."""


def find_border(
    outline: shapely.MultiPolygon, section: Mask, regions: Regions | None, lattice: Lattice
) -> shapely.MultiLineString:
    """The parts of an outline that have tissue on both sides.

    Args:
        outline: The tumour, in level-0 pixels.
        section: The squares that hold tissue.
        regions: What was analysed. An outline that runs along its edge is no border there.
    """
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(outline)))
    if not len(rings):
        return shapely.MultiLineString()
    scale, size = lattice.um_per_px, lattice.size_px
    segments = Segments.along(shapely.multilinestrings(rings), scale, longest_um=_SEGMENT_UM)

    def beyond(distance_um: float) -> Points:
        return (segments.middles + distance_um * segments.normals) / scale

    closed = lattice.close(section, GAP_UM)
    next_px = beyond(_SEGMENT_UM / 2)
    on_slide = np.logical_and(*((next_px > 0) & (next_px < size)))
    meets_host = on_slide.copy()
    for distance_um in range(-_SEGMENT_UM, RIM_UM + 1, _SEGMENT_UM):
        meets_host &= closed.flat[lattice.squares_of(beyond(distance_um))]
    if regions is not None:
        inner, outer = (
            regions.assign(*beyond(side * RIM_UM).clip(1, size - 1)) >= 0 for side in (-1, 1)
        )
        meets_host &= outer | ~inner

    # What lies beyond the image is unknown, so the outline has no vote where it is cut off.
    votes, pieces = np.where(meets_host, 1, -1) * on_slide, []
    for ring in np.split(np.arange(len(segments)), np.flatnonzero(np.diff(segments.lines)) + 1):
        kept = ring[_prevails(votes[ring], segments.lengths[ring]) & on_slide[ring]]
        for run in np.split(kept, np.flatnonzero(np.diff(kept) > 1) + 1) if len(kept) else ():
            vertices = np.hstack([segments.starts[:, run], segments.stops[:, run[-1:]]]) / scale
            pieces.append(shapely.simplify(shapely.LineString(vertices.T), 1e-3))
    return shapely.MultiLineString(pieces)


def _prevails(votes: NDArray[np.int64], lengths: NDArray[np.float64]) -> Mask:
    """For each segment of a ring, whether the stretch around it votes in favour."""
    ends, amounts = (np.append(0, np.tile(one, 3).cumsum()) for one in (lengths, lengths * votes))
    middles, half = (
        lengths.sum() + lengths.cumsum() - lengths / 2,
        min(_STRETCH_UM, lengths.sum()) / 2,
    )
    before, after = (np.interp(middles + side * half, ends, amounts) for side in (-1, 1))
    return (after - before).round(3) > 0
