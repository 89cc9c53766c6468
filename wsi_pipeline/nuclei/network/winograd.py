"""Exact 3 × 3 convolutions in fewer multiplications, for processors with AVX2 but without VNNI.

This is Winograd's F(4 × 4, 3 × 3) (Lavin and Gray, 2016), in integers. The 6 × 6 cells that a tile
of 4 × 4 results sees become 36 terms, and so do the weights. That takes 36 products for each pair
of channels, in place of 144, and gives ONNX Runtime's results to the bit.

Numba does not find the instruction that this depends on. So the three innermost steps are run once,
while the kernel is compiled, on `_Value` and `_Array`, which note what is done with them.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from wsi_pipeline.core.compiled import instruction_sets, kernel, subkernel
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

_BYTE, _SHORT, _INT, _FLOAT = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.FloatType()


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


@dataclass
class _Value:
    """A number or a vector, in the code that is being compiled. Integers wrap around."""

    code: ir.IRBuilder
    value: Any

    def __add__(self, other: "_Value | int") -> "_Value":
        return self.do("add", other)

    def __sub__(self, other: "_Value") -> "_Value":
        return self.do("sub", other)

    def __rmul__(self, other: int) -> "_Value":
        return self.do("mul", other)

    def do(self, instruction: str, other: "_Value | int") -> "_Value":
        second = other.value if isinstance(other, _Value) else self.value.type(other)
        return _Value(self.code, getattr(self.code, instruction)(self.value, second))

    def cast(self, instruction: str, element: ir.Type, lanes: int) -> "_Value":
        kind = ir.VectorType(element, lanes)
        return _Value(self.code, getattr(self.code, instruction)(self.value, kind))

    def call(self, name: str, kind: ir.Type, *others: Any) -> "_Value":
        """One of LLVM's functions of this value and ``others``, whose result is of ``kind``."""
        given = [self.value, *others]
        signature = ir.FunctionType(kind, [one.type for one in given])
        function = cgutils.get_or_insert_function(self.code.module, signature, f"llvm.{name}")
        return _Value(self.code, self.code.call(function, given))

    def repeated(self, lanes: int) -> "_Value":
        """A vector that holds this vector's first lane throughout."""
        first = ir.VectorType(_INT, lanes)(0)
        return _Value(self.code, self.code.shuffle_vector(self.value, self.value, first))

    def load(self, element: ir.Type, lanes: int) -> "_Value":
        """The vector at this address."""
        pointer = self.code.bitcast(self.value, ir.VectorType(element, lanes).as_pointer())
        return _Value(self.code, self.code.load(pointer, align=1))

    def store(self, vector: "_Value") -> None:
        """Put a vector at this address."""
        pointer = self.code.bitcast(self.value, vector.value.type.as_pointer())
        self.code.store(vector.value, pointer, align=1)


@dataclass
class _Array:
    """A contiguous array, in the code that is being compiled. Indexing gives an address."""

    code: ir.IRBuilder
    fields: Any

    def size(self, axis: int) -> _Value:
        return _Value(self.code, self.code.extract_value(self.fields.shape, axis))

    def __getitem__(self, place: Sequence[_Value | int]) -> _Value:
        indices = [one.value if isinstance(one, _Value) else cgutils.intp_t(one) for one in place]
        offset = _Value(self.code, indices[0])
        for axis, index in enumerate(indices[1:], 1):
            offset = offset.do("mul", self.size(axis)) + _Value(self.code, index)
        return _Value(self.code, self.code.gep(self.fields.data, [offset.value]))


def _count(code: ir.IRBuilder, stop: _Value | int) -> Iterator[_Value]:
    """A loop in the compiled code. Its body is run once here."""
    with cgutils.for_range(code, getattr(stop, "value", None) or cgutils.intp_t(stop)) as loop:
        yield _Value(code, loop.index)


def _step(function: Callable[..., None]) -> Any:
    """Make a function of `_Array` and `_Value` into one that a kernel calls with the real ones."""

    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> None:
        given = (
            _Array(code, context.make_array(kind)(context, code, value))
            if isinstance(kind, types.Array)
            else _Value(code, value)
            for kind, value in zip(
                signature.args[0], cgutils.unpack_tuple(code, *values), strict=True
            )
        )
        function(code, *given)

    def typed(_: Any, *kinds: Any) -> tuple[Any, Any]:
        return types.void(types.StarArgTuple(kinds)), generate

    return intrinsic(typed)


def _terms(a: _Value, b: _Value, c: _Value, d: _Value, e: _Value, f: _Value) -> list[_Value]:
    """The paper's Bᵀ. Applied both ways to 8 bits, it stays within 16."""
    even, odd, near, far = e - 4 * c, d - 4 * b, e - c, 2 * (d - b)
    return [4 * (a - c) + near, even + odd, even - odd, near + far, near - far, f - d - 2 * far]


