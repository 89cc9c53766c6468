"""A pass of the network down an image, band by band, in which nothing is computed twice.

Each layer keeps the rows that the next band needs of it. So a piece may be of any size in little
memory, and only its outer margins are extra work, each layer's no wider than it must be.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.core.grid import Box
from wsi_pipeline.nuclei.network.design import Design, Layer, cells_px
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


class _Due(NamedTuple):
    """What a band needs of one layer."""

    wanted: Box
    new: Box
    """The part of that which lies in the image, and which no band above has computed."""


def sweep(
    convolutions: Convolutions,
    whole: Box,
    bands: Sequence[Box],
    read_input: Callable[[Box], NDArray[np.uint8]],
) -> Iterator[list[NDArray[np.uint8]]]:
    """The `OUTPUTS` of each band in turn.

    Args:
        convolutions: The network.
        whole: The image in pixels, beyond which every layer is padded with zeros.
        bands: Boxes of one width, each right below the last, with edges on the stride.
        read_input: Gives the network's input for a box of its cells.
    """
    design = convolutions.design
    sides, channels = cells_px(design.layers), design.channels
    image = {name: whole.coarser(side) for name, side in sides.items()}
    last_user = {used: one.name for one in design.layers for used in one.sources(whole)}
    last_user |= dict.fromkeys(OUTPUTS, "")
    plans, kept = list(_plan(design, image, bands)), dict[str, _Cells]()
    for band, plan, following in zip(bands, plans, [*plans[1:], {}], strict=True):
        held: dict[str, _Cells] = {}
        for name, layer in _in_order(design):
            if (due := plan.get(name)) is None:
                continue
            zero = 0 if layer else INPUT_ZERO
            held[name] = cells = _Cells.padded(due.wanted, image[name], channels[name], zero)
            if old := kept.pop(name, None):
                cells.within(old.box)[:] = old.values
            if due.new.area and layer:
                _compute(convolutions, layer, due.new, held)
            elif due.new.area:
                cells.within(due.new)[:] = read_input(due.new)
            if name in following and (rest := cells.box.clipped(following[name].wanted)).area:
                kept[name] = _Cells(rest, cells.within(rest).copy())
            for used in (one for one, user in last_user.items() if user == name):
                held.pop(used, None)
        yield [held[name].within(band.coarser(sides[name])) for name in OUTPUTS]


def _in_order(design: Design) -> list[tuple[str, Layer | None]]:
    """The name of each result in the order of computing, with its layer. The input has none."""
    return [("input", None), *((layer.name, layer) for layer in design.layers)]


def _plan(
    design: Design, image: Mapping[str, Box], bands: Sequence[Box]
) -> Iterator[dict[str, _Due]]:
    """For each band, what it needs of each layer, worked out backwards from the outputs."""
    sides, done = cells_px(design.layers), dict.fromkeys(image, 0)
    for band in bands:
        wanted, plan = {name: band.coarser(sides[name]) for name in OUTPUTS}, {}
        for name, layer in reversed(_in_order(design)):
            if name not in wanted:
                continue
            new = wanted[name].clipped(image[name]._replace(top=done[name]))
            # Rows that were computed ahead are held until a later band needs them.
            bottom = max(wanted[name].bottom, done[name])
            plan[name] = _Due(wanted[name]._replace(bottom=bottom), new)
            if new.area:
                done[name] = new.bottom
                for source, box in layer.sources(new).items() if layer else ():
                    wanted[source] = box.joined(wanted.get(source, box))
        yield plan


def _compute(
    convolutions: Convolutions, layer: Layer, box: Box, held: Mapping[str, _Cells]
) -> None:
    source, result = held[layer.source].within(layer.sources(box)[layer.source]), held[layer.name]
    if not layer.joins:
        convolutions.run(layer, source, result.within(box))
        return
    coarse, skip = box.coarser(2), held[layer.joins]
    convolutions.run(layer, source, low := np.empty((*coarse.shape, layer.channels), np.uint8))
    corners = tuple(box.relative_to(one)[:2] for one in (coarse.finer(2), skip.box, result.box))
    _join(low.repeat(2, axis=1), skip.values, result.values, corners, box.shape)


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
