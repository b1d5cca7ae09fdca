"""What `Detector` needs from something that runs a network."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ..anchors import decode
from ..arrays import Floats
from ..errors import require_choice
from ..geometry import Geometry, Placement
from ..images import Frame
from ..spec import ModelSpec

MEMORIES = ("copy", "mapped")
RESIZERS = ("cpu", "gpu")

Lap = Callable[[str], None]
"""Told the name of each stage of a call as it ends."""


def untimed(stage: str) -> None:
    pass


@dataclass(frozen=True)
class Transfer:
    """How frames reach a GPU. Engines do not depend on it, and the CPU backend ignores it."""

    memory: str = "copy"
    resize: str = "cpu"

    def __post_init__(self) -> None:
        require_choice("memory", self.memory, MEMORIES)
        require_choice("resize", self.resize, RESIZERS)


PLAIN = Transfer()


class Backend(Protocol):
    """Serves one caller at a time. The predictions that it hands out last until its next call."""

    name: str
    precision: str
    spec: ModelSpec
    geometry: Geometry
    lap: Lap

    def predict(self, frames: Sequence[Frame], placements: Sequence[Placement]) -> Floats:
        """The (N, anchors, columns) predictions for up to `geometry.batch` frames that share an input shape."""

    def start(self, frames: Sequence[Frame], placements: Sequence[Placement]) -> Callable[[], Floats]:
        """As `predict`, but gives a function that waits for the result. Other calls may come in between.

        The frames are no longer needed when it returns.
        """

    def close(self) -> None: ...


def find_candidates(
    backend: Backend, frames: Sequence[Frame], placements: Sequence[Placement], threshold: float
) -> list[Floats]:
    """A table for each frame, before NMS."""
    return decode_each(backend, backend.predict(frames, placements), placements, threshold)


def decode_each(
    backend: Backend, predictions: Floats, placements: Sequence[Placement], threshold: float
) -> list[Floats]:
    layout = backend.spec.layout
    return [decode(predictions[index], layout, placement, threshold) for index, placement in enumerate(placements)]
