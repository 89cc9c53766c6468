"""How far what a network says of a batch is from the truth, or from what a teacher says."""

import torch
from torch import Tensor
from torch.nn import functional

from wsi_pipeline.nuclei.network.layers import FOREGROUND, INNER, ROW_OFFSET, TYPE_PX
from wsi_pipeline.training.batches import Batch
from wsi_pipeline.training.model import Said


def outline_loss(said: Said, maps: Tensor, weights: Tensor) -> Tensor:
    """The loss of the foreground, the inner distance and the offsets, against a batch's maps."""
    emphasis = weights.clamp(min=1)
    foreground, inner = (
        functional.binary_cross_entropy_with_logits(said.maps[..., at], maps[..., at], emphasis)
        for at in (FOREGROUND, INNER)
    )
    miss = (said.maps - maps)[..., ROW_OFFSET:].square().sum(-1).add(0.01).sqrt()
    return foreground + 2 * inner + 1.2 * (miss * weights).mean()


def type_loss(said: Said, may_be: Tensor) -> Tensor:
    """Minus the log of the probability that is given to the types that a nucleus may have."""
    weights = may_be.amax(-1)
    allowed = (said.types.softmax(-1) * may_be).sum(-1) / (weights + 1e-6)
    return -(weights * (allowed + 0.004).log()).mean()


def imitation_loss(said: Said, taught: Said, weights: Tensor) -> Tensor:
    """The cross-entropy with a teacher's types, on pixels of the given weights."""
    by_square = functional.avg_pool2d(weights, TYPE_PX)
    return -(by_square * (taught.types.softmax(-1) * said.types.log_softmax(-1)).sum(-1)).mean()


def soft_truth(taught: Said, batch: Batch) -> tuple[Tensor, Tensor]:
    """What a teacher says, as maps and weights that can take the place of the batch's.

    Where a mitosis or a giant was drawn, the batch's own truth stays.
    """
    chances = taught.maps[..., :ROW_OFFSET].sigmoid()
    weights = chances[..., FOREGROUND] * batch.weights.where(batch.weights > 0, 1)
    maps = torch.cat([chances, taught.maps[..., ROW_OFFSET:]], -1)
    is_drawn = batch.is_drawn
    return batch.maps.where(is_drawn[..., None], maps), batch.weights.where(is_drawn, weights)
