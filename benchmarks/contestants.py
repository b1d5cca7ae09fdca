"""Each detector as a function from a BGR frame to boxes, set up to be as fast as it can be."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
import onnx

from edgeface import Detections, Detector
from edgeface.arrays import Pixels
from edgeface.backends.gpu import has_nvidia_gpu
from edgeface.geometry import Geometry
from edgeface.images import Frame
from edgeface.spec import Layout, Level

if TYPE_CHECKING:  # mypy knows the package by its folder
    from converters.published import Published, PublishedScrfd, PublishedYuNet, free_shapes
else:
    from edgeface.converters.published import Published, PublishedScrfd, PublishedYuNet, free_shapes

Detect = Callable[[Pixels], Detections]

BASELINE = "YuNet, ONNX Runtime"
_GEOMETRY = Geometry(640, 32)
_WITH_LANDMARKS = Layout((Level(32, (32,)),), landmarks=5)
_HARD_NMS = 0.45


@dataclass(frozen=True)
class Contestant:
    name: str
    precision: str
    start: Callable[[float], Detect]
    """Takes the threshold."""


def contestants(peers: Path, threads: int) -> list[Contestant]:
    yunet, scrfd = peers / "yunet_n_dynamic.onnx", peers / "scrfd_500m_kps.onnx"

    def ours(backend: str, precision: str) -> Contestant:
        return Contestant(
            f"edgeface, {backend}",
            precision,
            lambda threshold: Detector("face", backend, precision, threshold=threshold, threads=threads).detect,
        )

    return [
        *([ours("tensorrt", "fp16"), ours("tensorrt", "int8")] if has_nvidia_gpu() else []),
        ours("cpu", "int8"),
        ours("cpu", "fp32"),
        Contestant(BASELINE, "fp32", lambda threshold: _published(PublishedYuNet, yunet, threads, threshold)),
        Contestant("YuNet, FaceDetectorYN", "fp32", lambda threshold: _opencv(yunet, threshold)),
        Contestant(
            "SCRFD-500M, ONNX Runtime", "fp32", lambda threshold: _published(PublishedScrfd, scrfd, threads, threshold)
        ),
    ]


def _published(kind: type[Published], path: Path, threads: int, threshold: float) -> Detect:
    model = onnx.load(path)
    free_shapes(model)  # so that it pays for no padding
    network = kind(model, threads)

    def detect(frame: Pixels) -> Detections:
        placement = _GEOMETRY.place(*frame.shape[:2])
        table = network.find_candidates(Frame(frame).fitted(placement), placement, threshold)
        sized = np.hstack([table[:, :2], table[:, 2:4] - table[:, :2]])
        kept = cv2.dnn.NMSBoxes(sized, table[:, 4], threshold, _HARD_NMS)  # type: ignore[arg-type]
        return Detections.from_table(table[np.array(kept, int)], _WITH_LANDMARKS)

    return detect


def _opencv(path: Path, threshold: float) -> Detect:
    network = cv2.FaceDetectorYN.create(str(path), "", (640, 480), threshold, _HARD_NMS)

    def detect(frame: Pixels) -> Detections:
        placement = _GEOMETRY.place(*frame.shape[:2])
        if tuple(network.getInputSize()) != placement.padded[::-1]:
            network.setInputSize(placement.padded[::-1])
        rows = network.detect(Frame(frame).fitted(placement)[0])[1]
        rows = np.empty((0, 15), np.float32) if rows is None else rows
        points = rows[:, :14].reshape(-1, 7, 2) * np.divide(placement.frame, placement.scaled)[::-1].astype(np.float32)
        return Detections(
            np.hstack([points[:, 0], points[:, 0] + points[:, 1]]), np.asarray(rows[:, 14], np.float32), points[:, 2:]
        )

    return detect
