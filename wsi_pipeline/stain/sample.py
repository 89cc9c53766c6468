"""The colours that a fit sees: means of small blocks of pixels, and the glass among them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.stain.colour import Floats, optical_density
from wsi_pipeline.stain.unmix import read_only_rows

WHITE = 255.0

_MAX_BLOCKS = 1 << 19
_TABLE_SCALE = 1 << 16
_DIMMEST_GREY = 230.0
_GREY_OD = 1e-3
_SOOT_SUM, _SOOT_OD = 1.7254, 0.12
"""Colours within 5° of grey, and this dense, are carbon or dust and no stain."""
_BLACK_OD = 1.2, 1.9
"""Over this range of its densest channel, a colour becomes too dark to tell anything."""


def block_densities(images: Sequence[NDArray[np.uint8]], block_px: int) -> Floats:
    """Mean optical density against white, as (3, blocks), of each whole block of each image.

    JPEG keeps colour at a lower resolution than brightness, which throws single pixels far out
    of the stains' cone. A mean of densities stays inside it, and has less noise too.
    """
    table = np.rint(optical_density(np.arange(256), WHITE) * _TABLE_SCALE).astype(np.int32)
    area = sum(image.size // 3 for image in images)
    step = block_px * max(1, int(np.ceil(np.sqrt(area / block_px**2 / _MAX_BLOCKS))))
    parts = [np.empty((3, 0))]
    for image in images:
        if image.ndim != 3:
            parts.append(optical_density(image.reshape(-1, 3)[:: step**2 // block_px**2], WHITE).T)
            continue
        rows, columns = (max(side - block_px + step, 0) // step for side in image.shape[:2])
        sums = np.zeros((3, rows, columns), np.int32)
        _sum_blocks(read_only_rows(image), table, block_px, step, sums)
        parts.append(sums.reshape(3, -1) / (_TABLE_SCALE * block_px**2))
    return np.concatenate(parts, axis=1)


@kernel
def _sum_blocks(
    pixels: NDArray[np.uint8],
    table: NDArray[np.int32],
    size: int,
    step: int,
    sums: NDArray[np.int32],
) -> None:
    for row in range(sums.shape[1]):
        for line in range(row * step, row * step + size):
            for column in range(sums.shape[2]):
                for x in range(column * step, column * step + size):
                    sums[0, row, column] += table[pixels[line, 3 * x]]
                    sums[1, row, column] += table[pixels[line, 3 * x + 1]]
                    sums[2, row, column] += table[pixels[line, 3 * x + 2]]


def guess_background(densities: Floats) -> Floats:
    """RGB of unstained light, from densities (3, blocks) against white, where no glass is known.

    Glass is the peak of colours nearest to the brightest. The smaller, pinker or darker that peak
    is, the likelier it is pale tissue in a field without glass, and the more it yields to a grey.
    """
    if not densities.size:
        return np.full(3, WHITE)
    darkness = densities.sum(0)
    brightest = darkness <= np.quantile(darkness, 0.005)
    centre = densities[:, brightest].mean(1)
    near = densities[:, darkness <= centre.sum() + 0.06]
    for _ in range(3):
        weights = np.exp(-0.5 * ((near - centre[:, None]) ** 2).sum(0) / 0.005**2) + 1e-100
        centre = near @ weights / weights.sum()
    share = (((near - centre[:, None]) ** 2).sum(0) < 0.004**2).sum() / len(darkness)
    red, green, blue = peak = WHITE * 10**-centre
    trust = (
        np.interp(share, (0.005, 0.03), (0, 1))
        * np.interp((red + blue) / 2 - green, (6, 12), (1, 0))
        * np.interp(peak.max(), (170, 190), (0, 1))
    )
    return trust * peak + (1 - trust) * max(peak.max(), _DIMMEST_GREY)


def stained_colours(densities: Floats, glass: Floats, min_density: float) -> Floats:
    """Turn densities (3, blocks) against white into ones against glass; keep those with a hue."""
    density = densities - optical_density(glass, WHITE)[:, None]
    length, densest = np.sqrt((density * density).sum(0)), density.max(0)
    has_hue = (densest < _BLACK_OD[1]) & (densest - density.min(0) > _GREY_OD)
    # The sum falls short of the length only if some channel is much brighter than glass.
    absorbs = (length > min_density) & (density.sum(0) > 0.8 * length)
    is_soot = (density.sum(0) > _SOOT_SUM * length) & (density.min(0) > _SOOT_OD)
    return density.compress(has_hue & absorbs & ~is_soot, axis=1)


def certainty(density: Floats, shares: Sequence[float]) -> Floats:
    """How sure each colour's direction is, as (shares, colours), from 0 to 1.

    It grows with the square of the density, up to the density that this share of colours lacks.
    """
    length = np.sqrt((density * density).sum(0))
    levels = np.quantile(length, shares)[:, None]
    return np.interp(density.max(0), _BLACK_OD, (1, 0)) * np.minimum(length / levels, 1) ** 2
