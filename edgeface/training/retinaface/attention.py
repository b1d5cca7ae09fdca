"""The paper's two kinds of attention. Both read a level through a fixed grid, so they take any input size."""

from __future__ import annotations

import torch
from torch import Tensor, nn

_GRIDS = (1, 2, 4)
_KEY_GRID = 8
_BOTTLENECK = 16
_NARROWEST = 4  # channels; a bottleneck of one or two units often dies


def pooled(features: Tensor, grid: int) -> Tensor:
    """(N, C, grid²): the mean of each cell of a grid. Adaptive pooling would fix the input's size on export."""
    down, across = (_shares(length, grid, features.device).to(features.dtype) for length in features.shape[2:])
    return (down @ features @ across.T).flatten(2)


def _shares(length: int, parts: int, device: torch.device) -> Tensor:
    """(parts, length): how much of each part each position covers."""
    edges = torch.arange(length + 1, device=device).float() * parts / length
    covered = (edges - torch.arange(parts, device=device)[:, None]).clamp(0, 1)
    return covered[:, 1:] - covered[:, :-1]


class PyramidAttention(nn.Module):
    """Scales each channel, by a weighted mean of its descriptors at several grid sizes."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # The paper's depthwise 1x1 convolution: a weight and a bias for each descriptor.
        cells = sum(grid * grid for grid in _GRIDS)
        self.weight, self.bias = nn.Parameter(torch.ones(cells)), nn.Parameter(torch.zeros(cells))
        hidden = max(width // _BOTTLENECK, _NARROWEST)
        self.gate = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width), nn.Sigmoid())

    def forward(self, features: Tensor) -> Tensor:
        finest = pooled(features, _GRIDS[-1])
        coarser = [pooled(torch.unflatten(finest, 2, (_GRIDS[-1], _GRIDS[-1])), grid) for grid in _GRIDS[:-1]]
        descriptors = torch.cat([*coarser, finest], dim=2)
        summary = (descriptors * (descriptors * self.weight + self.bias).softmax(dim=2)).sum(dim=2)
        scales: Tensor = self.gate(summary)
        return features * scales[:, :, None, None]


class SelfAttention(nn.Module):
    """Every position attends to the cells of one grid, so memory grows with the positions, not with their square."""

    def __init__(self, width: int) -> None:
        super().__init__()
        depth = max(width // 4, _NARROWEST)
        self.queries, self.keys = nn.Conv2d(width, depth, 1), nn.Linear(width, depth)
        self.values, self._scale = nn.Linear(width, width), depth**-0.5
        self.strength = nn.Parameter(torch.full((width, 1, 1), 0.1))

    def forward(self, features: Tensor) -> Tensor:
        cells = pooled(features, _KEY_GRID).transpose(1, 2)
        queries = self.queries(features).permute(0, 2, 3, 1).flatten(1, 2)
        weights = (queries @ (self.keys(cells) * self._scale).transpose(1, 2)).softmax(dim=2)
        gathered: Tensor = (weights @ self.values(cells)).transpose(1, 2).reshape_as(features)
        return features + self.strength.to(features.dtype) * gathered
