"""Muon for the convolutions, which learns most from a short budget, and AdamW for the rest."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).reshape(len(kernel), -1)


class Optimizer:
    def __init__(self, network: nn.Module, decay: float, backbone_share: float = 1.0) -> None:
        """The network must be channels-last already: Muon takes only matrices, so it updates views of the kernels."""
        trained = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
        self._kernels = {name: parameter for name, parameter in trained.items() if parameter.ndim == 4}
        self._matrices = {name: nn.Parameter(_as_matrix(kernel.data)) for name, kernel in self._kernels.items()}
        others = {name: parameter for name, parameter in trained.items() if parameter.ndim != 4}

        def groups(parameters: dict[str, nn.Parameter]) -> list[dict[str, Any]]:
            return [
                {"params": [p for name, p in parameters.items() if name.startswith("backbone.") == inside], "share": s}
                for inside, s in ((False, 1.0), (True, backbone_share))
            ]

        self._optimizers = {
            "muon": torch.optim.Muon(groups(self._matrices), weight_decay=decay, adjust_lr_fn="match_rms_adamw"),
            "adamw": torch.optim.AdamW(groups(others), betas=(0.9, 0.99), weight_decay=0, fused=True),
        }

    def step(self, rate: float) -> None:
        for name, kernel in self._kernels.items():
            self._matrices[name].grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        for optimizer in self._optimizers.values():
            for group in optimizer.param_groups:
                group["lr"] = rate * group["share"]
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
