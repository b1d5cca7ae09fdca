"""The channels of one picture, and the features of its windows. Model files depend on every number here."""

from __future__ import annotations

import itertools
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from .._kernels import channels, features
from ..arrays import Pixels
from ..errors import OptionError
from ..spec import GATE_SHAPE
from .patches import CROSS_CHANNEL, SIDE_INNER, SYMMETRY, patches

HEIGHT, WIDTH, STEP = 128, 64, 8
PERSON_HEIGHT = 96

_COUNTS = {"side-inner": SIDE_INNER, "symmetry": SYMMETRY, "cross-channel": CROSS_CHANNEL, "HOG": 2352, "LBP": 1416}
FEATURES = sum(_COUNTS.values())
GROUPS = {
    name: slice(end - count, end)
    for (name, count), end in zip(_COUNTS.items(), itertools.accumulate(_COUNTS.values()), strict=True)
}
"""Each group's columns."""

_GREY_U, _GREY_V = 96, 136


def to_planes(bgr: Pixels) -> Pixels:
    """(3, H, W) L, U and V. OpenCV's bytes leave U and V little of their range, so those are doubled."""
    light, u, v = cv2.split(cv2.cvtColor(bgr, cv2.COLOR_BGR2Luv))
    colours = [cv2.addWeighted(plane, 1, plane, 1, 128 - 2 * grey) for plane, grey in ((u, _GREY_U), (v, _GREY_V))]
    return np.asarray([light, *colours], np.uint8)


class Channels:
    """Computed once for all of a picture's windows, whose corners are given as (row, column) in steps of 8 pixels."""

    def __init__(self, planes: Pixels) -> None:
        """`planes` have a rim of one pixel, inside which their sides are multiples of 8."""
        count, height, width = planes.shape[0], planes.shape[1] - 2, planes.shape[2] - 2
        if count != 3 or height < HEIGHT or width < WIDTH or height % STEP or width % STEP:
            raise OptionError(f"expected three planes of whole steps that hold a window, and a rim; got {planes.shape}")
        self._integrals, histograms, self._patterns = channels.measure(planes, _votes())
        self._hog = channels.hog_cells(histograms)
        self.shape = (height - HEIGHT) // STEP + 1, (width - WIDTH) // STEP + 1

    def gate_scores(self, weights: NDArray[np.int16]) -> NDArray[np.int32]:
        """Every window's HOG features times `weights`."""
        return channels.correlate(self._hog, weights.reshape(GATE_SHAPE))

    def describe(self, corners: NDArray[np.intp], random: np.random.Generator | None = None) -> Pixels:
        """(N, 6321) features. With `random` the pooling is stochastic, as in training."""
        if corners.shape[1:] != (2,) or ((corners < 0) | (corners >= self.shape)).any():
            raise OptionError(f"corners must be rows and columns under {self.shape}")
        seed = 0 if random is None else int(random.integers(1, 2**63))
        result = np.empty((len(corners), FEATURES), np.uint8)
        corners = np.ascontiguousarray(corners, np.intp)
        features.describe(self._integrals, self._hog, self._patterns, corners, *patches(), seed, result)
        return result


@lru_cache(maxsize=1)
def _votes() -> NDArray[np.void]:
    """For each gradient, what it adds to two of HOG's 18 bins and to one of six orientation channels."""
    dy, dx = np.mgrid[-255:256, -255:256].reshape(2, -1)
    magnitude, turns = np.hypot(dx, dy), np.arctan2(dy, dx) / (2 * np.pi) % 1
    bins, share = np.divmod(18 * turns, 1)
    # The nudge settles the diagonals, which lie on a boundary, the same way on every processor.
    columns = [bins, np.floor(12 * turns + 0.500001) % 6, 16 * np.sqrt(magnitude)]
    columns += [16 * magnitude * (1 - share), 16 * magnitude * share]
    return np.asarray(np.rec.fromarrays([np.rint(column) for column in columns], formats="u1,u1,u2,u2,u2"))
