"""The network's outputs over a large window, computed in pieces and only where they are needed."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.core.grid import Box
from wsi_pipeline.nuclei.network.design import Design
from wsi_pipeline.nuclei.network.layers import (
    FOLD_PX,
    INPUT_CHANNELS,
    INPUT_ZERO,
    OUTPUTS,
    STRIDE_PX,
    TYPE_PX,
)
from wsi_pipeline.nuclei.network.session import Convolutions
from wsi_pipeline.nuclei.network.sweep import sweep
from wsi_pipeline.nuclei.network.winograd import TILE
from wsi_pipeline.stain.unmix import read_only_rows

_SMALLEST_CUT_PX = 192
_BAND_PX = 1 << 20
_BAND_STEP_PX = TILE * STRIDE_PX
_MEAN_MARGIN = 0.45
"""The layers' margins, weighted by their work, as a share of the network's reach."""


class Maps(NamedTuple):
    """What the network says of a window, in 8 bits. All is 0, which is no nucleus, elsewhere."""

    pixels: NDArray[np.uint8]
    """The maps that layers.py names, of shape (rows, columns, 4)."""
    types: NDArray[np.uint8]
    """The types' log odds (rows, columns, types), in squares of ``TYPE_PX``."""
    features: NDArray[np.uint8]
    """The features (rows, columns, features), in squares of ``TYPE_PX``."""


def compute_maps(
    rgb: NDArray[np.uint8],
    needed: NDArray[np.bool_],
    parts: Sequence[Box],
    *,
    convolutions: Convolutions,
    table: NDArray[np.uint8],
    band_px: int = _BAND_PX,
) -> Iterator[Maps]:
    """The maps of some parts of an image in turn. Parts that go downwards need the least memory.

    Args:
        rgb: The image.
        needed: Where the maps must be right, in squares of ``STRIDE_PX``.
        parts: Boxes whose edges are multiples of ``STRIDE_PX``. They may overlap.
        convolutions: The network.
        table: Turns each channel of a colour into the network's input, of shape (3, 256).
        band_px: About how many pixels are worked on at a time. It changes no result.
    """
    whole, design = Box.of_shape(needed.shape).finer(STRIDE_PX), convolutions.design
    read_input = partial(_read_input, read_only_rows(rgb), table)
    height = _BAND_STEP_PX * max(band_px // (_BAND_STEP_PX * whole.right), 1)
    margin = round(_MEAN_MARGIN * design.reach_px / STRIDE_PX)
    coming = []
    for squares in _plan_pieces(needed, Box.of_shape(needed.shape), margin):
        piece = squares.finer(STRIDE_PX)
        tops = range(piece.top, piece.bottom, height)
        own = [piece._replace(top=top, bottom=min(top + height, piece.bottom)) for top in tops]
        outputs = sweep(convolutions, whole, own, read_input)
        coming += [(band, outputs) for band in own]
    coming.sort(key=lambda one: -one[0].top)

    bands: dict[Box, list[NDArray[np.uint8]]] = {}
    for index, part in enumerate(parts):
        for band in [one for one in bands if not any(one.clipped(to).area for to in parts[index:])]:
            del bands[band]
        while coming and coming[-1][0].top < part.bottom:
            band, outputs = coming.pop()
            bands[band] = next(outputs)
        yield _assemble(part, bands, design, rgb.shape)


def _assemble(
    part: Box, bands: Mapping[Box, list[NDArray[np.uint8]]], design: Design, shape: tuple[int, ...]
) -> Maps:
    """The maps of a part of an image of this shape, from the network's outputs for some bands."""
    coarse = part.coarser(TYPE_PX).shape
    maps = Maps(
        np.zeros((*part.shape, 4), np.uint8),
        *(np.zeros((*coarse, design.channels[name]), np.uint8) for name in OUTPUTS[1:]),
    )
    for band, (folded, *others) in bands.items():
        if (shared := band.clipped(part)).area:
            source, target = shared.relative_to(band), shared.relative_to(part)
            _unfold(folded[source.coarser(FOLD_PX).slices], maps.pixels[target.slices])
            for values, own in zip(others, maps[1:], strict=True):
                own[target.coarser(TYPE_PX).slices] = values[source.coarser(TYPE_PX).slices]
    maps.pixels[shape[0] - part.top :] = maps.pixels[:, shape[1] - part.left :] = 0
    return maps


def _plan_pieces(needed: NDArray[np.bool_], within: Box, margin: int) -> list[Box]:
    """Boxes that cover what is needed. One is cut in two if that saves work."""
    box = within.around(needed[within.slices])
    length, axis = max(box.shape), int(np.argmax(box.shape))
    if length * STRIDE_PX < _SMALLEST_CUT_PX or needed[box.slices].all():
        return [box] if box.area else []
    ends = ("bottom", "top") if axis == 0 else ("right", "left")
    halves = (box._replace(**{end: box[axis] + length // 2}) for end in ends)
    pieces = [one for half in halves for one in _plan_pieces(needed, half, margin)]
    is_cheaper_whole = box.grown(margin).area <= sum(piece.grown(margin).area for piece in pieces)
    return [box] if is_cheaper_whole else pieces


def _read_input(rows: NDArray[np.uint8], table: NDArray[np.uint8], cells: Box) -> NDArray[np.uint8]:
    folded = np.full((*cells.shape, INPUT_CHANNELS), INPUT_ZERO, np.uint8)
    box = cells.finer(FOLD_PX).clipped(Box(0, 0, len(rows), rows.shape[1] // 3))
    _fold(rows, tuple(box), table, folded)
    return folded


def _unfold(folded: NDArray[np.uint8], pixels: NDArray[np.uint8]) -> None:
    """The four maps of two pixels side by side move as one word."""
    pairs, target = folded.view(np.uint64), pixels.view(np.uint32)[..., 0].view(np.uint64)
    for row in range(FOLD_PX):
        target[row::FOLD_PX] = pairs[..., row]


@kernel
def _fold(
    rows: NDArray[np.uint8],
    box: tuple[int, ...],
    table: NDArray[np.uint8],
    folded: NDArray[np.uint8],
) -> None:
    """Look up each colour of a box, and lay squares of 2 × 2 pixels along the last axis."""
    top, left, bottom, right = box
    for y in range(bottom - top):
        line, target = rows[top + y, 3 * left :], folded[y >> 1].reshape(-1)[6 * (y & 1) :]
        for x in range(right - left):
            at = 12 * (x >> 1) + 3 * (x & 1)
            for channel in range(3):
                target[np.uintp(at + channel)] = table[channel, line[np.uintp(3 * x + channel)]]
