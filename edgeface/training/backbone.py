"""A timm network as the lower part of a detector."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..errors import ModelError, OptionError

_PROBE = 64  # pixels; any multiple of the largest stride would do

logging.getLogger("timm.models._builder").setLevel(logging.ERROR)  # it warns of the classifier that is left out


class Backbone(nn.Module):
    """Takes (N, H, W, 3) BGR pixels from 0 to 255; gives a feature map for each stride."""

    def __init__(self, name: str, strides: Sequence[int], without: Sequence[str], pretrained: bool) -> None:
        import timm  # slow to import, and the plain networks do without

        super().__init__()
        # A checkpoint names its backbone, and create_model would follow a name that is a repository or a folder.
        if not timm.is_model(name) or ":" in name:
            raise OptionError(f"timm has no model {name!r}; give a name such as resnet18.a1_in1k")
        try:
            self.body = timm.create_model(name, pretrained=pretrained, features_only=True)
        except Exception as error:  # the hub's client raises many kinds
            raise ModelError(
                f"cannot make a backbone of {name} ({error}); check the name, and that its weights can be downloaded"
            ) from error
        for part in without:
            self.body.set_submodule(part, nn.Identity())
        for part, module in list(self.body.named_modules()):
            if type(module) is nn.Conv2d and module.groups > 1 and module.stride == (2, 2):
                self.body.set_submodule(part, _StridedDepthwise(module))

        first = next(module for module in self.body.modules() if isinstance(module, nn.Conv2d))
        settings = cast(dict[str, Any], self.body.pretrained_cfg)
        _take_pixels(first, settings["mean"], settings["std"])

        with torch.no_grad():
            maps = self.body.eval()(torch.zeros(1, 3, _PROBE, _PROBE))
        found = {_PROBE // features.shape[3]: index for index, features in enumerate(maps)}
        if not found.keys() >= set(strides):
            raise OptionError(f"{name} has no feature maps at strides {strides}; choose a convolutional backbone")
        self._taps = [found[stride] for stride in strides]
        self.widths: list[int] = [maps[index].shape[1] for index in self._taps]

    def forward(self, pixels: Tensor) -> list[Tensor]:
        maps = self.body(pixels.permute(0, 3, 1, 2))
        return [maps[index] for index in self._taps]


def _take_pixels(layer: nn.Conv2d, mean: Sequence[float], deviation: Sequence[float]) -> None:
    """Fold normalisation and RGB order into the first layer, and fix it: its weights become too small to train."""
    weight = layer.weight.data / torch.tensor(deviation)[:, None, None]
    shift = (weight * torch.tensor(mean)[:, None, None]).sum(dim=(1, 2, 3))
    layer.bias = nn.Parameter(-shift if layer.bias is None else layer.bias.data - shift)
    layer.weight.data = weight.flip(1) / 255
    layer.requires_grad_(False)


class _StridedDepthwise(nn.Module):
    """The same layer. PyTorch's CPU gradient for it is many times slower than for one of stride 1."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias, self._padding, self._groups = layer.weight, layer.bias, layer.padding, layer.groups

    def forward(self, features: Tensor) -> Tensor:
        if features.requires_grad and features.is_cpu and self.training:
            dense = functional.conv2d(features, self.weight, self.bias, 1, self._padding, 1, self._groups)
            return functional.max_pool2d(dense, 1, 2)  # every other cell, staying channels-last
        return functional.conv2d(features, self.weight, self.bias, 2, self._padding, 1, self._groups)
