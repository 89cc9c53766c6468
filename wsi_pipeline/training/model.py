"""The network in PyTorch."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsi_pipeline.nuclei.network.design import Design
from wsi_pipeline.nuclei.network.layers import FOLD_PX, INPUT_STEP, INPUT_ZERO


class Said(NamedTuple):
    """What a network says of some crops. Both are (crops, rows, columns, channels)."""

    maps: Tensor
    types: Tensor
    """Log odds, in squares of ``TYPE_PX``."""

    @classmethod
    def of(cls, maps: Tensor, types: Tensor) -> Self:
        """Unfold the results of a network's two last layers."""
        squares = maps.permute(0, 2, 3, 1).unflatten(3, (FOLD_PX, FOLD_PX, -1)).transpose(2, 3)
        return cls(squares.flatten(3, 4).flatten(1, 2).float(), types.permute(0, 2, 3, 1).float())


class Model(nn.Module):
    """A design in floating point. Batch norm helps when training from nothing."""

    def __init__(self, design: Design, *, batch_norm: bool) -> None:
        super().__init__()
        self.design = design
        self.convolutions, self.norms = nn.ModuleDict(), nn.ModuleDict()
        for layer in self.design.layers:
            normed = batch_norm and not layer.is_output
            self.convolutions[layer.name] = nn.Conv2d(
                design.channels[layer.source],
                layer.channels,
                layer.kernel,
                layer.stride,
                layer.padding,
                layer.dilation,
                bias=not normed,
            )
            self.norms[layer.name] = nn.BatchNorm2d(layer.channels) if normed else nn.Identity()
        self.dab_bias = nn.Parameter(torch.zeros(self.design.layers[0].channels))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, inputs: Tensor, has_dab: Tensor) -> Said:
        results = self.results(inputs, has_dab)
        return Said.of(results["maps"], results["types"])

    def results(self, inputs: Tensor, has_dab: Tensor) -> dict[str, Tensor]:
        """Every layer's result (crops, channels, rows, columns)."""
        results = {"input": fold(decode_inputs(inputs))}
        for layer in self.design.layers:
            result = self.norms[layer.name](self.convolutions[layer.name](results[layer.source]))
            if layer is self.design.layers[0]:
                result = result + (has_dab[:, None] * self.dab_bias).to(result)[..., None, None]
            if not layer.is_output:
                result = result.relu_()
            if layer.joins:
                result = results[layer.joins] + functional.interpolate(result, scale_factor=2.0)
            results[layer.name] = result
        return results


def fold(images: Tensor) -> Tensor:
    """Images (crops, rows, columns, channels) with squares of pixels folded into channels."""
    crops, rows, columns, _ = images.shape
    rows, columns = rows // FOLD_PX, columns // FOLD_PX
    squares = images.reshape(crops, rows, FOLD_PX, columns, -1).transpose(2, 3)
    return squares.reshape(crops, rows, columns, -1).permute(0, 3, 1, 2)


def decode_inputs(inputs: Tensor) -> Tensor:
    """The numbers that a batch's 8-bit inputs stand for."""
    return (inputs.float() - INPUT_ZERO) * INPUT_STEP
