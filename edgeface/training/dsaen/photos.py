"""Labelled photos, and the windows that are cut from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from ...arrays import Flags, Floats, Pixels, areas, pairwise_iou, shared_areas
from ...evaluation.datasets import read_dataset
from ...evaluation.protocols import meanings_for, sought
from ...images import Frame
from ...windows.features import FEATURES, HEIGHT, PERSON_HEIGHT, STEP, WIDTH, Channels, to_planes
from ...windows.pyramid import LEVELS_PER_OCTAVE, halve
from ..mix import Ingredient

SMALLEST_PERSON = 64  # pixels; enlarged further, people would be told from the background by their blur
_NEAR_MISS_IOU = 0.35
_NESTED = 0.75  # of the smaller of two boxes lies in the larger


@dataclass(frozen=True)
class Photo:
    path: Path
    boxes: Floats
    counted: Flags
    """Which boxes are people; the others are regions to leave out."""

    @property
    def people(self) -> Floats:
        """Those who are fit to learn from."""
        return self.boxes[self.counted & (self.boxes[:, 3] - self.boxes[:, 1] >= SMALLEST_PERSON)]

    def can_judge(self, boxes: Floats) -> Flags:
        """Any box where there is nobody. Among people, only boxes on one: the background often has unlabelled ones."""
        if not len(self.boxes):
            return np.ones(len(boxes), bool)
        nested = shared_areas(boxes, self.boxes) > _NESTED * np.minimum(areas(boxes)[:, None], areas(self.boxes))
        return np.asarray(nested.any(axis=1) & ~nested[:, ~self.counted].any(axis=1))

    def is_negative(self, boxes: Floats) -> Flags:
        apart: Flags = pairwise_iou(boxes, self.boxes).max(axis=1, initial=0) < _NEAR_MISS_IOU
        return self.can_judge(boxes) & apart


def read_photos(mix: Sequence[Ingredient]) -> list[Photo]:
    photos = []
    for ingredient in mix:
        dataset = read_dataset(ingredient.path)
        meanings = meanings_for(dataset, ingredient.classes, "person")
        for picture in dataset.pictures:
            relevant, counted = sought(picture, meanings, "person")
            photos.append(Photo(picture.path, picture.boxes[relevant], counted[relevant]))
    return photos


def mean_aspect(photos: Sequence[Photo]) -> float:
    """A person's width over their height."""
    people = np.concatenate([photo.people for photo in photos])
    return float(np.mean((people[:, 2] - people[:, 0]) / (people[:, 3] - people[:, 1])))


def anchors_of(boxes: Floats) -> Floats:
    return np.column_stack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 3] - boxes[:, 1]])


def boxes_of(anchors: Floats, aspect: float) -> Floats:
    half = anchors[:, 2:] * np.array([aspect / 2, 0.5], np.float32)
    return np.hstack([anchors[:, :2] - half, anchors[:, :2] + half])


def jitter(anchors: Floats, random: Generator) -> Floats:
    """Moved as far as the scan's nearest window may be: half a step, and half a level."""
    shift = random.uniform(-0.5, 0.5, (len(anchors), 3))
    centres = anchors[:, :2] + shift[:, :2] * STEP / PERSON_HEIGHT * anchors[:, 2:]
    return np.hstack([centres, anchors[:, 2:] * 2 ** (shift[:, 2:] / LEVELS_PER_OCTAVE)]).astype(np.float32)


class Cutter:
    """Cuts single windows from a photo, and scales them as the pyramid does."""

    def __init__(self, path: Path) -> None:
        self._octaves = [to_planes(Frame(path).to_bgr())]

    def anywhere(self, count: int, random: Generator) -> Floats:
        """Anchors at random, with as many of each size as a scan has."""
        height, width = self._octaves[0].shape[1:]
        tallest = max(height, PERSON_HEIGHT)
        heights = PERSON_HEIGHT / np.sqrt(random.uniform((PERSON_HEIGHT / tallest) ** 2, 1, count))
        y = heights / 2 + random.random(count) * (tallest - heights)
        return np.column_stack([random.uniform(0, width, count), y, heights]).astype(np.float32)

    def describe(self, anchors: Floats, mirrored: Flags, random: Generator | None = None) -> Pixels:
        """The features of the window around each anchor. With `random` the pooling is stochastic."""
        features = np.empty((len(anchors), FEATURES), np.uint8)
        for index, (x, y, height) in enumerate(anchors.tolist()):
            channels = Channels(self._cut(x, y, height, mirrored[index]))
            features[index] = channels.describe(np.ones((1, 2), np.intp), random)
        return features

    def _cut(self, x: float, y: float, height: float, mirror: bool) -> Pixels:
        """A step wider on each side than the window, because its HOG cells look past it."""
        deepest = math.log2(min(self._octaves[0].shape[1:]))
        octave = int(np.clip(math.log2(height / PERSON_HEIGHT), 0, deepest))
        while len(self._octaves) <= octave:
            self._octaves.append(halve(self._octaves[-1]))
        size = np.array([WIDTH, HEIGHT]) + 2 * STEP + 2
        zoom = np.array([-1 if mirror else 1, 1]) * height / PERSON_HEIGHT / 2**octave
        matrix = np.column_stack([np.diag(zoom), np.array([x, y]) / 2**octave - 0.5 - zoom * (size - 1) / 2])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        planes = [
            cv2.warpAffine(plane, matrix, size.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)
            for plane in self._octaves[octave]
        ]
        return np.asarray(planes, np.uint8)
