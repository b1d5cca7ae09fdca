"""The encoder with its SVM, as it is trained."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...arrays import Floats, Pixels
from ...windows.features import FEATURES
from ...windows.scanner import ROW
from ..sheet_network import SheetNetwork, activate

WIDTHS = (256, 128, 64, 32)
_GAIN = 1 / 128  # on the features' bytes
_CHUNK = 2048


class Classifier(nn.Module):
    """Maps features' bytes to the SVM's margin."""

    mean: Tensor

    def __init__(self, inputs: int = FEATURES, widths: Sequence[int] = WIDTHS) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(inputs))
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise((inputs, *widths)))
        self.svm = nn.Linear(widths[-1], 1)

    def centre_on(self, features: Pixels) -> None:
        self.mean.copy_(torch.from_numpy(features.mean(axis=0)))

    def encode(self, features: Tensor, depth: int | None = None) -> Tensor:
        """The output of the first `depth` encoders, or of them all."""
        values = features.float().sub_(self.mean).mul_(_GAIN)
        for layer in self.layers[:depth]:
            values = activate(layer(values))
        return values

    def forward(self, features: Tensor) -> Tensor:
        margins: Tensor = self.svm(self.encode(features))[:, 0]
        return margins

    @torch.no_grad()
    def codes(self, features: Pixels, depth: int | None = None) -> Tensor:
        return torch.cat([self.encode(part, depth) for part in torch.split(torch.from_numpy(features), _CHUNK)])

    @torch.no_grad()
    def margins(self, features: Pixels) -> Floats:
        return np.asarray(self.svm(self.codes(features))[:, 0].numpy())

    @torch.no_grad()
    def for_sheets(self, aspect: float) -> SheetNetwork:
        """The score's logit is the margin, and the box is as wide as `aspect` times its height."""
        tensors = self.state_dict()
        weights = [tensors[f"layers.{index}.weight"] for index in range(len(self.layers))]
        biases = [tensors[f"layers.{index}.bias"] for index in range(len(self.layers))]
        network = SheetNetwork([len(bias) for bias in biases])
        biases[0] = biases[0] - _GAIN * weights[0] @ self.mean
        weights[0] = functional.pad(_GAIN * weights[0], (0, ROW - FEATURES))
        weights.append(functional.pad(self.svm.weight, (0, 0, 0, 4)))
        biases.append(torch.cat([self.svm.bias, torch.tensor([aspect / 2, 0.5] * 2)]))
        for layer, weight, bias in zip(network.layers, weights, biases, strict=True):
            layer.load_state_dict({"weight": weight[..., None, None], "bias": bias})
        return network
