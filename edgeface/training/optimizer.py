"""Muon for the convolutions, which learns most from a short budget, and AdamW for the rest."""

from __future__ import annotations

import torch
from torch import Tensor, nn


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).reshape(len(kernel), -1)


class Optimizer:
    def __init__(self, network: nn.Module, decay: float) -> None:
        """The network must be channels-last already: Muon takes only matrices, so it updates views of the kernels."""
        self._kernels = [parameter for parameter in network.parameters() if parameter.ndim == 4]
        self._matrices = [nn.Parameter(_as_matrix(kernel.data)) for kernel in self._kernels]
        others = [parameter for parameter in network.parameters() if parameter.ndim != 4]
        self._optimizers = {
            "muon": torch.optim.Muon(self._matrices, weight_decay=decay, adjust_lr_fn="match_rms_adamw"),
            "adamw": torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0, fused=True),
        }

    def step(self, rate: float) -> None:
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        for optimizer in self._optimizers.values():
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}.{index}.{part}": tensor
            for name, optimizer in self._optimizers.items()
            for index, parts in optimizer.state_dict()["state"].items()
            for part, tensor in parts.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for name, optimizer in self._optimizers.items():
            state: dict[int, dict[str, Tensor]] = {}
            for key, tensor in tensors.items():
                owner, index, part = key.split(".")
                if owner == name:
                    state.setdefault(int(index), {})[part] = tensor
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
