"""One layer of the network as an ONNX graph of 8-bit integers."""

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from wsi_pipeline.nuclei.network.design import Layer
from wsi_pipeline.nuclei.network.layers import INPUT_ZERO, OUTPUT_ZERO
from wsi_pipeline.nuclei.network.weights import Layers, source_step

_EXTENSIONS = "com.microsoft"
"""ONNX Runtime's own operators, which work with channels last."""


def build_graph(layer: Layer, weights: Layers) -> ModelProto:
    """The graph of a layer's convolution, without padding, from "source" to "result".

    A ReLU needs no node: where level 0 stands for 0, the range of 8 bits does its work.
    """
    own = weights[layer.name]
    values = (
        source_step(layer, weights),
        np.uint8(INPUT_ZERO * (layer.source == "input")),
        own.weights,
        own.weight_steps,
        np.int8(0),
        np.float32(own.step),
        np.uint8(OUTPUT_ZERO * layer.is_output),
        own.biases,
    )
    constants = [numpy_helper.from_array(np.asarray(one), str(at)) for at, one in enumerate(values)]
    node = helper.make_node(
        "QLinearConv",
        ["source", *(one.name for one in constants)],
        ["result"],
        domain=_EXTENSIONS,
        channels_last=1,
        strides=[layer.stride] * 2,
        dilations=[layer.dilation] * 2,
    )
    source, result = (
        helper.make_tensor_value_info(name, TensorProto.UINT8, [1, None, None, None])
        for name in ("source", "result")
    )
    graph = helper.make_graph([node], layer.name, [source], [result], constants)
    versions = [helper.make_opsetid("", 19), helper.make_opsetid(_EXTENSIONS, 1)]
    return helper.make_model(graph, opset_imports=versions, ir_version=9)
