"""The base of settings and fitted models."""

import base64
import zlib
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator


class Record(BaseModel):
    """An immutable, validated value that round-trips through JSON."""

    # Defaults are validated so that 1 and 1.0 hash alike; building is deferred for start-up time.
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True, defer_build=True
    )


def _encode_bytes(array: NDArray[np.uint8]) -> tuple[int, int, str]:
    rows, columns = array.shape
    return rows, columns, base64.b64encode(zlib.compress(array.tobytes())).decode()


def _decode_bytes(stored: NDArray[np.uint8] | tuple[int, int, str]) -> NDArray[np.uint8]:
    if isinstance(stored, np.ndarray):
        return stored
    rows, columns, text = stored
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8).reshape(rows, columns)


ByteMap = Annotated[
    NDArray[np.uint8], PlainValidator(_decode_bytes), PlainSerializer(_encode_bytes)
]
"""A small two-dimensional array as a field of a record."""
