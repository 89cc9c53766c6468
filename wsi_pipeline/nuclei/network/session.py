"""Running the network's convolutions with ONNX Runtime, or by a faster way to the same bits."""

import hashlib
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.cache import cache_folder
from wsi_pipeline.core.new_file import replacing
from wsi_pipeline.nuclei.network import winograd
from wsi_pipeline.nuclei.network.design import FIRST_WITH_DAB, Design, Layer
from wsi_pipeline.nuclei.network.weights import Layers, decode_weights

# ONNX Runtime reports its use over the internet, unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


class Convolutions:
    """The layers of a network, ready to run. Threads may share them, and each works on its own."""

    def __init__(self, weights_file: bytes, has_dab: bool) -> None:
        onnxruntime.disable_telemetry_events()  # In case the caller has imported it already.
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = options.enable_cpu_mem_arena = False
        design, weights, _ = decode_weights(weights_file)
        if has_dab:
            weights = {**weights, design.layers[0].name: weights[FIRST_WITH_DAB]}
        names = "graph.py", "layers.py", "weights.py"
        code = (Path(__file__).with_name(name).read_bytes() for name in names)
        key = hashlib.sha256(b"".join([weights_file, bytes([has_dab]), *code])).hexdigest()[:32]
        self.design: Design = design
        self._sessions = {
            layer.name: onnxruntime.InferenceSession(
                _serialised_graph(key, layer, weights), options, providers=["CPUExecutionProvider"]
            )
            for layer in design.layers
        }
        self._faster = {
            layer.name: winograd.Winograd(layer, weights)
            for layer in design.layers
            if winograd.is_faster_here() and winograd.suits(layer, weights)
        }

    def run(self, layer: Layer, source: NDArray[np.uint8], result: NDArray[np.uint8]) -> None:
        """Fill ``result`` from a padded ``source``. Both are (rows, columns, channels)."""
        source, is_direct = np.ascontiguousarray(source), result.flags.c_contiguous
        target = result if is_direct else np.empty_like(result, order="C")
        if layer.name in self._faster and min(result.shape[:2]) >= winograd.TILE:
            self._faster[layer.name].run(source, target)
        else:
            _run_session(self._sessions[layer.name], source, target)
        if not is_direct:
            result[:] = target


open_convolutions = lru_cache(maxsize=2)(Convolutions)


def _run_session(
    session: onnxruntime.InferenceSession, source: NDArray[np.uint8], result: NDArray[np.uint8]
) -> None:
    binding = session.io_binding()
    binding.bind_cpu_input("source", source[None])
    binding.bind_output("result", "cpu", 0, np.uint8, (1, *result.shape), result.ctypes.data)
    session.run_with_iobinding(binding)


def _serialised_graph(key: str, layer: Layer, weights: Layers) -> bytes:
    """A layer's ONNX graph. It is kept on disk, since importing ``onnx`` takes a second."""
    file = cache_folder() / f"{key}-{layer.name}.onnx"
    with suppress(OSError):
        return file.read_bytes()
    from wsi_pipeline.nuclei.network.graph import build_graph

    graph = build_graph(layer, weights).SerializeToString()
    with suppress(OSError), replacing(file) as partial:
        partial.write_bytes(graph)
    return graph
