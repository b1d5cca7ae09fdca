"""Choosing and starting a backend. Only "auto" ever leaves a choice to edgeface."""

from __future__ import annotations

import logging
import os

from ..artifact import side_file
from ..cache import Cache
from ..errors import BackendError, OptionError, require_choice, require_whole
from ..model import Model, locate
from ..spec import PRECISIONS
from .base import PLAIN, Backend, Transfer
from .cpu import open_cpu
from .gpu import has_nvidia_gpu

BACKENDS = ("auto", "tensorrt", "cpu")
ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
_log = logging.getLogger("edgeface")


def open_backend(
    name: str | os.PathLike[str],
    backend: str,
    precision: str,
    size: int | None,
    batch: int | None,
    frame_size: tuple[int, int] | None,
    threads: int | None,
    cache: Cache,
    transfer: Transfer = PLAIN,
) -> Backend:
    require_choice("backend", backend, BACKENDS)
    require_choice("precision", precision, ("auto", *PRECISIONS))
    if threads is not None:
        require_whole("threads", threads, 1, 256)

    path = locate(name)
    if path.suffix.lower() in ENGINE_SUFFIXES or (path.suffix.lower() != ".onnx" and side_file(path).exists()):
        if backend == "cpu":
            raise OptionError(f"{path} is a TensorRT engine, which the CPU cannot run; give the model file instead")
        from .tensorrt.engines import open_engine_file

        asked = {"precision": None if precision == "auto" else precision, "size": size, "batch": batch}
        return open_engine_file(path, {**asked, "frame_size": frame_size and tuple(frame_size)}, transfer)

    model = Model.open(name)
    geometry = model.geometry(size, batch, frame_size)
    if backend == "tensorrt" or (backend == "auto" and has_nvidia_gpu()):
        from .tensorrt.engines import open_cached_engine

        try:
            return open_cached_engine(model, precision, geometry, cache, transfer)
        except BackendError as error:
            if backend == "tensorrt":
                raise
            _log.warning("This machine has an NVIDIA GPU, but edgeface is using the CPU: %s", error)
    return open_cpu(model, precision, geometry, threads, cache)
