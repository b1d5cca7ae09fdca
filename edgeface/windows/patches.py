"""Where in a window the side-inner, symmetry and cross-channel features look.

Model files depend on every draw here. NumPy promises that RandomState's never change.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

SIDE_INNER, SYMMETRY, CROSS_CHANNEL = 1085, 830, 638
_ROWS, _COLUMNS = 64, 32  # a window, in cells of 2 x 2 pixels
_CHANNELS = 11
_SEED = 6321

Patch = tuple[int, int, int, int, int]
"""x, y, width and height in cells, and the channel."""


class Patches(NamedTuple):
    side_inner: NDArray[np.int32]
    """(1085, 2, 5): the patch and the one that is taken from it."""
    symmetry: NDArray[np.int32]
    """(830, 8, 5): four parts of a patch, then their mirror images."""
    cross_channel: NDArray[np.int32]
    """(638, 2, 5)."""


@lru_cache(maxsize=1)
def patches() -> Patches:
    random = RandomState(_SEED)
    return Patches(
        np.array([_side_and_inner(random) for _ in range(SIDE_INNER)], np.int32),
        np.array([_mirrored_parts(random, (90, 45, 90, 135)[index % 4]) for index in range(SYMMETRY)], np.int32),
        np.array([_two_channels(random) for _ in range(CROSS_CHANNEL)], np.int32),
    )


def _side_and_inner(random: RandomState) -> list[Patch]:
    """A patch towards one edge and, apart from it at the same height, one that lies no nearer the other edge."""
    height, outer_width, inner_width = random.randint(2, 9), random.randint(2, 7), random.randint(2, 7)
    y, outer = random.randint(2, _ROWS - height - 1), random.randint(0, _COLUMNS // 2 - max(outer_width, inner_width))
    inner = random.randint(outer + outer_width + 1, _COLUMNS - outer - inner_width + 1)
    if random.randint(2):
        outer, inner = _COLUMNS - outer - outer_width, _COLUMNS - inner - inner_width
    channel = random.randint(_CHANNELS)
    return [(outer, y, outer_width, height, channel), (inner, y, inner_width, height, channel)]


def _mirrored_parts(random: RandomState, degrees: int) -> list[Patch]:
    """The axis passes through a point on the window's centre line."""
    # A mirror turns orientations, so those channels are left out.
    channel, middle = (0, 1, 2, 3, 10)[random.randint(5)], _COLUMNS // 2
    width, height, pivot = random.randint(3, 6), random.randint(3, 6), random.randint(14, _ROWS - 13)
    while True:
        x, y = random.randint(4, _COLUMNS - width - 3), random.randint(pivot - 12, pivot + 13 - height)
        twin = _mirror((x, y, width, height, channel), degrees, middle, pivot)
        if twin[0] >= x + width or twin[0] + twin[2] <= x or twin[1] >= y + height or twin[1] + twin[3] <= y:
            break
    choices = [
        (x + left, y + top, across, down, channel)
        for across in range(1, width + 1)
        for down in range(1, height + 1)
        if 2 * across * down > width * height
        for left in range(width - across + 1)
        for top in range(height - down + 1)
    ]
    parts = [choices[index] for index in random.permutation(len(choices))[:4]]
    return parts + [_mirror(part, degrees, middle, pivot) for part in parts]


def _mirror(patch: Patch, degrees: int, pivot_x: int, pivot_y: int) -> Patch:
    x, y, width, height, channel = patch
    if degrees == 90:
        return 2 * pivot_x - x - width, y, width, height, channel
    if degrees == 45:
        return pivot_x + pivot_y - y - height, pivot_x + pivot_y - x - width, height, width, channel
    return pivot_x + y - pivot_y, pivot_y + x - pivot_x, height, width, channel


def _two_channels(random: RandomState) -> list[Patch]:
    width, height = random.randint(2, 9), random.randint(2, 9)
    x, y = random.randint(2, _COLUMNS - width - 1), random.randint(2, _ROWS - height - 1)
    return [(x, y, width, height, channel) for channel in random.permutation(_CHANNELS)[:2]]
