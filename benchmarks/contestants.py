"""What every detector in a comparison offers."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tables import Accuracy, Time

from edgeface import NMS, Detections, Detector
from edgeface.arrays import Pixels
from edgeface.graphs import derive
from edgeface.model import Model, locate


class Rival(ABC):
    @abstractmethod
    def detect(self, frame: Pixels) -> Detections: ...

    def detect_batch(self, frames: Iterable[Pixels]) -> list[Detections]:
        return [self.detect(frame) for frame in frames]


@dataclass(frozen=True)
class Contestant:
    name: str
    precision: str
    weights: Path
    settings: str
    """Whatever else its accuracy depends on."""
    start: Callable[[float, int], Detector | Rival]
    """Takes the threshold and the number of threads."""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def through_edgeface(name: str, model: str | Path, backend: str, precision: str, nms: NMS | None = None) -> Contestant:
    with Detector(model, backend, precision) as probe:
        precision, chosen = probe.precision, nms or probe.nms
    settings = f"{backend}; {chosen}"
    if precision != "fp32":  # its graph also depends on this processor, and on how edgeface derives it
        settings += f"; graph {digest(derive(Model.open(model), precision, backend))}"
    return Contestant(
        name,
        precision,
        locate(model),
        settings,
        lambda threshold, threads: Detector(model, backend, precision, None, threshold, chosen, threads),
    )


def names(entries: list[Contestant]) -> dict[str, Sequence[str | Time | Accuracy]]:
    """A table's first columns."""
    return {"Detector": [entry.name for entry in entries], "Precision": [entry.precision.upper() for entry in entries]}
