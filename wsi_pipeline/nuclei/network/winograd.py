"""Exact 3 × 3 convolutions in fewer multiplications, for processors with AVX2 but without VNNI.

This is Winograd's F(4 × 4, 3 × 3) (Lavin and Gray, 2016), in integers. The 6 × 6 cells that a tile
of 4 × 4 results sees become 36 terms, and so do the weights. That takes 36 products for each pair
of channels, in place of 144, and gives ONNX Runtime's results to the bit.
"""

from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import instruction_sets, kernel, subkernel
from wsi_pipeline.core.tracing import BYTE, FLOAT, INT, SHORT, Array, Value, loop, traced, variable
from wsi_pipeline.nuclei.network.design import Layer
from wsi_pipeline.nuclei.network.layers import INPUT_ZERO
from wsi_pipeline.nuclei.network.weights import Layers, source_step

TILE = 4
_SEEN = TILE + 2
_TERMS = _SEEN**2
_BLOCK, _HALF = 16, 8
"""The channels that are worked on together. Half of them fill a register with their sums."""
_GROUP = 6
"""The tiles whose sums stay in the registers."""
_STRIP = 4
"""The groups that use a block's weights while those are in the cache."""

_WEIGHT_TERMS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]])
"""The paper's G times 24, which makes it whole. The last row leaves a factor of 4 to `_totals`."""
_ODD_FACTOR, _SPARE_BITS = 9, 6
"""Sums come out 24² = 9 × 2⁶ times too large, modulo 2³². Only the power of 2 costs range."""


def is_faster_here() -> bool:
    """Whether this processor can run the method, and lacks what makes ONNX Runtime as fast."""
    sets = instruction_sets()
    return "avx2" in sets and not sets & {"avx512vnni", "avxvnni"}


def suits(layer: Layer, weights: Layers) -> bool:
    """Whether a layer has the shape for this method, and no input can overflow its sums."""
    own = weights[layer.name].weights
    largest = 255 * np.abs(own).sum(axis=(1, 2, 3)).max()
    is_plain = (layer.kernel, layer.stride, layer.dilation, layer.is_output) == (3, 1, 1, False)
    fills_registers = layer.channels % _BLOCK == own.shape[1] % 4 == 0
    return is_plain and fills_registers and largest < 2 ** (31 - _SPARE_BITS)


