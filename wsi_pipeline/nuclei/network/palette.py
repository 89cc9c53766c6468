"""How a slide is shown to the network, which knows haematoxylin, eosin and DAB.

Any other stains are unmixed, and their depths are drawn again in those three colours.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.stain.colour import angle_deg
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.presets import DYES
from wsi_pipeline.stain.unmix import DEPTH_SCALE, unmix_fixed

_HEMATOXYLIN, _EOSIN, _DAB = (DYES[name].vector for name in ("hematoxylin", "eosin", "dab"))
_FAMILIAR_DEG = 22
"""How far the stains of H-DAB may be from their typical colours, and be shown as they are."""
_EOSIN_STRENGTH = 0.6
"""The dyes of smears and trichromes are bolder than eosin, and would hide the nuclei."""
_GLASS = 250.0
_BAND_PX = 64
_MIX_BITS = 10


def is_redrawn(stains: StainModel) -> bool:
    """Whether the slide has other colours than those of H&E or H-DAB."""
    if stains.names[0] not in ("hematoxylin", "haematoxylin"):
        return True
    if stains.names[1:] == ("dab",):
        return bool(angle_deg(stains.vectors, [_HEMATOXYLIN, _DAB]).round(3).max() > _FAMILIAR_DEG)
    return stains.names[1:] != ("eosin",)


def shown_stains(stains: StainModel) -> StainModel:
    """The stains and the glass of the images that `show` gives."""
    if not is_redrawn(stains):
        return stains
    name, vector = ("dab", _DAB) if stains.chromogens else ("eosin", _EOSIN)
    return StainModel(
        names=("hematoxylin", name),
        vectors=(_HEMATOXYLIN, vector),
        background=(_GLASS,) * 3,
        nuclear=(0, 1) if stains.chromogens else (0,),
        present=(True, True),
    )


def show(rgb: NDArray[np.uint8], stains: StainModel) -> NDArray[np.uint8]:
    """The image as the network is to see it. Each pixel depends on itself alone.

    Args:
        rgb: An image (rows, columns, 3) of the slide.
        stains: The slide's stains. The first is drawn as haematoxylin, each chromogen as DAB,
            and any other dye as eosin.
    """
    if not is_redrawn(stains):
        return rgb
    colours = np.tile(np.multiply(_EOSIN, _EOSIN_STRENGTH), (len(stains.names), 1))
    colours[list(stains.nuclear)], colours[0] = _DAB, _HEMATOXYLIN
    mix, shown = np.rint(colours * 2**_MIX_BITS).astype(np.int32), np.empty(rgb.shape, np.uint8)
    for top in range(0, len(rgb), _BAND_PX):
        band = slice(top, top + _BAND_PX)
        _draw(unmix_fixed(rgb[band], stains), mix, _light(), shown[band])
    return shown


@lru_cache(maxsize=1)
def _light() -> NDArray[np.uint8]:
    """The value of a channel, by its density in fixed point."""
    light = _GLASS * 10 ** (-np.arange(3 * DEPTH_SCALE) / DEPTH_SCALE)
    return np.rint(light.round(6)).astype(np.uint8)


@kernel
def _draw(
    depths: NDArray[np.uint16],
    mix: NDArray[np.int32],
    light: NDArray[np.uint8],
    shown: NDArray[np.uint8],
) -> None:
    density = np.empty(shown.shape[1], np.int32)
    for row in range(shown.shape[0]):
        for channel in range(3):
            density[:] = 0
            for stain in range(len(mix)):
                line, weight = depths[stain, row], mix[stain, channel]
                for x in range(len(line)):
                    density[x] += line[x] * weight
            for x in range(len(density)):
                shown[row, x, channel] = light[min(density[x] >> _MIX_BITS, len(light) - 1)]
