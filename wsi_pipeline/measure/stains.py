"""Stain depths inside nuclei and in a ring around each."""

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.measure.masks import Masks
from wsi_pipeline.stain.unmix import STORED_SCALE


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
    sides = masks.box[:, 2:] - masks.box[:, :2] + (len(spans), 2 * spans.max() + 1)
    window = np.prod(sides, axis=1).max(initial=0)
    counts = np.empty((2, len(masks.box)), np.int64)
    sums = np.empty((3, len(depths), len(masks.box)), np.int64)
    scratch = np.zeros(window, np.int32), np.empty(window, np.uint32), np.empty(window, np.uint32)
    # From top to bottom, since reading the images at random would take most of the time.
    order = np.argsort(masks.box[:, 0])
    _sum_depths(
        order, *masks, occupied, depths.reshape(len(depths), -1), spans, *scratch, counts, sums
    )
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
    changes: NDArray[np.int32],
    own: NDArray[np.uint32],
    around: NDArray[np.uint32],
    counts: NDArray[np.int64],
    sums: NDArray[np.int64],
) -> None:
    """Count each nucleus's and ring's pixels; sum depth, squared depth and the ring's depth.

    The ring is an exact dilation. Each run of the nucleus adds 1 to ``changes`` where its widened
    copy starts on a nearby row and -1 where it ends, so a running sum is positive within reach.
    """
    reach_y = len(spans) // 2
    reach_x, (image_height, image_width) = spans[reach_y], occupied.shape
    flat_occupied = occupied.reshape(-1)
    for index in order:
        top, left = box[index, 0], box[index, 1]
        height, width = box[index, 2] - top, box[index, 3] - left
        stride = width + 2 * reach_x + 1
        inside = ring = np.int64(0)
        for row in range(height):
            at, place = starts[index] + (row + 1) * (width + 2), (top + row) * image_width + left
            for column in range(width + 1):
                here = np.int64(pixels[np.uintp(at + column + 1)])
                own[np.uintp(inside)] = place + column
                inside += here
                change = here - np.int64(pixels[np.uintp(at + column)])
                if change:
                    for offset in range(len(spans)):
                        moved = max(reach_x + column - change * spans[offset], reach_x - left)
                        changes[np.uintp((row + offset) * stride + moved)] += change
        first, last = max(left - reach_x, 0), min(left + width + reach_x, image_width)
        for row in range(max(top - reach_y, 0), min(top + height + reach_y, image_height)):
            at, place = (row - top + reach_y) * stride + reach_x - left, row * image_width
            cover = 0
            for column in range(first, last):
                cover += changes[np.uintp(at + column)]
                around[np.uintp(ring)] = place + column
                ring += (cover > 0) & (flat_occupied[np.uintp(place + column)] == 0)
        for at in range((height + 2 * reach_y) * stride):
            changes[at] = 0
        counts[0, index], counts[1, index] = inside, ring
        for stain in range(len(depths)):
            total = squares = ring_total = np.int64(0)
            for at in range(inside):
                depth = np.int64(depths[stain, own[at]])
                total += depth
                squares += depth * depth
            for at in range(ring):
                ring_total += np.int64(depths[stain, around[at]])
            sums[0, stain, index], sums[1, stain, index] = total, squares
            sums[2, stain, index] = ring_total
