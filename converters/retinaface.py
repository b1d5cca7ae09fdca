"""The forward pass that biubug6's RetinaFace-MobileNet0.25 weights belong to, driven by their names."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from edgeface.errors import ModelError
from edgeface.spec import Layout, Level, ModelSpec

from .preprocessing import Normalisation

SPEC = ModelSpec(
    Layout(
        (Level(8, (16, 32)), Level(16, (64, 128)), Level(32, (256, 512))),
        centre_variance=0.1,
        size_variance=0.2,
        landmarks=5,
    ),
    threshold=0.6,
    origin="RetinaFace-MobileNet0.25, from biubug6/Pytorch_Retinaface",
)
NORMALISATION = Normalisation(mean=(104, 117, 123))

_SEPARABLE_STRIDES = {
    "stage1": {1: 1, 2: 2, 3: 1, 4: 2, 5: 1},
    "stage2": {0: 2, **dict.fromkeys(range(1, 6), 1)},
    "stage3": {0: 2, 1: 1},
}


class RetinaFace(torch.nn.Module):
    def __init__(self, saved: object, path: Path) -> None:
        super().__init__()
        try:
            weights = saved.get("state_dict", saved)  # type: ignore[attr-defined]
            self._weights = {name.removeprefix("module."): tensor.detach().float() for name, tensor in weights.items()}
            self._shapes = {name: tuple(tensor.shape) for name, tensor in self._weights.items()}  # not traced
            self.forward(torch.zeros(1, 3, 32, 32))
        except (AttributeError, KeyError, RuntimeError) as error:
            raise ModelError(
                f"{path} does not hold RetinaFace-MobileNet0.25's weights ({error!r}); for another network, "
                "load it in Python and call edgeface.converters.export_module"
            ) from error

    def forward(self, pixels: Tensor) -> Tensor:
        features = self._layer(pixels, "body.stage1.0", stride=2)
        levels = []
        for number, (stage, strides) in enumerate(_SEPARABLE_STRIDES.items(), 1):
            for block, stride in strides.items():
                name = f"body.{stage}.{block}"
                features = self._layer(self._layer(features, name, stride=stride, depthwise=True), name, position=3)
            levels.append(self._layer(features, f"fpn.output{number}"))
        for index in (1, 0):
            merged = levels[index] + functional.interpolate(levels[index + 1], scale_factor=2.0)
            levels[index] = self._layer(merged, f"fpn.merge{index + 1}")
        return torch.cat([self._predict(level, index) for index, level in enumerate(levels)], dim=1)

    def _predict(self, level: Tensor, index: int) -> Tensor:
        name = f"ssh{index + 1}"
        shared = self._layer(level, f"{name}.conv5X5_1")
        branches = {"conv3X3": level, "conv5X5_2": shared, "conv7x7_3": self._layer(shared, f"{name}.conv7X7_2")}
        context = torch.cat([self._layer(x, f"{name}.{branch}", slope=0) for branch, x in branches.items()], dim=1)

        def head_parameters(kind: str) -> Tensor:
            """All three heads as one layer, whose channels come out anchor by anchor."""
            classes, boxes, points = (
                self._weights[f"{head}Head.{index}.conv1x1.{kind}"].unflatten(0, (2, -1))
                for head in ("Class", "Bbox", "Landmark")
            )
            # A softmax over background and face is the sigmoid of their difference.
            return torch.cat([classes[:, 1:] - classes[:, :1], boxes, points], dim=1).flatten(0, 1)

        cells = functional.conv2d(context, head_parameters("weight"), head_parameters("bias")).permute(0, 2, 3, 1)
        return cells.reshape(level.shape[0], -1, SPEC.layout.columns)

    def _layer(
        self,
        features: Tensor,
        name: str,
        position: int = 0,
        stride: int = 1,
        depthwise: bool = False,
        slope: float = 0.1,
    ) -> Tensor:
        kernel = f"{name}.{position}.weight"
        channels, _, _, side = self._shapes[kernel]
        groups = channels if depthwise else 1
        features = functional.conv2d(features, self._weights[kernel], None, stride, side // 2, groups=groups)
        norm = [
            self._weights[f"{name}.{position + 1}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        ]
        features = functional.batch_norm(features, norm[0], norm[1], norm[2], norm[3])
        return functional.leaky_relu(features, slope) if slope else functional.relu(features)
