"""Runs an engine: one graph launch and one synchronisation a call, and up to two calls at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...arrays import Floats
from ...errors import CudaError
from ...geometry import Geometry, Placement
from ...images import Frame
from ...spec import ModelSpec
from ..base import Lap, Transfer, untimed
from .cuda import primary_context
from .library import Library
from .slot import Slot

SLOTS = 2  # the host fills one while the GPU works on the other


@dataclass(eq=False)
class _Call:
    slot: Slot
    predictions: Floats


class TensorRTBackend:
    name = "tensorrt"

    def __init__(
        self, library: Library, plan: bytes, spec: ModelSpec, precision: str, geometry: Geometry, transfer: Transfer
    ) -> None:
        self.spec, self.precision, self.geometry = spec, precision, geometry
        self.lap: Lap = untimed
        self._library, self._transfer = library, transfer
        self._cuda = primary_context()
        self._runtime: Any = None
        self._engine: Any = None
        self._options: Any = None
        self._slots: dict[Slot, _Call | None] = {}
        """Each with the call that it is serving. The second is made when two calls first overlap."""
        try:
            with self._cuda:
                self._runtime = library.checked("start", lambda: library.trt.Runtime(library.logger))
                self._engine = library.checked("load the engine", lambda: self._runtime.deserialize_cuda_engine(plan))
                self._options = library.runtime_options(self._engine)
                self._add_slot()
        except BaseException:
            self.close()
            raise

    def predict(self, frames: Sequence[Frame], placements: Sequence[Placement]) -> Floats:
        with self._cuda:
            return self._finish(self._launch(frames, placements))

    def start(self, frames: Sequence[Frame], placements: Sequence[Placement]) -> Callable[[], Floats]:
        with self._cuda:
            call = self._launch(frames, placements)

        def finish() -> Floats:
            with self._cuda:
                return self._finish(call)

        return finish

    def _launch(self, frames: Sequence[Frame], placements: Sequence[Placement]) -> _Call:
        slot = self._idle_slot()
        lane = slot.lane((len(frames), *placements[0].padded))
        # Claimed before any work is enqueued, so that even an interrupted call is waited for.
        call = self._slots[slot] = _Call(slot, lane.outputs)
        slot.fill(lane, frames, placements)
        self.lap("resize")
        slot.launch(lane)
        return call

    def _finish(self, call: _Call) -> Floats:
        if self._slots[call.slot] is call:
            call.slot.wait()
            self._slots[call.slot] = None
        self.lap("network")
        return call.predictions

    def _idle_slot(self) -> Slot:
        calls = []
        for slot, call in self._slots.items():
            if call is None:
                return slot
            calls.append(call)
        if len(calls) < SLOTS:
            return self._add_slot()
        # Another thread's call, or an abandoned one, makes way and keeps a copy. The slots take turns at this.
        self._slots = dict(reversed(self._slots.items()))
        calls[0].predictions = self._finish(calls[0]).copy()
        return calls[0].slot

    def _add_slot(self) -> Slot:
        layout, largest = self.spec.layout, self.geometry.largest
        slot = Slot(self._cuda.driver, self._library, self._make_context, layout, largest, self._transfer)
        self._slots[slot] = None
        return slot

    def _make_context(self) -> Any:
        return self._engine.create_execution_context(*self._options)

    def close(self) -> None:
        """Free everything under the context, each object before the one that it came from."""
        with suppress(CudaError), self._cuda:
            while self._slots:
                self._slots.popitem()[0].close()
            self._options = None
            self._engine = None
            self._runtime = None
