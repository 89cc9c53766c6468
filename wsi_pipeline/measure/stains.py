"""Stain depths inside nuclei and in a ring around each."""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel, subkernel
from wsi_pipeline.measure.masks import Masks
from wsi_pipeline.stain.unmix import STORED_SCALE

_VECTOR = 16
"""A window's rows are whole multiples of this, so that loops over them leave no remainder."""


def ring_spans(ring_um: float, pixel_um: tuple[float, float]) -> NDArray[np.int64]:
    """Half-widths in pixels of the rows of a disc of radius ``ring_um``, from top to bottom."""
    radius = ring_um * (1 + 1e-9)
    rows = int(radius / pixel_um[0])
    y_um = np.arange(-rows, rows + 1) * pixel_um[0]
    return (np.sqrt(radius * radius - y_um * y_um) / pixel_um[1]).astype(np.int64)


def measure_stains(
    masks: Masks,
    occupied: NDArray[np.uint8],
    depths: NDArray[np.uint8],
    *,
    pixel_um: tuple[float, float],
    ring_um: float,
) -> dict[str, NDArray[np.float64]]:
    """Mean, std, sum and ring_mean (NaN for an empty ring), each of shape (stains, nuclei).

    ``occupied`` is 1 on all nuclei, and ``depths`` (stains, rows, columns) are as stored. Both
    must hold the masks, and their rings as far as the slide goes.
    """
    spans = ring_spans(ring_um, pixel_um)
    sides = masks.box[:, 2:] - masks.box[:, :2] + (len(spans), 2 * spans.max() + _VECTOR)
    own, wide, ring, values = np.empty((4, np.prod(sides, axis=1).max(initial=0)), np.uint8)
    counts = np.empty((2, len(masks.box)), np.int64)
    sums = np.empty((3, len(depths), len(masks.box)), np.int64)
    # From top to bottom, since reading the images at random would take most of the time.
    order = np.argsort(masks.box[:, 0])
    _sum_depths(order, *masks, occupied, depths, spans, own, wide, ring, values, counts, sums)
    mean = sums[0] / counts[0]
    return {
        "mean": mean / STORED_SCALE,
        "std": np.sqrt(np.maximum(sums[1] / counts[0] - mean * mean, 0)) / STORED_SCALE,
        "sum": sums[0] * (pixel_um[0] * pixel_um[1] / STORED_SCALE),
        "ring_mean": sums[2] / np.where(counts[1] > 0, counts[1], np.nan) / STORED_SCALE,
    }


@kernel
def _sum_depths(
    order: NDArray[np.intp],
    pixels: NDArray[np.uint8],
    starts: NDArray[np.int64],
    box: NDArray[np.int64],
    occupied: NDArray[np.uint8],
    depths: NDArray[np.uint8],
    spans: NDArray[np.int64],
    own: NDArray[np.uint8],
    wide: NDArray[np.uint8],
    ring: NDArray[np.uint8],
    values: NDArray[np.uint8],
    counts: NDArray[np.int64],
    sums: NDArray[np.int64],
) -> None:
    """Count each nucleus's and ring's pixels; sum depth, squared depth and the ring's depth.

    The window around a nucleus is copied into flat arrays, over which loops vectorise. The ring is
    an exact dilation: the mask is widened step by step, and laid on the rows of each span.
    """
    reach_y = len(spans) // 2
    reach_x = spans[reach_y]
    for index in order:
        top, left = box[index, 0], box[index, 1]
        height, width = box[index, 2] - top, box[index, 3] - left
        stride = -(-(width + 2 * reach_x) // _VECTOR) * _VECTOR
        window = top - reach_y, left - reach_x, height + 2 * reach_y, stride
        size, first = window[2] * stride, reach_y * stride + reach_x
        for at in range(size):
            own[at] = wide[at] = ring[at] = 0
            values[at] = 1
        for row in range(height):
            source, target = starts[index] + (row + 1) * (width + 2) + 1, first + row * stride
            for x in range(width):
                own[np.uintp(target + x)] = pixels[np.uintp(source + x)]
        for span in range(reach_x + 1):
            for side in (-1, 1):
                moved = wide[reach_x + side * span :]
                for at in range(height * stride - 2 * reach_x):
                    moved[at] |= own[np.uintp(first + at)]
            for row in range(len(spans)):
                for at in range(height * stride if spans[row] == span else 0):
                    ring[np.uintp(row * stride + at)] |= wide[at]
        _copy_window(occupied, window, values)
        inside = around = np.int64(0)
        for at in range(size):
            ring[at] &= values[at] == 0
        for at in range(size):
            inside, around = inside + np.int64(own[at]), around + np.int64(ring[at])
        counts[0, index], counts[1, index] = inside, around
        for stain in range(len(depths)):
            _copy_window(depths[stain], window, values)
            total = squares = ring_total = np.int64(0)
            for at in range(size):
                depth = np.uint8(values[at] * own[at])
                total += np.int64(depth)
                squares += np.int64(np.uint16(depth * depth))
                ring_total += np.int64(np.uint8(values[at] * ring[at]))
            sums[0, stain, index], sums[1, stain, index] = total, squares
            sums[2, stain, index] = ring_total


@subkernel
def _copy_window(image: NDArray[np.uint8], window: tuple[int, ...], out: NDArray[np.uint8]) -> None:
    """Copy as much of a window (top, left, height, width) as lies in the image."""
    top, left, height, width = window
    first = max(left, 0)
    for row in range(max(top, 0), min(top + height, image.shape[0])):
        target = (row - top) * width + first - left
        for x in range(min(left + width, image.shape[1]) - first):
            out[np.uintp(target + x)] = image[row, np.uintp(first + x)]
