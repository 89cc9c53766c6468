"""The three channels that mean shift works on. The first is high in nuclei."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.core.records import Record
from wsi_pipeline.nuclei.detector import Tile
from wsi_pipeline.nuclei.sgms.filters import blur
from wsi_pipeline.nuclei.sgms.settings import DetectionSettings
from wsi_pipeline.nuclei.sgms.threshold import Split, otsu
from wsi_pipeline.nuclei.sgms.yardstick import LEVEL
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.unmix import DEPTH_SCALE

UNIT = 1024
"""The value of one unit of the colour space."""
LIMIT = 4 * UNIT

_COUNTERSTAIN = -0.05
_LEAST_CONTRAST = 0.35
_NOISE_UM = 0.5
_GLASS_OD, _GLASS_UM = 0.03, 4.0
# An orthonormal basis, so that distances are those of RGB: darkness, then two colour differences.
_RGB_AXES = np.array([[-1, -1, -1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


class Channels(Record):
    """An affine map from a tile's stain depths, or from its RGB."""

    from_rgb: bool = False
    matrix: tuple[tuple[float, ...], ...]
    offset: float = 0.0
    """Added to the first channel, whose zero is then the level between nuclei."""

    def of(self, tile: Tile) -> NDArray[np.int16]:
        """A tile's three channels, of shape (3, rows + 2, columns + 2).

        The added border holds no nuclear signal, which closes the outline of a nucleus that the
        slide's edge cuts.
        """
        source = np.moveaxis(tile.rgb, 2, 0) if self.from_rgb else tile.depths
        planes = np.empty((3, source.shape[1] + 2, source.shape[2] + 2), np.int16)
        matrix = np.column_stack([self.matrix, (self.offset, 0, 0)]).astype(np.float32)
        _mix(
            np.require(source, np.uint16, ["C", "W"]),
            matrix,
            np.empty(source.shape[2], "f4"),
            planes,
        )
        for view in (planes, planes.swapaxes(1, 2)):
            view[:, [0, -1]] = view[:, [1, -2]]
        for view in (planes[0], planes[0].T):
            view[[0, -1]] = np.minimum(view[[0, -1]], 0)
        return planes


def pick_pixels(tile: Tile, *, mpp: float) -> NDArray[np.intp]:
    """Flat indices, in a channel, of a pixel per µm² of tissue.

    Open glass is left out, so that the slide's levels do not follow its share of the sample.
    """
    step = max(round(1 / mpp), 1)
    depth = np.minimum(tile.depths[:, ::step, ::step].max(axis=0), 4 * _GLASS_OD * DEPTH_SCALE)
    nearby = blur(depth.astype(np.int16), _GLASS_UM / mpp / step)
    rows, columns = np.nonzero(nearby >= min(_GLASS_OD * DEPTH_SCALE, nearby.max()))
    return (rows * step + 1) * (tile.depths.shape[2] + 2) + columns * step + 1


def fit_channels(
    sample: Sequence[Tile],
    picked: Sequence[NDArray[np.intp]],
    stains: StainModel,
    settings: DetectionSettings,
    *,
    mpp: float,
) -> Channels:
    """Scale the channels so that nuclei stand about one unit above their surroundings."""

    def levels(matrix: NDArray[np.float64]) -> Split:
        channels = Channels(from_rgb=settings.colour_space == "rgb", matrix=matrix.tolist())
        signals = (blur(channels.of(tile)[0], _NOISE_UM / mpp) for tile in sample)
        values = np.concatenate(list(map(np.take, signals, picked)))
        return otsu(values, classes=settings.otsu_classes)

    if settings.colour_space == "rgb":
        matrix, gain = _RGB_AXES * UNIT / 255, 1.0
        below = levels(matrix).below
    else:
        matrix = np.eye(3, len(stains.names))
        matrix[0, 1:] = _COUNTERSTAIN
        matrix[0, list(stains.nuclear[1:])] = 0  # The yardstick has added them to the first.
        _, below, above = levels(matrix)
        gain = UNIT / max(above - below, _LEAST_CONTRAST * LEVEL)
    return Channels(
        from_rgb=settings.colour_space == "rgb",
        matrix=(gain * matrix).round(4).tolist(),
        offset=round(-gain * below, 1),
    )


@kernel
def _mix(
    source: NDArray[np.uint16],
    matrix: NDArray[np.float32],
    line: NDArray[np.float32],
    planes: NDArray[np.int16],
) -> None:
    inputs, rows, columns = source.shape
    for row in range(rows):
        for channel in range(3):
            start = matrix[channel, inputs] + np.float32(LIMIT + 0.5)
            for x in range(columns):
                line[x] = start
            for index in range(inputs):
                weight = matrix[channel, index]
                for x in range(columns if weight else 0):
                    line[x] += weight * np.float32(source[index, row, x])
            for x in range(columns):
                value = min(max(line[x], np.float32(0)), np.float32(2 * LIMIT))
                planes[channel, row + 1, x + 1] = np.int32(value) - LIMIT
