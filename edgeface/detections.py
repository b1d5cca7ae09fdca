"""Results: parallel arrays that the caller owns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

import cv2
import numpy as np
from numpy.typing import NDArray

from .arrays import SCORE, Floats, Pixels
from .drawing import draw
from .errors import OptionError, require_choice, require_whole
from .images import Frame
from .spec import MAX_SIZE, Layout

if TYPE_CHECKING:
    from .images import Image

MASKED_FROM = 0.5
# Where ArcFace's 112-pixel crop has the five landmarks, as x + yj.
_RECOGNISER_POINTS = np.array([38.29 + 51.70j, 73.53 + 51.50j, 56.03 + 71.74j, 41.55 + 92.37j, 70.73 + 92.20j])


@dataclass(frozen=True, eq=False)
class Detection:
    box: Floats
    score: float
    landmarks: Floats | None
    masked: float | None

    @property
    def label(self) -> str:
        """What a drawing says above the box."""
        return f"{self.score:.2f}"

    @property
    def wears_mask(self) -> bool | None:
        return None if self.masked is None else self.masked >= MASKED_FROM

    def aligned_crop(self, image: Image, size: int = 112) -> Pixels:
        """The face, upright and in the position that ArcFace-style recognisers expect, in the image's channel order."""
        if self.landmarks is None or len(self.landmarks) != len(_RECOGNISER_POINTS):
            raise OptionError("an aligned crop needs five landmarks, and this model does not give them; crop by box")
        require_whole("size", size, 1, MAX_SIZE)
        # As complex numbers, the least-squares rotation and scale are one division.
        ours, wanted = self.landmarks @ (1, 1j) - (0.5 + 0.5j), _RECOGNISER_POINTS * size / 112
        centred = ours - ours.mean()
        turn = np.vdot(centred, wanted) / max(np.vdot(centred, centred).real, 1e-9)
        shift = wanted.mean() - turn * ours.mean()
        matrix = np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])
        return Frame(cv2.warpAffine(Frame(image).pixels, matrix, (size, size))).to_bgr()

    def to_dict(self) -> dict[str, Any]:
        """Plain numbers for JSON, rounded to a hundredth of a pixel."""
        return {
            "box": self.box.astype(float).round(2).tolist(),
            "score": round(self.score, 4),
            "landmarks": None if self.landmarks is None else self.landmarks.astype(float).round(2).tolist(),
            "masked": None if self.masked is None else round(self.masked, 4),
        }


@dataclass(frozen=True, eq=False)
class Detections:
    """What was found in one frame, strongest first. Empty results are false, and keep their shapes."""

    boxes: Floats
    """(N, 4) x1, y1, x2, y2 in the frame's pixels, clipped to it."""
    scores: Floats
    """(N,) descending."""
    landmarks: Floats | None = None
    """(N, 5, 2) eyes, nose and mouth corners, the picture's left first. They may lie outside the frame."""
    masked: Floats | None = None
    """(N,) probability that a mask is worn."""

    @classmethod
    def from_table(cls, table: Floats, layout: Layout) -> Detections:
        points = layout.landmarks
        return cls(
            table[:, :SCORE].copy(),
            table[:, SCORE].copy(),
            table[:, 5 : 5 + 2 * points].reshape(-1, points, 2).copy() if points else None,
            table[:, -1].copy() if layout.mask else None,
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Detection]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Detection: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | NDArray[Any]) -> Detections: ...
    def __getitem__(self, index: Any) -> Detection | Detections:
        """One detection by position, or several by slice, positions or boolean mask."""
        landmarks = None if self.landmarks is None else self.landmarks[index]
        masked = None if self.masked is None else self.masked[index]
        if isinstance(index, int | np.integer):
            probability = None if masked is None else float(masked)
            return Detection(self.boxes[index], float(self.scores[index]), landmarks, probability)
        return Detections(self.boxes[index], self.scores[index], landmarks, masked)

    def to_dicts(self) -> list[dict[str, Any]]:
        return [detection.to_dict() for detection in self]

    def draw(self, image: Image, color: str = "bgr") -> Pixels:
        """An annotated three-channel copy of the picture, in the channel order that `color` names."""
        canvas = Frame(image, is_rgb(color)).to_bgr()
        draw(canvas, self)
        return np.ascontiguousarray(canvas[..., ::-1]) if is_rgb(color) else canvas


def is_rgb(color: str) -> bool:
    if color != "bgr":
        require_choice("color", color, ("bgr", "rgb"))
    return color == "rgb"
