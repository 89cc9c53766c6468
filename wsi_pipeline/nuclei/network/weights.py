"""A model file: a NumPy archive of a network's design and weights, which runs no code."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from wsi_pipeline.nuclei.network.design import Design, Layer, u_net
from wsi_pipeline.nuclei.network.layers import INPUT_STEP

LARGEST_WEIGHT = 63
"""With 7 bits no sum of two products overflows 16, so processors without VNNI give the same."""
EVIDENCE_TERMS = 5
MAX_FILE_BYTES = 20_000_000

_LARGEST_BIAS, _STEP_RANGE = 2**30, (1e-12, 1e6)


class Convolution(NamedTuple):
    """One layer in integers. A weight stands for itself times its channel's ``weight_steps``."""

    weights: NDArray[np.int8]
    """The weights, of shape (channels, channels of the source, kernel, kernel)."""
    weight_steps: NDArray[np.float32]
    biases: NDArray[np.int32]
    """The biases, in units of the weight's step times the source's."""
    step: NDArray[np.float32]
    """A single number: what one level of the layer's 8-bit result stands for."""


Layers = Mapping[str, Convolution]


class Weights(NamedTuple):
    """The content of a model file."""

    design: Design
    layers: Layers
    evidence: NDArray[np.float32]
    """The log odds that an object is one nucleus, per unit of each of probability.py's terms."""


def source_step(layer: Layer, weights: Layers) -> np.float32:
    """What one level of a layer's 8-bit source stands for."""
    return np.float32(INPUT_STEP if layer.source == "input" else weights[layer.source].step)


@cache
def shipped_file() -> bytes:
    """The file of the weights that come with the package."""
    return (files("wsi_pipeline.nuclei.network") / "weights.npz").read_bytes()


def encode_weights(weights: Weights) -> bytes:
    """The bytes of a model file. Its entry "design" is JSON."""
    arrays = {
        f"{name}.{part}": array
        for name, layer in weights.layers.items()
        for part, array in layer._asdict().items()
    }
    arrays["design"] = np.array(weights.design.model_dump_json(exclude_none=True).encode())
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
            design = _read_design(archive)
            layers = {one.name: _read_layer(archive, one, design) for one in design.stored_layers}
            evidence = _read(archive, "evidence", np.float32, (EVIDENCE_TERMS,), (-1e3, 1e3))
            return Weights(design, layers, evidence)
    except ValidationError as error:
        first = error.errors()[0]
        cause = " ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
        raise ValueError(f"its design cannot be run ({cause})") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError) as error:
        raise ValueError("it is in another format, or cut short") from error
    except KeyError as error:
        raise ValueError("it lacks some of the network's layers") from error


def _read_design(archive: zipfile.ZipFile) -> Design:
    """A file that has no design is a `u_net`, of the widths that its layers have."""
    if "design.npy" in archive.namelist():
        return Design.model_validate_json(_array(archive, "design").tobytes())
    levels = ["fine", "middle", "coarse_1"] + ["deep_0"] * ("deep_0.step.npy" in archive.namelist())
    return u_net([_array(archive, f"{name}.biases").size for name in levels])


def _read_layer(archive: zipfile.ZipFile, layer: Layer, design: Design) -> Convolution:
    name = layer.name
    shape = layer.channels, design.channels[layer.source], layer.kernel, layer.kernel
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
    array = _array(archive, name)
    if (array.dtype, array.shape) != (dtype, shape):
        raise ValueError(f"its {name} has another shape or type")
    if not ((array >= limits[0]) & (array <= limits[1])).all():
        raise ValueError(f"its {name} has numbers that are out of range")
    return array


def _array(archive: zipfile.ZipFile, name: str) -> NDArray:
    with archive.open(f"{name}.npy") as file:
        return np.lib.format.read_array(file, allow_pickle=False)
