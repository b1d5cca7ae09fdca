"""Whether two forms of a model detect the same things.

Candidates are compared before NMS, whose choice between near-equal boxes would hide or inflate a difference.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from .arrays import SCORE, Floats, pairwise_iou, sides
from .backends.base import Backend, find_candidates
from .images import SAMPLE_PHOTO, Frame
from .spec import ModelSpec
from .windows import Scanner

# The least IoU, the largest difference in score, and the share of candidates that must stay within both.
_TOLERANCES = {"fp32": (0.97, 0.01, 0.99), "fp16": (0.9, 0.04, 0.97), "int8": (0.7, 0.15, 0.9)}
_FEWEST, _MOST = 10, 200  # candidates compared in a picture; a model that finds nothing is still checked


@dataclass(frozen=True)
class Agreement:
    compared: int
    matched: int
    mean_iou: float
    mean_score_change: float
    holds: bool

    def __str__(self) -> str:
        return (
            f"{self.matched} of {self.compared} candidates agree, mean IoU {self.mean_iou:.3f}, "
            f"mean change in score {self.mean_score_change:.4f}"
        )


def probe_frames() -> list[Frame]:
    """The sample photo, and a wide frame with it at three sizes, which between them reach every level."""
    photo = Frame(SAMPLE_PHOTO).to_bgr()
    close_up = cv2.resize(photo[:256, 96:352], (480, 480))
    crowd = np.tile(cv2.resize(photo, (160, 160), interpolation=cv2.INTER_AREA), (3, 1, 1))
    return [Frame(photo), Frame(np.hstack([close_up, crowd]))]


def every_candidate(backend: Backend, frames: Sequence[Frame]) -> list[Floats]:
    if backend.spec.windows is not None:
        return [Scanner(backend).find_candidates(frame, 0.0) for frame in frames]
    return [find_candidates(backend, [f], [backend.geometry.place(f.height, f.width)], 0.0)[0] for f in frames]


def shortlist(table: Floats, spec: ModelSpec) -> Floats:
    """The part of a reference's candidates that `compare` looks at."""
    return _strongest(table, spec.threshold / 2, _FEWEST, len(table))


def compare(references: Sequence[Floats], results: Sequence[Floats], spec: ModelSpec, precision: str) -> Agreement:
    """Seek each strong candidate of either side among the other's candidates, picture by picture."""
    least_iou, score_limit, share = _TOLERANCES[precision]
    differences = [np.empty((0, 4), np.float32)]
    for reference, result in zip(references, results, strict=True):
        differences.append(_differences(_strongest(reference, spec.threshold, _FEWEST, _MOST), result, spec))
        # A candidate just over a low threshold may have its twin just under the shortlist.
        strong = max(spec.threshold, spec.threshold / 2 + score_limit)
        differences.append(_differences(_strongest(result, strong, 0, _MOST), reference, spec))
    iou, score, landmarks, mask = np.concatenate(differences).T
    if not len(iou):
        return Agreement(0, 0, 0.0, 0.0, holds=False)
    within = (
        (iou >= least_iou) & (score <= score_limit) & (landmarks <= (1 - least_iou) / 2) & (mask <= 2 * score_limit)
    )
    return Agreement(len(iou), int(within.sum()), float(iou.mean()), float(score.mean()), bool(within.mean() >= share))


def _strongest(table: Floats, threshold: float, fewest: int, most: int) -> Floats:
    count = min(max(int((table[:, SCORE] >= threshold).sum()), fewest), most)
    return table[np.argsort(-table[:, SCORE], kind="stable")[:count]]


def _differences(sought: Floats, pool: Floats, spec: ModelSpec) -> Floats:
    """For each sought row, its nearest twin's IoU and its change in score, landmarks (by box side) and mask."""
    if not len(pool) or not len(sought):
        return np.tile(np.array([0, 1, 1, 1], np.float32), (len(sought), 1))
    overlaps = pairwise_iou(sought, pool)
    nearest = (overlaps - np.abs(sought[:, SCORE, None] - pool[:, SCORE])).argmax(axis=1)
    change = np.abs(sought - pool[nearest])
    points_end = 5 + 2 * spec.layout.landmarks
    columns = [
        overlaps[np.arange(len(sought)), nearest],
        change[:, SCORE],
        change[:, 5:points_end].max(axis=1, initial=0) / sides(sought),
        change[:, points_end:].max(axis=1, initial=0),
    ]
    return np.stack(columns, axis=1)
