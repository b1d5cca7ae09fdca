"""Plots of the curves, and a contact sheet of the worst mistakes."""

from __future__ import annotations

import io
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..arrays import Floats, Pixels, pairwise_iou, sides
from ..drawing import caption
from ..images import Frame
from .metrics import FALSE_HIT, HIT, match
from .protocols import Scores, sought
from .run import Evaluation

_TILE, _ACROSS, _ROWS = 128, 8, 3
_MISS_COLOUR, _FALSE_HIT_COLOUR = (66, 228, 240), (167, 121, 204)
_MOST_FALSE_HITS = 2000


def plot(scores: Scores, title: str) -> bytes:
    panels = 2 if scores.pictures else 1
    figure = Figure(figsize=(5.5 * panels, 4.5), layout="constrained")
    if scores.pictures:
        _draw_misses(figure.add_subplot(1, panels, 2), scores)
    axes = figure.add_subplot(1, panels, 1, ylim=(0, 1.01))
    axes.set_title(title, parse_math=False)
    for name, curve in scores.curves.items():
        if scores.roc:
            axes.plot(curve.false_hits, curve.recall, label=name)
            axes.set(xlabel="false hits", ylabel="recall", xlim=(0, _MOST_FALSE_HITS))
        else:
            axes.plot(curve.recall, curve.precision, label=f"{name}: AP {100 * curve.average_precision:.1f}")
            axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1))
    axes.legend(loc="lower left")
    axes.grid(alpha=0.3)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    return picture.getvalue()


def _draw_misses(axes: Axes, scores: Scores) -> None:
    """The DET curve."""
    for name, curve in scores.curves.items():
        label = f"{name}: log-average {100 * curve.log_average_miss_rate(scores.pictures):.1f}%"
        axes.loglog(curve.false_hits / scores.pictures, 100 * (1 - curve.recall), label=label)
    axes.set(xlabel="false hits for each picture", ylabel="miss rate, %", xlim=(1e-3, 10), ylim=(1, 100))
    axes.legend(loc="lower left")
    axes.grid(alpha=0.3, which="both")


class _Mistake(NamedTuple):
    weight: float
    path: Path
    box: Floats
    text: str


def contact_sheet(evaluation: Evaluation) -> bytes:
    """Above, the largest labels that were missed at the threshold; below, the most confident false hits."""
    misses, false_hits = [], []
    for picture, everything in evaluation.results:
        found = everything[everything.scores >= evaluation.threshold]
        relevant, counted = sought(picture, evaluation.meanings, evaluation.task)
        boxes = picture.boxes[relevant]
        outcomes, nearest = match(pairwise_iou(found.boxes, boxes), counted[relevant])
        missed = counted[relevant] & ~np.isin(np.arange(len(boxes)), nearest[outcomes == HIT])
        misses += [_Mistake(float(sides(box)), picture.path, box, "missed") for box in boxes[missed]]
        false_hits += [
            _Mistake(d.score, picture.path, d.box, f"false {d.score:.2f}") for d in found[outcomes == FALSE_HIT]
        ]
    sheet = np.vstack([_block(misses, _MISS_COLOUR), _block(false_hits, _FALSE_HIT_COLOUR)])
    return bytes(cv2.imencode(".jpg", sheet)[1].tobytes())


def _block(mistakes: list[_Mistake], colour: tuple[int, int, int]) -> Pixels:
    block = np.zeros((_ROWS * _TILE, _ACROSS * _TILE, 3), np.uint8)
    for number, mistake in enumerate(sorted(mistakes, key=lambda m: -m.weight)[: _ROWS * _ACROSS]):
        corners = mistake.box.reshape(2, 2)
        scale = _TILE / (1.8 * max(float(np.ptp(corners, axis=0).max()), 1))
        shift = _TILE / 2 - corners.mean(axis=0) * scale
        matrix = np.array([[scale, 0, shift[0]], [0, scale, shift[1]]])
        tile = np.asarray(cv2.warpAffine(Frame(mistake.path).pixels, matrix, (_TILE, _TILE)), np.uint8)
        first, second = (corners * scale + shift).round().astype(int).tolist()
        cv2.rectangle(tile, first, second, colour)
        caption(tile, mistake.text, (0, 0), colour, 1)
        row, column = divmod(number, _ACROSS)
        block[row * _TILE : (row + 1) * _TILE, column * _TILE : (column + 1) * _TILE] = tile
    return block
