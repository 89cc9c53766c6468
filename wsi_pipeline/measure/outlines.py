"""Outlines of nuclei as valid polygons with few vertices.

Between each boundary pixel's centre and its outside neighbour's lies a *gate*. An outline passes
through a nucleus's gates in order, so it holds exactly the nucleus's pixel centres. It cannot cross
or touch itself: between two gates it stays in one square of four pixel centres, and where two
stretches share a square (a diagonal pinch) they cut off opposite corners. Vertices lie at the
middles of gates, and each side runs on for as long as it passes through every gate on its way.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel
from wsi_pipeline.measure.masks import Masks, binary_array

UNIT = 32
"""Coordinates in the kernels are integers, this many to a pixel."""
GATE_IN, GATE_OUT = 13, 15
"""How far a side may pass inside and outside a pixel's edge. Both stay clear of pixel centres, and
the first is tighter because chords of a convex shape would otherwise lose area."""

_WKB_HEADER = np.dtype(
    [("little_endian", "u1"), ("type", "<u4"), ("rings", "<u4"), ("size", "<u4")]
)
_WKB_POLYGON = 3


def trace_outlines(masks: Masks, step: tuple[float, float]) -> pa.BinaryArray:
    """A WKB polygon for each mask, in level-0 pixels.

    Of a label with several 4-connected pieces the largest is outlined, and holes are filled.
    """
    sizes = np.diff(masks.starts)
    # No mask has over two gates per pixel of its bordered box. Pages never written cost nothing.
    gates = np.empty((2 * sizes.max(initial=0) + 1, 4), np.int64)
    vertices = np.empty((2 * sizes.sum(), 2), np.int32)
    ends = np.zeros(len(sizes) + 1, np.int32)
    _trace_all(masks.pixels.copy(), masks.starts, masks.box, gates, vertices, ends)
    points = np.empty((ends[-1], 2), "<f8")
    for axis in (0, 1):
        points[:, 1 - axis] = vertices[: ends[-1], 1 - axis] / UNIT * step[axis]

    headers = np.empty(len(sizes), _WKB_HEADER)
    headers[:] = (1, _WKB_POLYGON, 1, 0)
    headers["size"] = np.diff(ends)
    header_ends = np.arange(len(ends)) * _WKB_HEADER.itemsize
    no_separator = binary_array(points, np.zeros_like(ends))
    return pc.binary_join_element_wise(
        binary_array(headers, header_ends), binary_array(points, ends * 16), no_separator
    )


@kernel
def _trace_all(
    pixels: NDArray[np.uint8],
    starts: NDArray[np.int64],
    box: NDArray[np.int64],
    gates: NDArray[np.int64],
    vertices: NDArray[np.int32],
    ends: NDArray[np.int32],
) -> None:
    for index in range(len(box)):
        stride, largest = box[index, 3] - box[index, 1] + 2, 0
        for at in range(starts[index] + stride, starts[index + 1] - stride):
            if pixels[at] != 1 or pixels[at - stride]:
                continue
            row = (at - starts[index]) // stride
            x, y = box[index, 1] + at - starts[index] - row * stride - 1, box[index, 0] + row - 1
            count, area = _walk_gates(pixels, at, stride, x, y, gates)
            if area > largest:
                largest = area
                ends[index + 1] = _join_gates(gates, count, vertices, ends[index])
            if 2 * largest > (box[index, 2] - box[index, 0]) * (stride - 2):
                break


@kernel
def _walk_gates(
    pixels: NDArray[np.uint8], start: int, stride: int, x: int, y: int, gates: NDArray[np.int64]
) -> tuple[int, int]:
    """Walk clockwise from the top edge of pixel ``start``, at (x, y), and back to it.

    Each gate is its middle (x, y) and outward direction; the first is repeated at the end. Pixels
    whose top edge was passed become 2. Returns the number of gates and the area enclosed, which is
    negative for a hole.
    """
    at, out_x, out_y = start, 0, -1
    count = area = 0
    while True:
        gates[count, 0] = UNIT * x + UNIT // 2 * (1 + out_x)
        gates[count, 1] = UNIT * y + UNIT // 2 * (1 + out_y)
        gates[count, 2], gates[count, 3] = out_x, out_y
        if count and at == start and out_y < 0:
            return count, area
        count += 1
        area += out_y * y + (out_y > 0)
        if out_y < 0:
            pixels[at] = 2
        ahead = at - out_y + out_x * stride
        beyond = ahead + out_x + out_y * stride
        if not pixels[np.uintp(ahead)]:
            out_x, out_y = -out_y, out_x
        elif not pixels[np.uintp(beyond)]:
            at, x, y = ahead, x - out_y, y + out_x
        else:
            at, x, y = beyond, x - out_y + out_x, y + out_x + out_y
            out_x, out_y = out_y, -out_x


@kernel
def _join_gates(gates: NDArray[np.int64], count: int, vertices: NDArray[np.int32], end: int) -> int:
    """Append a closed ring through the gates to ``vertices[:end]``, and return its new end."""
    corner = 0
    while True:
        x, y = gates[corner, 0], gates[corner, 1]
        vertices[end, 0], vertices[end, 1] = x, y
        end += 1
        if corner == count:
            return end
        # The directions that pass every gate so far lie between an inner and an outer bound.
        outer_x, outer_y = gates[corner, 2], gates[corner, 3]
        inner_x, inner_y = -outer_x, -outer_y
        for gate in range(corner + 1, count + 1):
            dx, dy = gates[gate, 0] - x, gates[gate, 1] - y
            out_x, out_y = gates[gate, 2], gates[gate, 3]
            if out_x * dy - out_y * dx <= 0:
                break  # The gate faces backwards.
            if dx * inner_y >= dy * inner_x and dx * outer_y <= dy * outer_x:
                corner = gate
            post_x, post_y = dx - GATE_IN * out_x, dy - GATE_IN * out_y
            if post_x * inner_y > post_y * inner_x:
                inner_x, inner_y = post_x, post_y
            post_x, post_y = dx + GATE_OUT * out_x, dy + GATE_OUT * out_y
            if post_x * outer_y < post_y * outer_x:
                outer_x, outer_y = post_x, post_y
            if outer_x * inner_y < outer_y * inner_x:
                break
