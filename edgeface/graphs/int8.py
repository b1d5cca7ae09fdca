"""The two INT8 forms of a model, both made from the one set of ranges that it carries.

TensorRT wants signed activations, a float bias and no Q/DQ on outputs; ONNX Runtime runs that form
slower than FP32. Its own form has unsigned activations and an int32 bias, which TensorRT rejects.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

from .topology import Topology, drop_unused, settings_of

Ranges = Mapping[str, tuple[float, float]]

_SMALLEST_SCALE = 1e-8
_KEEPS_RANGE = {"MaxPool", "Resize"}


def tensors_to_calibrate(model: onnx.ModelProto) -> list[str]:
    """The activations whose ranges either form needs."""
    topology = Topology(model.graph)
    convolutions = _convolutions(topology)
    names = [conv.input[0] for conv in convolutions]
    for node in convolutions + _additions(topology):
        names.append(topology.after_relu(node.output[0]))
    for addition in _additions(topology):
        names.extend(addition.input)
    return [name for name in dict.fromkeys(names) if not topology.holds_pixels(name)]


def quantize_for_tensorrt(model: onnx.ModelProto, ranges: Ranges) -> None:
    """Put signed Q/DQ pairs on the inputs and weights of convolutions, and on skip connections."""
    topology = Topology(model.graph)
    editor = _Editor(model.graph)
    # Pixels need all eight bits unsigned, so the first convolution stays in float.
    convolutions = [c for c in _convolutions(topology) if not topology.holds_pixels(c.input[0])]
    quantized_inputs = {conv.input[0] for conv in convolutions}
    rewritten = {node.output[0] for node in convolutions + _additions(topology)}
    for node in topology.nodes:
        if node.output[0] in rewritten:
            for index, name in enumerate(node.input):
                if name in quantized_inputs:
                    scale = max(*map(abs, ranges[name]), _SMALLEST_SCALE) / 127
                    node.input[index] = editor.round_trip(name, np.float32(scale), np.int8(0))
            if node.op_type == "Conv":
                scales = _channel_scales(topology.constant(node.input[1]), 127)
                node.input[1] = editor.round_trip(node.input[1], scales, np.zeros(len(scales), np.int8))
        editor.nodes.append(node)
    editor.finish()


def quantize_for_cpu(model: onnx.ModelProto, ranges: Ranges, weight_limit: int) -> None:
    """Keep activations in uint8 from the frame to the heads, in the pattern that ONNX Runtime fuses."""
    topology = Topology(model.graph)
    editor = _Editor(model.graph)
    convolutions = {conv.output[0] for conv in _convolutions(topology)}
    grids = {name: _unsigned_grid(*bounds) for name, bounds in ranges.items()}
    pixels = set(filter(topology.holds_pixels, topology.producer))
    grids.update(dict.fromkeys(pixels, (np.float32(1), np.uint8(0))))
    dequantized: dict[str, str] = {}
    quantized: dict[str, str] = {}
    for node in topology.nodes:
        source = node.input[0] if node.input else ""
        if node.op_type == "Shape" and source in quantized:
            # A second reader of the float result would keep its layer from being fused.
            node.input[0] = quantized[source]
        if node.output[0] in pixels or node.op_type == "Shape":
            # The frame is its own quantised form, so it is rearranged as bytes and never copied to float.
            if node.op_type == "Cast":
                node.attribute[0].i = onnx.TensorProto.UINT8
            editor.nodes.append(node)
            continue
        for name in pixels.intersection(node.input):
            dequantized[name] = editor.dequantize(name, *grids[name])
        if node.output[0] in convolutions:
            _quantize_parameters(node, grids[source][0], weight_limit, topology, editor)
        elif node.op_type in _KEEPS_RANGE and source in grids:
            grids[node.output[0]] = grids[source]
            if _doubles_by_repeating(node, topology):
                doubled = quantized[node.output[0]] = _double(editor.quantize(source, *grids[source]), editor)
                dequantized[node.output[0]] = editor.dequantize(doubled, *grids[source])
                continue
        node.input[:] = [dequantized.get(name, name) for name in node.input]
        editor.nodes.append(node)
        for name in filter(grids.__contains__, node.output):
            quantized[name] = editor.quantize(name, *grids[name])
            dequantized[name] = editor.dequantize(quantized[name], *grids[name])
    editor.finish()


def _convolutions(topology: Topology) -> list[onnx.NodeProto]:
    """Every convolution but the heads' last, whose boxes would suffer from rounding."""
    inner = topology.before_last_layers()
    return [node for node in topology.nodes if topology.is_layer(node, "Conv") and node.output[0] in inner]


def _additions(topology: Topology) -> list[onnx.NodeProto]:
    """Residual and pyramid sums: those that take the result of a quantised convolution."""
    results = {topology.after_relu(conv.output[0]) for conv in _convolutions(topology)}
    return [
        node
        for node in topology.nodes
        if node.op_type == "Add"
        and results.intersection(node.input)
        and not any(name in topology.constants for name in node.input)
    ]


