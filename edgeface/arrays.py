"""Array types and box arithmetic that the whole package shares."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Pixels = NDArray[np.uint8]
Flags = NDArray[np.bool_]

SCORE = 4
"""Column of the score in a table, whose rows are x1, y1, x2, y2, score, landmarks, mask probability."""


def areas(boxes: Floats) -> Floats:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def sides(boxes: Floats) -> Floats:
    """The side of a square with each box's area."""
    return np.sqrt(np.maximum(areas(boxes), 0))


def shared_areas(first: Floats, second: Floats) -> Floats:
    """(N, M) area of the intersection of N boxes and M boxes."""
    extent = np.minimum(first[:, None, 2:4], second[:, 2:4]) - np.maximum(first[:, None, :2], second[:, :2])
    return np.asarray(np.maximum(extent[..., 0], 0) * np.maximum(extent[..., 1], 0))


def pairwise_iou(first: Floats, second: Floats) -> Floats:
    """(N, M) intersection over union of N boxes and M boxes."""
    shared = shared_areas(first, second)
    return np.asarray(shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-12), np.float32)