class Winograd:
    """A layer that `suits`, ready to run. Threads may share it."""

    def __init__(self, layer: Layer, weights: Layers) -> None:
        own, zero = weights[layer.name], INPUT_ZERO * (layer.source == "input")
        self._biases = own.biases - zero * own.weights.sum(axis=(1, 2, 3), dtype=np.int32)
        self._scales = source_step(layer, weights) * own.weight_steps / own.step
        whole = np.pad(own.weights, [(0, 0), (0, -own.weights.shape[1] % _BLOCK), (0, 0), (0, 0)])
        blocks = layer.channels // _BLOCK
        pairs = whole.reshape(blocks, _BLOCK, -1, 2, 9).transpose(0, 4, 2, 1, 3)
        # For each block of results, term and block of the source: (pairs, results, 2).
        self._terms = _aligned((blocks, _TERMS, whole.shape[1] // _BLOCK, _BLOCK**2), np.int16)
        square = np.kron(_WEIGHT_TERMS, _WEIGHT_TERMS).astype(np.float32)
        self._terms.reshape(blocks, _TERMS, -1)[:] = square @ pairs.reshape(blocks, 9, -1)

    def run(self, source: NDArray[np.uint8], result: NDArray[np.uint8]) -> None:
        """Fill ``result``, of a `TILE` or more, from a padded ``source``. Both are contiguous."""
        terms = _aligned((_STRIP, *self._terms.shape[1:3], _GROUP * _BLOCK), np.int16)
        sums = _aligned((_GROUP, _TERMS * _BLOCK), np.int32)
        _convolve(source, result, self._terms, self._biases, self._scales, terms, sums)


def _aligned(shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
    """An empty array that starts where a line of the cache does."""
    size = np.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


@kernel
def _convolve(
    source: NDArray[np.uint8],
    result: NDArray[np.uint8],
    weights: NDArray[np.int16],
    biases: NDArray[np.int32],
    scales: NDArray[np.float32],
    terms: NDArray[np.int16],
    sums: NDArray[np.int32],
) -> None:
    height, width = result.shape[:2]
    across = (width + TILE - 1) // TILE
    groups = ((height + TILE - 1) // TILE * across + _GROUP - 1) // _GROUP
    for first in range(0, groups, _STRIP):
        count = min(_STRIP, groups - first)
        for group in range(count):
            for tile in range(_GROUP):
                y, x = _corner((first + group) * _GROUP + tile, across, height, width)
                for block in range(terms.shape[2]):
                    _spread(source, y, x, block, terms, group, tile)
        for block in range(len(weights)):
            for group in range(count):
                for term in range(_TERMS):
                    _multiply(terms, group, weights, block, term, sums)
                for tile in range(_GROUP):
                    y, x = _corner((first + group) * _GROUP + tile, across, height, width)
                    _gather(sums, tile, biases, scales, result, y, x, block)


@subkernel
def _corner(tile: int, across: int, height: int, width: int) -> tuple[int, int]:
    """Where a tile starts. One that would pass the edge is moved back, and repeats some work."""
    return min(tile // across * TILE, height - TILE), min(tile % across * TILE, width - TILE)


def _terms(a: Value, b: Value, c: Value, d: Value, e: Value, f: Value) -> list[Value]:
    """The paper's Bᵀ. Applied both ways to 8 bits, it stays within 16."""
    even, odd, near, far = e - 4 * c, d - 4 * b, e - c, 2 * (d - b)
    return [4 * (a - c) + near, even + odd, even - odd, near + far, near - far, f - d - 2 * far]


def _totals(a: Value, b: Value, c: Value, d: Value, e: Value, f: Value) -> list[Value]:
    """The paper's Aᵀ."""
    near, far, near_odd, far_odd = b + c, d + e, b - c, 2 * (d - e)
    return [a + near + far, near_odd + far_odd, near + 4 * far, near_odd + 4 * (far_odd + f)]


def _both_ways(
    transform: Callable[..., list[Value]], cell: Callable[[int, int], Value]
) -> Iterable[tuple[int, int, Value]]:
    """Transform the rows of 6 × 6 cells, then the columns. Gives each result with its y and x."""
    rows = [transform(*(cell(y, x) for x in range(_SEEN))) for y in range(_SEEN)]
    for x, column in enumerate(zip(*rows, strict=True)):
        yield from ((y, x, one) for y, one in enumerate(transform(*column)))


@traced
def _spread(
    code: ir.IRBuilder,
    source: Array,
    top: Value,
    left: Value,
    block: Value,
    terms: Array,
    group: Value,
    tile: Value,
) -> None:
    """Turn what a tile sees of a block of channels into terms. Channels past the last are 0."""
    words = ir.VectorType(INT, _BLOCK // 4)
    remaining = (source.size(2) - _BLOCK * block).cast("bitcast", INT, 2).repeated(words.count)
    is_there = Value(code, words(list(range(0, _BLOCK, 4)))) - remaining

    def cell(y: int, x: int) -> Value:
        address = source[top + y, left + x, _BLOCK * block]
        loaded = address.call("x86.avx2.maskload.d", words, is_there.value)
        return loaded.cast("bitcast", BYTE, _BLOCK).cast("zext", SHORT, _BLOCK)

    for y, x, term in _both_ways(_terms, cell):
        terms[group, y * _SEEN + x, block, _BLOCK * tile].store(term)


@traced
def _multiply(
    code: ir.IRBuilder,
    terms: Array,
    group: Value,
    weights: Array,
    block: Value,
    term: Value,
    sums: Array,
) -> None:
    """Sum one term of a group's tiles over the source's channels, for a block of results."""
    kind, halves = ir.VectorType(INT, _HALF), (0, _HALF)
    totals = {place: variable(code, kind(0)) for place in product(range(_GROUP), halves)}
    for source in loop(code, terms.size(2)):
        for pair in loop(code, _BLOCK // 2):
            for (tile, half), total in totals.items():
                factors = weights[block, term, source, 2 * (_BLOCK * pair + half)]
                seen = terms[group, term, source, 2 * pair + _BLOCK * tile].load(INT, 1)
                seen = seen.repeated(_HALF).cast("bitcast", SHORT, _BLOCK)
                products = seen.call("x86.avx2.pmadd.wd", kind, factors.load(SHORT, _BLOCK).value)
                total.store(total.load(INT, _HALF) + products)
    for (tile, half), total in totals.items():
        sums[tile, _BLOCK * term + half].store(total.load(INT, _HALF))


@traced
def _gather(
    code: ir.IRBuilder,
    sums: Array,
    tile: Value,
    biases: Array,
    scales: Array,
    result: Array,
    top: Value,
    left: Value,
    block: Value,
) -> None:
    """Turn a tile's sums into a block of its results, rounded as ONNX's QLinearConv rounds."""
    ints, floats = ir.VectorType(INT, _HALF), ir.VectorType(FLOAT, _HALF)
    for half in loop(code, 2):
        channel = _BLOCK * block + _HALF * half
        bias, scale = biases[channel,].load(INT, _HALF), scales[channel,].load(FLOAT, _HALF)

        def cell(y: int, x: int, half: Value = half) -> Value:
            return sums[tile, _HALF * half + _BLOCK * (y * _SEEN + x)].load(INT, _HALF)

        for y, x, total in _both_ways(_totals, cell):
            exact = (pow(_ODD_FACTOR, -1, 2**32) * total).do("ashr", _SPARE_BITS) + bias
            level = exact.cast("sitofp", FLOAT, _HALF).do("fmul", scale)
            level = level.call("x86.avx.min.ps.256", floats, floats(255.0))
            level = level.call("x86.avx.cvt.ps2dq.256", ints).call("smax.v8i32", ints, ints(0))
            # This changes no value, but lets LLVM pack them with saturation, which is faster.
            level = level.call("smin.v8i32", ints, ints(255))
            result[top + y, left + x, channel].store(level.cast("trunc", BYTE, _HALF))
