"""Finding the cores of a microarray as discs of one size in a map of its tissue."""

from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage
from scipy.signal import fftconvolve
from skimage.feature import peak_local_max
from skimage.measure import regionprops
from skimage.morphology import disk

LEAST_DIAMETER_UM = 200
_LEAST_COVER = 0.12
"""Of a disc. Less tissue than this is debris, and no evidence of a core."""
_WIDEST_CLUMP = 1.9
"""In diameters. A piece that has room for so wide a square is a control section."""


class Discs(NamedTuple):
    """In the map's pixels, whose centres are at whole numbers."""

    centres: NDArray[np.float64]
    """Shape (discs, 2): row and column."""
    covers: NDArray[np.float64]
    """The share of each that is tissue."""
    diameter: float


def find_discs(tissue: NDArray[np.bool_], pixel_um: float) -> Discs:
    """A torn core is one disc, and cores that touch are one each."""
    pieces = ndimage.label(ndimage.binary_closing(np.pad(tissue, 2), iterations=2)[2:-2, 2:-2])[0]
    diameter = _usual_diameter(pieces, LEAST_DIAMETER_UM / pixel_um)
    if diameter is None:
        return Discs(np.empty((0, 2)), np.empty(0), 0.0)
    sections = pieces[ndimage.minimum_filter(pieces > 0, round(_WIDEST_CLUMP * diameter))]
    left = tissue & ~np.isin(pieces, np.unique(sections))
    radius = round(diameter / 2)
    left, inside = np.pad(left, 2 * radius), disk(radius, dtype=bool)
    # Glass around a disc counts in its favour, which keeps it from sliding between two cores.
    rim = round(1.15 * radius) + 1
    template = np.pad(inside, rim - radius) * 1.5 - 0.5 * disk(rim)
    centres, covers = [], []
    for least in (0.6, 0.3, _LEAST_COVER):  # Whole cores first, so that scraps take none of theirs.
        fit = fftconvolve(left.astype(float), template / inside.sum(), "same").round(6)
        for peak in peak_local_max(fit, max(radius // 2, 1), least, exclude_border=radius):
            window = tuple(slice(at - radius, at + radius + 1) for at in peak)
            if (own := left[window] & inside).sum() >= least * inside.sum():
                centres.append(np.argwhere(own).mean(axis=0) + peak - 3 * radius)
                covers.append(own.sum() / inside.sum())
                left[window] &= ~inside
    return Discs(np.reshape(centres, (-1, 2)), np.array(covers), diameter)


def _usual_diameter(pieces: NDArray[np.int32], least: float) -> float | None:
    """From the pieces' least widths, which are the same for a core and for a chain of them."""
    hulls = [
        shapely.multipoints(np.argwhere(one.image & ~ndimage.binary_erosion(one.image))).convex_hull
        for one in regionprops(pieces)
        if min(one.image.shape) >= least
    ]
    corners = [shapely.get_coordinates(shapely.oriented_envelope(hull)) for hull in hulls]
    widths = np.array([np.hypot(*np.diff(one[:3], axis=0).T).min() + 1 for one in corners])
    if not len(widths := widths[widths >= least]):
        return None
    weights = np.minimum(widths, 2 * np.median(widths))  # A control section is one vote or two.
    return float(np.quantile(widths, 0.6, weights=weights, method="inverted_cdf"))
