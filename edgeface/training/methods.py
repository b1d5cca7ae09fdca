"""The networks and losses, by the names that checkpoints and recipes use."""

from __future__ import annotations

from collections.abc import Callable

from ..spec import Layout
from .loss import FaceLoss, Loss, QualityLoss
from .network import Architecture, Network, PyramidNetwork
from .retinaface.loss import RetinaLoss
from .retinaface.network import RetinaFace
from .unitbox import UnitBox, UnitBoxL2Loss, UnitBoxLoss

_NETWORKS: dict[str, Callable[[Architecture, Layout, bool], Network]] = {
    "edgeface": PyramidNetwork,
    "retinaface": RetinaFace,
    "unitbox": UnitBox,
}
LOSSES: dict[str, type[Loss]] = {
    "quality": QualityLoss,
    "face": FaceLoss,
    "retinaface": RetinaLoss,
    "iou": UnitBoxLoss,
    "l2": UnitBoxL2Loss,
}


def build_network(architecture: Architecture, layout: Layout, pretrained: bool = False) -> Network:
    """`pretrained` downloads a timm backbone's weights."""
    return _NETWORKS[architecture.method](architecture, layout, pretrained)
