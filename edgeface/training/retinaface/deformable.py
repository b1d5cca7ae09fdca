"""Deformable convolution, as GridSample and a 1x1 convolution, which TensorRT runs without a plugin."""

from __future__ import annotations

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..network import convolution

_TAPS = 9


class Deformable(nn.Module):
    """A 3x3 convolution with BatchNorm, whose taps move by offsets that it predicts. They start at zero."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.offsets = nn.Conv2d(inputs, 2 * _TAPS, 3, padding=1)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)
        steps = torch.arange(-1.0, 2)
        self.taps = nn.Buffer(torch.cartesian_prod(steps, steps).flip(1)[:, None, None], persistent=False)
        self.mix = convolution(_TAPS * inputs, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        taps = self.sample(features)
        if not self.training:
            return cast(Tensor, self.mix(taps))
        # The same sum. The convolution would first copy the taps to bf16 and channels-last, which takes half a step.
        kernels = self.mix.get_parameter("0.weight").flatten(1).expand(len(taps), -1, -1)
        with torch.autocast(taps.device.type, enabled=False):
            mixed = torch.unflatten(kernels.bmm(taps.flatten(2)), 2, taps.shape[2:])
        return cast(Tensor, self.mix[1:](mixed))

    def sample(self, features: Tensor) -> Tensor:
        """(N, C * 9, H, W), in the order of `unfold`."""
        batch, _, height, width = features.shape
        moves = self.offsets(features).float().reshape(batch, _TAPS, 2, height, width).permute(0, 1, 3, 4, 2)
        moves = moves + self.taps
        rows, columns = (torch.arange(length, device=features.device).float() + 0.5 for length in (height, width))
        x, y = (moves[..., 0] + columns) / width, (moves[..., 1] + rows[:, None]) / height
        grid = (torch.stack([x, y], dim=4) * 2 - 1).reshape(batch, -1, width, 2)
        taps = functional.grid_sample(features.float().contiguous(), grid, align_corners=False)
        return taps.reshape(batch, self.offsets.in_channels * _TAPS, height, width)
