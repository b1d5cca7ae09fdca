"""What one call needs on the GPU: a stream, buffers made once, and a CUDA graph for each recent shape."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...anchors import make_anchors
from ...arrays import Floats, Pixels
from ...errors import CudaError, EngineError
from ...geometry import Placement, Shape
from ...images import Frame
from ...spec import INPUT, OUTPUT, Layout
from ..base import Transfer
from .cuda import Buffer, Graph, fault
from .library import Library
from .resize import Resizer

MAX_GRAPHS = 4
_NON_BLOCKING = 1  # work on the default stream, such as PyTorch's, then neither waits for ours nor breaks a capture
_log = logging.getLogger("edgeface")


@dataclass
class Lane:
    """One input shape. A graph records its execution context's state, so each has a context of its own."""

    context: Any
    inputs: Pixels
    outputs: Floats
    warm: bool = False
    graph: Graph | None = None


class Slot:
    """Made, used and closed under the CUDA context. From `fill` until `wait`, it belongs to that call."""

    def __init__(
        self,
        driver: Any,
        library: Library,
        make_context: Callable[[], Any],
        layout: Layout,
        largest: Shape,
        transfer: Transfer,
    ) -> None:
        self._driver, self._library, self._make_context, self._layout = driver, library, make_context, layout
        self._capturing = not library.captures_graphs_itself
        self._lanes: dict[Shape, Lane] = {}
        mapped, self._resizer = transfer.memory == "mapped", None
        with ExitStack() as memory:
            if transfer.resize == "gpu":
                self._resizer = Resizer(driver, mapped)
                memory.callback(self._resizer.close)
            # An input that the GPU writes itself is best kept in its own memory.
            self._input = Buffer(driver, math.prod(largest) * 3, mapped and self._resizer is None)
            memory.callback(self._input.free)
            self._output = Buffer(driver, math.prod(self._output_shape(largest)) * 4, mapped)
            memory.callback(self._output.free)
            self._stream = driver.Stream(_NON_BLOCKING)
            self._memory = memory.pop_all()

    def lane(self, shape: Shape) -> Lane:
        lane = self._lanes.pop(shape, None) or self._new_lane(shape)
        self._lanes[shape] = lane  # the most recently used is last
        return lane

    def fill(self, lane: Lane, frames: Sequence[Frame], placements: Sequence[Placement]) -> None:
        if self._resizer is not None:
            self._resizer.enqueue(frames, placements, self._input.address, self._stream)
            return
        for index, frame in enumerate(frames):
            frame.fit(placements[index], lane.inputs[index])

    def launch(self, lane: Lane) -> None:
        # The first enqueue after a change of shape does work that a capture cannot record.
        if lane.graph is None and lane.warm and self._capturing:
            self._capture(lane)
        try:
            if lane.graph is None:
                self._enqueue(lane)
            else:
                lane.graph.launch()
        except CudaError as error:
            raise fault(error) from error
        lane.warm = True

    def wait(self) -> None:
        self._stream.synchronize()

    def _enqueue(self, lane: Lane) -> None:
        if self._resizer is None:
            self._input.upload(lane.inputs, self._stream)
        self._library.checked("run the engine", lambda: lane.context.execute_async_v3(self._stream.handle), CudaError)
        self._output.download(lane.outputs, self._stream)

    def _capture(self, lane: Lane) -> None:
        try:
            lane.graph = Graph(self._stream.handle, lambda: self._enqueue(lane))
        except (CudaError, self._driver.Error) as error:
            # A real fault shows again in the plain enqueue that follows.
            self._capturing = False
            _log.warning("CUDA graph capture failed, so each call enqueues its layers, which is slower: %s", str(error))

    def _new_lane(self, shape: Shape) -> Lane:
        checked = self._library.checked
        if len(self._lanes) < MAX_GRAPHS:
            context = checked("make a context", self._make_context, CudaError)
        else:
            oldest = self._lanes.pop(next(iter(self._lanes)))
            if oldest.graph is not None:
                oldest.graph.destroy()
            context = oldest.context
        checked(f"take an input of {shape}", lambda: context.set_input_shape(INPUT, (*shape, 3)), CudaError)
        expected, actual = self._output_shape(shape), tuple(context.get_tensor_shape(OUTPUT))
        if actual != expected:  # running it could write past the buffer
            raise EngineError(f"the engine gives predictions of shape {actual}, not its model's {expected}")
        checked("bind the input", lambda: context.set_tensor_address(INPUT, self._input.address), CudaError)
        checked("bind the output", lambda: context.set_tensor_address(OUTPUT, self._output.address), CudaError)
        inputs = self._input.host[: math.prod(shape) * 3].reshape(*shape, 3)
        return Lane(context, inputs, self._output.host.view(np.float32)[: math.prod(expected)].reshape(expected))

    def _output_shape(self, shape: Shape) -> tuple[int, int, int]:
        return shape[0], len(make_anchors(self._layout, *shape[1:])), self._layout.columns

    def close(self) -> None:
        # After a fault every call fails; the references must go all the same.
        with suppress(self._driver.Error):
            self.wait()
        for lane in self._lanes.values():
            if lane.graph is not None:
                with suppress(CudaError):
                    lane.graph.destroy()
            lane.context = None  # a traceback may still hold the lane
        self._lanes.clear()
        self._stream = None
        with suppress(self._driver.Error):
            self._memory.close()
