"""The optimisers, each with its schedule."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

_WARM_UP_STEPS = 150
_SGD_WARM_UP, _SGD_DROPS = 5 / 60, (34 / 60, 46 / 60)  # the mask paper's epochs, as shares of any budget


class Optimizer(ABC):
    def __init__(self, network: nn.Module, decay: float, backbone_share: float = 1.0) -> None:
        self._backbone_share = backbone_share
        self._optimizers = self._start({name: p for name, p in network.named_parameters() if p.requires_grad}, decay)

    @abstractmethod
    def _start(self, parameters: dict[str, nn.Parameter], decay: float) -> dict[str, torch.optim.Optimizer]: ...

    @staticmethod
    @abstractmethod
    def schedule(step: int, done: float) -> float:
        """The share of the peak rate, when `done` of the budget is spent."""

    def step(self, rate: float) -> None:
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

    def _groups(self, parameters: dict[str, nn.Parameter]) -> list[dict[str, Any]]:
        return [
            {"params": [p for name, p in parameters.items() if name.startswith("backbone.") == inside], "share": share}
            for inside, share in ((False, 1.0), (True, self._backbone_share))
        ]


class Muon(Optimizer):
    """Muon for the convolutions, which learns most from a short budget, and AdamW for the rest.

    The network must be channels-last already: Muon takes only matrices, so it updates views of the kernels.
    """

    def _start(self, parameters: dict[str, nn.Parameter], decay: float) -> dict[str, torch.optim.Optimizer]:
        self._kernels = {name: parameter for name, parameter in parameters.items() if parameter.ndim == 4}
        self._matrices = {name: nn.Parameter(_as_matrix(kernel.data)) for name, kernel in self._kernels.items()}
        others = {name: parameter for name, parameter in parameters.items() if parameter.ndim != 4}
        return {
            "muon": torch.optim.Muon(self._groups(self._matrices), weight_decay=decay, adjust_lr_fn="match_rms_adamw"),
            "adamw": torch.optim.AdamW(self._groups(others), betas=(0.9, 0.99), weight_decay=0, fused=True),
        }

    @staticmethod
    def schedule(step: int, done: float) -> float:
        return min(max((step + 1) / _WARM_UP_STEPS, done * 10), 1) * (1 - done)

    def step(self, rate: float) -> None:
        for name, kernel in self._kernels.items():
            self._matrices[name].grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        super().step(rate)


class Sgd(Optimizer):
    """The mask paper's: from a tenth of the peak rate up to it, then divided by ten twice."""

    def _start(self, parameters: dict[str, nn.Parameter], decay: float) -> dict[str, torch.optim.Optimizer]:
        return {"sgd": torch.optim.SGD(self._groups(parameters), momentum=0.9, weight_decay=decay)}

    @staticmethod
    def schedule(step: int, done: float) -> float:
        return min(0.1 + 0.9 * done / _SGD_WARM_UP, 1) * 0.1 ** sum(done >= drop for drop in _SGD_DROPS)


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).reshape(len(kernel), -1)


OPTIMIZERS: dict[str, type[Optimizer]] = {"muon": Muon, "sgd": Sgd}
