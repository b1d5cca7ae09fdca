"""Sliding windows over a picture at every scale, and the gate that rejects most of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ..arrays import Floats, Pixels
from ..spec import Windows
from .features import HEIGHT, PERSON_HEIGHT, STEP, WIDTH, Channels, to_planes

LEVELS_PER_OCTAVE = 8
_MARGIN = 24  # of repeated pixels around a level, so that windows reach people who touch its edges


@dataclass(frozen=True)
class Survivors:
    """The windows of one level that pass the gate."""

    channels: Channels
    corners: NDArray[np.intp]
    gate_scores: NDArray[np.int32]
    anchors: Floats
    """(N, 3) centre x, centre y and the height of a person who fits, in the picture's pixels."""


def halve(planes: Pixels) -> Pixels:
    """The next octave. An odd last row or column is dropped, so that the scale is exact."""
    height, width = planes.shape[1] // 2, planes.shape[2] // 2
    even = planes[:, : 2 * height, : 2 * width]
    return np.asarray([cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA) for plane in even], np.uint8)


def scan(picture: Pixels, windows: Windows) -> Iterator[Survivors]:
    """Level by level, from a BGR picture's own size down to where one person fills it."""
    weights = np.array(windows.gate, np.int16)
    for planes, zoom in _levels(picture):
        channels = Channels(planes)
        scores = channels.gate_scores(weights)
        passing = scores >= windows.floor
        passing.flat[scores.argmax()] = True  # so that two forms of a model can be compared on any picture
        corners = np.argwhere(passing)
        centres = corners[:, ::-1] * STEP + (WIDTH / 2 - _MARGIN, HEIGHT / 2 - _MARGIN)
        anchors = np.column_stack([centres, np.full(len(centres), PERSON_HEIGHT)]) * zoom
        yield Survivors(channels, corners, scores[passing], anchors.astype(np.float32))


def _levels(picture: Pixels) -> Iterator[tuple[Pixels, float]]:
    """Each level's planes with their margins, and the picture's pixels in one of its own."""
    octave, octave_zoom = to_planes(picture), 1
    while True:
        for index in range(LEVELS_PER_OCTAVE):
            scale = 2 ** (-index / LEVELS_PER_OCTAVE)
            if octave.shape[1] * scale < HEIGHT - 2 * _MARGIN or octave.shape[2] * scale < WIDTH - 2 * _MARGIN:
                return
            scaled = [cv2.resize(plane, None, fx=scale, fy=scale) for plane in octave]
            below, right = (_MARGIN + 1 + -side % STEP for side in scaled[0].shape)
            borders = _MARGIN + 1, below, _MARGIN + 1, right
            planes = [cv2.copyMakeBorder(plane, *borders, cv2.BORDER_REPLICATE) for plane in scaled]
            yield np.asarray(planes, np.uint8), octave_zoom / scale
        octave, octave_zoom = halve(octave), 2 * octave_zoom
