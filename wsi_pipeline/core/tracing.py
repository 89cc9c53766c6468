"""Steps of a kernel that name their own vectors, for instructions that Numba does not find.

A `traced` function is run once, while its kernel is compiled. What it does with its `Value` and
`Array` arguments becomes machine code.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BYTE, SHORT, INT, FLOAT = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.FloatType()


@dataclass
class Value:
    """A number or a vector, in the code that is being compiled. Integers wrap around."""

    code: ir.IRBuilder
    value: Any

    def __add__(self, other: "Value | int") -> "Value":
        return self.do("add", other)

    def __sub__(self, other: "Value") -> "Value":
        return self.do("sub", other)

    def __rmul__(self, other: int) -> "Value":
        return self.do("mul", other)

    def do(self, instruction: str, other: "Value | int") -> "Value":
        """The result of one of LLVM's instructions on this value and another."""
        second = other.value if isinstance(other, Value) else self.value.type(other)
        return Value(self.code, getattr(self.code, instruction)(self.value, second))

    def cast(self, instruction: str, element: ir.Type, lanes: int) -> "Value":
        """This value as another kind of vector, by one of LLVM's conversions."""
        kind = ir.VectorType(element, lanes)
        return Value(self.code, getattr(self.code, instruction)(self.value, kind))

    def call(self, name: str, kind: ir.Type, *others: Any) -> "Value":
        """One of LLVM's functions of this value and ``others``, whose result is of ``kind``."""
        given = [self.value, *others]
        signature = ir.FunctionType(kind, [one.type for one in given])
        function = cgutils.get_or_insert_function(self.code.module, signature, f"llvm.{name}")
        return Value(self.code, self.code.call(function, given))

    def repeated(self, lanes: int) -> "Value":
        """A vector that holds this vector's first lane throughout."""
        first = ir.VectorType(INT, lanes)(0)
        return Value(self.code, self.code.shuffle_vector(self.value, self.value, first))

    def load(self, element: ir.Type, lanes: int) -> "Value":
        """The vector at this address."""
        pointer = self.code.bitcast(self.value, ir.VectorType(element, lanes).as_pointer())
        return Value(self.code, self.code.load(pointer, align=1))

    def store(self, vector: "Value") -> None:
        """Put a vector at this address."""
        pointer = self.code.bitcast(self.value, vector.value.type.as_pointer())
        self.code.store(vector.value, pointer, align=1)


@dataclass
class Array:
    """A contiguous array, in the code that is being compiled. Indexing gives an address."""

    code: ir.IRBuilder
    fields: Any

    def size(self, axis: int) -> Value:
        return Value(self.code, self.code.extract_value(self.fields.shape, axis))

    def __getitem__(self, place: Sequence[Value | int]) -> Value:
        indices = list(map(_index, place))
        offset = Value(self.code, indices[0])
        for axis, index in enumerate(indices[1:], 1):
            offset = offset.do("mul", self.size(axis)) + Value(self.code, index)
        return Value(self.code, self.code.gep(self.fields.data, [offset.value]))


def _index(number: Value | int) -> Any:
    return number.value if isinstance(number, Value) else cgutils.intp_t(number)


def variable(code: ir.IRBuilder, first: Any) -> Value:
    """The address of a value that loops may change, and that LLVM keeps in a register."""
    return Value(code, cgutils.alloca_once_value(code, first))


def loop(code: ir.IRBuilder, stop: Value | int) -> Iterator[Value]:
    """A loop in the compiled code. Its body is run once here."""
    with cgutils.for_range(code, _index(stop)) as steps:
        yield Value(code, steps.index)


def traced(function: Callable[..., None]) -> Any:
    """Make a function of `Array` and `Value` into one that a kernel calls with the real ones."""

    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> None:
        given = (
            Array(code, context.make_array(kind)(context, code, value))
            if isinstance(kind, types.Array)
            else Value(code, value)
            for kind, value in zip(
                signature.args[0], cgutils.unpack_tuple(code, *values), strict=True
            )
        )
        function(code, *given)

    def typed(_: Any, *kinds: Any) -> tuple[Any, Any]:
        return types.void(types.StarArgTuple(kinds)), generate

    return intrinsic(typed)
