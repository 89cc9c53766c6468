"""Time our network's forward pass beside that of a U-Net of StarDist's size, on one core.

    python scripts/benchmarks/forward_pass.py

The peer has the shape of StarDist's default 2D model, and random weights. Needs the `train` extra.
"""

import time
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from wsi_pipeline.core.grid import Box
from wsi_pipeline.nuclei.network.layers import MPP, STRIDE_PX
from wsi_pipeline.nuclei.network.maps import compute_maps
from wsi_pipeline.nuclei.network.session import open_convolutions
from wsi_pipeline.nuclei.network.weights import shipped_file

SIDE_PX, RAYS = 1024, 32


def convolutions(*channels: int) -> nn.Sequential:
    pairs = pairwise(channels)
    return nn.Sequential(
        *(one for a, b in pairs for one in (nn.Conv2d(a, b, 3, padding=1), nn.ReLU()))
    )


class StarDistSized(nn.Module):
    """A grid of 2, three levels from 32 filters, and 128 features before the two heads."""

    def __init__(self) -> None:
        super().__init__()
        self.first = convolutions(3, 32, 32)
        self.down = nn.ModuleList(convolutions(a, b, b) for a, b in ((32, 32), (32, 64), (64, 128)))
        self.middle = convolutions(128, 256, 128)
        self.up = nn.ModuleList(convolutions(2 * n, n, max(n // 2, 32)) for n in (128, 64, 32))
        self.last = nn.Sequential(convolutions(32, 128), nn.Conv2d(128, 1 + RAYS, 1))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        maps, skipped = nn.functional.max_pool2d(self.first(image), 2), []
        for level in self.down:
            skipped.append(level(maps))
            maps = nn.functional.max_pool2d(skipped[-1], 2)
        maps = self.middle(maps)
        for level in self.up:
            enlarged = nn.functional.interpolate(maps, scale_factor=2)
            maps = level(torch.cat([enlarged, skipped.pop()], dim=1))
        return self.last(maps)


def seconds_per_mm2(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times) / (SIDE_PX * MPP / 1000) ** 2


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    peer = StarDistSized().to(memory_format=torch.channels_last)
    image = torch.rand(1, 3, SIDE_PX, SIDE_PX).to(memory_format=torch.channels_last)
    rgb = np.random.default_rng(0).integers(0, 255, (SIDE_PX, SIDE_PX, 3), np.uint8)
    whole, table = Box.of_shape(rgb.shape), np.tile(np.arange(256, dtype=np.uint8), (3, 1))
    needed = np.ones(whole.coarser(STRIDE_PX).shape, bool)
    options = {"convolutions": open_convolutions(shipped_file(), False), "table": table}
    ours = seconds_per_mm2(lambda: next(compute_maps(rgb, needed, [whole], **options)))
    theirs = seconds_per_mm2(lambda: peer(image))
    size = sum(one.numel() for one in peer.parameters())
    print(
        f"At {MPP} µm a pixel, seconds per mm²: ours {ours:.2f}; {theirs:.2f} with {size:,} weights"
    )
