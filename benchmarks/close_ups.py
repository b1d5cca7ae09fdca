"""How often a face that fills the frame is found, at the model's default threshold."""

from __future__ import annotations

import argparse
from pathlib import Path

import cv2
import numpy as np

from edgeface.arrays import pairwise_iou
from edgeface.cli.options import add_detector_options, make_detector
from edgeface.evaluation.datasets import read_dataset
from edgeface.evaluation.metrics import MIN_IOU
from edgeface.images import Frame

_FRAME = np.array([640, 480])
_SHARES = (0.5, 0.8, 1.1)  # of the frame's height
_SMALLEST_PORTRAIT = 100  # pixels of face; a smaller one would be a blur at this zoom


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a set such as FDDB, whose photos of one face are used")
    add_detector_options(parser)
    options = parser.parse_args()
    single = [picture for picture in read_dataset(options.data).pictures if len(picture.labels) == 1]
    portraits = [picture for picture in single if picture.boxes[0, 3] - picture.boxes[0, 1] >= _SMALLEST_PORTRAIT]
    found = dict.fromkeys(_SHARES, 0)
    with make_detector(options) as detector:
        for picture in portraits:
            photo, corners = Frame(picture.path).pixels, picture.boxes.reshape(2, 2)
            for share in _SHARES:
                scale = share * _FRAME[1] / (corners[1, 1] - corners[0, 1])
                shift = _FRAME / 2 - scale * corners.mean(axis=0)
                matrix = np.column_stack([scale * np.eye(2), shift])
                frame = cv2.warpAffine(photo, matrix, _FRAME.tolist(), borderMode=cv2.BORDER_REPLICATE)
                face = np.clip(corners * scale + shift, 0, _FRAME).reshape(1, 4)
                found[share] += bool((pairwise_iou(detector.detect(frame).boxes, face) >= MIN_IOU).any())
    for share, count in found.items():
        print(f"faces at {share:.0%} of the frame's height: {count / len(portraits):.1%} of {len(portraits)} found")


if __name__ == "__main__":
    main()
