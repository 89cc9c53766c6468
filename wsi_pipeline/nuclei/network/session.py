"""Running the network with ONNX Runtime."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wsi_pipeline.core.cache import cache_folder
from wsi_pipeline.core.new_file import replacing
from wsi_pipeline.nuclei.network.design import FIRST_WITH_DAB
from wsi_pipeline.nuclei.network.layers import MARGINS, OUTPUTS
from wsi_pipeline.nuclei.network.weights import decode_weights

# ONNX Runtime reports its use over the internet, unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnxruntime import InferenceSession


def open_session(
    weights_file: bytes, has_dab: bool, *, keeps_memory: bool = True
) -> InferenceSession:
    """A session that works in its caller's thread alone. `run_session` runs it.

    One that ``keeps_memory`` is faster on many pieces, and frees it only when it is dropped.
    """
    onnxruntime.disable_telemetry_events()  # In case the caller has imported it already.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern, options.enable_cpu_mem_arena = False, keeps_memory
    graph = _serialised_graph(weights_file, has_dab)
    return InferenceSession(graph, options, providers=["CPUExecutionProvider"])


@lru_cache(maxsize=2)
def shared_session(weights_file: bytes, has_dab: bool) -> InferenceSession:
    """The session for small images, on which opening one would take longer than running it."""
    return open_session(weights_file, has_dab, keeps_memory=False)


def run_session(
    session: InferenceSession, folded: NDArray[np.uint8], margins_px: Sequence[int] = (0, 0, 0, 0)
) -> list[NDArray[np.uint8]]:
    """The `OUTPUTS` for a folded image. All arrays are (rows, columns, channels).

    The outputs leave out the image's margins: top, left, bottom and right, in unfolded pixels.
    """
    margins = dict(zip(MARGINS, np.array(margins_px, np.int64).reshape(2, 2), strict=True))
    return [output[0] for output in session.run(OUTPUTS, {"input": folded[None], **margins})]


@lru_cache(maxsize=4)
def _serialised_graph(weights_file: bytes, has_dab: bool) -> bytes:
    """The network's ONNX graph. It is kept on disk, since importing ``onnx`` takes a second."""
    code = (Path(__file__).with_name(f"{name}.py") for name in ("graph", "layers", "design"))
    key = hashlib.sha256(b"".join([weights_file, bytes([has_dab]), *map(Path.read_bytes, code)]))
    file = cache_folder() / f"{key.hexdigest()[:32]}.onnx"
    with suppress(OSError):
        return file.read_bytes()
    from wsi_pipeline.nuclei.network.graph import build_graph

    design, layers, _ = decode_weights(weights_file)
    first = {design.layers[0].name: layers[FIRST_WITH_DAB]} if has_dab else {}
    graph = build_graph(design, {**layers, **first}).SerializeToString()
    with suppress(OSError), replacing(file) as partial:
        partial.write_bytes(graph)
    return graph
