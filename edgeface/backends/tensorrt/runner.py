"""Runs an engine: pinned buffers made once, one graph launch and one synchronisation a call."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...anchors import make_anchors
from ...arrays import Floats, Pixels
from ...errors import CudaError, EngineError
from ...geometry import Geometry, Placement, Shape
from ...images import Frame
from ...spec import INPUT, OUTPUT, ModelSpec
from .cuda import Graph, fault, primary_context
from .library import Library

MAX_GRAPHS = 4
_NON_BLOCKING = 1  # work on the default stream, such as PyTorch's, then neither waits for ours nor breaks a capture
_log = logging.getLogger("edgeface")


@dataclass
class _Lane:
    """One input shape. A graph records its execution context's state, so each has a context of its own."""

    context: Any
    inputs: Pixels
    outputs: Floats
    warm: bool = False
    graph: Graph | None = None


class TensorRTBackend:
    name = "tensorrt"

    def __init__(self, library: Library, plan: bytes, spec: ModelSpec, precision: str, geometry: Geometry) -> None:
        self.spec, self.precision, self.geometry = spec, precision, geometry
        self._library = library
        self._cuda = primary_context()
        self._capturing = not library.captures_graphs_itself
        self._lanes: dict[Shape, _Lane] = {}
        self._runtime: Any = None
        self._engine: Any = None
        self._options: Any = None
        self._stream: Any = None
        self._memory = ExitStack()
        try:
            with self._cuda:
                self._load(plan)
        except BaseException:
            self.close()
            raise

    def _load(self, plan: bytes) -> None:
        library, driver = self._library, self._cuda.driver
        self._runtime = library.checked("start", lambda: library.trt.Runtime(library.logger))
        self._engine = library.checked("load the engine", lambda: self._runtime.deserialize_cuda_engine(plan))
        self._options = library.runtime_options(self._engine)
        self._stream = driver.Stream(_NON_BLOCKING)
        largest = self.geometry.largest
        self._host_input, self._device_input = self._allocate(math.prod(largest) * 3, np.uint8)
        self._host_output, self._device_output = self._allocate(math.prod(self._output_shape(largest)), np.float32)

    def _allocate(self, count: int, dtype: type) -> tuple[Any, Any]:
        """A buffer on each side. Separate allocations keep TensorRT's 256-byte alignment."""
        host = self._cuda.driver.pagelocked_empty(count, dtype)
        self._memory.callback(host.base.free)
        device = self._cuda.driver.mem_alloc(host.nbytes)
        self._memory.callback(device.free)
        return host, device

    def predict(self, frames: Sequence[Frame], placements: Sequence[Placement]) -> Floats:
        shape = (len(frames), *placements[0].padded)
        with self._cuda:
            lane = self._lanes.pop(shape, None) or self._new_lane(shape)
            self._lanes[shape] = lane  # the most recently used is last
            for index, frame in enumerate(frames):
                frame.fit(placements[index], lane.inputs[index])
            # The first enqueue after a change of shape does work that a capture cannot record.
            if lane.warm and lane.graph is None and self._capturing:
                self._capture(lane)
            try:
                if lane.graph is None:
                    self._enqueue(lane)
                else:
                    lane.graph.launch()
            except CudaError as error:
                raise fault(error) from error
            self._stream.synchronize()
            lane.warm = True
        return lane.outputs

    def _enqueue(self, lane: _Lane) -> None:
        driver, handle = self._cuda.driver, self._stream.handle
        driver.memcpy_htod_async(self._device_input, lane.inputs, self._stream)
        self._library.checked("run the engine", lambda: lane.context.execute_async_v3(handle), CudaError)
        driver.memcpy_dtoh_async(lane.outputs, self._device_output, self._stream)

    def _capture(self, lane: _Lane) -> None:
        try:
            lane.graph = Graph(self._stream.handle, lambda: self._enqueue(lane))
        except (CudaError, self._cuda.driver.Error) as error:
            # A real fault shows again in the plain enqueue that follows.
            self._capturing = False
            _log.warning("CUDA graph capture failed, so each call enqueues its layers, which is slower: %s", str(error))

    def _new_lane(self, shape: Shape) -> _Lane:
        checked = self._library.checked
        if len(self._lanes) < MAX_GRAPHS:
            context = checked(
                "make a context", lambda: self._engine.create_execution_context(*self._options), CudaError
            )
        else:
            oldest = self._lanes.pop(next(iter(self._lanes)))
            if oldest.graph is not None:
                oldest.graph.destroy()
            context = oldest.context
        checked(f"take an input of {shape}", lambda: context.set_input_shape(INPUT, (*shape, 3)), CudaError)
        expected, actual = self._output_shape(shape), tuple(context.get_tensor_shape(OUTPUT))
        if actual != expected:  # running it could write past the buffer
            raise EngineError(f"the engine gives predictions of shape {actual}, not its model's {expected}")
        checked("bind the input", lambda: context.set_tensor_address(INPUT, int(self._device_input)), CudaError)
        checked("bind the output", lambda: context.set_tensor_address(OUTPUT, int(self._device_output)), CudaError)
        inputs = self._host_input[: math.prod(shape) * 3].reshape(*shape, 3)
        return _Lane(context, inputs, self._host_output[: math.prod(expected)].reshape(expected))

    def _output_shape(self, shape: Shape) -> tuple[int, int, int]:
        return shape[0], len(make_anchors(self.spec.layout, *shape[1:])), self.spec.layout.columns

    def close(self) -> None:
        """Free everything under the context, each object before the one that it came from."""
        # After a fault every call fails; the references must go all the same.
        with suppress(CudaError), self._cuda:
            if self._stream is not None:
                with suppress(self._cuda.driver.Error):
                    self._stream.synchronize()
            for lane in self._lanes.values():
                if lane.graph is not None:
                    with suppress(CudaError):
                        lane.graph.destroy()
                lane.context = None  # a traceback may still hold the lane
            self._lanes.clear()
            self._options = None
            self._engine = None
            self._runtime = None
            self._stream = None
            self._memory.close()
