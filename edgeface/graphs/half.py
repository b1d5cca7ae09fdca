"""The FP16 form of a model. TensorRT 11 has no FP16 flag, so the types must be in the graph."""

from __future__ import annotations

import warnings

import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from .topology import LAYERS, Topology, drop_unused


def convert_to_half(model: onnx.ModelProto) -> None:
    """Run every layer in FP16. What follows the last layers, such as a logarithm, stays FP32, as does the output."""
    topology = Topology(model.graph)
    inner = topology.before_last_layers()
    tail = [node.name for node in topology.nodes if node.op_type not in LAYERS and not inner.intersection(node.output)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # one for each weight that is too small to matter
        model.CopyFrom(convert_float_to_float16(model, keep_io_types=True, node_block_list=tail, max_finite_val=65504))
    OnnxModel(model).topological_sort()
    _skip_round_trips(model.graph, set(tail))


def _skip_round_trips(graph: onnx.GraphProto, tail: set[str]) -> None:
    """The converter casts each FP32 node's result to FP16, and back for the next one, which would drop its digits."""
    topology = Topology(graph)
    unrounded = {
        cast.output[0]: name
        for name, maker in topology.producer.items()
        for cast in topology.consumers[name]
        if maker.name in tail and _casts_to(cast, onnx.TensorProto.FLOAT16) and cast.name not in tail
    }
    for node in topology.nodes:
        if _casts_to(node, onnx.TensorProto.FLOAT) and node.input[0] in unrounded:
            node.CopyFrom(onnx.helper.make_node("Identity", [unrounded[node.input[0]]], node.output, node.name))
    drop_unused(graph)


def _casts_to(node: onnx.NodeProto, element_type: int) -> bool:
    return node.op_type == "Cast" and onnx.helper.get_node_attr_value(node, "to") == element_type
