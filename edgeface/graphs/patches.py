"""A stem that steps over 4x4 patches, as a pointwise layer: the same sums, in a third of the time on a CPU."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .._kernels.pixels import PATCH_SIDE
from ..backends.cpu import PATCHES, make_session
from ..spec import INPUT
from .topology import Topology, drop_unused, settings_of


def take_patches(model: onnx.ModelProto, alignment: int) -> None:
    """If the graph has such a stem, feed it from a second input, which holds the frames cut into patches."""
    topology = Topology(model.graph)
    stem = next((node for node in topology.nodes if node.op_type == "Conv"), None)
    if stem is None or alignment % PATCH_SIDE or not _reads_patches(stem, topology, model, alignment):
        return
    weights = topology.constant(stem.input[1])
    pointwise = weights.transpose(0, 2, 3, 1).reshape(len(weights), -1, 1, 1)
    stem.input[:2] = f"{PATCHES}.planes", f"{PATCHES}.weights"
    del stem.attribute[:]

    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(pointwise, stem.input[1]))
    shape = ("batch", "rows", "columns", 3 * PATCH_SIDE**2)
    graph.input.append(helper.make_tensor_value_info(PATCHES, TensorProto.UINT8, shape))
    graph.node.insert(0, helper.make_node("Cast", [PATCHES], [f"{PATCHES}.float"], to=TensorProto.FLOAT))
    graph.node.insert(1, helper.make_node("Transpose", [f"{PATCHES}.float"], [stem.input[0]], perm=[0, 3, 1, 2]))
    drop_unused(graph)


def _reads_patches(conv: onnx.NodeProto, topology: Topology, model: onnx.ModelProto, alignment: int) -> bool:
    """The frame may come as it is, or with two or four neighbouring pixels read as the channels of one."""
    if not topology.holds_pixels(conv.input[0]) or conv.input[1] not in topology.constants:
        return False
    _, channels, *kernel = topology.constants[conv.input[1]].dims
    settings = settings_of(conv)
    if not (
        len(kernel) == 2
        and (kernel[0], kernel[1] * channels) == (PATCH_SIDE, PATCH_SIDE * 3)
        and settings.get("strides") == kernel
        and settings.get("dilations", [1, 1]) == [1, 1]
        and not any(settings.get("pads", []))
    ):
        return False
    # Exporters spell a reshape in many ways, so it is judged by what it does to a frame.
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.output[0].CopyFrom(helper.make_empty_tensor_value_info(conv.input[0]))
    drop_unused(probe.graph)
    frames = np.random.default_rng(0).integers(256, size=(1, 2 * alignment, 3 * alignment, 3), dtype=np.uint8)
    seen = make_session(probe.SerializeToString(), 1).run(None, {INPUT: frames})[0]
    return np.array_equal(seen, frames.reshape(1, 2 * alignment, -1, channels).transpose(0, 3, 1, 2))
