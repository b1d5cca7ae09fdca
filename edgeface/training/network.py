"""The detector network, and the parts that the papers' networks share with it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..spec import Layout
from .backbone import Backbone

_PATCH = 4
_PLAIN_STRIDES = (4, 8, 16, 32)
_FIRST_SCORE_LOGIT = -4.6  # a 1% prior, so that the background does not swamp the first steps


@dataclass(frozen=True)
class Architecture:
    """Channel counts and depths; `widths` and `blocks` run over strides 8, 16 and 32."""

    stem: tuple[int, int] = (32, 32)
    widths: tuple[int, ...] = (48, 64, 96)
    blocks: tuple[int, ...] = (1, 1, 2)
    pyramid: tuple[int, ...] = (32, 64, 64)
    """Of each level, from the finest."""
    backbone: str = ""
    """A timm model, which takes the place of the stem and the stages."""
    without: tuple[str, ...] = ()
    """Modules that are cut out of it."""
    method: str = "edgeface"
    """Which network is built on them, and which loss trains it."""
    attention: tuple[str, ...] = ()
    """For RetinaFace: "pyramid", "self", both or neither."""


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, relu: bool = True) -> nn.Sequential:
    layers = nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))
    return layers.append(nn.ReLU(inplace=True)) if relu else layers


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(convolution(width, width), convolution(width, width, relu=False))

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.body(features))


class Network(nn.Module):
    """Takes (N, H, W, 3) BGR pixels from 0 to 255; gives (N, anchors, columns) raw predictions.

    This base has the lower layers: a timm backbone, or plain convolutions, which INT8 units and tensor cores run at
    full rate.
    """

    def __init__(self, architecture: Architecture, strides: Sequence[int], pretrained: bool) -> None:
        super().__init__()
        self.backbone: Backbone | None = None
        if architecture.backbone:
            self.backbone = Backbone(architecture.backbone, strides, architecture.without, pretrained)
            self.widths = self.backbone.widths
            return
        patch_width, *widths = (*architecture.stem, *architecture.widths)
        # A row of four pixels, read as 12 channels, makes a 4x4 stem that runs on the fast kernels.
        # Its BatchNorm does the job of normalising the input.
        self.stem = nn.Sequential(
            nn.Conv2d(3 * _PATCH, patch_width, (_PATCH, 1), (_PATCH, 1), bias=False),
            nn.BatchNorm2d(patch_width),
            nn.ReLU(inplace=True),
            convolution(patch_width, widths[0]),
        )
        self.stages = nn.ModuleList(
            nn.Sequential(convolution(before, width, stride=2), *(_Residual(width) for _ in range(count)))
            for before, width, count in zip(widths[:-1], widths[1:], architecture.blocks, strict=True)
        )
        self.widths = widths[_PLAIN_STRIDES.index(strides[0]) :]

    def feature_maps(self, pixels: Tensor) -> list[Tensor]:
        """One for each of the strides, with `widths` channels."""
        if self.backbone:
            return list(self.backbone(pixels))
        maps = [self.stem(pixels.reshape(pixels.shape[0], pixels.shape[1], -1, 3 * _PATCH).permute(0, 3, 1, 2))]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[-len(self.widths) :]


class PyramidNetwork(Network):
    """The bundled models' network: a top-down pyramid, with one anchor in each cell."""

    def __init__(self, architecture: Architecture, layout: Layout, pretrained: bool = False) -> None:
        super().__init__(architecture, (8, 16, 32), pretrained)
        pyramid = architecture.pyramid
        self.laterals = nn.ModuleList(convolution(w, p, 1) for w, p in zip(self.widths, pyramid, strict=True))
        self.top_down = nn.ModuleList(convolution(pyramid[i + 1], pyramid[i], 1) for i in range(len(pyramid) - 1))
        self.heads = nn.ModuleList(convolution(width, width) for width in pyramid)
        self.outputs = nn.ModuleList(output_layer(width, layout.columns) for width in pyramid)

    def forward(self, pixels: Tensor) -> Tensor:
        levels = [lateral(part) for lateral, part in zip(self.laterals, self.feature_maps(pixels), strict=True)]
        for index in reversed(range(len(levels))):
            if index + 1 < len(levels):
                levels[index] = levels[index] + doubled(self.top_down[index](levels[index + 1]))
            levels[index] = self.heads[index](levels[index])
        return predict(levels, self.outputs, pixels.shape[0], self.outputs[0].out_features)  # type: ignore[arg-type]


def doubled(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0)


def output_layer(width: int, columns: int, anchors: int = 1) -> nn.Linear:
    layer = nn.Linear(width, anchors * columns)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.zeros_(layer.bias)
    layer.bias.data[::columns] = _FIRST_SCORE_LOGIT
    return layer


def predict(levels: Sequence[Tensor], outputs: Iterable[nn.Module], batch: int, columns: int) -> Tensor:
    """Each level through its output layer, as the rows that a `Layout` describes."""
    predictions = []
    with torch.autocast(levels[0].device.type, enabled=False):  # boxes need more digits than bf16 has
        for level, output in zip(levels, outputs, strict=True):
            cells = level.permute(0, 2, 3, 1).reshape(-1, cast(nn.Linear, output).in_features)
            predictions.append(output(cells.float()).reshape(batch, -1, columns))
    return torch.cat(predictions, dim=1)


def mixed_precision(device: torch.device) -> torch.autocast:
    """bf16 where the hardware has it; emulated, it is many times slower than FP32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = any(has for name, has in torch.cpu.get_capabilities().items() if "bf16" in name)
    return torch.autocast(device.type, torch.bfloat16, enabled=native)
