"""Objects that have a nucleus's shape but not its colours: pigment, and red cells.

In H&E the network tells these apart itself. Beside a chromogen it takes anything brown and round
for a positive nucleus, and a redrawn slide no longer shows it the true colours.
"""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel, subkernel
from wsi_pipeline.nuclei.network.palette import is_redrawn
from wsi_pipeline.stain.colour import Floats, is_too_brown, optical_density
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.unmix import DEPTH_SCALE, read_only_rows, solve_depths

_RULED_OUT = 10.0
"""Log odds that no outline makes up for."""
_BAND_PX, _CORE_PX = 2, 4
"""An object's band and its core begin this far inside its outline."""
_RIM, _BAND, _CORE = range(3)
_COUNT, _SUM, _SQUARES = range(3)

_LEAST_NUCLEAR, _LEAST_NUCLEAR_IN_DISC = 0.2, 0.45
"""The share of a nucleus's stain that the first stain and the chromogens make up."""
_GOLDEN = 0.34, 0.16
"""Red per blue density, over which an object turns from possibly DAB to surely pigment."""
_DARKEST_GOLDEN_OD = 1.6
"""Summed over the channels. In darker DAB some scanners lose all blue, and hue tells nothing."""
_RED_CELL_PX = 220
"""55 µm², a disc of 8.4 µm."""
_VISIBLE_COUNTERSTAIN_OD = 0.4


def doubts(
    labels: NDArray[np.int32], count: int, rgb: NDArray[np.uint8], stains: StainModel
) -> Floats:
    """The log odds that each object loses by its colours, by label.

    Args:
        labels: The objects, numbered below ``count``.
        count: The length of the result.
        rgb: The slide's own pixels from the labels' corner on, at the network's pixel size.
        stains: The slide's stains.
    """
    if not stains.chromogens and not is_redrawn(stains):
        return np.zeros(count)
    density = optical_density(np.arange(256)[:, None], stains.background).T * DEPTH_SCALE
    table = np.ascontiguousarray(np.rint(density.round(3)).clip(0), np.int64)
    colours, zones = np.zeros((count, 3), np.int64), np.zeros((count, 3, 3), np.int64)
    _sum_objects(labels, read_only_rows(rgb), table, colours, zones)
    darkness = np.maximum(zones[..., _SUM].sum(axis=1), 1)
    colour = colours.T / darkness / DEPTH_SCALE
    depths = solve_depths(colour, np.array(stains.vectors))
    shares = depths / np.maximum(sum(depths), 1e-9)
    nuclear = sum(shares[stain] for stain in stains.nuclear)
    is_smooth, is_hollow, is_flat = _red_cell_looks(zones)
    # Among three dyes red cells have their own. With two, as in Giemsa, they take some of each.
    is_disc = is_smooth & (len(stains.names) == 2)
    doubt = 1.0 * (nuclear < np.where(is_disc, _LEAST_NUCLEAR_IN_DISC, _LEAST_NUCLEAR))
    if stains.chromogens:
        doubt += _pigment(colour, stains)
        # A red cell's own peroxidase browns it, but it takes no counterstain. Under a weak
        # counterstain a lymphocyte can look the same, unless the middle is paler.
        is_flat &= (shares[0] < 0.04) & (stains.strengths[0] >= _VISIBLE_COUNTERSTAIN_OD)
        doubt += is_smooth & (shares[0] < 0.1) & (is_hollow | is_flat)
    return _RULED_OUT * doubt


def _pigment(colour: Floats, stains: StainModel) -> Floats:
    """How like pigment a colour is, from 0 to 1.

    Haemosiderin, lipofuscin and bile are yellower than DAB over a counterstain.
    """
    red, green, blue = colour
    if "dab" in stains.names:
        golden = (_GOLDEN[0] - red / np.maximum(blue, 1e-9)) / (_GOLDEN[0] - _GOLDEN[1])
        return golden.clip(0, 1) * (green < 0.64 * blue) * (sum(colour) < _DARKEST_GOLDEN_OD)
    # Red chromogens are chosen so that melanin can be told from them.
    return 1.0 * is_too_brown(colour, stains.vectors)


def _red_cell_looks(zones: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Whether each object is small and smooth, is paler within, and is quite even: (3, labels)."""
    pixels = np.maximum(zones[..., _COUNT], 1).T
    mean = zones[..., _SUM].T / pixels
    variance = zones[..., _SQUARES].T / pixels - mean * mean
    roughness = np.sqrt(variance.clip(0)) / np.maximum(mean, 1)
    is_smooth = (sum(pixels) <= _RED_CELL_PX) & (roughness[_BAND] < 0.14)
    is_hollow = (mean[_CORE] > 0) & (mean[_CORE] < 0.85 * mean[_BAND])
    # A nucleus fades at its rim. A piece that was cut from a red cell does not.
    is_piece = mean[_BAND] < np.where(mean[_CORE] > 0, 0.98, 1.06) * mean[_RIM]
    return np.stack([is_smooth, is_hollow, is_piece | (roughness[_BAND:].max(axis=0) < 0.07)])


@subkernel
def _is_inside(labels: NDArray[np.int32], y: int, x: int, by: int) -> bool:
    if min(y, x) < by or y + by >= labels.shape[0] or x + by >= labels.shape[1]:
        return False
    own = labels[y, x]
    in_column = labels[y - by, x] == own and labels[y + by, x] == own
    return in_column and labels[y, x - by] == own and labels[y, x + by] == own


@kernel
def _sum_objects(
    labels: NDArray[np.int32],
    rows: NDArray[np.uint8],
    table: NDArray[np.int64],
    colours: NDArray[np.int64],
    zones: NDArray[np.int64],
) -> None:
    """Sum each object's densities, weighted to its darkest parts, and its darkness by zone."""
    for y in range(min(len(labels), len(rows))):
        for x in range(min(labels.shape[1], rows.shape[1] // 3)):
            label = labels[y, x]
            if label:
                red, green = table[0, rows[y, 3 * x]], table[1, rows[y, 3 * x + 1]]
                blue = table[2, rows[y, 3 * x + 2]]
                darkness, zone = red + green + blue, _RIM
                colours[label, 0] += darkness * red
                colours[label, 1] += darkness * green
                colours[label, 2] += darkness * blue
                if _is_inside(labels, y, x, _BAND_PX):
                    zone = _CORE if _is_inside(labels, y, x, _CORE_PX) else _BAND
                zones[label, zone, _COUNT] += 1
                zones[label, zone, _SUM] += darkness
                zones[label, zone, _SQUARES] += darkness * darkness
