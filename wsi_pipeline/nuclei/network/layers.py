"""What the inputs and outputs of any of our networks mean."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

MPP = 0.5
"""The pixel size that the shipped network was trained at, in µm."""

CELL_TYPES = ("epithelial", "inflammatory", "stromal")
"""The shipped network's types."""

FOREGROUND, INNER, ROW_OFFSET, COLUMN_OFFSET = range(4)
"""The maps of each pixel. The first two are log odds: of lying in a nucleus, and of how deep
inside it. The last two lead to its centre."""

FOLD_PX = 2
"""Squares of this side are folded into channels, so that no layer runs at full resolution."""
TYPE_PX = 4
"""The side of the squares that have features and a type."""
STRIDE_PX = 16
"""Two windows agree on a pixel only if their corners are a multiple of this apart."""

INPUT_CHANNELS = 3 * FOLD_PX**2
OUTPUTS = ("maps", "types", "features")

INPUT_STEP, INPUT_ZERO = 1 / 64, 48
OUTPUT_STEP, OUTPUT_ZERO = 1 / 16, 128
"""An 8-bit value stands for step × (value - zero)."""

KNEE_OD = 0.15
_KNEE_PX, _OFFSET_GAIN = 4.0, 2.5


def encode_density(density: ArrayLike) -> NDArray[np.uint8]:
    """The network's input for optical densities.

    It is nearly their logarithm, so that a pale nucleus shows as much structure as a dark one.
    """
    value = np.arcsinh(np.asarray(density) / KNEE_OD) / INPUT_STEP + INPUT_ZERO
    return np.rint(value).clip(0, 255).astype(np.uint8)


def encode_offset(offset_px: NDArray[np.floating]) -> NDArray[np.floating]:
    """An offset as the network gives it: the shorter it is, the more exactly."""
    return _OFFSET_GAIN * np.arcsinh(offset_px / _KNEE_PX)


def decode_offset(value: NDArray[np.floating]) -> NDArray[np.floating]:
    return _KNEE_PX * np.sinh(value / _OFFSET_GAIN)
