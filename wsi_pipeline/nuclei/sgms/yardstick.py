"""Stain depths against a local yardstick: how deep the nuclei nearby are stained.

A level is a mean over the squares around, of the darkest spot in each.
"""

import math
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.core.grid import Box
from wsi_pipeline.core.records import Record
from wsi_pipeline.core.windows import over_window
from wsi_pipeline.nuclei.detector import Tile
from wsi_pipeline.nuclei.sgms.settings import DetectionSettings
from wsi_pipeline.stain.colour import optical_density
from wsi_pipeline.stain.model import StainModel
from wsi_pipeline.stain.presets import DYES, Vector
from wsi_pipeline.stain.unmix import DEPTH_SCALE, read_only_rows

LEVEL = 800
"""The depth, in thousandths, to which the local level is scaled."""

_SQUARE_UM, _SPOT_PX = 8.0, 4
_FLOOR, _BLUE_FLOOR, _BROWN_FLOOR = 2.3, 0.45, 3.0
"""The least levels, in multiples of ``min_contrast_od``: of a lone nuclear stain, and of two."""
_PIGMENT_SLOPE, _PIGMENT_WEIGHT = 0.76, 12
"""Blue density beyond this share of the green is pigment, and takes so many times its depth off."""
_BLUE_CEILING = 1500


