"""The pixels of nuclei as small masks: cut from labels, packed for storage, and painted again."""

from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.core.grid import Box


class Masks(NamedTuple):
    """The masks of some nuclei, one after another. Each is its box with a border of one 0."""

    pixels: NDArray[np.uint8]
    starts: NDArray[np.int64]
    """Mask i is ``pixels[starts[i] : starts[i + 1]]``, row by row, then 0s to fill a byte."""
    box: NDArray[np.int64]
    """The bounding boxes (nuclei, 4): top, left, bottom and right, the last two exclusive."""

    @classmethod
    def cut(
        cls, labels: NDArray[np.int32], chosen: NDArray[np.intp], box: NDArray[np.int64]
    ) -> Self:
        """The masks of the ``chosen`` labels, given their boxes."""
        starts = _starts(box)
        masks = cls(np.zeros(starts[-1], np.uint8), starts, np.ascontiguousarray(box))
        _fill_masks(labels, chosen, *masks)
        return masks

    def packed(self) -> pa.BinaryArray:
        """Each mask as bits."""
        return binary_array(np.packbits(self.pixels), self.starts // 8)

    @classmethod
    def unpack(cls, packed: pa.BinaryArray, box: NDArray[np.int64]) -> Self:
        starts = _starts(box)
        if not np.array_equal(pc.binary_length(packed), np.diff(starts // 8)):
            raise ValueError("the stored outlines do not fit their boxes")
        return cls(np.unpackbits(joined_bytes(packed)), starts, box)

    def within(self, window: Box) -> "Masks":
        """The same masks, placed from the window's corner."""
        return self._replace(box=self.box - np.tile(window[:2], 2))

    def paint(self, values: NDArray[Any], image: NDArray[Any]) -> None:
        """Set each mask's pixels to its value, where that is greater. Masks may overhang."""
        _paint(*self, values, image)


def binary_array(data: NDArray[Any], offsets: NDArray[np.integer]) -> pa.BinaryArray:
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def joined_bytes(packed: pa.BinaryArray) -> NDArray[np.uint8]:
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(packed)], packed), b"")[0]
    return np.frombuffer(joined.as_buffer(), np.uint8)


def _starts(box: NDArray[np.int64]) -> NDArray[np.int64]:
    sizes = np.prod(box[:, 2:] - box[:, :2] + 2, axis=1)
    return np.append(0, np.cumsum(sizes + -sizes % 8))


@kernel
def _paint(
    pixels: NDArray[np.uint8],
    starts: NDArray[np.int64],
    box: NDArray[np.int64],
    values: NDArray[Any],
    image: NDArray[Any],
) -> None:
    for index in range(len(box)):
        top, left, bottom, right = box[index]
        first, last = max(left, 0), min(right, image.shape[1])
        for row in range(max(top, 0), min(bottom, image.shape[0])):
            at, line = starts[index] + (row - top + 1) * (right - left + 2) + 1 - left, image[row]
            for column in range(first, last):
                value = values[index] * pixels[np.uintp(at + column)]
                line[np.uintp(column)] = max(line[np.uintp(column)], value)


@kernel
def _fill_masks(
    labels: NDArray[np.int32],
    ids: NDArray[np.int64],
    pixels: NDArray[np.uint8],
    starts: NDArray[np.int64],
    box: NDArray[np.int64],
) -> None:
    for index in range(len(ids)):
        label, left, width = ids[index], box[index, 1], box[index, 3] - box[index, 1]
        at = starts[index] + 1
        for row in range(box[index, 0], box[index, 2]):
            at += width + 2
            for column in range(width):
                pixels[np.uintp(at + column)] = labels[row, np.uintp(left + column)] == label
