"""Matching detections to labels, and the curves that follow from it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..arrays import Flags, Floats

MIN_IOU = 0.5
HIT, FALSE_HIT, UNCOUNTED = 1, 0, -1


def match(overlaps: Floats, counted: Flags) -> tuple[NDArray[np.int8], NDArray[np.intp]]:
    """VOC's rule, for detections in order of score: each one's outcome, and the label that it overlaps most.

    A second hit on a label is a false one; a hit on a label that does not count is neither.
    """
    outcomes = np.full(len(overlaps), FALSE_HIT, np.int8)
    if not overlaps.size:
        return outcomes, np.zeros(len(overlaps), np.intp)
    nearest = overlaps.argmax(axis=1)
    close = np.flatnonzero(overlaps.max(axis=1) >= MIN_IOU)
    outcomes[close[np.unique(nearest[close], return_index=True)[1]]] = HIT
    outcomes[close[~counted[nearest[close]]]] = UNCOUNTED
    return outcomes, nearest


@dataclass(frozen=True)
class Curve:
    """Counts at each threshold, from the highest down."""

    thresholds: NDArray[np.float64]
    hits: NDArray[np.int64]
    false_hits: NDArray[np.int64]
    labels: int

    @property
    def recall(self) -> NDArray[np.float64]:
        return np.asarray(self.hits / max(self.labels, 1), np.float64)

    @property
    def precision(self) -> NDArray[np.float64]:
        return np.asarray(self.hits / np.maximum(self.hits + self.false_hits, 1), np.float64)

    @property
    def average_precision(self) -> float:
        """The area under the envelope of precision over recall."""
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        return float(np.sum(np.diff(self.recall, prepend=0) * envelope))

    def recall_at(self, false_hits: float) -> float:
        return float(self.recall[self.false_hits <= false_hits].max(initial=0))

    def log_average_miss_rate(self, pictures: int) -> float:
        """The geometric mean of the miss rate at nine points from 0.01 to 1 false hit for each picture."""
        misses = [1 - self.recall_at(pictures * rate) for rate in np.logspace(-2, 0, 9)]
        return float(np.prod(misses) ** (1 / len(misses)))


@dataclass
class Tally:
    """The outcomes of one class or subset, picture by picture."""

    labels: int = 0
    _scores: list[Floats] = field(default_factory=lambda: [np.empty(0, np.float32)])
    _outcomes: list[NDArray[np.int8]] = field(default_factory=lambda: [np.empty(0, np.int8)])

    def add(self, scores: Floats, overlaps: Floats, counted: Flags, in_range: Flags | None = None) -> None:
        """`in_range` marks the detections that may count as false hits, when scoring one range of sizes."""
        order = np.argsort(-scores, kind="stable")
        outcomes = match(overlaps[order], counted)[0]
        if in_range is not None:
            outcomes[(outcomes == FALSE_HIT) & ~in_range[order]] = UNCOUNTED
        self.labels += int(counted.sum())
        self._scores.append(scores[order])
        self._outcomes.append(outcomes)

    def curve(self, steps: int | None = None) -> Curve:
        """At every distinct score or, as WIDER FACE has it, at `steps` even thresholds."""
        scores, outcomes = np.concatenate(self._scores).astype(np.float64), np.concatenate(self._outcomes)
        thresholds = np.unique(scores)[::-1]
        if steps and len(scores):
            thresholds = np.linspace(scores.max(), scores.min(), steps + 1)[1:]

        def count(outcome: int) -> NDArray[np.int64]:
            return np.searchsorted(np.sort(-scores[outcomes == outcome]), -thresholds, side="right").astype(np.int64)

        return Curve(thresholds, count(HIT), count(FALSE_HIT), self.labels)
