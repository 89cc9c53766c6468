"""Outlines of nuclei as valid polygons with few vertices.

Between each boundary pixel's centre and its outside neighbour's lies a *gate*. An outline passes
through a nucleus's gates in order, so it holds exactly the nucleus's pixel centres. It cannot cross
or touch itself: between two gates it stays in one square of four pixel centres, and where two
stretches share a square (a diagonal pinch) they cut off opposite corners. Each side runs on for as
long as it passes through every gate on its way.

Vertices lie at the middles of gates. If the detector gave soft edges, a gate is narrowed to the
place where their interpolation crosses `EDGE_LEVEL`, so the outline is drawn between pixels.
"""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import kernel, subkernel
from wsi_pipeline.measure.masks import Masks, binary_array, joined_bytes

UNIT = 32
"""Coordinates in the kernels are integers, this many to a pixel."""
GATE_IN, GATE_OUT = 13, 15
"""How far a side may pass inside and outside a pixel's edge. Both stay clear of pixel centres, and
the first is tighter because chords of a convex shape would otherwise lose area."""
EDGE_LEVEL = 128
"""Soft edges have this level or more in a nucleus, and less outside."""

_SLACK = 2
"""A vertex lies this far outside a soft edge, and a side may pass this far inside it."""
_X, _Y, _OUT_X, _OUT_Y, _ROOM_IN, _ROOM_OUT = range(6)
"""The columns of a list of gates: the vertex, the outward direction, and the room either way."""
_WKB_HEADER = np.dtype(
    [("little_endian", "u1"), ("type", "<u4"), ("rings", "<u4"), ("size", "<u4")]
)
_WKB_POLYGON = 3


