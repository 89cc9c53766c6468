"""Pen marks, found in the features of squares. Densities are in thousandths.

Ink lies over the section like a veil: it darkens even the gaps between fibres and nuclei, which
in the densest lymphoid tissue or blood stay light. So the tests look at the *floor*, the density
of the lightest spot in a window. In H&E green is the floor's densest channel by far; green, blue
and black pens add red density ("cool"), and red pens add blue ("scarlet"). The fainter a veil,
the wider the window that it must fill. Where the preset has a stain of a pen's hue, that pen must
be nearly opaque.
"""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.windows import Mask, cover, grow, over_window, spread, window_mean
from wsi_pipeline.tissue.lines import find_lines, line_reach
from wsi_pipeline.tissue.norms import Norms
from wsi_pipeline.tissue.square_features import Densities


def ink_reach(norms: Norms) -> int:
    """How many squares away ``find_ink`` looks."""
    stroke = max(2, norms.squares(40)) - 1 + norms.squares(48) + norms.squares(8)
    return max(stroke, line_reach(norms, flank_um=32) + 2 * norms.squares(8))


def find_ink(densities: Densities, norms: Norms) -> Mask:
    """Green, blue, black and red pen, over tissue or glass, with its soft fringe."""
    firm = np.zeros(densities.mean.shape[1:], bool)
    for width_um, is_ink in ((24, _is_narrow_stroke), (40, _is_wide_stroke)):
        size = max(2, norms.squares(width_um))
        floor = densities.floor(size)
        if norms.shows_gaps and floor.max() > 80:
            relief = window_mean(densities.mean, size) - floor
            firm |= cover(is_ink(floor, relief, norms), size)
    # Specks and thin lines of a hue that no stain has, such as a surgeon's marking dye.
    red, green, _ = densities.darkest
    specks = (red > 1.5 * green + 120) & (not norms.cool_stain)
    specks = spread(specks, red > 1.2 * green + 20, norms.squares(40))
    thin = _is_thin_stroke(densities, norms)
    specks |= grow(find_lines(thin, ~thin, norms, flank_um=32), 2 * norms.squares(8))
    if not firm.any():
        return specks
    red, green, blue = densities.lightest
    tinged = red > (1 if norms.warm_stain else min(norms.red_slope, 1)) * green + 30
    tinged |= blue > min(norms.blue_slope, 0.85) * green + 20
    return specks | grow(spread(firm, tinged, norms.squares(48)), norms.squares(8))


def _is_narrow_stroke(floor: NDArray[np.int16], relief: NDArray[np.int32], norms: Norms) -> Mask:
    """Floors that no tissue has over 24 µm. Relief is the mean density above the floor."""
    red, green, blue = floor
    low, high = floor.min(axis=0), floor.max(axis=0)
    bare = relief.max(axis=0) < 15 + high // 16  # No structure at all: ink on glass, or opaque.
    black = (low > 0.8 * high) & (low > np.where(bare, 400, 800 if norms.warm_stain else 450))
    if norms.cool_stain:
        cool = bare & (red > np.where(red > 1.25 * norms.coolest * green, 200, 850)) & (red > green)
    else:
        cool = (red > green + 100) | (bare & (red > 80) & (red > 1.3 * green))
        slope = max(0.9 if norms.warm_stain else 0.6, norms.red_slope)
        cool |= (red > 2 * relief[0] + 280) & (red > slope * green)
        cool |= bare & (red > 500) & (red > green)
    scarlet = (blue > 0.75 * green) & (blue < 1.3 * green) & (red < 0.3 * green)
    if norms.warm_stain:
        return black | cool | (scarlet & bare & (green > 700) & (blue > 0.85 * green))
    bold = bare & (green > 120) & (blue > norms.blue_slope * green)
    bold |= (green > 500) & (blue > (norms.blue_slope + 0.06) * green)
    return black | cool | (scarlet & bold)


