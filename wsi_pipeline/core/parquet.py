"""Joining Parquet files without decoding them, so that many workers can encode one table.

PyArrow writes a file on one core. It can join footers, but cannot move the places that they name.
"""

import io
from collections.abc import Iterable, Mapping
from typing import IO, Any

import pyarrow.parquet as pq

_MAGIC = b"PAR1"
_PLACES: Mapping[int, Any] = {4: {5: None, 1: {3: {9: None, 11: None}}}}
"""The fields of a footer that hold places in the file, by their numbers in parquet.thrift: where
each row group begins, and each column's data and dictionary."""
_BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _STRUCT = 3, 4, 5, 6, 7, 8, 9, 12
"""The types of Thrift's compact protocol that a footer has. Types 1 and 2 are true and false."""


def join_files(parts: Iterable[bytes], sink: IO[bytes]) -> None:
    """Write the row groups of one or more files with one schema, and no page index, as one file."""
    whole, end = None, sink.write(_MAGIC)
    for part in parts:
        start = len(part) - 8 - int.from_bytes(part[-8:-4], "little")
        footer = _Footer(part[start:-8], shift=end - len(_MAGIC))
        footer.copy(_STRUCT, _PLACES)
        size = len(footer.moved).to_bytes(4, "little")
        own = pq.read_metadata(io.BytesIO(_MAGIC + footer.moved + size + _MAGIC))
        if whole is None:
            whole = own
        else:
            whole.append_row_groups(own)
        end += sink.write(memoryview(part)[len(_MAGIC) : start])
    assert whole is not None
    whole.write_metadata_file(ending := io.BytesIO())
    sink.write(ending.getvalue()[len(_MAGIC) :])


class _Footer:
    """Copies a footer to ``moved``, with its places shifted."""

    def __init__(self, data: bytes, shift: int) -> None:
        self._source, self._shift, self.moved = io.BytesIO(data), shift, bytearray()

    def copy(self, kind: int, places: Mapping[int, Any] | None) -> None:
        """Copy one value. It is itself a place if ``places`` is None."""
        if kind in (_I16, _I32, _I64):
            self._number(plus=2 * self._shift * (places is None))  # The lowest bit is the sign.
        elif kind == _BINARY:
            self._bytes(self._number())
        elif kind == _LIST:
            count, kind = divmod(self._bytes(1)[0], 16)
            for _ in range(self._number() if count == 15 else count):
                self.copy(max(kind, _BYTE), places)
        elif kind == _STRUCT:
            field = 0
            while header := self._bytes(1)[0]:
                field = field + header // 16 if header // 16 else self._number() // 2
                self.copy(header % 16, (places or {}).get(field, {}))
        elif kind in (_BYTE, _DOUBLE):
            self._bytes(1 if kind == _BYTE else 8)

    def _bytes(self, count: int) -> bytes:
        self.moved += (data := self._source.read(count))
        return data

    def _number(self, plus: int = 0) -> int:
        """Copy an unsigned number, which is written seven bits at a time."""
        value = bits = 0
        while (byte := self._source.read(1)[0]) > 127:
            value, bits = value | (byte - 128) << bits, bits + 7
        rest = (value := value | byte << bits) + plus
        while rest > 127:
            self.moved.append(rest % 128 + 128)
            rest //= 128
        self.moved.append(rest)
        return value
