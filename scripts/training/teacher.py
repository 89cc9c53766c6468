"""The teacher: three stages of ConvNeXt-T on a twice enlarged image, with a U-Net's decoder.

ConvNeXt is by Liu et al., CVPR 2022. Its parameters here have the names that they have in timm.
"""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from wsi_pipeline.nuclei.network.layers import CELL_TYPES, FOLD_PX, KNEE_OD
from wsi_pipeline.training.model import Said, decode_inputs, fold

STYLES = 8
"""Each set's annotators have a style of their own. Style 0 is that of no set in particular."""

_WIDTHS, _DEPTHS = (96, 192, 384), (3, 3, 9)
_IMAGENET_MEAN, _IMAGENET_SPREAD = (0.485, 0.456, 0.406), 0.226
_GLASS = 0.95


class Teacher(nn.Module):
    """A network that is too slow to ship, and that starts from weights trained on photographs."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone, self.decoder = Backbone(), Decoder()

    def forward(self, inputs: Tensor, has_dab: Tensor, style: Tensor | None = None) -> Said:
        values = decode_inputs(inputs)
        light = _GLASS * 10 ** (-KNEE_OD * torch.sinh(values))
        photograph = (light - light.new_tensor(_IMAGENET_MEAN)) / _IMAGENET_SPREAD
        detail = self.decoder.detail(fold(values))
        result = self.backbone.stem(_doubled(photograph.permute(0, 3, 1, 2)))
        result = result + self.decoder.hint(detail, has_dab)
        levels = [result := stage(result) for stage in self.backbone.stages]
        style = torch.zeros_like(has_dab, dtype=torch.long) if style is None else style
        return self.decoder(levels, detail, style)


class Backbone(nn.Module):
    """The stem of ConvNeXt-T, and its first three stages."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, _WIDTHS[0], 4, 4), ChannelNorm(_WIDTHS[0]))
        self.stages = nn.ModuleList()
        for index, (width, depth) in enumerate(zip(_WIDTHS, _DEPTHS, strict=True)):
            stage = nn.Sequential()
            if index:
                halve = nn.Conv2d(width // 2, width, 2, 2)
                stage.add_module("downsample", nn.Sequential(ChannelNorm(width // 2), halve))
            blocks = (Block(width, skipped_share=0.03 + 0.07 * index) for _ in range(depth))
            stage.add_module("blocks", nn.Sequential(*blocks))
            self.stages.append(stage)


class Block(nn.Module):
    """A residual block of ConvNeXt. In training it is skipped for some of the crops."""

    def __init__(self, width: int, *, skipped_share: float) -> None:
        super().__init__()
        self.conv_dw = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.norm = nn.LayerNorm(width, eps=1e-6)
        self.mlp = nn.ModuleDict(
            {"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)}
        )
        self.gamma, self.skip = nn.Parameter(torch.ones(width)), nn.Dropout(skipped_share)

    def forward(self, source: Tensor) -> Tensor:
        mixed = self.norm(self.conv_dw(source).permute(0, 2, 3, 1))
        change = self.mlp["fc2"](functional.gelu(self.mlp["fc1"](mixed))) * self.gamma
        return source + change.permute(0, 3, 1, 2) * self.skip(
            source.new_ones(len(source), 1, 1, 1)
        )


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of (crops, channels, rows, columns)."""

    def __init__(self, width: int) -> None:
        super().__init__(width, eps=1e-6)

    def forward(self, source: Tensor) -> Tensor:
        return super().forward(source.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Decoder(nn.Module):
    """The parts of the teacher that are trained from nothing."""

    def __init__(self) -> None:
        super().__init__()
        fine, middle, _ = _WIDTHS
        self.detail = _convolution(3 * FOLD_PX**2, fine)
        self.detail_gain, self.dab_bias = (nn.Parameter(torch.zeros(fine, 1, 1)) for _ in range(2))
        self.style = nn.Embedding.from_pretrained(torch.zeros(STYLES, middle), freeze=False)
        self.sides = nn.ModuleList(
            nn.Sequential(ChannelNorm(width), nn.Conv2d(width, min(width, middle), 1))
            for width in _WIDTHS
        )
        self.middle = nn.Sequential(
            _convolution(middle, middle),
            _convolution(middle, middle),
            _convolution(middle, fine, 1),
        )
        self.maps = nn.Sequential(
            _convolution(fine, fine), _convolution(fine, fine), nn.Conv2d(fine, 4 * FOLD_PX**2, 1)
        )
        self.types = nn.Sequential(_convolution(middle, 128), nn.Conv2d(128, len(CELL_TYPES), 1))

    def hint(self, detail: Tensor, has_dab: Tensor) -> Tensor:
        """What is added to the backbone's stem. It starts as nothing."""
        return detail * self.detail_gain + has_dab[:, None, None, None] * self.dab_bias

    def forward(self, levels: list[Tensor], detail: Tensor, style: Tensor) -> Said:
        fine, middle, coarse = (side(one) for side, one in zip(self.sides, levels, strict=True))
        mixed = middle + _doubled(coarse)
        styled = self.middle(mixed + self.style(style)[..., None, None])
        maps = self.maps(functional.interpolate(styled, scale_factor=2.0) + fine + detail)
        return Said.of(maps, self.types(mixed))


def read_backbone(file: Path) -> dict[str, Tensor]:
    """The weights of a whole ConvNeXt-T, less its last stage and its head."""
    unused = ("stages.3.", "head.")
    return {name: one for name, one in load_file(file).items() if not name.startswith(unused)}


def _convolution(source: int, width: int, kernel: int = 3) -> nn.Module:
    convolution = nn.Conv2d(source, width, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True))


def _doubled(images: Tensor) -> Tensor:
    return functional.interpolate(images, scale_factor=2.0, mode="bilinear")
