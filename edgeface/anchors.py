"""Anchors, and decoding of the network's output against them."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from ._kernels import decode as kernel
from .arrays import Floats
from .errors import ModelError
from .geometry import Placement
from .spec import Layout


@lru_cache(maxsize=64)
def make_anchors(layout: Layout, height: int, width: int) -> Floats:
    """(A, 3) centre x, centre y and side of each anchor, in the input's pixels."""
    grids = []
    for level in layout.levels:
        grid = np.empty((height // level.stride, width // level.stride, len(level.sizes), 3), np.float32)
        grid[..., 0] = ((np.arange(grid.shape[1]) + layout.offset) * level.stride)[None, :, None]
        grid[..., 1] = ((np.arange(grid.shape[0]) + layout.offset) * level.stride)[:, None, None]
        grid[..., 2] = level.sizes
        grids.append(grid.reshape(-1, 3))
    anchors = np.concatenate(grids)
    anchors.setflags(write=False)
    return anchors


def decode(predictions: Floats, layout: Layout, placement: Placement, threshold: float) -> Floats:
    """The table of candidates that score at least `threshold`, in the frame's pixels and clipped to it."""
    anchors = make_anchors(layout, *placement.padded)
    if predictions.shape != (len(anchors), layout.columns):
        raise ModelError(
            f"the network gave predictions of shape {predictions.shape} for an input of {placement.padded}, but its "
            f"layout describes {(len(anchors), layout.columns)}; export it with the layout that it was trained for"
        )
    (height, width), (scaled_height, scaled_width) = placement.frame, placement.scaled
    return kernel.decode(
        predictions,
        anchors,
        _logit(threshold),
        layout.coding == "side_distance",
        layout.centre_variance,
        layout.size_variance,
        layout.landmarks,
        width / scaled_width,
        height / scaled_height,
        width,
        height,
    )


def _logit(probability: float) -> float:
    if 0 < probability < 1:
        return math.log(probability / (1 - probability))
    return math.inf if probability else -math.inf
