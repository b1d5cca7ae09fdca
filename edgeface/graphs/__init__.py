"""Derives the graph for a backend and precision from a model file, without data."""

from __future__ import annotations

from dataclasses import replace

import onnx

from ..backends.cpu import weight_limit
from ..errors import ModelError
from ..model import Model
from ..spec import METADATA_KEY, ModelSpec
from .int8 import quantize_for_cpu, quantize_for_tensorrt, tensors_to_calibrate
from .patches import take_patches


def derive(model: Model, precision: str, backend: str) -> bytes:
    graph = onnx.load_from_string(model.data)
    if precision == "fp16":
        from .half import convert_to_half  # slow to import, and a start on the CPU does not need it

        convert_to_half(graph)
    elif precision == "int8":
        if not model.spec.ranges or not model.spec.ranges.keys() >= set(tensors_to_calibrate(graph)):
            raise ModelError(
                f"{model.name} has no INT8 calibration; add one with "
                "`edgeface export MODEL --calibrate PICTURES --out FILE`, or use fp16 or fp32"
            )
        if backend == "cpu":
            take_patches(graph, model.spec.layout.alignment)
            quantize_for_cpu(graph, model.spec.ranges, weight_limit())
        else:
            quantize_for_tensorrt(graph, model.spec.ranges)
    return serialize(graph, replace(model.spec, precision=precision))


def serialize(graph: onnx.ModelProto, spec: ModelSpec) -> bytes:
    onnx.helper.set_model_props(graph, {METADATA_KEY: spec.to_json()})
    return bytes(graph.SerializeToString())
