"""ONNX Runtime on the CPU."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnxruntime

from ..arrays import Floats
from ..artifact import Artifact
from ..cache import Cache
from ..geometry import Geometry, Placement
from ..images import Frame
from ..model import Model
from ..spec import INPUT, OUTPUT, ModelSpec

_MOST_USEFUL_THREADS = 4  # the layers are too small to feed more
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
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(cores - spare, _MOST_USEFUL_THREADS), 1)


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

    def predict(self, frames: Sequence[Frame], placements: Sequence[Placement]) -> Floats:
        (frame,), (placement,) = frames, placements
        predictions: Floats = self._session.run([OUTPUT], {INPUT: frame.fitted(placement, self._pixels)})[0]
        return predictions

    def close(self) -> None:
        self._session = None


def open_cpu(model: Model, precision: str, geometry: Geometry, threads: int | None, cache: Cache) -> CpuBackend:
    if precision == "auto":
        precision = model.spec.cpu_precision
    if precision == "fp32":
        return CpuBackend(model.data, model.spec, precision, geometry, threads)

    def derive_graph() -> Artifact:
        from ..graphs import derive

        return Artifact(derive(model, precision, "cpu"), {})

    return cache.fetch(
        {"backend": "cpu", "model": model.digest, "precision": precision},
        derive_graph,
        lambda graph: CpuBackend(graph.data, model.spec, precision, geometry, threads),
        unwritable=lambda error: _log.warning(
            "%s Until then, each start derives the %s graph again.", error, precision
        ),
    )
