"""The detector network: plain convolutions, which INT8 units and tensor cores run at full rate."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from .backbone import Backbone

_PATCH = 4
_FIRST_SCORE_LOGIT = -4.6  # a 1% prior, so that the background does not swamp the first steps


@dataclass(frozen=True)
class Architecture:
    """Channel counts and depths; the tuples run over strides 8, 16 and 32."""

    stem: tuple[int, int] = (32, 32)
    widths: tuple[int, ...] = (48, 64, 96)
    blocks: tuple[int, ...] = (1, 1, 2)
    pyramid: tuple[int, ...] = (32, 64, 64)
    backbone: str = ""
    """A timm model, which takes the place of the stem and the stages."""
    without: tuple[str, ...] = ()
    """Modules that are cut out of it."""


def _convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, relu: bool = True) -> nn.Sequential:
    layers = nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))
    return layers.append(nn.ReLU(inplace=True)) if relu else layers


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_convolution(width, width), _convolution(width, width, relu=False))

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.body(features))


class Network(nn.Module):
    """Takes (N, H, W, 3) BGR pixels from 0 to 255; gives (N, anchors, columns) raw predictions."""

    def __init__(self, architecture: Architecture, columns: int, pretrained: bool = False) -> None:
        super().__init__()
        self.backbone: Backbone | None = None
        if architecture.backbone:
            self.backbone = Backbone(architecture.backbone, (8, 16, 32), architecture.without, pretrained)
        else:
            self._add_plain_stages(architecture)
        widths, pyramid = self.backbone.widths if self.backbone else architecture.widths, architecture.pyramid
        self.laterals = nn.ModuleList(_convolution(w, p, 1) for w, p in zip(widths, pyramid, strict=True))
        self.top_down = nn.ModuleList(_convolution(pyramid[i + 1], pyramid[i], 1) for i in range(len(pyramid) - 1))
        self.heads = nn.ModuleList(_convolution(width, width) for width in pyramid)
        self.outputs = nn.ModuleList(_output(width, columns) for width in pyramid)

    def _add_plain_stages(self, architecture: Architecture) -> None:
        (patch_width, stem_width), widths = architecture.stem, architecture.widths
        # A row of four pixels, read as 12 channels, makes a 4x4 stem that runs on the fast kernels.
        # Its BatchNorm does the job of normalising the input.
        self.stem = nn.Sequential(
            nn.Conv2d(3 * _PATCH, patch_width, (_PATCH, 1), (_PATCH, 1), bias=False),
            nn.BatchNorm2d(patch_width),
            nn.ReLU(inplace=True),
            _convolution(patch_width, stem_width),
        )
        self.stages = nn.ModuleList(
            nn.Sequential(_convolution(before, width, stride=2), *(_Residual(width) for _ in range(count)))
            for before, width, count in zip((stem_width, *widths[:-1]), widths, architecture.blocks, strict=True)
        )

    def _run_plain_stages(self, pixels: Tensor) -> list[Tensor]:
        maps = [self.stem(pixels.reshape(pixels.shape[0], pixels.shape[1], -1, 3 * _PATCH).permute(0, 3, 1, 2))]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]

    def forward(self, pixels: Tensor) -> Tensor:
        batch = pixels.shape[0]
        maps = self.backbone(pixels) if self.backbone else self._run_plain_stages(pixels)
        levels = [lateral(features) for lateral, features in zip(self.laterals, maps, strict=True)]
        for index in reversed(range(len(levels))):
            if index + 1 < len(levels):
                coarser = self.top_down[index](levels[index + 1])
                levels[index] = levels[index] + functional.interpolate(coarser, scale_factor=2.0)
            levels[index] = self.heads[index](levels[index])
        predictions = []
        with torch.autocast(pixels.device.type, enabled=False):  # boxes need more digits than bf16 has
            for level, output in zip(levels, self.outputs, strict=True):
                cells = level.permute(0, 2, 3, 1).reshape(-1, output.in_features)
                predictions.append(output(cells.float()).reshape(batch, -1, output.out_features))
        return torch.cat(predictions, dim=1)


def mixed_precision(device: torch.device) -> torch.autocast:
    """bf16 where the hardware has it; emulated, it is many times slower than FP32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = any(has for name, has in torch.cpu.get_capabilities().items() if "bf16" in name)
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


def _output(width: int, columns: int) -> nn.Linear:
    layer = nn.Linear(width, columns)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.zeros_(layer.bias)
    layer.bias.data[0] = _FIRST_SCORE_LOGIT
    return layer
