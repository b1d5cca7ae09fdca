"""Timing by turns, so that whatever disturbs the machine disturbs every contestant alike."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from edgeface.arrays import Pixels
from edgeface.evaluation.datasets import LabelledPicture
from edgeface.latency import camera_frame

Input = TypeVar("Input")

CAMERA = (640, 480)
THRESHOLD = 0.5
_WARM_UP_CALLS = 2  # a GPU captures its graph on the second


def take_turns(
    calls: Sequence[Callable[[Input], object]], inputs: Sequence[Input], seconds: float, warm_up: int = _WARM_UP_CALLS
) -> list[float]:
    """The median milliseconds of each call, over whole rounds of the inputs: for that long, and at least one round."""
    for call, _ in itertools.product(calls, range(warm_up)):
        call(inputs[0])
    times: list[list[float]] = [[] for _ in calls]
    order, end = np.random.default_rng(0), time.perf_counter() + seconds
    while not times[0] or time.perf_counter() < end:
        for given in inputs:
            # Whoever goes first pays for fetching the input from memory, so the order changes.
            for index in order.permutation(len(calls)).tolist():
                start = time.perf_counter()
                calls[index](given)
                times[index].append(time.perf_counter() - start)
    return [1000 * float(np.median(each)) for each in times]


def camera_frames(pictures: Sequence[LabelledPicture], count: int, size: tuple[int, int] = CAMERA) -> list[Pixels]:
    """Cut from pictures spread evenly over the set."""
    return [camera_frame(picture.path, *size) for picture in pictures[:: max(len(pictures) // count, 1)][:count]]
