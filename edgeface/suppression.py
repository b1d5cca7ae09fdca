"""Non-maximum suppression, for `Detector` and for users' own arrays."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._kernels import nms as kernel
from .arrays import SCORE, Floats
from .errors import OptionError, require_choice, require_fraction

METHODS = tuple(kernel.METHODS)
MAX_BOXES = 1_000_000


class Kept(NamedTuple):
    """The boxes that survive, strongest first, and where each stood in the input."""

    boxes: Floats
    scores: Floats
    indices: NDArray[np.intp]


@dataclass(frozen=True)
class NMS:
    """A method and its parameters. Call it on boxes and scores, or pass it as `Detector(nms=...)`.

    "linear" and "gaussian" first lower the score of each box that a stronger one overlaps by more than
    `overlap`, by 1 - IoU or exp(-IoU**2 / sigma), and drop those that fall under `min_score`. Every method
    then removes the boxes that a stronger one overlaps by more than `iou`. "blend" also moves each
    kept box to the score-weighted mean of itself and the boxes that it removed, leaving out those with less
    than `share` of its score: they are poorly placed, and a low threshold lets in many.
    """

    method: str = "linear"
    iou: float = 0.45
    overlap: float = 0.3
    sigma: float = 0.5
    min_score: float = 0.0
    share: float = 0.5

    def __post_init__(self) -> None:
        require_choice("the NMS method", self.method, METHODS)
        for name in ("iou", "overlap", "min_score", "share"):
            require_fraction(name, getattr(self, name))
        if not isinstance(self.sigma, Real) or not self.sigma > 0:
            raise OptionError(f"sigma must be a positive number; got {self.sigma!r}")

    def __call__(self, boxes: ArrayLike, scores: ArrayLike) -> Kept:
        """Suppress among (N, 4) boxes as x1, y1, x2, y2 with (N,) scores. The inputs are left unchanged."""
        kept, indices = self.suppress(_table(np.asarray(boxes, np.float32), np.asarray(scores, np.float32)))
        return Kept(kept[:, :SCORE].copy(), kept[:, SCORE].copy(), indices)

    def suppress(self, table: Floats, threshold: float = 0.0) -> tuple[Floats, NDArray[np.intp]]:
        """The same for a table that is known to be sound; columns after the score travel with their box."""
        method, floor = kernel.METHODS[self.method], max(threshold, self.min_score)
        return kernel.suppress(table, method, self.iou, self.overlap, self.sigma, floor, self.share)


def _table(boxes: Floats, scores: Floats) -> Floats:
    if boxes.size == 0 and scores.size == 0:
        return np.empty((0, 5), np.float32)
    if boxes.ndim != 2 or boxes.shape[1] != 4 or scores.shape != boxes.shape[:1]:
        raise OptionError(
            f"expected boxes of shape (N, 4) and scores of shape (N,); got {boxes.shape} and {scores.shape}"
        )
    if len(boxes) > MAX_BOXES:
        raise OptionError(f"NMS takes at most {MAX_BOXES:,} boxes; got {len(boxes):,}; drop the weakest first")
    table = np.empty((len(boxes), 5), np.float32)
    table[:, :SCORE], table[:, SCORE] = boxes, scores
    wild, negative, inverted = kernel.find_flaws(table)
    if wild:
        raise OptionError("boxes and scores must be finite; drop the rows that hold NaN or infinity")
    if negative:
        raise OptionError("scores must not be negative; turn logits into probabilities first")
    if inverted:
        raise OptionError("a box has x2 < x1 or y2 < y1; boxes are x1, y1, x2, y2, so add x and y to width and height")
    return table
