"""What `Detector` needs from something that runs a network."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from ..anchors import decode
from ..arrays import Floats, Pixels
from ..geometry import Geometry, Placement, Shape
from ..images import Frame
from ..spec import ModelSpec


class Backend(Protocol):
    """Serves one caller at a time. The arrays that it hands out last until its next call."""

    name: str
    precision: str
    spec: ModelSpec
    geometry: Geometry

    def input(self, shape: Shape) -> Pixels:
        """The (N, H, W, 3) buffer to fill."""

    def run(self, shape: Shape) -> Floats:
        """The (N, anchors, columns) predictions for the filled buffer."""

    def close(self) -> None: ...


def find_candidates(
    backend: Backend, frames: Sequence[Frame], placements: Sequence[Placement], threshold: float
) -> list[Floats]:
    """Fit, run and decode frames that share an input shape; gives a table for each, before NMS."""
    shape = (len(frames), *placements[0].padded)
    inputs = backend.input(shape)
    for index, frame in enumerate(frames):
        frame.fit(placements[index], inputs[index])
    predictions = backend.run(shape)
    layout = backend.spec.layout
    return [decode(predictions[index], layout, placement, threshold) for index, placement in enumerate(placements)]
