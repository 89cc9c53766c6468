"""The network's outputs over a large window, computed in pieces and only where they are needed."""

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
    STRIDE_PX,
    TYPE_PX,
)
from wsi_pipeline.nuclei.network.session import InferenceSession, run_session
from wsi_pipeline.stain.unmix import read_only_rows

_SMALLEST_CUT_PX = 192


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
    *,
    design: Design,
    session: InferenceSession,
    table: NDArray[np.uint8],
    piece_px: int,
) -> Maps:
    """The maps of an image, right at least where ``needed``: a map in squares of ``STRIDE_PX``.

    ``table`` (3, 256) turns a colour into the network's input. No piece is longer than
    ``piece_px``, which sets the memory and changes no result.
    """
    whole = Box.of_shape(needed.shape).finer(STRIDE_PX)
    coarse = whole.coarser(TYPE_PX).shape
    maps = Maps(
        np.zeros((*whole.shape, 4), np.uint8),
        np.zeros((*coarse, len(design.types)), np.uint8),
        np.zeros((*coarse, design.channels["features"]), np.uint8),
    )
    rows = read_only_rows(rgb)
    side, reach = piece_px // STRIDE_PX, design.reach_px // STRIDE_PX
    for squares in _plan_pieces(needed, Box.of_shape(needed.shape), side, reach):
        piece = squares.finer(STRIDE_PX)
        seen = piece.grown(design.reach_px).clipped(whole)
        folded = np.full((*seen.coarser(FOLD_PX).shape, INPUT_CHANNELS), INPUT_ZERO, np.uint8)
        _fold(rows, tuple(seen.clipped(Box.of_shape(rgb.shape))), table, folded)
        margins = np.abs(np.subtract(seen, piece)).tolist()
        pixels, types, features = run_session(session, folded, margins)
        _unfold(pixels, maps.pixels[piece.slices])
        squares_of_piece = piece.coarser(TYPE_PX).slices
        maps.types[squares_of_piece], maps.features[squares_of_piece] = types, features
    maps.pixels[rgb.shape[0] :] = maps.pixels[:, rgb.shape[1] :] = 0
    return maps


def _plan_pieces(needed: NDArray[np.bool_], within: Box, side: int, reach: int) -> list[Box]:
    """Boxes that cover what is needed. One is cut if it is too long, or if that saves work."""
    box = within.around(needed[within.slices])
    length, axis = max(box.shape), int(np.argmax(box.shape))
    if length <= side and (length * STRIDE_PX < _SMALLEST_CUT_PX or needed[box.slices].all()):
        return [box] if box.area else []
    parts = max(-(-length // side), 2)
    cut = box[axis] + length * (parts // 2) // parts
    ends = ("bottom", "top") if axis == 0 else ("right", "left")
    pieces = [
        one for end in ends for one in _plan_pieces(needed, box._replace(**{end: cut}), side, reach)
    ]
    is_cheaper_whole = box.grown(reach).area <= sum(piece.grown(reach).area for piece in pieces)
    return [box] if length <= side and is_cheaper_whole else pieces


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
