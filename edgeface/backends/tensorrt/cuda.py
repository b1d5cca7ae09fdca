"""pycuda on the primary context, and the CUDA graphs that pycuda lacks."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...arrays import Pixels
from ...errors import BackendError, CudaError
from .. import gpu

PYCUDA_REMEDY = "PATH=/usr/local/cuda/bin:$PATH pip install pycuda  (it needs the CUDA toolkit and g++)"
_CAPTURE_THREAD_LOCAL = 1  # other threads may go on using CUDA during a capture
_starting = threading.Lock()


def load_pycuda() -> Any:
    try:
        return import_module("pycuda.driver")
    except ImportError as error:
        raise BackendError(f"pycuda does not import ({error}). To mend it: {PYCUDA_REMEDY}") from error


def primary_context() -> PrimaryContext:
    with _starting:
        return _retained(load_pycuda())


@cache
def _retained(driver: Any) -> PrimaryContext:
    # Retained once and for good: pycuda compares contexts by wrapper, and its detach leaves the context pushed.
    return PrimaryContext(driver)


class PrimaryContext:
    """`with` this, the context is current in the calling thread, and pycuda's errors become CudaError."""

    def __init__(self, driver: Any) -> None:
        self.driver = driver
        self._process = os.getpid()
        try:
            driver.init()
            self._context = driver.Device(0).retain_primary_context()
        except driver.Error as error:
            raise BackendError(f"CUDA does not start ({error}). To mend it: {gpu.driver_remedy()}") from error

    def __enter__(self) -> None:
        if os.getpid() != self._process:
            raise CudaError('CUDA does not survive fork; start workers with "spawn", and make a Detector in each')
        try:
            self._context.push()
        except self.driver.Error as error:
            raise fault(error) from error

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            self._context.pop()
        except self.driver.Error as failure:
            error = error or failure
        if isinstance(error, self.driver.Error):
            raise fault(error) from error


def fault(cause: object) -> CudaError:
    return CudaError(f"the GPU failed: {cause}. Most CUDA faults last until the process ends, so restart it")


class Buffer:
    """Pinned bytes, and the address at which the GPU has them: a twin in its memory, or if mapped, the same bytes."""

    def __init__(self, driver: Any, size: int, mapped: bool) -> None:
        self._driver = driver
        # An allocation of its own for each buffer keeps TensorRT's 256-byte alignment.
        self._twin = None if mapped else driver.mem_alloc(size)
        pinned = driver.pagelocked_empty(size, np.uint8, mem_flags=driver.host_alloc_flags.DEVICEMAP if mapped else 0)
        self._pinned = pinned.base
        self.host: Pixels = pinned
        self.address = int(self._pinned.get_device_pointer() if self._twin is None else self._twin)

    def upload(self, part: Pixels, stream: Any, offset: int = 0) -> None:
        """`part` is a view of `host` from `offset` on."""
        if self._twin is not None:
            self._driver.memcpy_htod_async(self.address + offset, part, stream)

    def download(self, part: NDArray[Any], stream: Any) -> None:
        if self._twin is not None:
            self._driver.memcpy_dtoh_async(part, self.address, stream)

    def free(self) -> None:
        if self._twin is not None:
            self._twin.free()
        self._pinned.free()


class Graph:
    """The work that `enqueue` puts on a stream, recorded once and then launched with a single call."""

    def __init__(self, stream_handle: int, enqueue: Callable[[], None]) -> None:
        self._stream = ctypes.c_void_p(stream_handle)
        self._executable, graph = ctypes.c_void_p(), ctypes.c_void_p()
        gpu.call("cuStreamBeginCapture_v2", self._stream, _CAPTURE_THREAD_LOCAL)
        try:
            try:
                enqueue()
            finally:  # a stream that is left capturing refuses all later work
                gpu.call("cuStreamEndCapture", self._stream, ctypes.byref(graph))
            gpu.call("cuGraphInstantiateWithFlags", ctypes.byref(self._executable), graph, ctypes.c_ulonglong(0))
        finally:
            if graph:
                gpu.call("cuGraphDestroy", graph)

    def launch(self) -> None:
        gpu.call("cuGraphLaunch", self._executable, self._stream)

    def destroy(self) -> None:
        gpu.call("cuGraphExecDestroy", self._executable)
