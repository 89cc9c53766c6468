"""The network's weights, and their file: a NumPy archive of plain numbers, which runs no code."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from functools import lru_cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.nuclei.network.layers import CHANNELS, FIRST_WITH_DAB, LAYERS, Layer

LARGEST_WEIGHT = 63
"""With 7 bits no sum of two products overflows 16, so processors without VNNI give the same."""
EVIDENCE_TERMS = 5
MAX_FILE_BYTES = 20_000_000

_LARGEST_BIAS, _STEP_RANGE = 2**30, (1e-12, 1e6)


class Convolution(NamedTuple):
    """One layer in integers. A weight stands for itself times its channel's ``weight_steps``."""

    weights: NDArray[np.int8]
    """Shape (channels, channels of the source, kernel, kernel)."""
    weight_steps: NDArray[np.float32]
    biases: NDArray[np.int32]
    """In units of the weight's step times the source's."""
    step: NDArray[np.float32]
    """A single number: what one level of the layer's 8-bit result stands for."""


Layers = Mapping[str, Convolution]


class Weights(NamedTuple):
    layers: Layers
    evidence: NDArray[np.float32]
    """The log odds that an object is one nucleus, per unit of each of probability.py's terms."""


def shipped_file() -> bytes:
    """The file of the weights that come with the package."""
    return (files("wsi_pipeline.nuclei.network") / "weights.npz").read_bytes()


def encode_weights(weights: Weights) -> bytes:
    arrays = {
        f"{name}.{part}": array
        for name, layer in weights.layers.items()
        for part, array in layer._asdict().items()
    }
    file = io.BytesIO()
    np.savez_compressed(file, allow_pickle=False, evidence=weights.evidence, **arrays)
    return file.getvalue()


@lru_cache(maxsize=2)
def decode_weights(file: bytes) -> Weights:
    """Read what `encode_weights` wrote, or raise ValueError with the cause."""
    try:
        with zipfile.ZipFile(io.BytesIO(file)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_FILE_BYTES:
                raise ValueError("it is far too large")
            layers = {one.name: _read_layer(archive, one) for one in (*LAYERS, FIRST_WITH_DAB)}
            return Weights(
                layers, _read(archive, "evidence", np.float32, (EVIDENCE_TERMS,), (-1e3, 1e3))
            )
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError) as error:
        raise ValueError("it is in another format, or cut short") from error
    except KeyError as error:
        raise ValueError("it lacks some of the network's layers") from error


def _read_layer(archive: zipfile.ZipFile, layer: Layer) -> Convolution:
    name, shape = layer.name, (layer.channels, CHANNELS[layer.source], layer.kernel, layer.kernel)
    return Convolution(
        _read(archive, f"{name}.weights", np.int8, shape, (-LARGEST_WEIGHT, LARGEST_WEIGHT)),
        _read(archive, f"{name}.weight_steps", np.float32, shape[:1], _STEP_RANGE),
        _read(archive, f"{name}.biases", np.int32, shape[:1], (-_LARGEST_BIAS, _LARGEST_BIAS)),
        _read(archive, f"{name}.step", np.float32, (), _STEP_RANGE),
    )


def _read(
    archive: zipfile.ZipFile,
    name: str,
    dtype: type,
    shape: tuple[int, ...],
    limits: tuple[float, float],
) -> NDArray:
    with archive.open(f"{name}.npy") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    if (array.dtype, array.shape) != (dtype, shape):
        raise ValueError(f"its {name} has another shape or type")
    if not ((array >= limits[0]) & (array <= limits[1])).all():
        raise ValueError(f"its {name} has numbers that are out of range")
    return array
