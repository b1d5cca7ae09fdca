"""The mask paper's table for several models: AP, recall, its three kinds of face, speed, and ROC curves."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
from tables import Accuracy, Table
from timing import camera_frames, take_turns

from edgeface import Detector
from edgeface.arrays import pairwise_iou, sides
from edgeface.evaluation.datasets import read_dataset
from edgeface.evaluation.metrics import Tally
from edgeface.evaluation.pictures import plot
from edgeface.evaluation.protocols import Scores
from edgeface.evaluation.run import Evaluation, evaluate
from edgeface.files import write_atomically

_FALSE_HITS, _SMALL = 600, 32
_FRAMES, _SECONDS = 8, 6


def by_kind(evaluation: Evaluation) -> Accuracy:
    """AP of finding a face, in either mask state. A mask stands in for occlusion: it hides three of five landmarks."""
    tallies = {kind: Tally() for kind in ("normal", "small", "occluded")}
    for picture, found in evaluation.results:
        masked = np.array([evaluation.meanings[label.name] == "masked" for label in picture.labels], bool)
        small, found_small = sides(picture.boxes) < _SMALL, sides(found.boxes) < _SMALL
        overlaps, counted = pairwise_iou(found.boxes, picture.boxes), ~picture.ignored
        tallies["normal"].add(found.scores, overlaps, counted & ~small & ~masked, ~found_small)
        tallies["small"].add(found.scores, overlaps, counted & small, found_small)
        tallies["occluded"].add(found.scores, overlaps, counted & ~small & masked, ~found_small)
    return Accuracy({f"{kind} ({t.labels})": 100 * t.curve().average_precision for kind, t in tallies.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a test set with bare and masked faces")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="for the ROC curves")
    options = parser.parse_args()

    dataset, curves = read_dataset(options.data), Scores(roc=True)
    detectors = [Detector(model, threads=1) for model in options.models]
    precisions, recalls, kinds = [], [], []
    for model, detector in zip(options.models, detectors, strict=True):
        evaluation = evaluate(detector, dataset, {})
        figures, classes = evaluation.scores.figures, {n: evaluation.scores.curves[n] for n in ("bare", "masked")}
        precisions.append(Accuracy({n: figures[n] for n in ("AP bare", "AP masked", "mean AP of bare and masked")}))
        recalls.append(Accuracy({name: 100 * curve.recall_at(_FALSE_HITS) for name, curve in classes.items()}))
        kinds.append(by_kind(evaluation))
        curves.curves.update({f"{Path(model).stem}, {name}": curve for name, curve in classes.items()})
    times = take_turns([each.detect for each in detectors], camera_frames(dataset.pictures, _FRAMES), _SECONDS)
    table = Table(f"{len(dataset.pictures)} pictures; speed at 640x480, on one thread")
    table.columns["Model"] = [f"{Path(m).stem}, {d.precision}" for m, d in zip(options.models, detectors, strict=True)]
    table.columns["AP: bare / masked / mean"] = precisions
    table.columns[f"Recall at {_FALSE_HITS} false hits: bare / masked"] = recalls
    table.columns[f"AP: {' / '.join(kinds[0].figures)}"] = kinds
    table.columns["Frames a second"] = [f"{1000 / ms:.1f}" for ms in times]
    print(table)
    if options.plot:
        write_atomically(options.plot, plot(curves, options.data.name))


if __name__ == "__main__":
    main()
