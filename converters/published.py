"""YuNet and SCRFD run as their authors publish them: float input, their own outputs, NumPy decoding.

Independent of our decoder, so that it can check an import and stand as the rival in benchmarks.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import lru_cache
from typing import ClassVar

import cv2
import numpy as np
import onnx

from edgeface.arrays import Floats, Pixels
from edgeface.backends.cpu import make_session
from edgeface.geometry import Placement

STRIDES = (8, 16, 32)


def free_shapes(model: onnx.ModelProto) -> None:
    """Let a graph that was exported at one size take any."""
    graph = model.graph
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    del graph.input[:], graph.value_info[:]
    graph.input.extend(inputs)
    for index, name in ((0, "batch"), (2, "height"), (3, "width")):
        graph.input[0].type.tensor_type.shape.dim[index].dim_param = name
    for output in graph.output:
        for index, dimension in enumerate(output.type.tensor_type.shape.dim[:-1]):
            dimension.dim_param = f"{output.name}.{index}"


@lru_cache(maxsize=64)
def _corners(height: int, width: int, stride: int, per_cell: int) -> Floats:
    rows, columns = np.mgrid[: height // stride, : width // stride]
    return np.stack([columns, rows], axis=-1).reshape(-1, 2).repeat(per_cell, axis=0).astype(np.float32)


class Published(ABC):
    per_cell: ClassVar[int]

    def __init__(self, model: onnx.ModelProto, threads: int | None = None) -> None:
        self._session = make_session(model.SerializeToString(), threads)
        self._input = model.graph.input[0].name

    def find_candidates(self, pixels: Pixels, placement: Placement, threshold: float = 0.0) -> Floats:
        outputs = self._session.run(None, {self._input: self._blob(pixels[0])})
        tables = []
        for level, stride in enumerate(STRIDES):
            scores, boxes, points = self._level([output.reshape(-1, output.shape[-1]) for output in outputs[level::3]])
            kept = np.flatnonzero(scores >= threshold)
            if len(kept):
                corners = _corners(*placement.padded, stride, self.per_cell)[kept]
                decoded = self._boxes(corners, boxes[kept]) * stride
                tables.append(np.hstack([decoded, scores[kept, None], (np.tile(corners, 5) + points[kept]) * stride]))
        if not tables:
            return np.empty((0, 15), np.float32)
        table = np.concatenate(tables)
        (height, width), (scaled_height, scaled_width) = placement.frame, placement.scaled
        scale = [width / scaled_width, height / scaled_height]
        table *= np.array([*scale, *scale, 1, *scale * 5], np.float32)
        table[:, :4] = np.clip(table[:, :4], 0, [width, height] * 2)
        return np.asarray(table[(table[:, 2] > table[:, 0]) & (table[:, 3] > table[:, 1])], np.float32)

    @abstractmethod
    def _blob(self, pixels: Pixels) -> Floats: ...

    @abstractmethod
    def _level(self, outputs: list[Floats]) -> tuple[Floats, Floats, Floats]:
        """Scores, coded boxes and coded landmarks from one level's outputs."""

    @abstractmethod
    def _boxes(self, corners: Floats, coded: Floats) -> Floats:
        """x1, y1, x2, y2, in cells."""


class PublishedYuNet(Published):
    per_cell = 1

    def _blob(self, pixels: Pixels) -> Floats:
        return np.array(cv2.split(pixels), np.float32)[None]  # many times quicker than cv2.dnn.blobFromImage

    def _level(self, outputs: list[Floats]) -> tuple[Floats, Floats, Floats]:
        face, objectness, boxes, points = outputs
        return np.sqrt(face * objectness).ravel(), boxes, points

    def _boxes(self, corners: Floats, coded: Floats) -> Floats:
        centres, halves = corners + coded[:, :2], np.exp(coded[:, 2:]) / 2
        return np.hstack([centres - halves, centres + halves], dtype=np.float32)


class PublishedScrfd(Published):
    per_cell = 2

    def _blob(self, pixels: Pixels) -> Floats:
        blob = np.array(cv2.split(pixels)[::-1], np.float32)[None]
        blob -= 127.5
        blob *= 1 / 128
        return blob

    def _level(self, outputs: list[Floats]) -> tuple[Floats, Floats, Floats]:
        scores, boxes, points = outputs
        return scores.ravel(), boxes, points

    def _boxes(self, corners: Floats, coded: Floats) -> Floats:
        return np.hstack([corners - coded[:, :2], corners + coded[:, 2:]])
