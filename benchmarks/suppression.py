"""NMS alone, against OpenCV's and NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from customary import HARD_IOU, numpy_nms
from numpy.typing import ArrayLike, NDArray
from tables import Report, Table, Time, against
from timing import take_turns

from edgeface import NMS
from edgeface.arrays import Floats

COUNTS = (100, 1000, 5000, 20_000)
_PER_OBJECT, _FLOOR, _SIGMA = 10, 0.02, 0.5
_HARD = NMS("hard", HARD_IOU)
_GAUSSIAN = NMS("gaussian", iou=1, overlap=0, sigma=_SIGMA, min_score=_FLOOR)  # plain Soft-NMS, as OpenCV's is


@dataclass(frozen=True)
class Candidates:
    """The same boxes, ready in the form that each library takes."""

    corners: Floats
    sized: NDArray[np.float64]
    whole: NDArray[np.int32]
    scores: Floats


def candidates(count: int, seed: int) -> Candidates:
    """Clusters such as a detector gives, over a 1080p frame. In whole pixels, as softNMSBoxes takes no others."""
    dice, objects = np.random.default_rng(seed), count // _PER_OBJECT
    centres = dice.uniform(0, (1920, 1080), (objects, 2)).repeat(_PER_OBJECT, axis=0)
    sides = np.exp(dice.uniform(np.log(16), np.log(160), (objects, 1))).repeat(_PER_OBJECT, axis=0)
    corners = np.hstack([centres - sides / 2, centres + sides / 2]) + sides * dice.normal(0, 0.06, (count, 4))
    corners = dice.permutation(corners).round()
    sized = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    scores = dice.permutation(np.linspace(0.05, 1, count, dtype=np.float32))
    return Candidates(corners.astype(np.float32), sized, sized.astype(np.int32), scores)


def _opencv_hard(given: Candidates) -> ArrayLike:
    return cv2.dnn.NMSBoxes(given.sized, given.scores, 0, HARD_IOU)  # type: ignore[arg-type]


def _opencv_gaussian(given: Candidates) -> ArrayLike:
    return cv2.dnn.softNMSBoxes(given.whole, given.scores, _FLOOR, 0, 0, _SIGMA)[1]  # type: ignore[arg-type]


METHODS: dict[str, dict[str, Callable[[Candidates], ArrayLike]]] = {
    "Hard": {
        "edgeface": lambda given: _HARD(given.corners, given.scores).indices,
        "OpenCV's `NMSBoxes`": _opencv_hard,
        "NumPy": lambda given: numpy_nms(given.corners, given.scores),
    },
    "Gaussian": {
        "edgeface": lambda given: _GAUSSIAN(given.corners, given.scores).indices,
        "OpenCV's `softNMSBoxes`": _opencv_gaussian,
    },
}
"""Each gives the indices of the boxes that it keeps."""


def compare_nms(report: Report, patience: float) -> None:
    table = Table(
        "NMS; speed as a multiple of OpenCV's",
        {"Method": [f"{method}, {name}" for method, calls in METHODS.items() for name in calls]},
    )
    leads: dict[str, list[float]] = {method: [] for method in METHODS}
    for count in COUNTS:
        # Many sets, so that the processor cannot learn a small one's branches by heart.
        inputs = [candidates(count, seed) for seed in range(min(max(COUNTS) // count, 50))]
        column: list[Time] = []
        for method, calls in METHODS.items():
            times = take_turns(list(calls.values()), inputs, patience, warm_up=0)
            column += against(times, 1)
            leads[method].append(times[1] / times[0])
        table.columns[f"{count:,} boxes"] = column
    report.add(table)
    for method, each in leads.items():
        report.lead(f"{method} NMS against OpenCV's, at the worst count of boxes", min(each), 2)
