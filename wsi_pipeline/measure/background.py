"""A chromogen's background: its usual depth in the tissue round each nucleus."""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.stain.unmix import STORED_SCALE

BACKGROUND_UM = 8
"""How far beyond a nucleus's box its background is taken."""
_SPACING_UM = 1


def measure_background(
    box: NDArray[np.int64],
    occupied: NDArray[np.uint8],
    depth: NDArray[np.uint8],
    *,
    pixel_um: tuple[float, float],
) -> NDArray[np.float64]:
    """The median depth, in OD, of the pixels near each nucleus that belong to none; else 0.

    A median is blind to the stain that spills from a nucleus, which a ring's mean is not.

    Args:
        box: The nuclei's boxes, as (nuclei, 4).
        occupied: An image that is 1 on every nucleus.
        depth: The chromogen, as stored. Both reach `BACKGROUND_UM` beyond the boxes, or to the
            slide's edge.
        pixel_um: The height and width of a pixel.
    """
    down, across = (int(BACKGROUND_UM / side) for side in pixel_um)
    medians = np.empty(len(box), np.int64)
    around = box + np.array([-down, -across, down, across])
    _find_medians(around, occupied, depth, max(round(_SPACING_UM / max(pixel_um)), 1), medians)
    return medians / STORED_SCALE


@kernel
def _find_medians(
    box: NDArray[np.int64],
    occupied: NDArray[np.uint8],
    depth: NDArray[np.uint8],
    step: int,
    medians: NDArray[np.int64],
) -> None:
    counts = np.empty(256, np.int32)
    for index in range(len(box)):
        top, left, bottom, right = box[index]
        counts[:] = 0
        for y in range(max(top, 0), min(bottom, depth.shape[0]), step):
            for x in range(max(left, 0), min(right, depth.shape[1]), step):
                counts[depth[y, x]] += 1 - occupied[y, x]
        median, rest = 0, (counts.sum() + 1) // 2 - counts[0]
        while rest > 0:
            median += 1
            rest -= counts[median]
        medians[index] = median
