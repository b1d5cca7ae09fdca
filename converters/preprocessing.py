"""Moves a network's preprocessing into its graph, so that it takes OpenCV's bytes as they are."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgeface.arrays import Floats, Pixels
from edgeface.errors import OptionError
from edgeface.graphs.topology import Topology
from edgeface.spec import INPUT


@dataclass(frozen=True)
class Normalisation:
    """What a network was trained on: (pixel - mean) / std, with pixels from 0 to 255, in its channel order."""

    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[float, float, float] = (1.0, 1.0, 1.0)
    rgb: bool = False
    channels_first: bool = True

    def __post_init__(self) -> None:
        if np.shape(self.mean) != (3,) or np.shape(self.std) != (3,) or min(self.std) <= 0:
            raise OptionError(f"mean and std take three numbers each, std positive; got {self.mean} and {self.std}")

    def apply(self, frames: Pixels) -> Floats:
        ordered = frames[..., ::-1] if self.rgb else frames
        values = (ordered - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return np.ascontiguousarray(values.transpose(0, 3, 1, 2) if self.channels_first else values)


def take_frames(graph: onnx.GraphProto, normalisation: Normalisation) -> None:
    """Replace the graph's float input by a uint8 (N, H, W, 3) BGR one."""
    topology = Topology(graph)
    old_input = graph.input[0].name
    axis = 1 if normalisation.channels_first else 3
    per_channel = [3 if index == axis else 1 for index in range(4)]
    order = np.array([2, 1, 0] if normalisation.rgb else [0, 1, 2], np.int64)
    mean = np.array(normalisation.mean, np.float32)[order].reshape(per_channel)
    scale = 1 / np.array(normalisation.std, np.float32)[order].reshape(per_channel)

    # TensorRT takes a uint8 input only if a Cast reads it directly.
    nodes = [helper.make_node("Cast", [INPUT], ["frames.float"], to=TensorProto.FLOAT)]

    def append(
        op_type: str, constant: np.typing.NDArray[np.generic] | None = None, **attributes: int | list[int]
    ) -> None:
        inputs = [nodes[-1].output[0]]
        if constant is not None:
            inputs.append(f"frames.{op_type}.constant")
            graph.initializer.append(numpy_helper.from_array(constant, inputs[1]))
        nodes.append(helper.make_node(op_type, inputs, [f"frames.{op_type}"]))
        nodes[-1].attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items())

    if normalisation.channels_first:
        append("Transpose", perm=[0, 3, 1, 2])
    if mean.any():  # not folded into a bias, because that would change what the first layer pads with
        append("Sub", mean)
    readers = [node for node in topology.consumers[old_input] if node.op_type != "Shape"]
    if axis == 1 and all(_is_plain_convolution(node, topology) for node in readers):
        for name in {node.input[1] for node in readers}:
            topology.constants[name].CopyFrom(numpy_helper.from_array(topology.constant(name)[:, order] * scale, name))
    else:
        if (scale != 1).any():
            append("Mul", scale)
        if normalisation.rgb:
            append("Gather", order, axis=axis)

    nodes[-1].output[0] = old_input
    del graph.node[:], graph.input[:]
    graph.node.extend(nodes + topology.nodes)
    graph.input.append(helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["batch", "height", "width", 3]))


def _is_plain_convolution(node: onnx.NodeProto, topology: Topology) -> bool:
    return (
        node.op_type == "Conv"
        and node.input[1] in topology.constants
        and topology.constants[node.input[1]].dims[1] == 3
    )
