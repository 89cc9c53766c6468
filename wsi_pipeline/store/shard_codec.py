"""Encoding a whole Zarr shard (the ``sharding_indexed`` codec, version 1.0).

zarr-python writes the same in twice the time, and passes every thread's chunks through one event
loop. It still makes the metadata, and does all reading.
"""

from collections.abc import Sequence
from typing import IO, Any

import google_crc32c
import imagecodecs
import numpy as np
from numpy.typing import NDArray

ZSTD_LEVEL = 1


def encode_shard(
    pixels: NDArray[Any], file: IO[bytes], *, shard: Sequence[int], chunk: Sequence[int]
) -> None:
    """Write ``pixels``, which an array's edge may cut short. Chunks of zeros are left out."""
    counts = [whole // part for whole, part in zip(shard, chunk, strict=True)]
    index = np.full((*counts, 2), 2**64 - 1, "<u8")
    block, offset = np.empty(chunk, pixels.dtype.newbyteorder("<")), 0
    for place in np.ndindex(*counts):
        part = pixels[*(slice(i * n, (i + 1) * n) for i, n in zip(place, chunk, strict=True))]
        if part.shape != block.shape:
            block.fill(0)
        block[*map(slice, part.shape)] = part
        if block.max():
            size = file.write(imagecodecs.zstd_encode(block.tobytes(), level=ZSTD_LEVEL))
            index[place] = offset, size
            offset += size
    file.write(index.tobytes() + google_crc32c.value(index.tobytes()).to_bytes(4, "little"))
