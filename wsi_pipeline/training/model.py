"""The network in PyTorch, and its loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsi_pipeline.nuclei.network.design import Design
from wsi_pipeline.nuclei.network.layers import (
    FOLD_PX,
    FOREGROUND,
    INNER,
    INPUT_STEP,
    INPUT_ZERO,
    ROW_OFFSET,
)
from wsi_pipeline.training.batches import Batch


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

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Every layer's result (crops, channels, rows, columns)."""
        inputs, has_dab = torch.from_numpy(batch.inputs), torch.from_numpy(batch.has_dab)
        results = {"input": (fold(inputs).float() - INPUT_ZERO) * INPUT_STEP}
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


def losses(maps: Tensor, types: Tensor, batch: Batch) -> Tensor:
    """The losses of the foreground, the inner distance, the offsets and the types."""

    def by_map(folded: Tensor, count: int) -> Tensor:
        return folded.permute(0, 2, 3, 1).reshape(-1, count).T.contiguous()

    found = by_map(maps, 4)
    true = by_map(fold(torch.from_numpy(batch.maps)), 4)
    weights = by_map(fold(torch.from_numpy(batch.weights)[..., None]), 1)[0]
    cross_entropy = functional.binary_cross_entropy_with_logits
    emphasis = weights.clamp(min=1)
    foreground = cross_entropy(found[FOREGROUND], true[FOREGROUND], emphasis)
    inner = cross_entropy(found[INNER], true[INNER], emphasis)
    miss = (found[ROW_OFFSET:] - true[ROW_OFFSET:]).square().sum(0).add(0.01).sqrt()
    log_odds = types.log_softmax(1).permute(0, 2, 3, 1)
    mistyped = -(log_odds * torch.from_numpy(batch.types)).sum(-1).mean()
    return torch.stack([foreground, 2 * inner, 1.2 * (miss * weights).mean(), 1.8 * mistyped])