def _is_wide_stroke(floor: NDArray[np.int16], relief: NDArray[np.int32], norms: Norms) -> Mask:
    """Floors that no tissue has over 40 µm: thin ink, through which the tissue shows."""
    red, green, blue = floor
    if norms.cool_stain:
        cool = (red > 2 * relief[0] + 800) & (red > 0.8 * green)
    else:
        slope = max(0.8 if norms.warm_stain else 0.55, norms.red_slope)
        cool = (red > 2 * relief[0] + 100) & (red > 180) & (red > slope * green)
        cool |= red > slope * green + 130
    cool |= floor.min(axis=0) > 750
    if norms.warm_stain:
        return cool | ((blue > 0.85 * green) & (green > 700) & (red < 0.2 * green))
    deep = (blue > 300) | ((blue > 200) & (blue > 2 * relief[2] + 100))
    return cool | (deep & (blue > max(0.75, norms.blue_slope + 0.06) * green))


def _is_thin_stroke(densities: Densities, norms: Norms) -> Mask:
    """Colours that a square or two of tissue may have, but not a straight line of them."""
    red, green, blue = mean = densities.mean
    solid = 5 * densities.lightest[1] > 3 * green  # A capillary or a row of nuclei has gaps.
    cool = (red > np.maximum(np.where(solid, 0.98, 1.2), norms.red_slope) * green) & (red > 350)
    scarlet = solid & (blue > max(0.8, norms.blue_slope) * green) & (green > 600)
    scarlet &= red < 0.25 * green
    black = mean.min(axis=0) > np.clip(0.85 * mean.max(axis=0), 500, 800)
    return (cool & (not norms.cool_stain)) | ((scarlet | black) & (not norms.warm_stain))


def is_counterstained_green(densities: Densities, norms: Norms, min_stain_od: float) -> bool:
    """Whether a patch's green is that of nuclei, as with methyl green, though no stain is so named.

    Ink is a solid veil. A counterstain makes dots with light gaps between them, all over.
    """
    red, green, _ = densities.darkest
    is_green = red > 2 * green + 40
    is_dotted = 3 * densities.lightest[0] < 2 * red
    amid_dots = window_mean(100 * (is_green & is_dotted), norms.squares(40)) > 30
    is_stained = densities.mean.max(axis=0) > 3000 * min_stain_od
    amid_dots &= over_window(np.logical_and, is_dotted | ~is_green, 3)
    return 4 * int(np.count_nonzero(amid_dots & is_stained)) > max(int(is_stained.sum()), 16)


def find_slivers(densities: Densities, norms: Norms) -> Mask:
    """Inky squares at the border of a patch, whose stroke may lie just outside it.

    For the sample only, which loses nothing by a few squares left out in error.
    """
    red, green, blue = densities.darkest
    low, high = densities.darkest.min(axis=0), densities.darkest.max(axis=0)
    inky = (red > 1.05 * green + 10) & (red > 80) & (not norms.cool_stain)
    inky |= (blue > 0.85 * green) & (green > 200) & (red < 0.3 * green)
    inky |= low > np.maximum(300, 0.85 * high)
    inky &= not norms.warm_stain
    outermost = inky.copy()
    outermost[1:-1, 1:-1] = False
    slivers = spread(outermost, inky, norms.squares(24))
    # A colour that is also scattered through the patch is the tissue's own.
    return grow(slivers, 1) & (4 * np.count_nonzero(inky & ~slivers) <= np.count_nonzero(slivers))


def guess_ink(depth: NDArray[np.int16], norms: Norms) -> Mask:
    """Ink that colour alone gives away in an overview (3, rows, columns). For previews only."""
    red, green, blue = depth
    cool = (red > 1.15 * green + 40) & (not norms.cool_stain)
    black = depth.min(axis=0) > np.maximum(600, 0.8 * depth.max(axis=0))
    scarlet = (green > 700) & (blue > 0.85 * green) & (red < 0.25 * green)
    inky = cool | ((black | scarlet) & (not norms.warm_stain))
    return grow(cover(over_window(np.logical_and, inky, 3), 3), 1)
