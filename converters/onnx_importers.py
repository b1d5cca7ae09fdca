"""Importers for ONNX files: YuNet, SCRFD, and edgeface's own model files."""

from __future__ import annotations

import copy
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper, version_converter

from edgeface.backends.cpu import make_session
from edgeface.errors import ModelError
from edgeface.graphs.topology import Topology, drop_unused
from edgeface.model import Model
from edgeface.spec import INPUT, METADATA_KEY, OPSET, OUTPUT, Layout, Level, ModelSpec

from .preprocessing import Normalisation, take_frames
from .published import STRIDES, PublishedScrfd, PublishedYuNet, free_shapes
from .source import Source

_YUNET = ModelSpec(
    Layout(tuple(Level(stride, (stride,)) for stride in STRIDES), "centre_size", offset=0, landmarks=5),
    threshold=0.6,
    origin="YuNet, from ShiqiYu/libfacedetection.train",
)
_SCRFD = ModelSpec(
    Layout(tuple(Level(stride, (stride, stride)) for stride in STRIDES), "side_distance", offset=0, landmarks=5),
    origin="SCRFD, from InsightFace; for non-commercial research only",
)
_YUNET_OUTPUTS = [f"{kind}_{stride}" for kind in ("cls", "obj", "bbox", "kps") for stride in STRIDES]
_SCRFD_COLUMNS = [columns for columns in (1, 4, 10) for _ in STRIDES]


def import_onnx(path: Path) -> Source:
    try:
        model = onnx.load_from_string(path.read_bytes())
    except DecodeError as error:
        raise ModelError(f"{path} is neither an ONNX file nor a checkpoint, or is cut short; copy it again") from error
    outputs = model.graph.output
    if any(entry.key == METADATA_KEY for entry in model.metadata_props):
        return _reopen(model, Model.open(path))
    if [output.name for output in outputs] == _YUNET_OUTPUTS:
        return _import_yunet(model)
    if [d.dim_value for output in outputs for d in output.type.tensor_type.shape.dim[-1:]] == _SCRFD_COLUMNS:
        return _import_scrfd(model)
    raise ModelError(
        f"{path} is not an edgeface model, YuNet, or SCRFD with landmarks (its outputs are "
        f"{[output.name for output in outputs]}); export other networks with edgeface.converters.export_module"
    )


def _reopen(graph: onnx.ModelProto, model: Model) -> Source:
    session = make_session(model.data)
    return Source.of_network(graph, model.spec, lambda pixels: session.run(None, {INPUT: pixels})[0])


def _import_yunet(original: onnx.ModelProto) -> Source:
    free_shapes(original)
    heads = _Heads(original)
    face, objectness, boxes, points = (heads.gather(kind, columns) for kind, columns in enumerate((1, 1, 4, 10)))
    # Its score is the geometric mean of two probabilities; our decoder wants the logit of that.
    score = heads.add("Sqrt", heads.add("Mul", heads.add("Sigmoid", face), heads.add("Sigmoid", objectness)))
    score = heads.add("Clip", score, heads.constant(np.float32(1e-7)), heads.constant(np.float32(1 - 1e-7)))
    logit = heads.add("Log", heads.add("Div", score, heads.add("Sub", heads.constant(np.float32(1)), score)))
    graph = heads.finish([logit, boxes, points], Normalisation())
    return Source(graph, _YUNET, PublishedYuNet(original).find_candidates)


def _import_scrfd(original: onnx.ModelProto) -> Source:
    free_shapes(original)
    heads = _Heads(original)
    parts = [heads.gather(kind, columns) for kind, columns in enumerate((1, 4, 10))]
    graph = heads.finish(parts, Normalisation((127.5, 127.5, 127.5), (128, 128, 128), rgb=True))
    return Source(graph, _SCRFD, PublishedScrfd(original).find_candidates)


class _Heads:
    """Joins a copy's per-level outputs into our one."""

    def __init__(self, original: onnx.ModelProto) -> None:
        self._model = version_converter.convert_version(copy.deepcopy(original), OPSET)
        self._graph = self._model.graph
        self._topology = Topology(self._graph)

    def gather(self, kind: int, columns: int) -> str:
        """One kind of output from all levels, as (N, anchors, columns) before any sigmoid."""
        levels = []
        for output in self._graph.output[kind * len(STRIDES) : (kind + 1) * len(STRIDES)]:
            # Published exports flatten with a fixed batch, so start again from the feature map.
            name = output.name
            while self._topology.producer[name].op_type in ("Sigmoid", "Reshape", "Transpose"):
                name = self._topology.producer[name].input[0]
            cells = self.add("Transpose", name, perm=[0, 2, 3, 1])
            levels.append(self.add("Reshape", cells, self.constant(np.array([0, -1, columns], np.int64))))
        return self.add("Concat", *levels, axis=1)

    def add(self, op_type: str, *inputs: str, **attributes: int | list[int]) -> str:
        node = helper.make_node(op_type, inputs, [f"joined.{len(self._graph.node)}"])
        node.attribute.extend(helper.make_attribute(name, value) for name, value in attributes.items())
        self._graph.node.append(node)
        return str(node.output[0])

    def constant(self, value: np.typing.ArrayLike) -> str:
        name = f"joined.constant.{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def finish(self, parts: list[str], normalisation: Normalisation) -> onnx.ModelProto:
        self._graph.node.append(helper.make_node("Concat", parts, [OUTPUT], axis=2))
        del self._graph.output[:]
        self._graph.output.append(helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["batch", "anchors", 15]))
        drop_unused(self._graph)
        take_frames(self._graph, normalisation)
        return self._model
