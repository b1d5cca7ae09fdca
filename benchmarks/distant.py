"""How many pedestrians are found when their photo is shrunk until they are only so many pixels tall."""

from __future__ import annotations

import argparse
from pathlib import Path

import cv2
import numpy as np
from tables import Table
from timing import CAMERA

from edgeface import Detector
from edgeface.arrays import Floats, Pixels, pairwise_iou
from edgeface.evaluation.datasets import read_dataset
from edgeface.evaluation.metrics import MIN_IOU
from edgeface.images import Frame

_HEIGHTS = (40, 60, 80, 120)
_FAR_SIZE, _FAR_THRESHOLD = 640, 0.3


def shrunk(photo: Pixels, box: Floats, height: int) -> tuple[Pixels, Floats]:
    """A grey camera frame with the person in its middle, and their box there."""
    scale = height / float(box[3] - box[1])
    shift = (np.divide(CAMERA, 2) - scale * (box[:2] + box[2:]) / 2).round()
    small = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    frame = cv2.warpAffine(small, np.column_stack([np.eye(2), shift]), CAMERA, borderValue=(110,) * 3)
    return np.asarray(frame, np.uint8), np.asarray(box * scale + np.tile(shift, 2), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inria", type=Path, help="INRIA Person's test set; the first person of each photo is used")
    parser.add_argument("--model", default="person")
    options = parser.parse_args()

    detectors = [
        Detector(options.model, threads=1),
        Detector(options.model, size=_FAR_SIZE, threshold=_FAR_THRESHOLD, threads=1),
    ]
    pictures = [picture for picture in read_dataset(options.inria).pictures if picture.labels]
    hits = np.zeros((len(_HEIGHTS), len(detectors)))
    for picture in pictures:
        photo = Frame(picture.path).pixels
        for row, height in zip(hits, _HEIGHTS, strict=True):
            frame, box = shrunk(photo, picture.boxes[0], height)
            row += [(pairwise_iou(each.detect(frame).boxes, box[None]) >= MIN_IOU).any() for each in detectors]
    table = Table(f"Share of {len(pictures)} people found")
    table.columns["Size and threshold"] = [f"{each.size}, {each.threshold}" for each in detectors]
    for row, height in zip(hits, _HEIGHTS, strict=True):
        table.columns[f"{height} pixels tall"] = [f"{count / len(pictures):.0%}" for count in row]
    print(table)


if __name__ == "__main__":
    main()