class Yardstick(Record):
    """What evens out one slide's depths."""

    square_px: int
    radius: int
    """The neighbourhood's radius, in squares."""
    floors: tuple[int, ...]
    """For each nuclear stain, the least that a level is taken to be."""
    nuclear: tuple[int, ...]
    glass: Vector
    removes_pigment: bool
    """False where a nuclear stain may itself be brown or black."""

    @classmethod
    def of(cls, stains: StainModel, settings: DetectionSettings, *, mpp: float) -> Self:
        square_px = _SPOT_PX * max(round(_SQUARE_UM / mpp / _SPOT_PX), 1)
        floors = (_FLOOR,) if len(stains.nuclear) == 1 else (_BLUE_FLOOR, _BROWN_FLOOR)
        dye = DYES.get(stains.names[0])
        is_blue = dye is not None and dye.vector[2] < 0.6 * dye.vector[1]
        return cls(
            square_px=square_px,
            radius=math.ceil(settings.yardstick_um / 2 / (square_px * mpp)),
            floors=tuple(round(one * settings.min_contrast_od * DEPTH_SCALE) for one in floors),
            nuclear=stains.nuclear[:2],
            glass=stains.background,
            removes_pigment=is_blue and len(stains.nuclear) == 1,
        )

    @property
    def reach_px(self) -> int:
        return (self.radius + 2) * self.square_px

    def even_out(self, tile: Tile, part: Box) -> NDArray[np.uint16]:
        """The depths of a part of the tile, with all nuclear signal in the first plane."""
        planes, corner = list(tile.depths), self._corner(tile.origin)
        if len(self.nuclear) > 1:
            blue, brown = self.nuclear
            planes[blue], planes[brown] = planes[blue].copy(), planes[brown].copy()
            _part_stains(planes[blue].reshape(-1), planes[brown].reshape(-1))
            gains = [
                self._gains(planes[stain], corner, floor, power=0)
                for stain, floor in zip(self.nuclear, self.floors, strict=True)
            ]
        else:
            if self.removes_pigment:
                planes[0] = self._without_pigment(tile)
            gains = [self._gains(planes[0], corner, self.floors[0], power=2)]
        evened = np.empty((len(planes), *part.shape), np.uint16)
        shares = (np.arange(self.square_px) / self.square_px).astype(np.float32)
        wide = np.empty((2, gains[0].shape[1] * self.square_px), np.float32)
        for stain, plane in enumerate(planes):
            own = gains[self.nuclear.index(stain) if stain in self.nuclear else 0]
            _scale(plane, tuple(part), own, corner, shares, wide, evened[stain])
        for stain in self.nuclear[1:]:
            _join_stains(evened[0].reshape(-1), evened[stain].reshape(-1))
        return evened

    def _without_pigment(self, tile: Tile) -> NDArray[np.uint16]:
        table = optical_density(np.arange(256)[:, None], self.glass).T * DEPTH_SCALE
        table = np.rint(table[1:] * _PIGMENT_WEIGHT * [[_PIGMENT_SLOPE], [1]]).astype(np.int32)
        excess = np.clip(table[1, :, None] - table[0], 0, 2**16 - 1).astype(np.uint16)
        plane = np.empty(tile.depths.shape[1:], np.uint16)
        colours = read_only_rows(tile.rgb).reshape(-1, 3)[:, 1:].view("<u2")[:, 0]
        _remove_pigment(colours, excess.ravel(), tile.depths[0].ravel(), plane.ravel())
        return plane

    def _corner(self, origin: tuple[int, int]) -> tuple[int, int]:
        """Where a tile's first pixel lies in its square. Squares start at the slide's corner."""
        return origin[0] % self.square_px, origin[1] % self.square_px

    def _gains(
        self, plane: NDArray[np.uint16], corner: tuple[int, int], floor: int, *, power: int
    ) -> NDArray[np.float32]:
        """Each square's gain, with a border of one. Squares weigh as depth to the ``power``."""
        spots = np.zeros(
            Box.of_shape(plane.shape)
            .moved(*corner)
            .aligned(self.square_px)
            .coarser(_SPOT_PX)
            .shape,
            np.int32,
        )
        _sum_spots(plane, corner, np.zeros(spots.shape[1] * _SPOT_PX, np.int32), spots)
        per_square = self.square_px // _SPOT_PX
        rows = np.maximum.reduce([spots[start::per_square] for start in range(per_square)])
        darkest = np.maximum.reduce([rows[:, start::per_square] for start in range(per_square)])
        darkest = darkest.astype(np.int64) // _SPOT_PX**2
        weights = darkest**power
        total, weight = over_window(
            np.add, np.stack([weights * darkest, weights]), 2 * self.radius + 1
        )
        level = np.maximum(total // np.maximum(weight, 1), floor)
        return np.pad(LEVEL / level, 1, mode="edge").astype(np.float32)


@kernel
def _remove_pigment(
    colours: NDArray[np.uint16],
    excess: NDArray[np.uint16],
    depths: NDArray[np.uint16],
    out: NDArray[np.uint16],
) -> None:
    """Take off the ``excess`` of blue density, which is listed by colour: 256 x blue + green."""
    for at in range(len(out)):
        out[at] = depths[at] - min(depths[at], excess[colours[at]])


@kernel
def _part_stains(blue: NDArray[np.uint16], brown: NDArray[np.uint16]) -> None:
    """Dense DAB is nearly black, and unmixes as much haematoxylin. That is taken for DAB again.

    A square root then brings a faintly brown nucleus near to a black one.
    """
    for at in range(len(blue)):
        shared = min(np.int32(blue[at]), np.int32(brown[at]) ** 2 // 70)
        blue[at] -= shared
        brown[at] = np.int32(np.sqrt(np.float32(600 * (brown[at] + shared) + 40_000))) - 200


@kernel
def _join_stains(blue: NDArray[np.uint16], brown: NDArray[np.uint16]) -> None:
    """Blue levels off, so that a dark lymphocyte does not outshine a pale tumour nucleus."""
    for at in range(len(blue)):
        share = np.float32(blue[at]) * np.float32(1.15 / _BLUE_CEILING)
        blue[at] = (
            np.int32(_BLUE_CEILING * share / np.sqrt(np.float32(1) + share * share)) + brown[at]
        )


@kernel
def _sum_spots(
    plane: NDArray[np.uint16],
    corner: tuple[int, int],
    columns: NDArray[np.int32],
    spots: NDArray[np.int32],
) -> None:
    inside = columns[corner[1] :]
    for row in range(plane.shape[0]):
        for x in range(plane.shape[1]):
            inside[x] += plane[row, x]
        if (row + corner[0]) % _SPOT_PX == _SPOT_PX - 1 or row == plane.shape[0] - 1:
            for spot in range(spots.shape[1]):
                for x in range(_SPOT_PX):
                    spots[(row + corner[0]) // _SPOT_PX, spot] += columns[_SPOT_PX * spot + x]
            for x in range(len(columns)):
                columns[x] = 0


@kernel
def _scale(
    plane: NDArray[np.uint16],
    part: tuple[int, ...],
    gains: NDArray[np.float32],
    corner: tuple[int, int],
    shares: NDArray[np.float32],
    wide: NDArray[np.float32],
    out: NDArray[np.uint16],
) -> None:
    """Multiply a part by the gains, interpolated between the centres of their squares."""
    (top, left, bottom, _), side = part, len(shares)
    first = left + corner[1] + side // 2
    above, below = wide[0, first:], wide[1, first:]
    for row in range(top, bottom):
        band, place = divmod(row + corner[0] + side // 2, side)
        for step in range(2 if place == 0 or row == top else 0):
            for square in range(gains.shape[1] - 1):
                start, end = gains[band + step, square], gains[band + step, square + 1]
                for x in range(side):
                    wide[step, square * side + x] = start + (end - start) * shares[x]
        line, target, share = plane[row, left:], out[row - top], shares[place]
        for x in range(len(target)):
            gain = above[x] + (below[x] - above[x]) * share
            target[x] = np.int32(min(np.float32(line[x]) * gain, np.float32(30_000)))
