"""DSAEN's tables: its speed, and what each part adds, on the paper's crops and on full pictures."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from tables import Accuracy, Report, Table, Time, size_name
from timing import CAMERA, camera_frames, take_turns
from tqdm import tqdm

from edgeface import NMS, Detector
from edgeface.arrays import Floats, Pixels
from edgeface.detections import Detections
from edgeface.evaluation.datasets import Dataset, LabelledPicture, read_dataset
from edgeface.evaluation.metrics import Tally
from edgeface.evaluation.protocols import Scores, meanings_for, score
from edgeface.evaluation.run import evaluate
from edgeface.images import Frame
from edgeface.model import Model
from edgeface.training.dsaen.autoencoder import EPOCHS, fine_tune, fit_head, pretrain
from edgeface.training.dsaen.classifier import WIDTHS, Classifier
from edgeface.training.dsaen.photos import Cutter, Photo, anchors_of, boxes_of, mean_aspect, read_photos
from edgeface.training.dsaen.samples import Samples
from edgeface.training.dsaen.stages import read_samples
from edgeface.training.dsaen.svm import fit_svm
from edgeface.training.mix import Ingredient
from edgeface.windows.features import FEATURES, GROUPS
from edgeface.windows.pyramid import scan

Margins = Callable[[Pixels], Floats]

_TRAINING_SHARE, _CROP_EPOCHS, _TEST_NEGATIVES = 0.4, 12, 10
_FULL_PICTURES = {
    "With people: miss rate / AP": (
        "log-average miss rate, without empty pictures",
        "AP person, without empty pictures",
    ),
    "All pictures: miss rate / AP": ("log-average miss rate", "AP person"),
}


@dataclass(frozen=True)
class Variant:
    name: str
    groups: Sequence[str]
    pretrained: bool = False
    tuned: bool = False

    def fit(self, samples: Samples, epochs: float) -> Margins:
        def select(features: Pixels) -> Pixels:
            return np.hstack([features[:, GROUPS[group]] for group in self.groups])

        samples = Samples(select(samples.features), samples.positive)
        if not (self.pretrained or self.tuned):
            svm = fit_svm(*samples)
            return lambda features: svm.margins(select(features))
        classifier = Classifier(samples.features.shape[1])
        classifier.centre_on(samples.features)
        for depth in range(len(WIDTHS) if self.pretrained else 0):
            pretrain(classifier, depth, samples.features, epochs)
        if self.tuned:
            fine_tune(classifier, samples, epochs)
        fit_head(classifier, samples)
        return lambda features: classifier.margins(select(features))


_ORDER = ("HOG", "LBP", "side-inner", "symmetry", "cross-channel")
VARIANTS = (
    Variant("HOG + SVM, the baseline", _ORDER[:1]),
    *(Variant(f"and {_ORDER[count - 1]}", _ORDER[:count]) for count in range(2, 6)),
    Variant("and the autoencoders, not fine-tuned", _ORDER, pretrained=True),
    Variant("and fine-tuning: DSAEN", _ORDER, pretrained=True, tuned=True),
    Variant("DSAEN without the layer-by-layer training", _ORDER, tuned=True),
    Variant("DSAEN on HOG and LBP alone", _ORDER[:2], pretrained=True, tuned=True),
    Variant("DSAEN on HOG alone", _ORDER[:1], pretrained=True, tuned=True),
)


def _cut(photo: Photo, random: np.random.Generator) -> tuple[Samples, Samples]:
    """What a photo gives if it is trained on, and if it is tested on."""
    cutter, peopled = Cutter(photo.path), bool(len(photo.boxes))
    anchors = anchors_of(photo.people).repeat(2, axis=0) if peopled else cutter.anywhere(_TEST_NEGATIVES, random)
    mirrored, taught = np.arange(len(anchors)) % 2 == 1, slice(None if peopled else 1)
    training, test = cutter.describe(anchors[taught], mirrored[taught], random), cutter.describe(anchors, mirrored)
    return Samples(training, np.full(len(training), peopled)), Samples(test, np.full(len(test), peopled))


def _join(parts: Sequence[Samples]) -> Samples:
    return Samples(*map(np.concatenate, zip(*parts, strict=True)))


def _crop_misses(margins: Margins, test: Samples) -> list[float]:
    """Each crop is a picture, whose one window is its one detection."""
    tally = Tally()
    for margin, positive in zip(margins(test.features), test.positive.tolist(), strict=True):
        tally.add(margin[None], np.ones((1, int(positive)), np.float32), np.ones(int(positive), bool))
    curve, empty = tally.curve(), int((~test.positive).sum())
    misses = [100 * (1 - curve.recall_at(rate * empty)) for rate in (*np.logspace(-2, 0, 9), 0.001)]
    # The geometric mean would always be zero: at one false hit for each crop, every crop is accepted.
    return [float(np.mean(misses[:9])), misses[0], misses[9]]


def on_crops(photos: Sequence[Photo], splits: int) -> Table:
    random = np.random.default_rng(0)
    crops = [_cut(photo, random) for photo in tqdm(photos, "cutting", leave=False, disable=None)]
    rows = []
    for _ in tqdm(range(splits), "splits", leave=False, disable=None):
        order, count = random.permutation(len(crops)), round(_TRAINING_SHARE * len(crops))
        training, test = _join([crops[i][0] for i in order[:count]]), _join([crops[i][1] for i in order[count:]])
        rows.append([_crop_misses(variant.fit(training, _CROP_EPOCHS), test) for variant in VARIANTS])
    table = Table(f"Miss rate on crops, %: mean and standard deviation of {splits} splits")
    table.columns["Classifier"] = [variant.name for variant in VARIANTS]
    headings = ("Mean over 0.01 to 1", "At 0.01", "At 0.001")
    for heading, column in zip(headings, np.transpose(rows), strict=True):
        table.columns[heading] = [f"{misses.mean():.2f} ± {misses.std():.2f}" for misses in column]
    return table


def _accuracies(scores: Sequence[Scores]) -> dict[str, list[Accuracy]]:
    return {
        heading: [Accuracy({name: each.figures[name] for name in names}) for each in scores]
        for heading, names in _FULL_PICTURES.items()
        if names[0] in scores[0].figures
    }


def on_pictures(model: Model, samples: Samples, aspect: float, dataset: Dataset) -> Table:
    """Every variant learns from the run's windows, and scores those that pass the run's gate."""
    fitted = [variant.fit(samples, EPOCHS) for variant in tqdm(VARIANTS, "fitting", leave=False, disable=None)]
    results: list[list[tuple[LabelledPicture, Detections]]] = [[] for _ in VARIANTS]
    passed = windows = 0
    assert model.spec.windows is not None
    for picture in tqdm(dataset.pictures, "scanning", leave=False, disable=None):
        frame = Frame(picture.path)
        placement = model.geometry().place(frame.height, frame.width)
        features, anchors = [np.empty((0, FEATURES), np.uint8)], [np.empty((0, 3), np.float32)]
        for level in scan(frame.fitted(placement._replace(padded=placement.scaled))[0], model.spec.windows):
            features.append(level.channels.describe(level.corners))
            anchors.append(level.anchors * np.float32(frame.height / placement.scaled[0]))
            passed, windows = passed + len(level.corners), windows + int(np.prod(level.channels.shape))
        boxes = boxes_of(np.concatenate(anchors), aspect).clip(0, [frame.width, frame.height] * 2)
        for margins, found in zip(fitted, results, strict=True):
            table = np.column_stack([boxes, 1 / (1 + np.exp(-margins(np.concatenate(features))))]).astype(np.float32)
            found.append((picture, Detections.from_table(NMS().suppress(table)[0], model.spec.layout)))
    meanings = meanings_for(dataset, {}, "person")
    scores = [score(dataset.form, found, meanings, "person", model.spec.threshold) for found in results]
    title = f"Full pictures, %; {passed / windows:.1%} of their windows pass the gate"
    return Table(title, {"Classifier": [variant.name for variant in VARIANTS], **_accuracies(scores)})


def as_deployed(path: Path, dataset: Dataset, with_accuracy: bool) -> Table:
    precisions = ["fp32", "int8"] if Model.open(path).spec.ranges else ["fp32"]
    detectors = [Detector(path, "cpu", precision, threads=1) for precision in precisions]
    frames = camera_frames([picture for picture in dataset.pictures if picture.labels], 20)
    times = take_turns([detector.detect for detector in detectors], frames, 5)
    table = Table("The model file, on one thread", {"Precision": precisions, size_name(CAMERA): list(map(Time, times))})
    if with_accuracy:
        table.columns.update(_accuracies([evaluate(detector, dataset, {}).scores for detector in detectors]))
    return table


def main() -> None:
    tables = ("model", "crops", "pictures")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the folder of `edgeface train dsaen`, with its exported model.onnx")
    parser.add_argument("train", type=Path, help="INRIA Person's training set, with its pictures without people")
    parser.add_argument("test", type=Path, help="its test set")
    parser.add_argument("--tables", nargs="+", choices=(*tables, "speed"), default=tables, help="default: %(default)s")
    parser.add_argument("--splits", type=int, default=10, help="of the crops (default: %(default)s)")
    parser.add_argument("--out", type=Path, default=Path("dsaen.json"), help="default: %(default)s")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    path, report, test = options.run / "model.onnx", Report(options.out), read_dataset(options.test)
    model, photos = Model.open(path), read_photos([Ingredient(options.train)])
    if {"model", "speed"} & set(options.tables):
        report.add(as_deployed(path, test, "model" in options.tables))
    if "crops" in options.tables:
        torch.manual_seed(0)
        report.add(on_crops(photos, options.splits))
    if "pictures" in options.tables:
        torch.manual_seed(0)
        report.add(on_pictures(model, read_samples(options.run), mean_aspect(photos), test))


if __name__ == "__main__":
    main()
