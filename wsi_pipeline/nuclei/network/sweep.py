"""A pass of the network down an image, band by band, in which nothing is computed twice.

Each layer keeps the rows that the next band needs of it. So a piece may be of any size in little
memory, and only its outer margins are extra work, each layer's no wider than it must be.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.core.grid import Box
from wsi_pipeline.nuclei.network.design import Layer, cells_px
from wsi_pipeline.nuclei.network.layers import INPUT_ZERO, OUTPUTS
from wsi_pipeline.nuclei.network.session import Convolutions


class _Cells(NamedTuple):
    """Some cells of a layer's result, as (rows, columns, channels)."""

    box: Box
    values: NDArray[np.uint8]

    @classmethod
    def padded(cls, box: Box, whole: Box, channels: int, zero: int) -> Self:
        """Cells that are ``zero`` outside ``whole``, and not yet set within it."""
        values, inner = np.empty((*box.shape, channels), np.uint8), box.clipped(whole)
        if inner != box:
            top, left, bottom, right = inner.relative_to(box)
            values[:top] = values[bottom:] = values[:, :left] = values[:, right:] = zero
        return cls(box, values)

    def within(self, box: Box) -> NDArray[np.uint8]:
        return self.values[box.relative_to(self.box).slices]


class Sweep:
    """The network on one piece of an image. It is asked for bands of one width, downwards.

    Args:
        convolutions: The network.
        whole: The image in pixels, beyond which every layer is padded with zeros.
        read_input: Gives the network's input for a box of its cells.
    """

    def __init__(
        self, convolutions: Convolutions, whole: Box, read_input: Callable[[Box], NDArray[np.uint8]]
    ) -> None:
        self._convolutions, self._read_input = convolutions, read_input
        design = convolutions.design
        self._layers, self._channels = design.layers, design.channels
        self._cell_px = cells_px(design.layers)
        self._whole = {name: whole.coarser(side) for name, side in self._cell_px.items()}
        self._held: dict[str, _Cells] = {}

    def outputs(self, band: Box) -> list[NDArray[np.uint8]]:
        """The `OUTPUTS` of the next band, whose edges are multiples of the stride."""
        own = {name: band.coarser(self._cell_px[name]) for name in OUTPUTS}
        wanted = dict(own)
        for layer in reversed(self._layers):
            if (new := self._lacking(layer.name, wanted)).area:
                sources = {layer.source: layer.seen(new.coarser(2) if layer.joins else new)}
                for name, box in (sources | ({layer.joins: new} if layer.joins else {})).items():
                    wanted[name] = box.joined(wanted.get(name, box))

        if (new := self._move_on("input", wanted)).area:
            self._held["input"].within(new)[:] = self._read_input(new)
        for layer in self._layers:
            if (new := self._move_on(layer.name, wanted)).area:
                self._compute(layer, new)
        return [self._held[name].within(box) for name, box in own.items()]

    def _lacking(self, name: str, wanted: dict[str, Box]) -> Box:
        """The wanted cells of a layer that lie in the image, and that no band has computed."""
        box = wanted.get(name, Box(0, 0, 0, 0)).clipped(self._whole[name])
        done = self._held[name].box.bottom if name in self._held else box.top
        return box._replace(top=max(box.top, done))

    def _move_on(self, name: str, wanted: dict[str, Box]) -> Box:
        """Hold the wanted cells of a layer in place of the last band's. Returns those it lacks."""
        new = self._lacking(name, wanted)
        if name in wanted:
            zero = INPUT_ZERO * (name == "input")
            cells = _Cells.padded(wanted[name], self._whole[name], self._channels[name], zero)
            if (old := self._held.get(name)) and (kept := cells.box.clipped(old.box)).area:
                cells.within(kept)[:] = old.within(kept)
            self._held[name] = cells
        return new

    def _compute(self, layer: Layer, box: Box) -> None:
        source, result = self._held[layer.source], self._held[layer.name]
        if not layer.joins:
            self._convolutions.run(layer, source.within(layer.seen(box)), result.within(box))
            return
        coarse, skip = box.coarser(2), self._held[layer.joins]
        low = np.empty((*coarse.shape, layer.channels), np.uint8)
        self._convolutions.run(layer, source.within(layer.seen(coarse)), low)
        terms = _Cells(coarse.finer(2), low.repeat(2, axis=1)), skip, result
        corners = tuple(box.relative_to(one.box)[:2] for one in terms)
        _join(terms[0].values, skip.values, result.values, corners, box.shape)


@kernel
def _join(
    low: NDArray[np.uint8],
    skip: NDArray[np.uint8],
    result: NDArray[np.uint8],
    corners: tuple[tuple[int, int], ...],
    shape: tuple[int, int],
) -> None:
    """Add a box of ``skip`` to one of ``low``, whose rows count twice. All have the same step."""
    (low_top, low_left), (skip_top, skip_left), (top, left) = corners
    channels = result.shape[2]
    for y in range(shape[0]):
        one = low[(low_top + y) >> 1].reshape(-1)[channels * low_left :]
        other = skip[skip_top + y].reshape(-1)[channels * skip_left :]
        total = result[top + y].reshape(-1)[channels * left :]
        for at in range(channels * shape[1]):
            total[at] = min(one[at], np.uint8(~other[at])) + other[at]
