"""The training windows: crops of people and of background, and hard negatives from scans."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from tqdm import tqdm

from ...arrays import Flags, Floats, Pixels
from ...geometry import Geometry
from ...images import Frame
from ...spec import Windows
from ...suppression import NMS
from ...windows.features import FEATURES
from ...windows.pyramid import scan
from .photos import Cutter, Photo, anchors_of, boxes_of, jitter

_POSITIVES, _MOST_COPIES = 18_000, 16
_NEGATIVES, _MOST_FROM_A_PHOTO = 9_000, 40
_HARD_FROM_A_PHOTO, _MOST_HARD = 24, 12_000
_THINNING = NMS("hard", iou=0.6)  # or one lamp post would fill a photo's share


class Samples(NamedTuple):
    features: Pixels
    positive: Flags

    def with_negatives(self, features: Pixels) -> Samples:
        return Samples(np.concatenate([self.features, features]), np.pad(self.positive, (0, len(features))))


def _stack(parts: Sequence[Pixels]) -> Pixels:
    return np.concatenate([np.empty((0, FEATURES), np.uint8), *parts])


def cut_samples(photos: Sequence[Photo], aspect: float, random: Generator) -> Samples:
    """Jittered and mirrored copies of each person, and negatives at random."""
    copies = min(_POSITIVES / sum(len(photo.people) for photo in photos), _MOST_COPIES)
    tries = min(_NEGATIVES / len(photos), _MOST_FROM_A_PHOTO)
    positives, negatives = [], []
    for photo in tqdm(photos, "crops", leave=False, disable=None):
        cutter = Cutter(photo.path)
        counts = (copies + random.random(len(photo.people))).astype(int)
        people = jitter(anchors_of(photo.people).repeat(counts, axis=0), random)
        positives.append(cutter.describe(people, np.arange(len(people)) % 2 == 1, random))
        others = cutter.anywhere(int(tries + random.random()), random)
        others = others[photo.is_negative(boxes_of(others, aspect))]
        negatives.append(cutter.describe(others, random.random(len(others)) < 0.5, random))
    features = _stack(positives)
    return Samples(features, np.ones(len(features), bool)).with_negatives(_stack(negatives))


def mine(
    photos: Iterable[Photo],
    windows: Windows,
    margins: Callable[[Pixels], Floats],
    aspect: float,
    size: int,
    random: Generator,
) -> Pixels:
    """The features of the negatives that pass the gate and score highest, so long as they are inside the margin."""
    kept, kept_margins = _stack([]), np.empty(0, np.float32)
    found, found_margins = [], []
    for photo in photos:
        features, scores = _hardest(photo, windows, margins, aspect, size, random)
        found.append(features)
        found_margins.append(scores)
        if len(found) * _HARD_FROM_A_PHOTO > _MOST_HARD:
            kept, kept_margins = _strongest([kept, *found], [kept_margins, *found_margins])
            found, found_margins = [], []
    return _strongest([kept, *found], [kept_margins, *found_margins])[0]


def _strongest(features: Sequence[Pixels], margins: Sequence[Floats]) -> tuple[Pixels, Floats]:
    scores = np.concatenate(margins)
    order = np.argsort(-scores, kind="stable")[:_MOST_HARD]
    return _stack(features)[order], scores[order]


def _hardest(
    photo: Photo, windows: Windows, margins: Callable[[Pixels], Floats], aspect: float, size: int, random: Generator
) -> tuple[Pixels, Floats]:
    frame = Frame(photo.path)
    # Each round sees other windows of a photo: at another scale, and perhaps mirrored.
    side = min(size, 1.5 * max(frame.height, frame.width)) * random.uniform(0.8, 1)
    placement = Geometry(max(round(side), 1), 1).place(frame.height, frame.width)
    picture, mirror = frame.fitted(placement)[0], random.random() < 0.5
    features, boxes = [], [np.empty((0, 4), np.float32)]
    for level in scan(picture[:, ::-1] if mirror else picture, windows):
        anchors = level.anchors * np.float32(frame.height / placement.scaled[0])
        if mirror:
            anchors[:, 0] = frame.width - anchors[:, 0]
        negative = photo.is_negative(boxes_of(anchors, aspect))
        features.append(level.channels.describe(level.corners[negative], random))
        boxes.append(boxes_of(anchors[negative], aspect))
    candidates = _stack(features)
    scores = margins(candidates)
    inside = np.flatnonzero(scores > -1)
    chosen = inside[_THINNING(np.concatenate(boxes)[inside], scores[inside] + 1).indices[:_HARD_FROM_A_PHOTO]]
    return candidates[chosen], scores[chosen]
