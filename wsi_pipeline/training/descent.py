"""Gradient descent on batches of crops, on a GPU where there is one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import torch
from dask.system import CPU_COUNT
from torch import Tensor, nn
from torch.optim import Adam, Optimizer
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader

from wsi_pipeline.training.batches import Batch, Batches
from wsi_pipeline.training.model import Model

_WARM_UP_STEPS = 100
_COOLING_SHARE = 0.5
_MOMENTUM, _DECAY = 0.95, 0.04
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


def best_device() -> torch.device:
    """A CUDA GPU if PyTorch finds one, and else the processor."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def descend(
    model: nn.Module,
    optimisers: Sequence[Optimizer],
    batches: Batches,
    loss: Callable[[Batch], Tensor],
) -> Iterator[Tensor]:
    """Train the model in place, one step for each batch, and give each step's loss.

    The optimisers' rates are reached over the first steps, and fall to 0 over the last half.
    """
    device = next(model.parameters()).device
    on_gpu = device.type == "cuda"
    has_bfloat16 = on_gpu or bool(torch.cpu.get_capabilities().get("avx512_bf16"))

    def share_of_rate(step: int) -> float:
        return min((step + 1) / _WARM_UP_STEPS, (1 - step / len(batches)) / _COOLING_SHARE, 1)

    schedules = [LambdaLR(optimiser, share_of_rate) for optimiser in optimisers]
    model.train()
    for batch in DataLoader(batches, batch_size=None, num_workers=on_gpu * (CPU_COUNT - 1)):
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16):
            value = loss(batch.to(device))
        model.zero_grad()
        value.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        for schedule in schedules:
            schedule.optimizer.step()
            schedule.step()
        yield value.detach()


def student_optimisers(model: Model, rate: float, type_rate: float = 0) -> list[Optimizer]:
    """Muon for the hidden layers' kernels, and Adam for all other parameters.

    The last layer of the types learns at ``type_rate``, if that is given.
    """
    others = dict(model.named_parameters())
    hidden = [
        others.pop(f"convolutions.{layer.name}.weight")
        for layer in model.design.layers
        if not layer.is_output
    ]
    head = [others.pop(f"convolutions.types.{part}") for part in ("weight", "bias")]
    groups: list[dict[str, Any]] = [
        {"params": list(others.values())},
        {"params": head, "lr": type_rate or rate},
    ]
    return [Muon(hidden, rate), Adam(groups, rate, betas=(0.9, 0.99), fused=True)]


class Muon(Optimizer):
    """Descent along orthogonalised momentum (Jordan et al., 2024).

    PyTorch's own takes no kernels, and works in bfloat16, which most processors only emulate.
    """

    def __init__(self, kernels: Iterable[Tensor], rate: float) -> None:
        super().__init__(kernels, {"lr": rate})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in (one for one in group["params"] if one.grad is not None):
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            ahead = kernel.grad.lerp(momentum.lerp_(kernel.grad, 1 - _MOMENTUM), _MOMENTUM)
            kernel.mul_(1 - group["lr"] * _DECAY).sub_(_orthogonal(ahead), alpha=group["lr"])


def _orthogonal(update: Tensor) -> Tensor:
    """The update with its singular values evened out, and about as large as one of Adam's."""
    matrix, (linear, cubic, quintic) = update.flatten(1), _NEWTON_SCHULZ
    matrix = cast(Tensor, matrix / (matrix.norm() + 1e-9))
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return (matrix * (0.2 * max(matrix.shape) ** 0.5)).reshape(update.shape)
