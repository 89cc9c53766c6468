"""Cover-slip edges, folds and blur, found in the features of squares.

Densities are in thousandths. Each finder needs firm evidence over a whole window or line, and only
then follows weaker evidence outwards for a few squares.
"""

import numpy as np

from wsi_pipeline.core.windows import Mask, cover, grow, over_window, spread, window_mean
from wsi_pipeline.tissue.lines import find_lines, line_reach
from wsi_pipeline.tissue.norms import Norms, measure_sharpness
from wsi_pipeline.tissue.square_features import Densities, SquareFeatures

_FOLD_SIDES, _FOLD_GAIN = (0.8, 0.9, 1.0, 1.15, 1.3), 2
"""Beside tissue of up to so many times the usual density, a fold has this many times more."""


def artefact_reach(norms: Norms) -> int:
    """How many squares away the finders of this module look."""
    fold = line_reach(norms, flank_um=48) + max(2, norms.squares(24)) // 2
    fold += norms.squares(24)
    blur = max(3, norms.squares(40)) // 2 + max(3, norms.squares(32)) - 1 + norms.squares(32)
    return max(fold, blur) + norms.squares(8)


def find_edges(densities: Densities, norms: Norms) -> Mask:
    """Thin lines that are greyer than the tissue."""
    low, high = densities.darkest.min(axis=0), densities.darkest.max(axis=0)
    grey = (low > 120) & (low > min(max(norms.greyness + 0.08, 0.7), 0.93) * high)
    grey |= low > norms.greyness * high + 70
    return grow(find_lines(grey, ~grey, norms, flank_um=32), norms.squares(8))


def find_folds(densities: Densities, norms: Norms) -> Mask:
    """Several layers of tissue: a band, far darker than both its sides, with no light gap.

    Crowded nuclei can be as dark, so a patch of any other shape must be nearly opaque.
    """
    lightest, mean = densities.lightest[1], densities.mean[1]
    dark = (lightest > max(120, 1.7 * norms.floor)) & (mean > max(330, 1.6 * norms.mean))
    if not dark.any():
        return dark
    size = max(2, norms.squares(24))
    around = window_mean(mean, size)
    bands = np.zeros_like(dark)
    for side in _FOLD_SIDES:
        # Layers add up, whereas the top of an epidermis is only somewhat darker than the rest.
        beside = (around > 0.2 * norms.mean) & (around < side * norms.mean)
        bands |= find_lines(
            dark & (mean > _FOLD_GAIN * side * norms.mean), beside, norms, flank_um=48
        )
    bands = spread(bands, dark, norms.squares(24))
    opaque = over_window(np.logical_and, lightest > max(950, 3 * norms.floor), size)
    patches = spread(cover(opaque, size), dark, norms.squares(32))
    return spread(bands | patches, mean > max(300, 1.3 * norms.mean), norms.squares(8))


def find_blur(squares: SquareFeatures, densities: Densities, norms: Norms) -> Mask:
    """Areas with under half the sharpness of the slide's good parts, and too little for nuclei."""
    sharpness = measure_sharpness(squares, norms)
    limit = min(0.92 * norms.soft, 0.45 * (norms.sharpness or 0))
    size = max(3, norms.squares(32))
    # The smooth outline of a section is no evidence, nor is a window that the border cuts short.
    blurred = (sharpness < limit) & (densities.mean[1] > 20)
    blurred[[0, -1]] = blurred[:, [0, -1]] = False
    firm = cover(over_window(np.logical_and, blurred, size), size)
    soft = (sharpness < 1.3 * limit) | np.isinf(sharpness)
    return grow(spread(firm, soft, norms.squares(32)), norms.squares(8))
