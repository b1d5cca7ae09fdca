"""What every importer hands to the converter."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import onnx

from edgeface.arrays import Floats, Pixels
from edgeface.geometry import Placement
from edgeface.spec import ModelSpec


@dataclass(frozen=True)
class Source:
    graph: onnx.ModelProto
    """Takes uint8 frames and gives predictions, but is not yet simplified."""
    spec: ModelSpec
    find_candidates: Callable[[Pixels, Placement], Floats]
    """Runs the original, not the graph, on one fitted frame: the reference for the comparison."""
