"""How each kind of data set is scored."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Flags, Floats, areas, pairwise_iou, sides
from ..detections import Detections
from ..errors import DataError
from . import caltech
from .classes import FACE_MEANINGS, resolve_classes
from .datasets import FORMS, Dataset, LabelledPicture
from .datasets.faces import GLASSES, WIDER_SUBSETS
from .metrics import Curve, Tally

Results = Sequence[tuple[LabelledPicture, Detections]]

_SIZES = {"small": (0, 32), "medium": (32, 96), "large": (96, math.inf)}  # sides in the picture's pixels, as in COCO
_WIDER_THRESHOLDS = 1000
_MISS_RATE = "log-average miss rate"
_FDDB_FALSE_HITS = (100, 500, 1000)
_COLUMNS_PER_BOX = 64  # an ellipse's overlap is integrated over this many strips


@dataclass
class Scores:
    figures: dict[str, float] = field(default_factory=dict)
    """In percent, in the order in which they are shown."""
    curves: dict[str, Curve] = field(default_factory=dict)
    roc: bool = False
    """Whether the curves are customarily drawn against false hits, not as precision over recall."""
    pictures: int = 0
    """If the curves are also drawn as miss rate against false hits for each picture: how many pictures count."""

    def __str__(self) -> str:
        width = max(map(len, self.figures), default=0)
        return "\n".join(f"{name:<{width}}  {value:5.1f}%" for name, value in self.figures.items())


def meanings_for(dataset: Dataset, classes: Mapping[str, str], task: str) -> dict[str, str]:
    """Settled before any detection, so that a wrong set or class name is refused at once."""
    if dataset.form == "unlabelled":
        raise DataError(f"{dataset.path} has no label files; give a set in {FORMS} form")
    meanings = resolve_classes((label.name for p in dataset.pictures for label in p.labels), classes, dataset.path)
    if not {"person", *FACE_MEANINGS} & set(meanings.values()) or (
        task != "face" and "person" not in meanings.values()
    ):
        raise DataError(f"{dataset.path} has no labels that a {task} model can be scored on; check --classes")
    return meanings


def sought(picture: LabelledPicture, meanings: Mapping[str, str], task: str) -> tuple[Flags, Flags]:
    """Which labels a model of this task answers for, and which of those count."""
    kinds = np.array([meanings[label.name] for label in picture.labels], str)
    wanted = np.isin(kinds, FACE_MEANINGS if task == "face" else ("person",))
    return wanted | (kinds == "ignore"), wanted & ~picture.ignored


def score(form: str, results: Results, meanings: Mapping[str, str], task: str, threshold: float) -> Scores:
    if form == "wider-val":
        return _wider(results)
    if form == "fddb":
        return _fddb(results)
    if form == "mtfl":
        return _mtfl(results, threshold)
    if task == "person":
        return _people(form, results, meanings)
    if task == "face" and not set(FACE_MEANINGS) & set(meanings.values()):
        return _false_faces(results, meanings, threshold)
    scores = _classes(results, meanings, task)
    if (
        any(label.landmarks for picture, _ in results for label in picture.labels)
        and results[0][1].landmarks is not None
    ):
        scores.figures.update(_landmarks(results).figures)
    return scores


def _wider(results: Results) -> Scores:
    """The official protocol, which counts both end pixels in a box's width and height."""
    tallies = {subset: Tally() for subset in WIDER_SUBSETS}
    inclusive = np.array([0, 0, 1, 1], np.float32)
    for picture, found in results:
        if picture.labels:
            overlaps = pairwise_iou(found.boxes + inclusive, picture.boxes + inclusive)
            for subset, tally in tallies.items():
                tally.add(found.scores, overlaps, np.array([subset in label.subsets for label in picture.labels]))
    curves = {subset: tally.curve(_WIDER_THRESHOLDS) for subset, tally in tallies.items()}
    return Scores({f"AP {subset}": 100 * curve.average_precision for subset, curve in curves.items()}, curves)


def _people(form: str, results: Results, meanings: Mapping[str, str]) -> Scores:
    if form == "caltech":
        tally = Tally()
        for picture, found in results:
            relevant, counted = sought(picture, meanings, "person")
            caltech.add_picture(tally, found.boxes, found.scores, picture.boxes[relevant], counted[relevant])
        scores = Scores(curves={"person": tally.curve()} if tally.labels else {})
    else:
        scores = _classes(results, meanings, "person")
    if not scores.curves:
        raise DataError("every person in this set is marked as ignored, so there is nothing to score; use another set")
    scores.pictures = len(results)
    miss_rate = scores.curves["person"].log_average_miss_rate(len(results))
    scores.figures = {_MISS_RATE: 100 * miss_rate, **scores.figures}
    labelled = [result for result in results if result[0].labels]
    if form != "caltech" and len(labelled) < len(results):
        # The standard test on INRIA: its empty scenes would spread the same false hits over more pictures.
        strict = _people(form, labelled, meanings).figures
        scores.figures.update({f"{name}, without empty pictures": strict[name] for name in (_MISS_RATE, "AP person")})
    return scores


def _fddb(results: Results) -> Scores:
    against_boxes, against_ellipses = Tally(), Tally()
    for picture, found in results:
        ellipses = np.array([label.ellipse for label in picture.labels], np.float32).reshape(-1, 5)
        against_boxes.add(found.scores, pairwise_iou(found.boxes, picture.boxes), ~picture.ignored)
        against_ellipses.add(found.scores, ellipse_iou(found.boxes, ellipses), ~picture.ignored)
    roc = against_ellipses.curve()
    figures = {"AP against bounding boxes": 100 * against_boxes.curve().average_precision}
    figures.update({f"recall at {count} false hits": 100 * roc.recall_at(count) for count in _FDDB_FALSE_HITS})
    return Scores(figures, {"ellipses": roc}, roc=True)


