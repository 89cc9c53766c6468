"""The network as an ONNX graph of 8-bit integer operations."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from wsi_pipeline.nuclei.network.design import Design, cells_px, margins_px
from wsi_pipeline.nuclei.network.layers import INPUT_STEP, INPUT_ZERO, MARGINS, OUTPUT_ZERO, OUTPUTS
from wsi_pipeline.nuclei.network.weights import Layers

_EXTENSIONS = "com.microsoft"
"""ONNX Runtime's own operators, which work with channels last."""


def build_graph(design: Design, weights: Layers) -> ModelProto:
    """The graph from "input" and its `MARGINS` to the `OUTPUTS` within those margins.

    Each layer is given no more of the margins than it needs, which saves an eighth of the work.
    A ReLU needs no node: where level 0 stands for 0, the range of 8 bits does its work.
    """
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

    cells, needs = cells_px(design.layers), margins_px(design.layers)
    results, held = {"input": "input"}, {"input": design.reach_px}

    def within(name: str, margin_px: int, output: str = "") -> str:
        """A layer's result with at most this margin. At an image's edge it has less already."""
        if margin_px == held[name] and not output:
            return results[name]
        cuts = []
        for side in MARGINS:
            old, new = (node("Min", [side, constant(n, np.int64)]) for n in (held[name], margin_px))
            cuts.append(node("Div", [node("Sub", [old, new]), constant(cells[name], np.int64)]))
        ends = node("Sub", [node("Shape", [results[name]], start=1, end=3), cuts[1]])
        return node("Slice", [results[name], cuts[0], ends, constant([1, 2], np.int64)], output)

    levels = {"input": [constant(INPUT_STEP, np.float32), constant(INPUT_ZERO, np.uint8)]}
    for layer in design.layers:
        name, own = layer.name, weights[layer.name]
        zero = OUTPUT_ZERO * layer.is_output
        levels[name] = [constant(own.step, np.float32), constant(zero, np.uint8)]
        copies = 2 if layer.joins else 1  # Each pixel twice over: that enlarges the rows.
        kernel, steps, biases = (np.concatenate([part] * copies) for part in own[:3])
        factors = [constant(kernel, np.int8), constant(steps, np.float32), constant(0, np.int8)]
        held[name] = needs[name]
        results[name] = node(
            "QLinearConv",
            [
                within(layer.source, held[name]),
                *levels[layer.source],
                *factors,
                *levels[name],
                constant(biases, np.int32),
            ],
            domain=_EXTENSIONS,
            channels_last=1,
            strides=[layer.stride] * 2,
            dilations=[layer.dilation] * 2,
            pads=[layer.padding] * 4,
        )
        if layer.joins:
            # Both terms and their sum have one step, so the sum is of whole numbers, and exact.
            skip = within(layer.joins, held[name])
            terms = [in_rows(results[name], 1), *levels[name], in_rows(skip, 2), *levels[name]]
            total = node("QLinearAdd", [*terms, *levels[name]], domain=_EXTENSIONS)
            results[name] = node("Reshape", [total, node("Shape", [skip])])
    for name in OUTPUTS:
        within(name, 0, output=name)

    channels = design.channels
    first, *last = (
        helper.make_tensor_value_info(name, TensorProto.UINT8, [1, None, None, channels[name]])
        for name in ("input", *OUTPUTS)
    )
    margins = [helper.make_tensor_value_info(side, TensorProto.INT64, [2]) for side in MARGINS]
    graph = helper.make_graph(nodes, "nuclei", [first, *margins], last, constants)
    versions = [helper.make_opsetid("", 19), helper.make_opsetid(_EXTENSIONS, 1)]
    return helper.make_model(graph, opset_imports=versions, ir_version=9)
