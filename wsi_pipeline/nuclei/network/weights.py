"""The network's weights, and their file: a NumPy archive of plain numbers, which runs no code."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.nuclei.network.layers import CHANNELS, LAYERS, Layer

LARGEST_WEIGHT = 63
"""With 7 bits no sum of two products overflows 16, so processors without VNNI give the same."""
LARGEST_BIAS = 2**30
MAX_FILE_BYTES = 20_000_000


class Convolution(NamedTuple):
    """One layer in integers. A weight stands for itself times its channel's ``weight_steps``."""

    weights: NDArray[np.int8]
    """Shape (channels, channels of the source, kernel, kernel)."""
    weight_steps: NDArray[np.float32]
    biases: NDArray[np.int32]
    """In units of the weight's step times the source's."""
    step: NDArray[np.float32]
    """A single number: what one level of the layer's 8-bit result stands for."""


Weights = Mapping[str, Convolution]
"""By the name of the layer."""


def shipped_file() -> bytes:
    """The file of the weights that come with the package."""
    return (files("wsi_pipeline.nuclei.network") / "weights.npz").read_bytes()


def encode_weights(weights: Weights) -> bytes:
    arrays = {
        f"{name}.{part}": array
        for name, layer in weights.items()
        for part, array in layer._asdict().items()
    }
    file = io.BytesIO()
    np.savez_compressed(file, allow_pickle=False, **arrays)
    return file.getvalue()


def decode_weights(file: bytes) -> Weights:
    """Read what `encode_weights` wrote, or raise ValueError with the cause."""
    try:
        with zipfile.ZipFile(io.BytesIO(file)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_FILE_BYTES:
                raise ValueError("it is far too large")
            return {layer.name: _read_layer(archive, layer) for layer in LAYERS}
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError) as error:
        raise ValueError("it is in another format, or cut short") from error
    except KeyError as error:
        raise ValueError("it lacks some of the network's layers") from error


def _read_layer(archive: zipfile.ZipFile, layer: Layer) -> Convolution:
    def read(part: str, dtype: type, shape: tuple[int, ...], low: float, high: float) -> NDArray:
        with archive.open(f"{layer.name}.{part}.npy") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
        if (array.dtype, array.shape) != (dtype, shape):
            raise ValueError(f"its layer {layer.name} has another shape or type")
        if not ((array >= low) & (array <= high)).all():
            raise ValueError(f"its layer {layer.name} has numbers that are out of range")
        return array

    shape = (layer.channels, CHANNELS[layer.source], layer.kernel, layer.kernel)
    return Convolution(
        read("weights", np.int8, shape, -LARGEST_WEIGHT, LARGEST_WEIGHT),
        read("weight_steps", np.float32, shape[:1], 1e-12, 1e6),
        read("biases", np.int32, shape[:1], -LARGEST_BIAS, LARGEST_BIAS),
        read("step", np.float32, (), 1e-12, 1e6),
    )
