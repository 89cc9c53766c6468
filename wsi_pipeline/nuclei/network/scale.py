"""Between analysed pixels and the network's, where they differ too much in size."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.core.windows import grow
from wsi_pipeline.nuclei.network.layers import STRIDE_PX


class Scale(NamedTuple):
    """Powers of two, of which at most one is more than 1."""

    shrink: int = 1
    enlarge: int = 1

    @classmethod
    def of(cls, mpp: float, network_mpp: float) -> Self:
        """The scale that takes pixels of ``mpp`` µm nearest to the network's."""
        power = round(math.log2(mpp / network_mpp))
        return cls(2 ** max(-power, 0), 2 ** min(max(power, 0), 2))

    @property
    def alignment_px(self) -> int:
        """Two windows agree only if their corners are a multiple of this apart."""
        return max(STRIDE_PX * self.shrink, SQUARE_PX)

    def analysed_px(self, network_px: int) -> int:
        return -(-network_px * self.shrink // self.enlarge)

    def network_box(self, box: Box) -> Box:
        return box.finer(self.enlarge).coarser(self.shrink)

    def analysed_box(self, box: Box) -> Box:
        return box.finer(self.shrink).coarser(self.enlarge)

    def to_network(self, rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Pillow resamples 8-bit images in integers."""
        if self.shrink == self.enlarge:
            return rgb
        image = Image.fromarray(rgb).reduce(self.shrink)
        size = image.width * self.enlarge, image.height * self.enlarge
        return np.asarray(image.resize(size, Image.Resampling.BICUBIC))

    def from_network(self, labels: NDArray[np.int32]) -> NDArray[np.int32]:
        if self.shrink > 1:
            return labels.repeat(self.shrink, axis=0).repeat(self.shrink, axis=1)
        return labels[:: self.enlarge, :: self.enlarge]

    def needed(
        self, wanted: NDArray[np.bool_], shape: tuple[int, ...], reach_px: int
    ) -> NDArray[np.bool_]:
        """Which squares of ``STRIDE_PX``, in an image of this shape, are near a wanted square."""
        repeats = SQUARE_PX * self.enlarge // STRIDE_PX
        fine = wanted.repeat(repeats, axis=0).repeat(repeats, axis=1)
        near = grow(fine, self.shrink * (-(-reach_px // STRIDE_PX) + (self.shrink > 1)))
        return near[:: self.shrink, :: self.shrink][Box.of_shape(shape).coarser(STRIDE_PX).slices]
