"""Gradient descent on batches of crops."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from wsi_pipeline.training.batches import draw_batch
from wsi_pipeline.training.fields import Field
from wsi_pipeline.training.model import Model, losses

_WARM_UP_STEPS = 100
_COOLING_SHARE = 0.5
_MOMENTUM, _DECAY = 0.95, 0.04


def descend(
    model: Model,
    fields: Sequence[Field],
    shares: Sequence[float],
    *,
    steps: int,
    rate: float,
    first_step: int = 0,
    seed: int = 0,
) -> Iterator[tuple[int, Tensor]]:
    """Train the model in place. After each step, give the number done and that step's losses.

    Hidden layers follow their orthogonalised momentum, as in the Muon optimiser, and all else
    follows Adam. PyTorch's own Muon works in bfloat16, which most processors only emulate.
    """
    hidden = [
        model.get_parameter(f"convolutions.{layer.name}.weight")
        for layer in model.design.layers
        if not layer.is_output
    ]
    momenta = [torch.zeros_like(weight) for weight in hidden]
    others = [one for one in model.parameters() if all(one is not weight for weight in hidden)]
    adam = torch.optim.Adam(others, betas=(0.9, 0.99), fused=True)
    has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    model.train()
    for step in range(first_step, steps):
        warm, cool = (step - first_step + 1) / _WARM_UP_STEPS, (1 - step / steps) / _COOLING_SHARE
        adam.param_groups[0]["lr"] = now = rate * min(warm, cool, 1)
        batch = draw_batch(fields, shares, np.random.default_rng([seed, step]))
        with torch.autocast("cpu", enabled=has_bfloat16):
            results = model(batch)
        parts = losses(results["maps"].float(), results["types"].float(), batch)
        model.zero_grad()
        parts.sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        adam.step()
        with torch.no_grad():
            for weight, momentum in zip(hidden, momenta, strict=True):
                if weight.grad is not None:
                    momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                    ahead = weight.grad.lerp(momentum, _MOMENTUM)
                    weight.mul_(1 - now * _DECAY).sub_(_orthogonal(ahead), alpha=now)
        yield step + 1, parts.detach()


def _orthogonal(update: Tensor) -> Tensor:
    """The update with its singular values evened out, and about as large as one of Adam's."""
    matrix = update.flatten(1)
    values, vectors = torch.linalg.eigh(matrix @ matrix.T)
    inverse_root = vectors * (values.clamp(min=0) + 1e-5 * values[-1] + 1e-30).rsqrt() @ vectors.T
    return (inverse_root @ matrix * (0.2 * max(matrix.shape) ** 0.5)).reshape(update.shape)
