"""From a frame to candidates, with any backend.

A backend takes only pictures. So it is handed a *sheet*: bytes in a picture's shape that hold one window's
features after another, as many as the model's layout has anchors in that shape.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from .._kernels.decode import decode
from ..arrays import SCORE, Floats, Pixels
from ..backends.base import Backend
from ..errors import ModelError, OptionError
from ..geometry import Geometry, Placement
from ..images import Frame
from ..spec import Layout, Level, ModelSpec
from .features import FEATURES, HEIGHT
from .pyramid import scan

LAYOUT = Layout((Level(48, (1,)),), "side_distance")
ROW = 3 * LAYOUT.alignment**2
"""The bytes that a window takes in a sheet: its features, then zeros."""
_MOST_AT_ONCE = 4096  # windows described in one go, which bounds the memory on a frame that fools the gate


class Scanner:
    """Runs a window classifier. Like its backend, it serves one caller at a time."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._sheets = Sheets(backend.spec, backend.geometry)

    def find_candidates(self, frame: Frame, threshold: float) -> Floats:
        """The table of windows that score at least `threshold`, before NMS, in the frame's pixels and clipped."""
        placement = self._backend.geometry.place(frame.height, frame.width)
        return self._sheets.find_candidates(self._predict, frame.fitted(placement), placement, threshold)

    def _predict(self, sheet: Pixels) -> Floats:
        shape = sheet.shape[1], sheet.shape[2]
        return self._backend.predict([Frame(sheet[0])], [Placement(shape, shape, shape)])


class Sheets:
    """Packs a frame's windows for the network. All sheets have one shape, the one that an engine is tuned for."""

    def __init__(self, spec: ModelSpec, geometry: Geometry) -> None:
        if spec.windows is None:
            raise ModelError("this model has anchors, and scans no windows; run it with Detector")
        if geometry.size < HEIGHT:
            raise OptionError(f"size must be at least {HEIGHT}, the height of this model's window; got {geometry.size}")
        if spec.layout != LAYOUT:
            raise ModelError(f"a window classifier has the layout {LAYOUT}; got {spec.layout}; export it again")
        self._windows = spec.windows
        self._shape = (1, *geometry.typical[1:], 3)
        self._capacity = math.prod(self._shape) // ROW

    def pack(self, fitted: Pixels, placement: Placement) -> Iterator[tuple[Pixels, Floats]]:
        """Each sheet of the windows that pass the gate, and those windows' anchors."""
        features, anchors = np.empty((0, FEATURES), np.uint8), np.empty((0, 3), np.float32)
        for level in scan(fitted[0, : placement.scaled[0], : placement.scaled[1]], self._windows):
            for start in range(0, len(level.corners), _MOST_AT_ONCE):
                chosen = slice(start, start + _MOST_AT_ONCE)
                features = np.concatenate([features, level.channels.describe(level.corners[chosen])])
                anchors = np.concatenate([anchors, level.anchors[chosen]])
                while len(anchors) >= self._capacity:
                    yield self._sheet(features[: self._capacity]), anchors[: self._capacity]
                    features, anchors = features[self._capacity :], anchors[self._capacity :]
        if len(anchors):
            yield self._sheet(features), anchors

    def find_candidates(
        self, predict: Callable[[Pixels], Floats], fitted: Pixels, placement: Placement, threshold: float
    ) -> Floats:
        (height, width), (scaled_height, scaled_width) = placement.frame, placement.scaled
        to_frame = width / scaled_width, height / scaled_height, width, height
        tables = [np.empty((0, 5), np.float32)]
        for sheet, anchors in self.pack(fitted, placement):
            table = decode(predict(sheet)[0, : len(anchors)], anchors, -math.inf, True, 1, 1, 0, *to_frame)
            tables.append(table[table[:, SCORE] >= threshold])
        return np.concatenate(tables)

    def _sheet(self, features: Pixels) -> Pixels:
        rows = np.zeros((self._capacity, ROW), np.uint8)
        rows[: len(features), :FEATURES] = features
        rows[len(features) :] = rows[0]  # empty rows would widen the ranges that calibration finds
        return rows.reshape(self._shape)
