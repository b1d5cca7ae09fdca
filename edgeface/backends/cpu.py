"""ONNX Runtime on the CPU."""

from __future__ import annotations

import logging
import math
import platform
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import onnxruntime

from .._kernels.pixels import PATCH_SIDE, cut_patches
from ..arrays import Floats, Pixels
from ..artifact import Artifact
from ..cache import Cache
from ..cores import usable_cores
from ..geometry import Geometry, Placement
from ..images import Frame
from ..model import Model
from ..spec import INPUT, OUTPUT, ModelSpec
from .base import Lap, untimed

PATCHES = "patches"
"""The second input of a graph whose stem is pointwise."""
_MOST_USEFUL_THREADS = 4  # the layers are too small to feed more
_AVX512_VNNI = 23  # OpenCV's number for it
_log = logging.getLogger("edgeface")

onnxruntime.disable_telemetry_events()  # for a program that loaded ONNX Runtime before edgeface


def make_session(graph: bytes, threads: int | None = None, optimize: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or default_threads()
    # Workers spin between the layers of one frame, and sleep between frames.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def default_threads(spare: int = 0) -> int:
    return usable_cores(_MOST_USEFUL_THREADS, spare)


def weight_limit() -> int:
    """For INT8. x86 without VNNI adds two uint8 x int8 products in 16 bits: 2 * 255 * 64 is the most that fits."""
    return 127 if platform.machine() == "aarch64" or cv2.checkHardwareSupport(_AVX512_VNNI) else 64


class CpuBackend:
    name = "cpu"

    def __init__(
        self,
        graph: bytes,
        spec: ModelSpec,
        precision: str,
        geometry: Geometry,
        threads: int | None = None,
        optimize: bool = True,
    ) -> None:
        self.spec = spec
        self.precision = precision
        self.geometry = replace(geometry, batch=1)  # a batch only falls out of the CPU's caches
        self._session = make_session(graph, threads, optimize)
        self._pixels = np.empty(math.prod(self.geometry.largest) * 3, np.uint8)
        takes_patches = any(tensor.name == PATCHES for tensor in self._session.get_inputs())
        self._patches = np.empty_like(self._pixels) if takes_patches else None
        self.lap: Lap = untimed

    def predict(self, frames: Sequence[Frame], placements: Sequence[Placement]) -> Floats:
        (frame,), (placement,) = frames, placements
        inputs = {INPUT: frame.fitted(placement, self._pixels)}
        if self._patches is not None:
            inputs[PATCHES] = _as_patches(inputs[INPUT], self._patches)
        self.lap("resize")
        predictions: Floats = self._session.run([OUTPUT], inputs)[0]
        self.lap("network")
        return predictions

    def start(self, frames: Sequence[Frame], placements: Sequence[Placement]) -> Callable[[], Floats]:
        predictions = self.predict(frames, placements)
        return lambda: predictions

    def close(self) -> None:
        self._session = None


def _as_patches(frames: Pixels, scratch: Pixels) -> Pixels:
    count, height, width, _ = frames.shape
    patches = scratch[: frames.size].reshape(count, height // PATCH_SIDE, width // PATCH_SIDE, 3 * PATCH_SIDE**2)
    cut_patches(frames, scratch)  # only now, when the reshape has shown that they fit
    return patches


def open_cpu(model: Model, precision: str, geometry: Geometry, threads: int | None, cache: Cache) -> CpuBackend:
    if precision == "auto":
        precision = model.spec.cpu_precision
    if precision == "fp32":
        return CpuBackend(model.data, model.spec, precision, geometry, threads)

    def derive_graph() -> Artifact:
        from ..graphs import derive

        return Artifact(derive(model, precision, "cpu"), {})

    return cache.fetch(
        {"backend": "cpu", "model": model.digest, "precision": precision, "weight limit": weight_limit()},
        derive_graph,
        lambda graph: CpuBackend(graph.data, model.spec, precision, geometry, threads),
        unwritable=lambda error: _log.warning(
            "%s Until then, each start derives the %s graph again.", error, precision
        ),
    )
