"""The analysis grid: pixels, squares and tiles, all anchored to the slide's top-left corner."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.records import Record

SQUARE_PX = 16
"""Side, in analysed pixels, of the squares in which tissue and artefacts are mapped."""


class Box(NamedTuple):
    """Rows ``top:bottom`` and columns ``left:right`` of some grid."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of_shape(cls, shape: tuple[int, ...]) -> Self:
        """The whole of an array whose first two axes are rows and columns."""
        return cls(0, 0, shape[0], shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    @property
    def area(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def grown(self, margin: int) -> "Box":
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def clipped(self, other: "Box") -> "Box":
        """The part inside ``other``; its area is 0 if there is none."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Box(top, left, max(bottom, top), max(right, left))

    def joined(self, other: "Box") -> "Box":
        """The smallest box that holds both."""
        return Box(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    def moved(self, down: int, across: int) -> "Box":
        return Box(self.top + down, self.left + across, self.bottom + down, self.right + across)

    def aligned(self, side: int) -> "Box":
        """The smallest box around this one whose edges are multiples of ``side``."""
        return self.coarser(side).finer(side)

    def relative_to(self, other: "Box") -> "Box":
        """The same box, counted from the top-left corner of ``other``."""
        return self.moved(-other.top, -other.left)

    def coarser(self, factor: int) -> "Box":
        """The smallest box that covers this one on a grid ``factor`` times as coarse."""
        bottom, right = -(-self.bottom // factor), -(-self.right // factor)
        return Box(self.top // factor, self.left // factor, bottom, right)

    def finer(self, factor: int) -> "Box":
        return Box(*(edge * factor for edge in self))

    def around(self, marked: NDArray[np.bool_]) -> "Box":
        """The smallest box that holds the marked entries of a map of this box. It may be empty."""
        rows, columns = (np.flatnonzero(marked.any(axis)).tolist() for axis in (1, 0))
        span = Box(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1) if rows else Box(0, 0, 0, 0)
        return span.moved(self.top, self.left)

    def tiles(self, size: int) -> Iterator["Box"]:
        """The parts that lines at every multiple of ``size`` cut this box into, row by row."""
        for top in range(self.top - self.top % size, self.bottom, size):
            for left in range(self.left - self.left % size, self.right, size):
                yield Box(top, left, top + size, left + size).clipped(self)


class Grid(Record):
    """The analysed pixels of a slide. Pairs are (row, column).

    Analysed pixel ``(r, c)`` is the mean of the level-0 area that starts at
    ``(r * step[0], c * step[1])``.
    """

    shape: tuple[int, int]
    step: tuple[float, float]
    """Level-0 pixels per analysed pixel."""
    pixel_um: tuple[float, float]
    """Height and width of an analysed pixel."""

    @property
    def box(self) -> Box:
        return Box.of_shape(self.shape)

    @property
    def squares(self) -> Box:
        """The grid of squares. Those of the last row and column may be cut short."""
        return self.box.coarser(SQUARE_PX)

    @property
    def level_0_um(self) -> NDArray[np.float64]:
        """Height and width of a level-0 pixel."""
        return np.divide(self.pixel_um, self.step)

    @property
    def mpp(self) -> float:
        """Side, in µm, of a square with an analysed pixel's area."""
        return (self.pixel_um[0] * self.pixel_um[1]) ** 0.5
