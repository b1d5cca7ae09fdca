"""NanoDet-m on ONNX Runtime, as a detector of people."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
from contestants import Contestant, Rival
from customary import HARD_IOU, letterbox, opencv_nms
from onnx import numpy_helper

from edgeface import Detections
from edgeface.arrays import SCORE, Pixels
from edgeface.backends.cpu import make_session
from edgeface.geometry import Geometry

_SIDE, _STRIDES, _BINS, _CLASSES = 416, (8, 16, 32), 8, 80
_MEAN = np.array([103.53, 116.28, 123.675], np.float32)[:, None, None]
_GAIN = 1 / np.array([57.375, 57.12, 58.395], np.float32)[:, None, None]
_DISTANCES = np.arange(_BINS, dtype=np.float32)
_OUTWARDS = np.array([-1, -1, 1, 1], np.float32)


def nanodets(path: Path) -> list[Contestant]:
    def entry(name: str, trimmed: bool) -> Contestant:
        return Contestant(
            name, "fp32", path, f"NMS {HARD_IOU}", lambda threshold, threads: NanoDet(path, trimmed, threshold, threads)
        )

    return [entry("NanoDet-m, as published", False), entry("NanoDet-m, trimmed", True)]


class NanoDet(Rival):
    """As published, it takes 416x416 and scores 80 classes. Trimmed, it runs on no padding and scores people alone."""

    def __init__(self, path: Path, trimmed: bool, threshold: float, threads: int) -> None:
        self._path, self._trimmed, self._threshold, self._threads = path, trimmed, threshold, threads
        self._geometry = Geometry(_SIDE, _STRIDES[-1], frame_size=None if trimmed else (_SIDE, _SIDE))
        self._sessions: dict[tuple[int, int], Any] = {}

    def detect(self, frame: Pixels) -> Detections:
        placement = self._geometry.place(*frame.shape[:2])
        session = self._sessions.get(placement.padded) or self._open(placement.padded)
        blob = np.array(cv2.split(letterbox(frame, placement)[0]), np.float32)
        blob -= _MEAN
        blob *= _GAIN
        outputs = session.run(None, {"input.1": blob[None]})
        tables = [np.empty((0, 5), np.float32)]
        for stride, classes, bins in zip(_STRIDES, outputs[:3], outputs[3:], strict=True):
            kept = np.flatnonzero(classes[0, :, 0] >= self._threshold)
            if len(kept):
                # Each side's distance from the cell's centre is the mean of a distribution over the bins.
                odds = np.exp(bins[0, kept].reshape(-1, 4, _BINS))
                rows, columns = np.divmod(kept, placement.padded[1] // stride)
                centres = np.array([columns, rows, columns, rows], np.float32).T + 0.5
                boxes = (centres + _OUTWARDS * (odds @ _DISTANCES) / odds.sum(axis=2)) * stride
                tables.append(np.hstack([boxes, classes[0, kept, :1]]))
        table = np.concatenate(tables)
        limits = placement.frame[::-1] * 2
        table[:, :SCORE] = np.clip(table[:, :SCORE] * np.divide(limits, placement.scaled[::-1] * 2), 0, limits)
        table = opencv_nms(table, self._threshold)
        return Detections(table[:, :SCORE], table[:, SCORE])

    def _open(self, shape: tuple[int, int]) -> Any:
        model = onnx.load(self._path)
        del model.graph.input[1:]  # its weights are listed as inputs, which would keep them from being optimised
        if self._trimmed:
            _trim(model.graph, shape)
        self._sessions[shape] = make_session(model.SerializeToString(), self._threads)
        return self._sessions[shape]


def _trim(graph: onnx.GraphProto, shape: tuple[int, int]) -> None:
    """Rewrite the shapes that the export fixed, and cut the other classes out of the heads."""
    del graph.value_info[:]
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor).copy()
        if tensor.name.startswith("head.gfl_cls."):
            values = np.delete(values, np.s_[1:_CLASSES], axis=0)
        elif values.dtype == np.int64 and len(values) > 3:  # the shape of a feature map
            values[-2:] = values[-2:] * shape // _SIDE
        elif values.dtype == np.int64:  # the shape of an output
            values[values == _CLASSES] = 1
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.name == "split" and attribute.ints[0] == _CLASSES:
            attribute.ints[0] = 1
    for dimension, side in zip(graph.input[0].type.tensor_type.shape.dim[2:], shape, strict=True):
        dimension.dim_value = side
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
