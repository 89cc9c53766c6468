"""Between the model in floating point and the weights in integers."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from wsi_pipeline.nuclei.network.design import FIRST_WITH_DAB
from wsi_pipeline.nuclei.network.layers import INPUT_STEP, OUTPUT_STEP
from wsi_pipeline.nuclei.network.weights import (
    LARGEST_WEIGHT,
    Convolution,
    Layers,
    Weights,
    source_step,
)
from wsi_pipeline.training.batches import Batches
from wsi_pipeline.training.model import Model


@torch.no_grad()
def quantise(model: Model, batches: Batches) -> Layers:
    """The model in integers. Each layer's 8 bits span its typical peak on the batches."""
    model.eval()
    results = (model.results(one.inputs, one.has_dab) for one in batches)
    peaks = [{name: float(result.max()) for name, result in each.items()} for each in results]
    steps = {"input": INPUT_STEP}
    for layer in model.design.layers:
        peak = max(float(np.median([each[layer.name] for each in peaks])), 1e-3)
        steps[layer.name] = OUTPUT_STEP if layer.is_output else peak / 255
        if layer.joins:
            steps[layer.joins] = steps[layer.name]

    weights = {}
    for layer in model.design.stored_layers:
        name = model.design.layers[0].name if layer.name == FIRST_WITH_DAB else layer.name
        kernel, biases = _without_norm(model, name)
        biases = (
            biases + model.dab_bias.detach().numpy() if layer.name == FIRST_WITH_DAB else biases
        )
        weight_steps = np.maximum(np.abs(kernel).max(axis=(1, 2, 3)), 1e-4) / LARGEST_WEIGHT
        weights[layer.name] = Convolution(
            weights=_round_in_turn(kernel / weight_steps[:, None, None, None]).astype(np.int8),
            weight_steps=weight_steps,
            biases=np.rint(biases / (weight_steps * steps[layer.source])).astype(np.int32),
            step=np.array(steps[name], np.float32),
        )
    return weights


def dequantise(network: Weights) -> Model:
    """A model that computes what the weights do, to go on training from."""
    model, weights, values = Model(network.design, batch_norm=False), network.layers, {}
    for layer in model.design.layers:
        own, step = weights[layer.name], source_step(layer, weights)
        name = f"convolutions.{layer.name}"
        values[f"{name}.weight"] = torch.tensor(own.weights * own.weight_steps[:, None, None, None])
        values[f"{name}.bias"] = torch.tensor(own.biases * own.weight_steps * step)
    plain, brown = weights[model.design.layers[0].name], weights[FIRST_WITH_DAB]
    values["dab_bias"] = torch.tensor(
        (brown.biases - plain.biases) * plain.weight_steps * INPUT_STEP
    )
    model.load_state_dict(values)
    return model


def _without_norm(model: Model, name: str) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """A layer's kernel and biases, with its batch norm folded in."""
    convolution, norm = model.convolutions[name], model.norms[name]
    assert isinstance(convolution, nn.Conv2d)
    if isinstance(norm, nn.BatchNorm2d):
        convolution = nn.utils.fuse_conv_bn_eval(convolution, norm)
    assert convolution.bias is not None
    return convolution.weight.detach().contiguous().numpy(), convolution.bias.detach().numpy()


def _round_in_turn(kernel: NDArray[np.float32]) -> NDArray[np.float32]:
    """Round so that each window of a kernel keeps its sum. Neighbouring inputs are much alike."""
    windows = kernel.reshape(*kernel.shape[:2], -1)
    rounded = np.diff(np.rint(windows.cumsum(axis=-1)), prepend=0)
    return rounded.clip(-LARGEST_WEIGHT, LARGEST_WEIGHT).reshape(kernel.shape)
