"""Questions about an ONNX graph that every precision's rewrite asks."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

LAYERS = {"Conv", "Gemm", "MatMul"}
_REARRANGING = {"Cast", "Reshape", "Transpose"}


class Topology:
    """Who makes and who reads each tensor of a topologically sorted graph."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes = list(graph.node)
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        for node in self.nodes:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = node.attribute[0].t
        self.producer = {name: node for node in self.nodes for name in node.output}
        self.consumers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.consumers[name].append(node)
        self._inputs = {tensor.name for tensor in graph.input} - self.constants.keys()

    def constant(self, name: str) -> NDArray[np.float32]:
        return numpy_helper.to_array(self.constants[name])

    def is_layer(self, node: onnx.NodeProto, kind: str) -> bool:
        """Whether the node is of this kind, with constant weights."""
        return node.op_type == kind and all(name in self.constants for name in node.input[1:])

    def before_last_layers(self) -> set[str]:
        """The tensors that still have a layer with weights ahead of them."""
        tensors: set[str] = set()
        for node in reversed(self.nodes):
            if node.op_type in LAYERS or tensors.intersection(node.output):
                tensors.update(node.input)
        return tensors

    def after_relu(self, name: str) -> str:
        """The tensor that a backend writes once it has fused a following ReLU."""
        readers = self.consumers[name]
        return str(readers[0].output[0]) if [r.op_type for r in readers] == ["Relu"] else name

    def holds_pixels(self, name: str) -> bool:
        """Whether the tensor is the input frame, merely rearranged."""
        while name in self.producer and self.producer[name].op_type in _REARRANGING:
            name = self.producer[name].input[0]
        return name in self._inputs


def settings_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def drop_unused(graph: onnx.GraphProto) -> None:
    """Remove the nodes and constants that no output depends on."""
    needed = {output.name for output in graph.output}
    nodes = []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    constants = [tensor for tensor in graph.initializer if tensor.name in needed]
    del graph.node[:], graph.initializer[:], graph.value_info[:]
    graph.node.extend(reversed(nodes))
    graph.initializer.extend(constants)
