"""Named recipes: a network, its anchors, and how to train it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..spec import Layout, Level, ModelSpec
from .network import Architecture

_FACE_LAYOUT = Layout(
    (Level(8, (16,)), Level(16, (64,)), Level(32, (192,))),
    centre_variance=0.25,
    size_variance=0.5,
    landmarks=5,
    mask=True,
)


@dataclass(frozen=True)
class Recipe:
    summary: str
    spec: ModelSpec = ModelSpec(_FACE_LAYOUT)  # noqa: RUF009 (never changed)
    architecture: Architecture = Architecture()  # noqa: RUF009
    start: str | None = None
    """A checkpoint to start from, whose network and anchors then apply."""
    epochs: float = 100
    crop: int = 320
    batch: int = 16
    """For each process."""
    rate: float = 3e-3
    decay: float = 0.06
    freeze_statistics: bool = False


_FACE = Recipe("the bundled network, from scratch, so that the weights owe nothing to research data")
RECIPES = {
    "face": _FACE,
    "face-finetune": replace(
        _FACE,
        summary="the bundled weights, adapted to your own pictures",
        start="face",
        epochs=30,
        rate=2e-4,
        decay=0.0,
        freeze_statistics=True,
    ),
}
