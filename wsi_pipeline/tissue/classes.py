"""The classes of the tissue mask, and their areas."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.grid import SQUARE_PX, Grid


class Square(IntEnum):
    """What a square of the mask holds. Only nuclei in TISSUE are counted."""

    GLASS = 0
    TISSUE = 1
    INK = 2
    FOLD = 3
    BLUR = 4
    EDGE = 5
    """The edge of the cover slip, or a like grey line: a scratch, the rim of a bubble."""
    DAMAGED = 6
    """The file could not be decoded here."""


UNSCANNED = 255
"""A class in the masks of shards only: glass that is never filled in as a hole."""


def class_areas_mm2(squares: NDArray[np.uint8], grid: Grid) -> dict[str, float]:
    """The area of each class in a slide's mask, by its name in lower case."""
    pixels = {
        kind: int(count_pixels(squares == kind.value, grid, max(squares.shape)).sum())
        for kind in Square
    }
    pixel_mm2 = grid.pixel_um[0] * grid.pixel_um[1] / 1e6
    return {kind.name.lower(): count * pixel_mm2 for kind, count in pixels.items()}


def count_pixels(marked: NDArray[np.bool_], grid: Grid, side: int) -> NDArray[np.int64]:
    """The analysed pixels of a slide's marked squares, in each block of ``side`` squares.

    The squares of the last row and column may be cut short by the slide's edge.
    """
    pixels = sum_blocks(marked, side) * SQUARE_PX**2
    short_rows, short_columns = (-size % SQUARE_PX for size in grid.shape)
    pixels[-1:] -= sum_blocks(marked[-1:], side) * (SQUARE_PX * short_rows)
    pixels[:, -1:] -= sum_blocks(marked[:, -1:], side) * (SQUARE_PX * short_columns)
    pixels[-1, -1] += marked[-1, -1] * short_rows * short_columns
    return pixels


def sum_blocks(marked: NDArray[np.bool_], side: int) -> NDArray[np.int64]:
    """How many entries are marked in each block of ``side`` by ``side``."""
    bands = [
        marked[top : top + side].sum(axis=0, dtype=np.int32) for top in range(0, len(marked), side)
    ]
    return np.add.reduceat(bands, np.arange(0, marked.shape[1], side), axis=1, dtype=np.int64)