def ellipse_iou(boxes: Floats, ellipses: Floats) -> Floats:
    """(N, M) IoU of boxes and ellipses (major radius, minor radius, angle, x, y)."""
    major, minor, angle, x, y = ellipses.T[:, None, :, None]
    reach_squared = (major * np.cos(angle)) ** 2 + (minor * np.sin(angle)) ** 2
    x1, y1, x2, y2 = boxes.T[:, :, None, None]
    left, right = np.maximum(x1, x - np.sqrt(reach_squared)), np.minimum(x2, x + np.sqrt(reach_squared))
    step = np.maximum(right - left, 0) / _COLUMNS_PER_BOX
    across = left + step * (np.arange(_COLUMNS_PER_BOX) + 0.5) - x
    middle = y + across * (major**2 - minor**2) * np.sin(angle) * np.cos(angle) / reach_squared
    half_chord = major * minor * np.sqrt(np.maximum(reach_squared - across**2, 0)) / reach_squared
    shared = (np.maximum(np.minimum(middle + half_chord, y2) - np.maximum(middle - half_chord, y1), 0) * step).sum(
        axis=2
    )
    return np.asarray(shared / (areas(boxes)[:, None] + np.pi * ellipses[:, 0] * ellipses[:, 1] - shared), np.float32)


def _mtfl(results: Results, threshold: float) -> Scores:
    scores = _landmarks(results)
    wearers = [(p, found[found.scores >= threshold]) for p, found in results if GLASSES in p.labels[0].subsets]
    if wearers:
        figures = _landmarks(wearers).figures
        scores.figures.update({f"with glasses, at {threshold:g}: {name}": value for name, value in figures.items()})
    return scores


def _landmarks(results: Results) -> Scores:
    """Each labelled face is paired with the strongest detection that holds the middle of its landmarks."""
    errors, faces = [], 0
    for picture, found in results:
        if found.landmarks is None or found.landmarks.shape[1] != 5:
            raise DataError("this set is scored on five landmarks, which the model does not give; use another set")
        for truth in picture.landmarks[~np.isnan(picture.landmarks).any(axis=(1, 2))]:
            faces += 1
            middle, between_eyes = truth.mean(axis=0), np.linalg.norm(truth[0] - truth[1])
            holding = np.flatnonzero(((found.boxes[:, :2] <= middle) & (found.boxes[:, 2:] >= middle)).all(axis=1))
            if len(holding) and between_eyes > 0:
                errors.append(np.linalg.norm(found.landmarks[holding[0]] - truth, axis=1).mean() / between_eyes)
    figures = {"faces with landmarks found": 100 * len(errors) / faces}
    if errors:
        figures["mean landmark error"] = 100 * float(np.mean(errors))
        figures["median landmark error"] = 100 * float(np.median(errors))
    return Scores(figures)


def _false_faces(results: Results, meanings: Mapping[str, str], threshold: float) -> Scores:
    """A set that labels people but not faces can only show that there is no face where there is nobody."""
    alarms = [
        (found.scores >= threshold).any()
        for picture, found in results
        if not any(meanings[label.name] in ("person", "ignore") for label in picture.labels)
    ]
    if not alarms:
        raise DataError("this set labels no faces, and every picture shows a person; check --classes")
    return Scores({f"pictures without people that show a face at {threshold:g}": 100 * float(np.mean(alarms))})


def _classes(results: Results, meanings: Mapping[str, str], task: str) -> Scores:
    """AP for the task's one class and, if set and model know masks, for bare and masked faces; each also by size.

    A detection counts for one class only: "masked" if its mask probability is at least a half. Its score
    there is its own times that class's probability.
    """
    knows_masks = results[0][1].masked is not None
    classes = [task, *(name for name in ("bare", "masked") if knows_masks and name in meanings.values())]
    tallies = {(name, size): Tally() for name in classes for size in (None, *_SIZES)}
    for picture, found in results:
        kinds = np.array([meanings[label.name] for label in picture.labels], str)
        relevant, counted = sought(picture, meanings, task)
        overlaps, label_sides, found_sides = (
            pairwise_iou(found.boxes, picture.boxes),
            sides(picture.boxes),
            sides(found.boxes),
        )
        for name in classes:
            belief, columns, counts = np.ones_like(found.scores), relevant, counted
            if name != task and found.masked is not None:
                belief = found.masked if name == "masked" else 1 - found.masked
                # A face whose mask state is unknown is neither a hit nor a false one.
                columns, counts = np.isin(kinds, (name, "face", "ignore")), counted & (kinds == name)
            rows = belief >= 0.5
            scores, between = (found.scores * belief)[rows], overlaps[rows][:, columns]
            tallies[name, None].add(scores, between, counts[columns])
            for size, (low, high) in _SIZES.items():
                in_range = ((found_sides >= low) & (found_sides < high))[rows]
                tallies[name, size].add(
                    scores, between, (counts & (label_sides >= low) & (label_sides < high))[columns], in_range
                )

    curves = {key: tally.curve() for key, tally in tallies.items() if tally.labels}
    figures = {
        f"AP {name}{f', {size}' if size else ''}": 100 * c.average_precision for (name, size), c in curves.items()
    }
    if "AP bare" in figures and "AP masked" in figures:
        figures["mean AP of bare and masked"] = (figures["AP bare"] + figures["AP masked"]) / 2
    return Scores(figures, {name: curve for (name, size), curve in curves.items() if size is None})
