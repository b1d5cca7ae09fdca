"""The rivals' steps around the network, in OpenCV and NumPy. They share no fast path with edgeface."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

from edgeface.arrays import SCORE, Floats, Pixels
from edgeface.geometry import Placement
from edgeface.spec import Layout

HARD_IOU = 0.45


def letterbox(frame: Pixels, placement: Placement) -> Pixels:
    """A batch of the one frame, scaled and padded."""
    if placement.frame == placement.scaled == placement.padded:
        return frame[None]
    (height, width), batch = placement.scaled, np.empty((1, *placement.padded, 3), np.uint8)
    cv2.resize(frame, (width, height), dst=batch[0, :height, :width])
    batch[0, height:] = batch[0, :height, width:] = 0
    return batch


def opencv_nms(table: Floats, threshold: float) -> Floats:
    """The rows that survive hard NMS, of a table that begins x1, y1, x2, y2, score."""
    sized = np.hstack([table[:, :2], table[:, 2:SCORE] - table[:, :2]])
    kept = cv2.dnn.NMSBoxes(sized, table[:, SCORE], threshold, HARD_IOU)  # type: ignore[arg-type]
    return table.take(np.array(kept, np.intp), axis=0)


def numpy_nms(boxes: Floats, scores: Floats) -> NDArray[np.intp]:
    """The usual loop: keep the strongest box, and drop those that it overlaps."""
    left, top, right, bottom = boxes.T
    areas, waiting, kept = (right - left) * (bottom - top), np.argsort(-scores, kind="stable"), []
    while len(waiting):
        best, rest = waiting[0], waiting[1:]
        kept.append(best)
        across = np.maximum(np.minimum(right[best], right[rest]) - np.maximum(left[best], left[rest]), 0)
        down = np.maximum(np.minimum(bottom[best], bottom[rest]) - np.maximum(top[best], top[rest]), 0)
        shared = across * down
        waiting = rest[shared / (areas[best] + areas[rest] - shared) <= HARD_IOU]
    return np.array(kept, np.intp)


def numpy_decode(predictions: Floats, anchors: Floats, layout: Layout) -> Floats:
    """A row of box, score and landmarks for each row given, in the input's pixels."""
    centres, sides, coded = anchors[:, :2], anchors[:, 2:], predictions[:, 1:5]
    steps = sides * layout.centre_variance
    if layout.coding == "side_distance":
        corners = [centres - coded[:, :2] * steps, centres + coded[:, 2:] * steps]
    else:
        middles = centres + coded[:, :2] * steps
        halves = np.exp(coded[:, 2:] * layout.size_variance) * sides / 2
        corners = [middles - halves, middles + halves]
    points = predictions[:, 5 : 5 + 2 * layout.landmarks] * steps
    scores = 1 / (1 + np.exp(-predictions[:, :1]))
    return np.hstack([*corners, scores, np.tile(centres, layout.landmarks) + points], dtype=np.float32)