def _totals(a: _Value, b: _Value, c: _Value, d: _Value, e: _Value, f: _Value) -> list[_Value]:
    """The paper's Aᵀ."""
    near, far, near_odd, far_odd = b + c, d + e, b - c, 2 * (d - e)
    return [a + near + far, near_odd + far_odd, near + 4 * far, near_odd + 4 * (far_odd + f)]


def _both_ways(
    transform: Callable[..., list[_Value]], cell: Callable[[int, int], _Value]
) -> Iterable[tuple[int, int, _Value]]:
    """Transform the rows of 6 × 6 cells, then the columns. Gives each result with its y and x."""
    rows = [transform(*(cell(y, x) for x in range(_SEEN))) for y in range(_SEEN)]
    for x, column in enumerate(zip(*rows, strict=True)):
        yield from ((y, x, one) for y, one in enumerate(transform(*column)))


@_step
def _spread(
    code: ir.IRBuilder,
    source: _Array,
    top: _Value,
    left: _Value,
    block: _Value,
    terms: _Array,
    group: _Value,
    tile: _Value,
) -> None:
    """Turn what a tile sees of a block of channels into terms. Channels past the last are 0."""
    words = ir.VectorType(_INT, _BLOCK // 4)
    remaining = (source.size(2) - _BLOCK * block).cast("bitcast", _INT, 2).repeated(words.count)
    is_there = _Value(code, words(list(range(0, _BLOCK, 4)))) - remaining

    def cell(y: int, x: int) -> _Value:
        address = source[top + y, left + x, _BLOCK * block]
        loaded = address.call("x86.avx2.maskload.d", words, is_there.value)
        return loaded.cast("bitcast", _BYTE, _BLOCK).cast("zext", _SHORT, _BLOCK)

    for y, x, term in _both_ways(_terms, cell):
        terms[group, y * _SEEN + x, block, _BLOCK * tile].store(term)


@_step
def _multiply(
    code: ir.IRBuilder,
    terms: _Array,
    group: _Value,
    weights: _Array,
    block: _Value,
    term: _Value,
    sums: _Array,
) -> None:
    """Sum one term of a group's tiles over the source's channels, for a block of results."""
    kind, halves = ir.VectorType(_INT, _HALF), (0, _HALF)
    totals = {
        place: _Value(code, cgutils.alloca_once_value(code, kind(0)))
        for place in product(range(_GROUP), halves)
    }
    for source in _count(code, terms.size(2)):
        for pair in _count(code, _BLOCK // 2):
            for (tile, half), total in totals.items():
                factors = weights[block, term, source, 2 * (_BLOCK * pair + half)]
                seen = terms[group, term, source, 2 * pair + _BLOCK * tile].load(_INT, 1)
                seen = seen.repeated(_HALF).cast("bitcast", _SHORT, _BLOCK)
                products = seen.call("x86.avx2.pmadd.wd", kind, factors.load(_SHORT, _BLOCK).value)
                total.store(total.load(_INT, _HALF) + products)
    for (tile, half), total in totals.items():
        sums[tile, _BLOCK * term + half].store(total.load(_INT, _HALF))


@_step
def _gather(
    code: ir.IRBuilder,
    sums: _Array,
    tile: _Value,
    biases: _Array,
    scales: _Array,
    result: _Array,
    top: _Value,
    left: _Value,
    block: _Value,
) -> None:
    """Turn a tile's sums into a block of its results, rounded as ONNX's QLinearConv rounds."""
    ints, floats = ir.VectorType(_INT, _HALF), ir.VectorType(_FLOAT, _HALF)
    for half in _count(code, 2):
        channel = _BLOCK * block + _HALF * half
        bias, scale = biases[channel,].load(_INT, _HALF), scales[channel,].load(_FLOAT, _HALF)

        def cell(y: int, x: int, half: _Value = half) -> _Value:
            return sums[tile, _HALF * half + _BLOCK * (y * _SEEN + x)].load(_INT, _HALF)

        for y, x, total in _both_ways(_totals, cell):
            exact = (pow(_ODD_FACTOR, -1, 2**32) * total).do("ashr", _SPARE_BITS) + bias
            level = exact.cast("sitofp", _FLOAT, _HALF).do("fmul", scale)
            level = level.call("x86.avx.min.ps.256", floats, floats(255.0))
            level = level.call("x86.avx.cvt.ps2dq.256", ints).call("smax.v8i32", ints, ints(0))
            # This changes no value, but lets LLVM pack them with saturation, which is faster.
            level = level.call("smin.v8i32", ints, ints(255))
            result[top + y, left + x, channel].store(level.cast("trunc", _BYTE, _HALF))
