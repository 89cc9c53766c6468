"""Where a slide is worth reading, judged from its overview.

The overview comes from the file's pyramid, whose pixels depend on the program that wrote it. So
every test here is a much looser form of one that the analysed pixels must pass later.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.grid import SQUARE_PX, Box
from wsi_pipeline.core.records import ByteMap, Record
from wsi_pipeline.core.windows import over_window
from wsi_pipeline.slide.pixels import Colour
from wsi_pipeline.tissue.glass import SPECK_FACTOR
from wsi_pipeline.tissue.square_features import density

PATCH_PX = 256
PATCH_COLOUR_FACTOR = 16
"""A patch of the sample holds as much colour as this many squares of the faintest tissue."""

_BLOCK_PX = 256
_HALO_PX = 8


class Hints(NamedTuple):
    """Maps with an entry for each pixel of an overview."""

    anything: NDArray[np.bool_]
    """The places that may be tissue, ink or an edge."""
    tissue: NDArray[np.bool_]
    """The places that are probably tissue."""
    amount: NDArray[np.uint8]
    """Roughly the most colour that a square here can hold, in thousandths of density."""


def find_hints(
    rgb: NDArray[np.uint8], glass: Colour, *, squares_per_px: int, min_stain_od: float
) -> Hints:
    """Look for anything but glass in an overview (rows, columns, 3)."""
    whole = Box.of_shape(rgb.shape)
    hints = Hints(*(np.zeros(whole.shape, kind) for kind in (bool, bool, np.uint8)))
    faintest = round(1000 * min_stain_od)
    for block in whole.tiles(_BLOCK_PX):
        read = block.grown(_HALO_PX).clipped(whole)
        planes = np.ascontiguousarray(np.moveaxis(rgb[read.slices], -1, 0))
        if density(planes.min(axis=(1, 2)), glass).max() > faintest // 4:
            found = _find_block_hints(density(planes, glass), squares_per_px, faintest)
            for out, part in zip(hints, found, strict=True):
                out[block.slices] = part[block.relative_to(read).slices]
    return hints


def _find_block_hints(depth: NDArray[np.int16], squares_per_px: int, faintest: int) -> Hints:
    darkness = depth.max(axis=0)
    colour = darkness - depth.min(axis=0)
    plain = 4 * colour >= 3 * faintest
    # Compression wipes the colour off a lone speck, so there darkness alone must do.
    spot = darkness - over_window(np.minimum, darkness, 5)
    spot[spot < max(6, faintest * 3 // (4 * squares_per_px**2))] = 0
    together = over_window(
        np.add, np.minimum(spot, 500), 4 // squares_per_px + 1 + (squares_per_px > 1)
    )
    speck = (spot > 0) & (together >= 0.6 * SPECK_FACTOR * faintest / squares_per_px**2)
    company = over_window(np.add, plain.view(np.uint8), 3)
    anything = speck | (plain & (company >= 3)) | (darkness >= 300)
    tissue = anything & (colour >= 1.25 * faintest) & ((spot > 0) | (colour >= 3 * faintest))
    return Hints(anything, tissue, (np.maximum(colour, spot // 2) * anything).clip(0, 255))


def list_patches(
    hints: Hints, squares: Box, *, squares_per_px: int, min_stain_od: float
) -> NDArray[np.int64]:
    """The patches worth trying for the sample: (n, 2) rows and columns, in steps of ``PATCH_PX``.

    ``squares`` starts on the corner of a patch, whose side ``squares_per_px`` divides.
    """
    side = PATCH_PX // SQUARE_PX // squares_per_px
    padded = np.pad(hints.amount, [(0, -size % side) for size in hints.amount.shape])
    rows = padded.reshape(-1, side, padded.shape[1]).sum(axis=1, dtype=np.int32)
    amounts = rows.reshape(len(rows), -1, side).sum(axis=2) * squares_per_px**2
    patches = np.argwhere(amounts >= 0.4 * PATCH_COLOUR_FACTOR * 1000 * min_stain_od)
    return patches + squares.coarser(PATCH_PX // SQUARE_PX)[:2]


class Shortlist(Record):
    """Some of a slide's squares, such as those that are worth reading."""

    bits: ByteMap
    """A coarse map, packed along its rows."""
    squares: Box
    """What the map covers; its corner is a multiple of ``squares_per_px``."""
    squares_per_px: int

    @classmethod
    def of(cls, marked: NDArray[np.bool_], squares: Box, squares_per_px: int = 1) -> Self:
        return cls(bits=np.packbits(marked, axis=1), squares=squares, squares_per_px=squares_per_px)

    def wanted(self, square_box: Box) -> NDArray[np.bool_]:
        """A map of the squares in ``square_box`` that are on the shortlist."""
        wanted = np.zeros(square_box.shape, bool)
        inside = square_box.clipped(self.squares)
        if inside.area:
            part = inside.relative_to(self.squares)
            rows = np.arange(part.top, part.bottom) // self.squares_per_px
            columns = np.arange(part.left, part.right) // self.squares_per_px
            first = columns[0] // 8
            bits = self.bits[rows[0] : rows[-1] + 1, first : columns[-1] // 8 + 1]
            if bits.any():
                band = np.unpackbits(bits, axis=1)[:, columns - 8 * first]
                wanted[inside.relative_to(square_box).slices] = band[rows - rows[0]]
        return wanted
