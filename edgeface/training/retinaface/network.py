"""A backbone under a pyramid from P2 to P6, with attention and a context module on each level."""

from __future__ import annotations

from collections import OrderedDict

import torch
from torch import Tensor, nn

from ...spec import Layout
from ..network import Architecture, Network, convolution, doubled, output_layer, predict
from .attention import PyramidAttention, SelfAttention
from .deformable import Deformable

ATTENTION = {"pyramid": PyramidAttention, "self": SelfAttention}


class _Context(nn.Module):
    """Half of the channels see 3x3 cells, a quarter 5x5 and a quarter 7x7. Branches with one input share its taps."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self._quarter = quarter = width // 4
        self.first = Deformable(width, width - quarter)
        self.second, self.third = Deformable(quarter, 2 * quarter), Deformable(quarter, quarter)

    def forward(self, features: Tensor) -> Tensor:
        first = self.first(features)
        second = self.second(first[:, -self._quarter :])
        third = self.third(second[:, self._quarter :])
        return torch.cat([first[:, : -self._quarter], second[:, : self._quarter], third], dim=1)


def _head(width: int, attention: tuple[str, ...]) -> nn.Sequential:
    """Its parts have names, so that weights carry over to a network with other attention."""
    parts = {kind: ATTENTION[kind](width) for kind in attention}
    return nn.Sequential(OrderedDict({**parts, "context": _Context(width)}))


class RetinaFace(Network):
    def __init__(self, architecture: Architecture, layout: Layout, pretrained: bool = False) -> None:
        super().__init__(architecture, (4, 8, 16, 32), pretrained)
        (width,), self._columns = architecture.pyramid, layout.columns
        self.laterals = nn.ModuleList(convolution(inputs, width, 1) for inputs in self.widths)
        self.merges = nn.ModuleList(convolution(width, width) for _ in self.widths[1:])
        self.coarsest = convolution(self.widths[-1], width, stride=2)
        self.heads = nn.ModuleList(_head(width, architecture.attention) for _ in layout.levels)
        self.outputs = nn.ModuleList(output_layer(width, layout.columns, len(level.sizes)) for level in layout.levels)

    def forward(self, pixels: Tensor) -> Tensor:
        maps = self.feature_maps(pixels)
        levels = [lateral(features) for lateral, features in zip(self.laterals, maps, strict=True)]
        for index in reversed(range(len(self.merges))):
            levels[index] = self.merges[index](levels[index] + doubled(levels[index + 1]))
        levels.append(self.coarsest(maps[-1]))
        return predict(
            [head(level) for head, level in zip(self.heads, levels, strict=True)],
            self.outputs,
            pixels.shape[0],
            self._columns,
        )
