"""Finding the cores of a microarray as discs of one size in a map of its tissue."""

import math
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from scipy.signal import fftconvolve
from skimage.morphology import disk

DIAMETERS_UM = (200, 6000)
_LEAST_COVER = 0.12
"""Less tissue than this share of a disc is debris, and no evidence of a core."""
_MOST_AROUND = 0.55
"""A disc with more tissue than this on its rim is part of a control section or of a streak."""
_TRIAL_RADIUS_PX = 6


class Discs(NamedTuple):
    """Round patches of tissue. Places are in the map's pixels, whose centres are whole numbers."""

    centres: NDArray[np.float64]
    """Each disc's row and column, of shape (discs, 2)."""
    roundness: NDArray[np.float64]
    """How much each is like a core: 1 if its tissue spans the disc and there is glass around."""
    diameter: float

    @property
    def is_whole(self) -> NDArray[np.bool_]:
        """Which discs are cores beyond doubt. The others may be scraps, dirt or a slip's edge."""
        return self._shares >= 0.6

    @property
    def errors(self) -> NDArray[np.float64]:
        """How far each may lie from its core's true centre, in steps between neighbours."""
        return 0.6 * (0.9 - self._shares).clip(0)

    @property
    def _shares(self) -> NDArray[np.float64]:
        return self.roundness / np.quantile(self.roundness, 0.85)


def find_discs(tissue: NDArray[np.bool_], pixel_um: float, count: int) -> Discs | None:
    """Find the discs, of which about ``count`` are due. None if there are none.

    A torn or fatty core is one disc, and cores that touch are one each.
    """
    rough = _place_discs(tissue, _rough_diameter(tissue, pixel_um, count))
    return rough and _place_discs(tissue, rough.diameter)


def _place_discs(tissue: NDArray[np.bool_], diameter: float) -> Discs | None:
    """Place discs of this size one by one, and measure the size anew from what they hold."""
    radius = max(round(diameter / 2), 1)
    inside, rim = _disc_and_rim(radius)
    reach = len(rim) // 2
    tissue = np.pad(tissue, 2 * reach)
    left, found = tissue.copy(), []
    # Glass around a disc counts in its favour, which keeps it from sliding between two cores.
    template = (inside - 0.5 * rim) / inside.sum()
    for least in (0.6, 0.3, _LEAST_COVER):  # Full cores first, so that scraps take none of theirs.
        for peak in _best_fits(left, template, max(radius // 2, 1), least)[0] - reach:
            window = tuple(slice(at - reach, at + reach + 1) for at in peak)
            own, around = left[window] & inside, tissue[window][rim].mean()
            if (cover := own.sum() / inside.sum()) >= least:
                left[window] &= ~inside
                if around < min(cover, _MOST_AROUND):
                    hull = shapely.linestrings(np.argwhere(own)).convex_hull.buffer(0.5, 1)
                    centre = hull.centroid.coords[0] + peak - 3 * reach
                    found.append((*centre, hull.area, 1 - around / cover))
    if not found:
        return None
    rows, columns, areas, contrasts = np.transpose(found)
    usual = float(np.quantile(areas, 0.75, weights=areas * contrasts, method="inverted_cdf"))
    centres = np.column_stack([rows, columns])
    return Discs(centres, areas / usual * contrasts, 2 * math.sqrt(usual / math.pi))


def _disc_and_rim(radius: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    reach = round(1.15 * radius) + 1
    inside = np.pad(disk(radius, dtype=bool), reach - radius)
    return inside, disk(reach, dtype=bool) & ~inside


def _rough_diameter(tissue: NDArray[np.bool_], pixel_um: float, count: int) -> float:
    """The size at which the best ``count`` discs stand out most from their rims.

    It is not judged from the pieces of tissue, since tight cores join and fatty ones fall apart.
    """
    inside, rim = _disc_and_rim(_TRIAL_RADIUS_PX)
    template = inside / inside.sum() - rim / rim.sum()
    image, best = Image.fromarray(tissue.astype(np.float32)), (0.0, DIAMETERS_UM[0] / pixel_um)
    for diameter in np.geomspace(*DIAMETERS_UM[::-1], 60) / pixel_um:
        # With less weight on size a shred would beat its core, and with more a group of four.
        weight = diameter**1.5
        if count * weight < best[0]:
            break
        width, height = np.ceil(np.multiply(image.size, 2 * _TRIAL_RADIUS_PX / diameter))
        small = np.asarray(image.resize((int(width), int(height)), Image.Resampling.BOX))
        fits = _best_fits(small, template, _TRIAL_RADIUS_PX + 2, 0.05)[1]
        fits = fits[int(count > 2) : count]  # The very best may be a control section.
        best = max(best, (weight * float(fits.sum()), float(diameter)))
    return best[1]


def _best_fits(
    image: NDArray[Any], template: NDArray[np.float64], apart: int, least: float
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Where a template's far corner lies at each local best fit, and that fit. Best first."""
    fit = fftconvolve(image.astype(float), template).round(6)
    fit += np.linspace(0, 1e-7, fit.size).reshape(fit.shape)  # A plateau gives a single peak.
    peaks = np.argwhere((fit > least) & (fit == ndimage.maximum_filter(fit, 2 * apart + 1)))
    peaks = peaks[np.argsort(-fit[*peaks.T], kind="stable")]
    return peaks, fit[*peaks.T].round(6)
