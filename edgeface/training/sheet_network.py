"""A window classifier as checkpoints keep it. It stands apart from dsaen/, whose imports an export does not need."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..arrays import Floats, Pixels
from ..errors import ModelError
from ..spec import METADATA_KEY, ModelSpec
from ..windows.scanner import LAYOUT, ROW
from .checkpoint import read_tensors, write_tensors

_SLOPE = 0.01


def activate(values: Tensor) -> Tensor:
    return functional.leaky_relu(values, _SLOPE)


class SheetNetwork(nn.Module):
    """Dense layers as pointwise convolutions over a sheet's windows, a form that every precision and backend takes."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        sizes = (ROW, *widths, LAYOUT.columns)
        self.layers = nn.ModuleList(nn.Conv2d(inputs, outputs, 1) for inputs, outputs in itertools.pairwise(sizes))

    def forward(self, sheets: Tensor) -> Tensor:
        values = sheets.reshape(sheets.shape[0], -1, 1, ROW).permute(0, 3, 1, 2)
        for layer in self.layers[:-1]:
            values = activate(layer(values))
        predictions: Tensor = self.layers[-1](values).flatten(2).transpose(1, 2)
        return predictions

    @torch.no_grad()
    def predict(self, sheets: Pixels) -> Floats:
        return np.ascontiguousarray(self(torch.from_numpy(sheets).float()).numpy())

    def write(self, path: Path, spec: ModelSpec) -> None:
        write_tensors(path, self.state_dict(), {METADATA_KEY: spec.to_json()})

    @classmethod
    def read(cls, path: Path) -> tuple[SheetNetwork, ModelSpec] | None:
        """None if the checkpoint is of another kind."""
        tensors, metadata = read_tensors(path)
        if METADATA_KEY not in metadata or (spec := ModelSpec.from_json(metadata[METADATA_KEY], path)).windows is None:
            return None
        try:
            network = cls([len(tensors[f"layers.{index}.bias"]) for index in range(len(tensors) // 2 - 1)])
            network.load_state_dict(tensors)
        except (KeyError, TypeError, RuntimeError) as error:
            raise ModelError(f"the checkpoint {path} is damaged ({error}); copy it again") from error
        return network, spec
