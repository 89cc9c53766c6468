"""Finding that a file's red and blue were swapped, as programs that work in BGR can leave them.

A swapped haematoxylin looks much like eosin or DAB, so the stains still fit well.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from wsi_pipeline.stain.colour import Floats, optical_density, unit
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.sample import WHITE, block_densities

SWAPPED = (
    "The colours look as if red and blue were swapped, which spoils the nuclei and every score. "
    "Check how the file was exported, unless the tissue is mostly blood."
)

_BLOCK_PX, _SURROUNDING_BLOCKS, _MAX_SIDE_PX = 4, 5, 2048
_LEAST_BLOCKS, _SPOT_SHARE, _GREYEST_SHARE = 1000, 0.05, 0.3
_REDDEST_SPOTS = -0.02
_GREENEST_DAB = 0.14


def looks_swapped(images: Sequence[NDArray[np.uint8]], model: StainModel) -> bool:
    """Whether H&E has nuclei that are redder than their surroundings, or H-DAB a pink brown.

    Args:
        images: The patches (rows, columns, 3) that were fitted.
        model: Their fit.
    """
    if model.names == ("hematoxylin", "dab"):
        (_, counterstain, _), (_, green, blue) = model.vectors
        return all(model.present) and green - counterstain > _GREENEST_DAB and blue > 0.7 * green
    if model.names != ("hematoxylin", "eosin"):
        return False
    blocks = np.hstack([np.empty((2, 0, 3)), *(_blocks(one) for one in images if one.ndim == 3)])
    own, around = blocks - optical_density(model.background, WHITE)
    if len(own) < _LEAST_BLOCKS:
        return False
    added = own - around
    darker = added[:, 0] + added[:, 2]
    spots = darker >= np.quantile(darker, 1 - _SPOT_SHARE)
    turn, added = unit(own[spots]) - unit(around[spots]), unit(added[spots])
    # Red cells and collagen make dark spots too, but those of nuclei turn greyest.
    turn = turn[turn[:, 1] <= np.quantile(turn[:, 1], _GREYEST_SHARE)]
    blueness = np.median(turn[:, 0] - turn[:, 2]) + 0.1 * np.median(added[:, 0] - added[:, 2])
    return bool(blueness.round(5) < _REDDEST_SPOTS)


def _blocks(image: NDArray[np.uint8]) -> Floats:
    """The densities of an image's blocks and of their surroundings, as (2, blocks, 3)."""
    image = image[:_MAX_SIDE_PX, :_MAX_SIDE_PX]
    rows, columns = (side // _BLOCK_PX for side in image.shape[:2])
    own = block_densities([image], _BLOCK_PX).T.reshape(rows, columns, 3)
    around = ndimage.uniform_filter(own, _SURROUNDING_BLOCKS, axes=(0, 1))
    return np.stack([own, around]).reshape(2, -1, 3)
