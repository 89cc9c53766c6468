"""The network as an ONNX graph of 8-bit integer operations, run by ONNX Runtime."""

import os
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from wsi_pipeline.nuclei.network.layers import (
    CHANNELS,
    FIRST_WITH_DAB,
    INPUT_STEP,
    INPUT_ZERO,
    LAYERS,
    OUTPUT_ZERO,
)
from wsi_pipeline.nuclei.network.weights import Layers, decode_weights

# ONNX Runtime reports its use over the internet, unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnxruntime import InferenceSession

OUTPUTS = ("maps", "types", "features")

_EXTENSIONS = "com.microsoft"
"""ONNX Runtime's own operators, which work with channels last."""


def open_session(weights_file: bytes, has_dab: bool) -> InferenceSession:
    """A session that works in its caller's thread alone, and keeps its memory until it is dropped.

    It takes "input" and gives `OUTPUTS`, all of the shape (1, rows, columns, channels).
    """
    onnxruntime.disable_telemetry_events()  # In case the caller has imported it already.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False
    graph = _serialised_graph(weights_file, has_dab)
    return InferenceSession(graph, options, providers=["CPUExecutionProvider"])


@lru_cache(maxsize=4)
def _serialised_graph(weights_file: bytes, has_dab: bool) -> bytes:
    weights = dict(decode_weights(weights_file).layers)
    if has_dab:
        weights[LAYERS[0].name] = weights[FIRST_WITH_DAB.name]
    return build_graph(weights).SerializeToString()


def build_graph(weights: Layers) -> ModelProto:
    """A ReLU needs no node: where level 0 stands for 0, the range of 8 bits does its work."""
    nodes: list[NodeProto] = []
    constants: list[TensorProto] = []

    def constant(value: ArrayLike, dtype: type) -> str:
        constants.append(numpy_helper.from_array(np.asarray(value, dtype), str(len(constants))))
        return constants[-1].name

    def node(kind: str, inputs: list[str], output: str = "", **attributes: Any) -> str:
        nodes.append(
            helper.make_node(kind, inputs, [output or f"{kind}{len(nodes)}"], **attributes)
        )
        return nodes[-1].output[0]

    def in_rows(source: str, together: int) -> str:
        """An image as (groups of rows, rows in a group, all of one row)."""
        flat = node("Reshape", [source, constant([0, 0, -1], np.int64)])
        return node("Reshape", [flat, constant([-1, together, 0], np.int64)])

    levels = {"input": [constant(INPUT_STEP, np.float32), constant(INPUT_ZERO, np.uint8)]}
    for layer in LAYERS:
        name, own = layer.name, weights[layer.name]
        zero = OUTPUT_ZERO * layer.is_output
        levels[name] = [constant(own.step, np.float32), constant(zero, np.uint8)]
        copies = 2 if layer.joins else 1  # Each pixel twice over: that enlarges the rows.
        kernel, steps, biases = (np.concatenate([part] * copies) for part in own[:3])
        factors = [constant(kernel, np.int8), constant(steps, np.float32), constant(0, np.int8)]
        result = node(
            "QLinearConv",
            [
                layer.source,
                *levels[layer.source],
                *factors,
                *levels[name],
                constant(biases, np.int32),
            ],
            "" if layer.joins else name,
            domain=_EXTENSIONS,
            channels_last=1,
            strides=[layer.stride] * 2,
            dilations=[layer.dilation] * 2,
            pads=[layer.padding] * 4,
        )
        if layer.joins:
            # Both terms and their sum have one step, so the sum is of whole numbers, and exact.
            terms = [in_rows(result, 1), *levels[name], in_rows(layer.joins, 2), *levels[name]]
            total = node("QLinearAdd", [*terms, *levels[name]], domain=_EXTENSIONS)
            node("Reshape", [total, node("Shape", [layer.joins])], name)

    first, *last = (
        helper.make_tensor_value_info(name, TensorProto.UINT8, [1, None, None, CHANNELS[name]])
        for name in ("input", *OUTPUTS)
    )
    graph = helper.make_graph(nodes, "nuclei", [first], last, constants)
    versions = [helper.make_opsetid("", 19), helper.make_opsetid(_EXTENSIONS, 1)]
    return helper.make_model(graph, opset_imports=versions, ir_version=9)