def _doubles_by_repeating(node: onnx.NodeProto, topology: Topology) -> bool:
    settings = settings_of(node)
    return (
        (settings.get("mode"), settings.get("coordinate_transformation_mode"), settings.get("nearest_mode"))
        == (b"nearest", b"asymmetric", b"floor")
        and len(node.input) == 3
        and node.input[2] in topology.constants
        and topology.constant(node.input[2]).tolist() == [1, 1, 2, 2]
    )


def _double(name: str, editor: _Editor) -> str:
    """Upsample with block copies: ONNX Runtime's Resize moves channels-last bytes one at a time."""
    cells = editor.add("Transpose", name, perm=[0, 2, 3, 1])
    shape = editor.add("Mul", editor.add("Shape", cells), editor.add("Constant", value_ints=[1, 2, 2, 1]))
    wide = editor.add("Concat", cells, cells, axis=3)
    tall = editor.add("Concat", wide, wide, axis=2)
    return editor.add("Transpose", editor.add("Reshape", tall, shape), perm=[0, 3, 1, 2])


def _unsigned_grid(low: float, high: float) -> tuple[np.float32, np.uint8]:
    low, high = min(low, 0.0), max(high, 0.0)
    scale = max((high - low) / 255, _SMALLEST_SCALE)
    return np.float32(scale), np.uint8(round(-low / scale))


def _channel_scales(weights: NDArray[np.float32], limit: int) -> NDArray[np.float32]:
    peaks = np.abs(weights).reshape(len(weights), -1).max(axis=1)
    return np.asarray(np.maximum(peaks / limit, _SMALLEST_SCALE), np.float32)


def _quantize_parameters(
    conv: onnx.NodeProto, input_scale: np.float32, limit: int, topology: Topology, editor: _Editor
) -> None:
    weights = topology.constant(conv.input[1])
    bias = topology.constant(conv.input[2]) if len(conv.input) > 2 else np.zeros(len(weights), np.float32)
    # A dead channel has a tiny weight scale, at which its bias would overflow int32.
    scales = np.maximum(_channel_scales(weights, limit), np.abs(bias) / input_scale / np.float32(2**30))
    # A stem's kernels are laid out in several ways, which must all round alike.
    inputs = 1 if topology.holds_pixels(conv.input[0]) else weights.shape[1]
    steps = weights.reshape(len(weights), inputs, -1).astype(np.float64) / scales[:, None, None]
    whole_weights = _round_keeping_sums(steps).clip(-limit, limit).astype(np.int8).reshape(weights.shape)
    whole_bias = np.rint(bias / (scales * input_scale)).astype(np.int32)
    name = conv.output[0]
    conv.input[1:] = [
        editor.dequantize(editor.constant(f"{name}.weights", whole_weights), scales, np.zeros(len(scales), np.int8)),
        editor.dequantize(
            editor.constant(f"{name}.bias", whole_bias), scales * input_scale, np.zeros(len(scales), np.int32)
        ),
    ]


def _round_keeping_sums(kernels: NDArray[np.float64]) -> NDArray[np.float64]:
    """Round (outputs, inputs, taps) so that each output keeps its sum, and each kernel does to within a step.

    Inputs are mostly positive and neighbouring cells are alike, so errors that cancel in those sums cancel in results.
    """
    kernel_sums = kernels.sum(axis=2)
    return _round_to_sums(kernels, _round_to_sums(kernel_sums, np.rint(kernel_sums.sum(axis=1))))


def _round_to_sums(rows: NDArray[np.float64], sums: NDArray[np.float64]) -> NDArray[np.float64]:
    floors = np.floor(rows)
    ranks = np.argsort(np.argsort(floors - rows))
    return np.asarray(floors + (ranks < (sums - floors.sum(axis=-1))[..., None]))


class _Editor:
    """Collects a graph's new node list, with each Q and DQ made once, just before its first reader."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._graph = graph
        self._made: set[str] = set()

    def constant(self, name: str, value: ArrayLike) -> str:
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def quantize(self, name: str, scale: ArrayLike, zero: ArrayLike) -> str:
        return self._apply("QuantizeLinear", name, f"{name}.q", scale, zero)

    def dequantize(self, name: str, scale: ArrayLike, zero: ArrayLike) -> str:
        return self._apply("DequantizeLinear", name, f"{name}.dq", scale, zero)

    def round_trip(self, name: str, scale: ArrayLike, zero: ArrayLike) -> str:
        return self.dequantize(self.quantize(name, scale, zero), scale, zero)

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        target = f"{op_type}.{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [target], name=target, **attributes))
        return target

    def finish(self) -> None:
        del self._graph.node[:]
        self._graph.node.extend(self.nodes)
        drop_unused(self._graph)

    def _apply(self, op_type: str, source: str, target: str, scale: ArrayLike, zero: ArrayLike) -> str:
        if target not in self._made:
            self._made.add(target)
            inputs = [source, self.constant(f"{target}.scale", scale), self.constant(f"{target}.zero", zero)]
            axis = 0 if np.ndim(scale) else None
            self.nodes.append(helper.make_node(op_type, inputs, [target], name=target, axis=axis))
        return target
