"""The FP16 form of a model. TensorRT 11 has no FP16 flag, so the types must be in the graph."""

from __future__ import annotations

import warnings

import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from .topology import LAYERS, Topology


def convert_to_half(model: onnx.ModelProto) -> None:
    """Run every layer in FP16. What follows the last layers, such as a logarithm, stays FP32, as does the output."""
    topology = Topology(model.graph)
    inner = topology.before_last_layers()
    tail = [node.name for node in topology.nodes if node.op_type not in LAYERS and not inner.intersection(node.output)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # one for each weight that is too small to matter
        model.CopyFrom(convert_float_to_float16(model, keep_io_types=True, node_block_list=tail, max_finite_val=65504))
    OnnxModel(model).topological_sort()
