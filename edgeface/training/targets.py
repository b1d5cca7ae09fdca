"""The table of faces or people that training uses for each photo, and how a teacher fills in faces."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..arrays import Flags, Floats, Pixels, pairwise_iou, sides
from ..detector import Detector
from ..errors import ModelError
from ..evaluation.datasets import LabelledPicture
from ..evaluation.protocols import sought
from ..suppression import NMS

# A row is laid out as a model's predictions are, with the score's column saying whether the target counts.
# NaN marks what is unknown.
BOX, COUNTS, POINTS, MASK = slice(0, 4), 4, slice(5, 15), 15
COLUMNS = 16
MIRRORED_POINTS = [1, 0, 2, 4, 3]

_MASK_STATES = {"bare": 0.0, "masked": 1.0}
_CROWD = 4  # people whose centres lie in one wide box
# The teacher's scores: enough to add a face, to describe one that people labelled, and to doubt the background.
_SURE, _LIKELY, _DOUBTFUL = 0.73, 0.62, 0.35
_SAME_FACE = 0.35  # IoU; sets differ in how tight their boxes are
_SMALLEST_WITH_LANDMARKS = 20  # pixels


def from_labels(picture: LabelledPicture, meanings: Mapping[str, str], task: str) -> Floats:
    relevant, counted = sought(picture, meanings, task)
    targets = np.empty((len(relevant), COLUMNS), np.float32)
    targets[:, BOX], targets[:, COUNTS], targets[:, POINTS] = picture.boxes, counted, picture.landmarks.reshape(-1, 10)
    targets[:, MASK] = [_MASK_STATES.get(meanings[label.name], np.nan) for label in picture.labels]
    targets = targets[relevant]
    if task == "person":
        targets[_crowds(targets), COUNTS] = 0
    return targets


def _crowds(boxes: Floats) -> Flags:
    """Sets that were converted from COCO have lost the flag that marks one box around many people."""
    wide = boxes[:, 2] - boxes[:, 0] > boxes[:, 3] - boxes[:, 1]
    return np.asarray(wide & (_centres_inside(boxes, boxes).sum(axis=0) > _CROWD))


def _centres_inside(inner: Floats, outer: Floats) -> Flags:
    centres = (inner[:, None, :2] + inner[:, None, 2:4]) / 2
    return np.asarray(np.minimum(centres - outer[:, :2], outer[:, 2:4] - centres).min(axis=2) >= 0)


def borrow(faces: Floats, others: Floats, columns: slice) -> None:
    """Fill unknown columns from the same face in another table."""
    ours, theirs = _pairs(faces, others)
    known = faces[ours, columns]
    faces[ours, columns] = np.where(np.isnan(known), others[theirs, columns], known)


def _pairs(faces: Floats, others: Floats) -> tuple[np.typing.NDArray[np.intp], np.typing.NDArray[np.intp]]:
    """The rows that are each other's best overlap."""
    if not len(faces) or not len(others):
        return np.empty(0, np.intp), np.empty(0, np.intp)
    overlaps = pairwise_iou(faces, others)
    ours, theirs = np.arange(len(faces)), overlaps.argmax(axis=1)
    mutual = (overlaps.argmax(axis=0)[theirs] == ours) & (overlaps[ours, theirs] >= _SAME_FACE)
    return ours[mutual], theirs[mutual]


class Teacher:
    """A model that labels what people did not: its faces and landmarks are model-labelled."""

    def __init__(self, model: str) -> None:
        self._views = [Detector(model, size=size, threshold=_DOUBTFUL, nms="blend", threads=1) for size in (960, 480)]
        if self._views[0].spec.layout.landmarks != 5:
            raise ModelError(f"the teacher {model} gives no five landmarks; use an imported YuNet or RetinaFace")

    def improve(self, faces: Floats, pixels: Pixels, partial: bool, people: Floats) -> Floats:
        """Add landmarks and, if the labels are partial, faces. If `people` has boxes, faces lie inside them."""
        found = self._find(pixels)
        found[sides(found) < _SMALLEST_WITH_LANDMARKS, POINTS] = np.nan
        likely = found[found[:, COUNTS] >= _LIKELY]
        borrow(faces, likely, POINTS)
        if not partial:
            return faces
        ours, theirs = _pairs(faces, likely)
        faces[ours, BOX] = likely[theirs, BOX]
        sure = found[:, COUNTS] >= _SURE
        if len(people):
            sure &= _centres_inside(found, people).any(axis=1)
        found[:, COUNTS] = sure  # the rest are neither faces nor background
        return np.concatenate([faces, found[pairwise_iou(found, faces).max(axis=1, initial=0) < _SAME_FACE / 2]])

    def _find(self, pixels: Pixels) -> Floats:
        """The mean of a large view and a small, mirrored one."""
        tables = []
        for detector, mirrored in zip(self._views, (False, True), strict=True):
            found = detector.detect(pixels[:, ::-1] if mirrored else pixels)
            assert found.landmarks is not None
            unknown = np.full(len(found), np.nan, np.float32)
            table = np.column_stack([found.boxes, found.scores, found.landmarks.reshape(-1, 10), unknown])
            tables.append(mirror(table, pixels.shape[1]) if mirrored else table)
        return NMS("blend", iou=_SAME_FACE).suppress(np.concatenate(tables))[0]


def mirror(faces: Floats, width: float) -> Floats:
    mirrored = faces.copy()
    mirrored[:, [0, 2]] = width - faces[:, [2, 0]]
    points = faces[:, POINTS].reshape(-1, 5, 2)[:, MIRRORED_POINTS]
    points[..., 0] = width - points[..., 0]
    mirrored[:, POINTS] = points.reshape(-1, 10)
    return mirrored
