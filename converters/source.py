"""What every importer hands to the converter."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import onnx

from edgeface.anchors import decode
from edgeface.arrays import Floats, Pixels
from edgeface.geometry import Geometry, Placement
from edgeface.spec import ModelSpec
from edgeface.windows.scanner import Sheets


@dataclass(frozen=True)
class Source:
    graph: onnx.ModelProto
    """Takes uint8 frames and gives predictions, but is not yet simplified."""
    spec: ModelSpec
    find_candidates: Callable[[Pixels, Placement], Floats]
    """Runs the original, not the graph, on one fitted frame: the reference for the comparison."""

    @classmethod
    def of_network(cls, graph: onnx.ModelProto, spec: ModelSpec, predict: Callable[[Pixels], Floats]) -> Source:
        """For an original that takes the graph's input, and gives predictions as `spec` describes them."""
        if spec.windows is None:
            return cls(graph, spec, lambda pixels, placement: decode(predict(pixels)[0], spec.layout, placement, 0))
        sheets = Sheets(spec, Geometry(spec.size, spec.layout.alignment))
        return cls(graph, spec, lambda pixels, placement: sheets.find_candidates(predict, pixels, placement, 0))
