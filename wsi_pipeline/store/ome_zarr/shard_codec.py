"""The bytes of a Zarr shard (the ``sharding_indexed`` codec, version 1.0).

zarr-python does the same in twice the time, and passes every thread's chunks through one event
loop. It still makes the metadata, and serves all other reading.
"""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, cast

import google_crc32c
import imagecodecs
import numpy as np
from numpy.typing import NDArray

ZSTD_LEVEL = 1

_ABSENT = 2**64 - 1


def encode_shard(
    pixels: NDArray[Any], file: IO[bytes], *, shard: Sequence[int], chunk: Sequence[int]
) -> None:
    """Write ``pixels``, which an array's edge may cut short. Chunks of zeros are left out."""
    counts = [whole // part for whole, part in zip(shard, chunk, strict=True)]
    index = np.full((*counts, 2), _ABSENT, "<u8")
    block, offset = np.empty(chunk, pixels.dtype.newbyteorder("<")), 0
    for place in np.ndindex(*counts):
        part = pixels[*(slice(i * n, (i + 1) * n) for i, n in zip(place, chunk, strict=True))]
        if part.shape != block.shape:
            block.fill(0)
        block[*map(slice, part.shape)] = part
        if block.max():
            size = file.write(
                imagecodecs.zstd_encode(cast(bytes, block.data.cast("B")), level=ZSTD_LEVEL)
            )
            index[place] = offset, size
            offset += size
    file.write(index.tobytes() + google_crc32c.value(index.tobytes()).to_bytes(4, "little"))


def decode_chunks(
    file: IO[bytes], places: Iterable[Sequence[int]], *, shard: Sequence[int], chunk: Sequence[int]
) -> Iterator[NDArray[np.uint8] | None]:
    """Some chunks of a shard of 8-bit pixels, in turn. Those of zeros are None."""
    counts = [whole // part for whole, part in zip(shard, chunk, strict=True)]
    file.seek(-16 * math.prod(counts) - 4, os.SEEK_END)
    stored = file.read()
    if google_crc32c.value(stored[:-4]) != int.from_bytes(stored[-4:], "little"):
        raise ValueError("a shard of the image store is damaged")
    index, block = np.frombuffer(stored[:-4], "<u8").reshape(*counts, 2), np.empty(chunk, np.uint8)
    for place in places:
        offset, size = index[*place].tolist()
        if offset != _ABSENT:
            file.seek(offset)
            imagecodecs.zstd_decode(file.read(size), out=block.data.cast("B"))
        yield None if offset == _ABSENT else block
