"""Compares the NMS methods on the same candidates, or with --tune, a grid of their parameters."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from tables import Accuracy, Table

from edgeface import NMS, Detections, Detector
from edgeface.arrays import SCORE, pairwise_iou
from edgeface.evaluation.datasets import read_dataset
from edgeface.evaluation.metrics import FALSE_HIT, HIT, match
from edgeface.evaluation.pictures import plot
from edgeface.evaluation.protocols import Scores, sought
from edgeface.evaluation.run import SCORE_FLOOR, Evaluation, evaluate
from edgeface.files import write_atomically
from edgeface.suppression import METHODS

_KEEP_ALL = NMS("hard", iou=1)
_SAME_TARGET = 0.3  # IoU; a false hit this close to a label that is already found is a duplicate
_TUNING_PICTURES = 600
# Each method as it is by default, then the two weighted ones at their best on the training sets.
_CHOSEN = [*map(NMS, METHODS), NMS("linear", 0.8, 0.45), NMS("gaussian", 0.8, 0.45)]
_GRID = [
    *(NMS(method, iou) for method in ("hard", "blend") for iou in (0.3, 0.4, 0.45, 0.5, 0.55, 0.6)),
    *(NMS("blend", share=share) for share in (0, 0.25, 0.75)),
    *(NMS("linear", iou, overlap) for iou in (0.45, 0.6, 0.8) for overlap in (0.3, 0.4, 0.45, 0.5, 0.55)),
    *(NMS("gaussian", 0.8, overlap, sigma) for overlap in (0.3, 0.45) for sigma in (0.1, 0.25, 0.5)),
]


def suppressed(candidates: Evaluation, nms: NMS) -> Evaluation:
    results = []
    for picture, found in candidates.results:
        table = nms.suppress(np.column_stack([found.boxes, found.scores]), SCORE_FLOOR)[0]
        results.append((picture, Detections(table[:, :SCORE], table[:, SCORE])))
    return replace(candidates, results=results)


def at_the_threshold(evaluation: Evaluation) -> Accuracy:
    """Recall in percent, and duplicates for each 1,000 hits."""
    labels = hits = duplicates = 0
    for picture, found in evaluation.results:
        relevant, counted = sought(picture, evaluation.meanings, evaluation.task)
        overlaps = pairwise_iou(found.boxes[found.scores >= evaluation.threshold], picture.boxes[relevant])
        outcomes, nearest = match(overlaps, counted[relevant])
        repeated = np.isin(nearest, nearest[outcomes == HIT]) & (overlaps.max(axis=1, initial=0) >= _SAME_TARGET)
        labels, hits = labels + counted.sum(), hits + (outcomes == HIT).sum()
        duplicates += (repeated & (outcomes == FALSE_HIT)).sum()
    return Accuracy({"recall": 100 * hits / max(labels, 1), "duplicates": 1000 * duplicates / max(hits, 1)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+", help="WIDER FACE val and FDDB; with --tune, training sets")
    parser.add_argument("--models", nargs="+", default=["face"])
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--out", type=Path, help="a folder for the models' curves, each with its own NMS")
    options = parser.parse_args()

    settings = _GRID if options.tune else _CHOSEN
    for path in options.sets:
        dataset = read_dataset(path)
        if options.tune:
            labelled = [picture for picture in dataset.pictures if picture.labels]
            dataset = replace(dataset, pictures=labelled[:: max(len(labelled) // _TUNING_PICTURES, 1)])
        together = Scores(roc=dataset.form == "fddb")
        for model in options.models:
            with Detector(model, nms=_KEEP_ALL, threads=1) as detector:
                candidates = evaluate(detector, dataset, {"*": "background"})
            accuracies, thresholded = [], []
            for nms in settings:
                evaluation = suppressed(candidates, nms)
                scores = evaluation.scores
                accuracies.append(
                    Accuracy({n: v for n, v in scores.figures.items() if n.startswith("AP") and "," not in n})
                )
                thresholded.append(at_the_threshold(evaluation))
                if nms == NMS(detector.spec.nms):
                    together.curves.update({f"{Path(model).stem}, {n}": curve for n, curve in scores.curves.items()})
            columns = {
                "NMS": [
                    f"{n.method}, iou {n.iou}, overlap {n.overlap}, sigma {n.sigma}, share {n.share}" for n in settings
                ],
                " / ".join(accuracies[0].figures): accuracies,
                "At the threshold: recall / duplicates for 1,000 hits": thresholded,
            }
            print(Table(f"\n{Path(model).stem} on {path.name}", columns), flush=True)  # type: ignore[arg-type]
        if options.out:
            write_atomically(options.out / f"{path.name}.png", plot(together, path.name))


if __name__ == "__main__":
    main()
