"""Runs a detector over a labelled set."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from tqdm import tqdm

from ..detector import Detector
from ..errors import require_fraction
from ..prefetch import prefetch
from .datasets import Dataset
from .protocols import Results, Scores, meanings_for, score

SCORE_FLOOR = 0.02  # curves need the weak detections too


@dataclass(frozen=True)
class Evaluation:
    form: str
    results: Results
    meanings: Mapping[str, str]
    task: str
    threshold: float

    @cached_property
    def scores(self) -> Scores:
        return score(self.form, self.results, self.meanings, self.task, self.threshold)


def evaluate(
    detector: Detector, dataset: Dataset, classes: Mapping[str, str], floor: float = SCORE_FLOOR
) -> Evaluation:
    require_fraction("the score floor", floor)
    task, threshold = detector.spec.task, detector.threshold
    meanings = meanings_for(dataset, classes, task)
    detector.threshold = min(floor, threshold)
    try:
        pending = prefetch(lambda picture: detector.detect(picture.path), dataset.pictures)
        bar = tqdm(pending, total=len(dataset.pictures), unit="picture", leave=False, disable=None)
        results = [(picture, found.result()) for picture, found in bar]
    finally:
        detector.threshold = threshold
    return Evaluation(dataset.form, results, meanings, task, threshold)
