"""Boxes, landmarks and captions on a BGR picture."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import cv2

from .arrays import Pixels

if TYPE_CHECKING:
    from .detections import Detection

# Orange and sky blue stay apart for colour-blind viewers, and both carry black text.
_BARE = (0, 159, 230)
_MASKED = (233, 180, 86)
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw(canvas: Pixels, detections: Iterable[Detection]) -> None:
    thickness = max(round(max(canvas.shape[:2]) / 500), 1)
    for detection in reversed(list(detections)):  # the strongest ends up on top
        masked = detection.wears_mask
        colour = _MASKED if masked else _BARE
        x1, y1, x2, y2 = (round(float(value)) for value in detection.box)
        cv2.rectangle(canvas, (x1, y1), (x2, y2), colour, thickness)
        if x2 - x1 < 16 * thickness:  # more ink would hide so small a face, and its neighbours
            continue
        for x, y in [] if detection.landmarks is None else detection.landmarks:
            cv2.circle(canvas, (round(float(x)), round(float(y))), thickness + (x2 - x1) // 100, colour, cv2.FILLED)
        caption(canvas, f"{detection.label}{' mask' if masked else ''}", (x1, y1), colour, thickness)


def caption(canvas: Pixels, text: str, corner: tuple[int, int], colour: tuple[int, int, int], thickness: int) -> None:
    """Write on a tab above `corner`, moved as far as needed to stay in the picture."""
    scale, stroke = 0.2 + 0.2 * thickness, max(thickness // 2, 1)
    (width, height), descent = cv2.getTextSize(text, _FONT, scale, stroke)
    x, y = max(min(corner[0], canvas.shape[1] - width), 0), max(corner[1], height + descent)
    cv2.rectangle(canvas, (x, y - height - descent), (x + width, y), colour, cv2.FILLED)
    cv2.putText(canvas, text, (x, y - descent // 2 - 1), _FONT, scale, (0, 0, 0), stroke, cv2.LINE_AA)
