"""The shape of the network, and what its inputs and outputs mean.

The model that is trained and the graph that is run are both built from ``LAYERS``.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

MPP = 0.5
"""The pixel size that the network was trained at, in µm."""

CELL_TYPES = ("epithelial", "inflammatory", "stromal")
FEATURES = 32

FOREGROUND, INNER, ROW_OFFSET, COLUMN_OFFSET = range(4)
"""The maps of each pixel. The first two are log odds: of lying in a nucleus, and of how deep
inside it. The last two lead to its centre."""

FOLD_PX = 2
"""Squares of this side are folded into channels, so that no layer runs at full resolution."""
TYPE_PX = 4
"""The side of the squares that have features and a type."""
STRIDE_PX = 16
"""Two windows agree on a pixel only if their corners are a multiple of this apart."""
REACH_PX = 112
"""No output depends on a pixel farther off than this."""


class Layer(NamedTuple):
    """A convolution. All but the outputs are followed by a ReLU."""

    name: str
    source: str
    channels: int
    kernel: int = 3
    stride: int = 1
    dilation: int = 1
    joins: str | None = None
    """An earlier layer of twice the resolution. The result is enlarged and added to it."""
    is_output: bool = False

    @property
    def padding(self) -> int:
        return self.kernel // 2 * self.dilation


LAYERS = (
    Layer("fine", "input", 32),
    Layer("to_middle", "fine", 64, stride=2),
    Layer("middle", "to_middle", 64),
    Layer("to_coarse", "middle", 128, stride=2),
    Layer("coarse_1", "to_coarse", 128),
    Layer("coarse_2", "coarse_1", 128),
    Layer("deep_0", "coarse_2", 192, stride=2),
    Layer("deep_1", "deep_0", 192),
    Layer("deep_2", "deep_1", 192),
    Layer("from_deep", "deep_2", 128, kernel=1, joins="coarse_2"),
    Layer("coarse_3", "from_deep", 128),
    Layer("from_coarse", "coarse_3", 64, kernel=1, joins="middle"),
    Layer("middle_1", "from_coarse", 64),
    Layer("middle_2", "middle_1", 64),
    Layer("from_middle", "middle_2", 32, kernel=1, joins="fine"),
    Layer("fine_1", "from_middle", 32),
    Layer("maps", "fine_1", 4 * FOLD_PX**2, kernel=1, is_output=True),
    Layer("features", "middle_2", FEATURES, kernel=1),
    Layer("types", "features", len(CELL_TYPES), kernel=1, is_output=True),
)
OUTPUTS = ("maps", "types", "features")
FIRST_WITH_DAB = LAYERS[0]._replace(name="fine_with_dab")
"""Takes the first layer's place on a slide with DAB, where brown may be a nucleus and not pigment.
It differs in its biases alone."""

CHANNELS = {"input": 3 * FOLD_PX**2} | {layer.name: layer.channels for layer in LAYERS}

INPUT_STEP, INPUT_ZERO = 1 / 64, 48
OUTPUT_STEP, OUTPUT_ZERO = 1 / 16, 128
"""An 8-bit value stands for step × (value - zero)."""

_KNEE_OD = 0.15
_KNEE_PX, _OFFSET_GAIN = 4.0, 2.5


def encode_density(density: ArrayLike) -> NDArray[np.uint8]:
    """The network's input for optical densities.

    It is nearly their logarithm, so that a pale nucleus shows as much structure as a dark one.
    """
    value = np.arcsinh(np.asarray(density) / _KNEE_OD) / INPUT_STEP + INPUT_ZERO
    return np.rint(value).clip(0, 255).astype(np.uint8)


def encode_offset(offset_px: NDArray[np.floating]) -> NDArray[np.floating]:
    """An offset as the network gives it: the shorter it is, the more exactly."""
    return _OFFSET_GAIN * np.arcsinh(offset_px / _KNEE_PX)


def decode_offset(value: NDArray[np.floating]) -> NDArray[np.floating]:
    return _KNEE_PX * np.sinh(value / _OFFSET_GAIN)
