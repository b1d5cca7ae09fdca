"""Caltech's rules for matching, which differ from VOC's."""

from __future__ import annotations

import numpy as np

from ..arrays import Flags, Floats, areas, pairwise_iou, shared_areas
from .datasets.pedestrians import REASONABLE_HEIGHT
from .metrics import MIN_IOU, Tally

_ASPECT = 0.41  # every pedestrian's box is given this width over height, as limbs make the true one vary
_HEIGHT_MARGIN = 1.25  # a detection a little too short may still be a reasonable pedestrian


def add_picture(tally: Tally, boxes: Floats, scores: Floats, labels: Floats, counted: Flags) -> None:
    """Each detection, strongest first, takes the best pedestrian that is still free, or else any ignored region."""
    tall = boxes[:, 3] - boxes[:, 1] >= REASONABLE_HEIGHT / _HEIGHT_MARGIN
    boxes, labels = _standardised(boxes[tall]), np.where(counted[:, None], _standardised(labels), labels)
    overlaps = pairwise_iou(boxes, labels)
    covered = shared_areas(boxes, labels) / areas(boxes)[:, None]
    pairs, free = np.zeros_like(overlaps), counted.copy()
    for row in np.flatnonzero(covered.max(axis=1, initial=0) >= MIN_IOU):
        if (options := overlaps[row] * free).max() >= MIN_IOU:
            pairs[row, options.argmax()], free[options.argmax()] = 1, False
        else:
            pairs[row] = ~counted & (covered[row] >= MIN_IOU)
    tally.add(scores[tall], pairs, counted)


def _standardised(boxes: Floats) -> Floats:
    middles, halves = (boxes[:, 0] + boxes[:, 2]) / 2, (boxes[:, 3] - boxes[:, 1]) * _ASPECT / 2
    return np.column_stack([middles - halves, boxes[:, 1], middles + halves, boxes[:, 3]])
