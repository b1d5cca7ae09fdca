"""Rescales channels so that INT8 loses less, without changing what the network computes.

A tensor has one INT8 step for all its channels, so a few loud channels leave the rest only a few levels. A channel can
be turned up in the layers that write it, and down in those that read it: ReLU, sums and resizing let a factor through.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import numpy_helper

from edgeface.arrays import Floats
from edgeface.graphs.topology import Topology, drop_unused, settings_of

_QUIETEST = 1 / 64  # of the loudest; a channel that is silent in these pictures may be loud in others
_PASSING_INPUTS = {"Relu": 1, "LeakyRelu": 1, "MaxPool": 1, "Resize": 1, "Add": 2}


@dataclass
class _Bundle:
    """Tensors whose channels must be scaled alike, and the layers around them."""

    tensors: set[str] = field(default_factory=set)
    writers: list[onnx.NodeProto] = field(default_factory=list)
    readers: list[onnx.NodeProto] = field(default_factory=list)


def balance(model: onnx.ModelProto, peaks: Mapping[str, Floats]) -> None:
    """`peaks` has the largest magnitude of each channel, for the tensors that INT8 rounds."""
    topology = Topology(model.graph)
    outputs = {output.name for output in model.graph.output}
    changed: dict[tuple[str, int], Floats] = {}

    def parameter(layer: onnx.NodeProto, index: int) -> Floats:
        """A copy to edit in place; its key is the layer's, since simplifying merges equal constants."""
        return changed.setdefault((layer.output[0], index), topology.constant(layer.input[index]).copy())

    done: set[str] = set()
    for name in peaks:
        bundle = None if name in done else _bundle(name, len(peaks[name]), topology)
        if bundle is None or bundle.tensors & outputs:
            continue
        done |= bundle.tensors
        loudness = np.max([peaks[tensor] for tensor in bundle.tensors & peaks.keys()], axis=0)
        columns = [_by_input(parameter(reader, 1), len(loudness)) for reader in bundle.readers]
        gains = _gains(loudness, columns)
        for column in columns:
            column /= gains.reshape(len(column), 1, -1, 1)
        for writer in bundle.writers:
            for index in range(1, len(writer.input)):
                parameter(writer, index).T[...] *= gains

    for (layer, index), values in changed.items():
        name = topology.producer[layer].input[index] = f"{layer}.{index}"
        if name in topology.constants:
            topology.constants[name].CopyFrom(numpy_helper.from_array(values, name))
        else:
            model.graph.initializer.append(numpy_helper.from_array(values, name))
    drop_unused(model.graph)


def _gains(loudness: Floats, columns: list[Floats]) -> Floats:
    """Meets halfway, as SmoothQuant does: the weights that read a channel are rounded too, and shrink as it grows."""
    weight = np.max([_shares(np.abs(column).max(axis=3)).max(axis=1).ravel() for column in columns], axis=0)
    gains = np.sqrt(weight / _shares(loudness))
    return np.asarray(gains / (gains * _shares(loudness)).max(), np.float32)  # the loudest value stays as it was


def _shares(magnitudes: Floats) -> Floats:
    """Each over the largest in its row."""
    largest = magnitudes.max(axis=-1, keepdims=True, initial=np.finfo(np.float32).tiny)
    return np.asarray(np.maximum(magnitudes / largest, _QUIETEST), np.float32)


def _by_input(weights: Floats, channels: int) -> Floats:
    """A view as (groups, outputs, inputs, taps)."""
    groups = channels // weights.shape[1]
    return weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)


def _bundle(start: str, channels: int, topology: Topology) -> _Bundle | None:
    """None if a node that would not let a factor through touches these channels."""
    bundle, waiting = _Bundle(), [start]
    while waiting:
        name = waiting.pop()
        if name in bundle.tensors:
            continue
        bundle.tensors.add(name)
        writer = topology.producer.get(name)
        if writer is None:
            return None
        if topology.is_layer(writer, "Conv") and topology.constants[writer.input[1]].dims[0] == channels:
            bundle.writers.append(writer)
        elif passed := _passed(writer):
            waiting += passed
        else:
            return None
        for reader in topology.consumers[name]:
            if name in _passed(reader):
                waiting.append(reader.output[0])
            elif layer := _layer_reading(reader, channels, topology):
                bundle.readers.append(layer)
            elif reader.op_type != "Shape":
                return None
    return bundle if bundle.readers else None


def _passed(node: onnx.NodeProto) -> list[str]:
    """The inputs whose factor reaches the output unchanged."""
    return list(node.input[: _PASSING_INPUTS.get(node.op_type, 0)])


def _layer_reading(node: onnx.NodeProto, channels: int, topology: Topology) -> onnx.NodeProto | None:
    """The convolution that this is, or the dense layer that it leads to with a row for each cell."""
    kind = "Conv"
    if settings_of(node).get("perm") == [0, 2, 3, 1]:
        for kind in ("Reshape", "Gemm"):
            readers = topology.consumers[node.output[0]]
            if [reader.op_type for reader in readers] != [kind]:
                return None
            node = readers[0]
        if settings_of(node).get("transA") or not settings_of(node).get("transB"):
            return None
    if not topology.is_layer(node, kind):
        return None
    return node if topology.constants[node.input[1]].dims[1] * settings_of(node).get("group", 1) == channels else None
