"""The face detectors, each set up to be as fast as it can be."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
import onnx
from contestants import Contestant, Rival, through_edgeface
from customary import HARD_IOU, letterbox, opencv_nms

from edgeface import NMS, Detections, __version__
from edgeface.arrays import Pixels
from edgeface.geometry import Geometry
from edgeface.model import Model
from edgeface.spec import Layout, Level

if TYPE_CHECKING:  # mypy knows the package by its folder
    from converters import export
    from converters.published import Published, PublishedScrfd, PublishedYuNet, free_shapes
else:
    from edgeface.converters import export
    from edgeface.converters.published import Published, PublishedScrfd, PublishedYuNet, free_shapes

NETWORKS: dict[str, tuple[str, type[Published]]] = {
    "YuNet": ("yunet_n_dynamic.onnx", PublishedYuNet),
    "SCRFD-500M": ("scrfd_500m_kps.onnx", PublishedScrfd),
}
_GEOMETRY = Geometry(640, 32)
_WITH_LANDMARKS = Layout((Level(32, (32,)),), landmarks=5)


def on_onnx_runtime(name: str, peers: Path) -> Contestant:
    file, kind = NETWORKS[name]
    return Contestant(
        f"{name}, ONNX Runtime",
        "fp32",
        peers / file,
        f"NMS {HARD_IOU}",
        lambda threshold, threads: AsPublished(kind(load_unpadded(peers / file), threads), threshold),
    )


def on_opencv(peers: Path) -> Contestant:
    path = peers / NETWORKS["YuNet"][0]
    return Contestant(
        "YuNet, FaceDetectorYN", "fp32", path, f"NMS {HARD_IOU}", lambda threshold, _: _FaceDetectorYN(path, threshold)
    )


def imported(name: str, peers: Path, folder: Path, calibration: Path | None) -> list[Contestant]:
    """A rival's network in our pipeline, with its own NMS. `folder` keeps the import until edgeface changes."""
    file = NETWORKS[name][0]
    path = folder / f"{__version__}-{file}"
    if not path.exists() or (calibration and not Model.open(path).spec.ranges):
        with redirect_stdout(sys.stderr):
            export(peers / file, path, calibrate=calibration)
    return [
        through_edgeface(f"{name}, through edgeface", path, "cpu", precision, NMS("hard", HARD_IOU))
        for precision in (("fp32", "int8") if Model.open(path).spec.ranges else ("fp32",))
    ]


def load_unpadded(path: Path) -> onnx.ModelProto:
    model = onnx.load(path)
    free_shapes(model)
    return model


class AsPublished(Rival):
    def __init__(self, network: Published, threshold: float, square: bool = False) -> None:
        self._network, self._threshold = network, threshold
        self._geometry = replace(_GEOMETRY, frame_size=(1, 1)) if square else _GEOMETRY

    def detect(self, frame: Pixels) -> Detections:
        placement = self._geometry.place(*frame.shape[:2])
        table = self._network.find_candidates(letterbox(frame, placement), placement, self._threshold)
        return Detections.from_table(opencv_nms(table, self._threshold), _WITH_LANDMARKS)


class _FaceDetectorYN(Rival):
    def __init__(self, path: Path, threshold: float) -> None:
        self._network = cv2.FaceDetectorYN.create(str(path), "", (640, 480), threshold, HARD_IOU)

    def detect(self, frame: Pixels) -> Detections:
        placement = _GEOMETRY.place(*frame.shape[:2])
        if tuple(self._network.getInputSize()) != placement.padded[::-1]:
            self._network.setInputSize(placement.padded[::-1])
        rows = self._network.detect(letterbox(frame, placement)[0])[1]
        rows = np.empty((0, 15), np.float32) if rows is None else rows
        points = rows[:, :14].reshape(-1, 7, 2) * np.divide(placement.frame, placement.scaled)[::-1].astype(np.float32)
        return Detections(
            np.hstack([points[:, 0], points[:, 0] + points[:, 1]]), np.asarray(rows[:, 14], np.float32), points[:, 2:]
        )
