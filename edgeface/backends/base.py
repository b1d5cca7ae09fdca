"""What `Detector` needs from something that runs a network."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from ..anchors import decode
from ..arrays import Floats
from ..geometry import Geometry, Placement
from ..images import Frame
from ..spec import ModelSpec


class Backend(Protocol):
    """Serves one caller at a time. The predictions that it hands out last until its next call."""

    name: str
    precision: str
    spec: ModelSpec
    geometry: Geometry

    def predict(self, frames: Sequence[Frame], placements: Sequence[Placement]) -> Floats:
        """The (N, anchors, columns) predictions for up to `geometry.batch` frames that share an input shape."""

    def close(self) -> None: ...


def find_candidates(
    backend: Backend, frames: Sequence[Frame], placements: Sequence[Placement], threshold: float
) -> list[Floats]:
    """A table for each frame, before NMS."""
    predictions = backend.predict(frames, placements)
    layout = backend.spec.layout
    return [decode(predictions[index], layout, placement, threshold) for index, placement in enumerate(placements)]