class Outlines(NamedTuple):
    """The outlines of some nuclei as closed rings, clockwise on screen."""

    vertices: NDArray[np.int32]
    """The vertices' x and y (vertices, 2) in `UNIT`, from the corner of the nucleus's box."""
    ends: NDArray[np.int32]
    """Ring i is ``vertices[ends[i] : ends[i + 1]]``."""

    @classmethod
    def trace(cls, masks: Masks, edges: NDArray[np.uint8] | None = None) -> Self:
        """Outline each mask: the largest of its 4-connected pieces, with holes filled.

        Args:
            masks: The nuclei's pixels.
            edges: Soft edges of the image that the masks were cut from, if there are any.
        """
        sizes = np.diff(masks.starts)
        # No mask has over two gates per pixel of its bordered box. Unwritten pages cost nothing.
        gates = np.empty((2 * sizes.max(initial=0) + 1, _ROOM_OUT + 1), np.int64)
        vertices = np.empty((2 * sizes.sum(), 2), np.int32)
        ends = np.zeros(len(sizes) + 1, np.int32)
        edges = np.zeros((0, 0), np.uint8) if edges is None else np.ascontiguousarray(edges)
        _trace_all(masks.pixels.copy(), masks.starts, masks.box, edges, gates, vertices, ends)
        return cls(vertices[: ends[-1]].copy(), ends)

    def packed(self) -> pa.BinaryArray:
        """Each ring as bytes."""
        return binary_array(self.vertices, self.ends * 8)

    @classmethod
    def unpack(cls, packed: pa.BinaryArray) -> Self:
        lengths = pc.binary_length(packed).to_numpy()
        if (lengths % 8).any() or (lengths < 4 * 8).any():
            raise ValueError("the stored outlines are no rings")
        ends = np.append(0, np.cumsum(lengths // 8)).astype(np.int32)
        return cls(joined_bytes(packed).view(np.int32).reshape(-1, 2).copy(), ends)

    def bounds(self, box: NDArray[np.int64]) -> NDArray[np.float64]:
        """The nuclei's boxes (top, left, bottom, right), grown where an outline reaches beyond."""
        low, high = (
            extreme.reduceat(self.vertices, self.ends[:-1])[:, ::-1] / UNIT + box[:, :2]
            for extreme in (np.minimum, np.maximum)
        )
        return np.hstack([np.minimum(low, box[:, :2]), np.maximum(high, box[:, 2:])])

    def to_wkb(self, box: NDArray[np.int64], step: tuple[float, float]) -> pa.BinaryArray:
        """A WKB polygon for each ring, in level-0 pixels, given the nuclei's boxes on the grid."""
        sizes, points = np.diff(self.ends), np.empty(self.vertices.shape, "<f8")
        for axis in (0, 1):
            corners = np.repeat(box[:, axis], sizes)
            points[:, 1 - axis] = (self.vertices[:, 1 - axis] / UNIT + corners) * step[axis]
        headers = np.empty(len(sizes), _WKB_HEADER)
        headers[:] = (1, _WKB_POLYGON, 1, 0)
        headers["size"] = sizes
        header_ends = np.arange(len(self.ends)) * _WKB_HEADER.itemsize
        no_separator = binary_array(points, np.zeros_like(self.ends))
        return pc.binary_join_element_wise(
            binary_array(headers, header_ends), binary_array(points, self.ends * 16), no_separator
        )


@kernel
def _trace_all(
    pixels: NDArray[np.uint8],
    starts: NDArray[np.int64],
    box: NDArray[np.int64],
    edges: NDArray[np.uint8],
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
            x, y = at - starts[index] - row * stride - 1, row - 1
            count, area = _walk_gates(pixels, at, stride, x, y, gates)
            if area > largest:
                largest = area
                _place_gates(gates[: count + 1], edges, box[index, 0], box[index, 1])
                ends[index + 1] = _join_gates(gates, count, vertices, ends[index])
            if 2 * largest > (box[index, 2] - box[index, 0]) * (stride - 2):
                break


@subkernel
def _walk_gates(
    pixels: NDArray[np.uint8], start: int, stride: int, x: int, y: int, gates: NDArray[np.int64]
) -> tuple[int, int]:
    """Walk clockwise from the top edge of pixel ``start``, at (x, y), and back to it.

    Each gate gets its pixel and its outward direction; the first is repeated at the end. Pixels
    whose top edge was passed become 2. Returns the number of gates and the area enclosed, which is
    negative for a hole.
    """
    at, out_x, out_y = start, 0, -1
    count = area = 0
    while True:
        gates[count, _X], gates[count, _Y] = x, y
        gates[count, _OUT_X], gates[count, _OUT_Y] = out_x, out_y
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


@subkernel
def _place_gates(gates: NDArray[np.int64], edges: NDArray[np.uint8], top: int, left: int) -> None:
    """Turn each gate's pixel into its vertex. Between two nuclei there is no soft edge."""
    for gate in gates:
        y, x, out_y, out_x = top + gate[_Y], left + gate[_X], gate[_OUT_Y], gate[_OUT_X]
        shift, low, high = 0, -GATE_IN, GATE_OUT
        if 0 <= y + out_y < edges.shape[0] and 0 <= x + out_x < edges.shape[1] and edges.size:
            inside, outside = np.int64(edges[y, x]), np.int64(edges[y + out_y, x + out_x])
            if inside >= EDGE_LEVEL > outside:
                # Levels are rounded, so the edge lies half a level under the least that is inside.
                crossing = int(UNIT * (inside - EDGE_LEVEL + 0.5) / (inside - outside) + 0.5)
                shift = min(crossing - UNIT // 2 + _SLACK, GATE_OUT)
                low, high = max(shift - 2 * _SLACK, -GATE_OUT), min(shift + _SLACK, GATE_OUT)
        gate[_X] = UNIT * gate[_X] + UNIT // 2 + (UNIT // 2 + shift) * out_x
        gate[_Y] = UNIT * gate[_Y] + UNIT // 2 + (UNIT // 2 + shift) * out_y
        gate[_ROOM_IN], gate[_ROOM_OUT] = shift - low, high - shift


@subkernel
def _join_gates(gates: NDArray[np.int64], count: int, vertices: NDArray[np.int32], end: int) -> int:
    """Append a closed ring through the gates to ``vertices[:end]``, and return its new end."""
    corner = 0
    while True:
        x, y = gates[corner, _X], gates[corner, _Y]
        vertices[end, 0], vertices[end, 1] = x, y
        end += 1
        if corner == count:
            return end
        # The directions that pass every gate so far lie between an inner and an outer bound.
        outer_x, outer_y = gates[corner, _OUT_X], gates[corner, _OUT_Y]
        inner_x, inner_y = -outer_x, -outer_y
        for gate in range(corner + 1, count + 1):
            dx, dy = gates[gate, _X] - x, gates[gate, _Y] - y
            out_x, out_y = gates[gate, _OUT_X], gates[gate, _OUT_Y]
            if out_x * dy - out_y * dx <= 0:
                break  # The gate faces backwards.
            if dx * inner_y >= dy * inner_x and dx * outer_y <= dy * outer_x:
                corner = gate
            room_in, room_out = gates[gate, _ROOM_IN], gates[gate, _ROOM_OUT]
            post_x, post_y = dx - room_in * out_x, dy - room_in * out_y
            if post_x * inner_y > post_y * inner_x:
                inner_x, inner_y = post_x, post_y
            post_x, post_y = dx + room_out * out_x, dy + room_out * out_y
            if post_x * outer_y < post_y * outer_x:
                outer_x, outer_y = post_x, post_y
            if outer_x * inner_y < outer_y * inner_x:
                break
