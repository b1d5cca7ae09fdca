"""How often a visitor is found, and their mask state is right, in imitations of what a kiosk's camera sees."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from tables import Table
from timing import CAMERA

from edgeface.arrays import Floats, Pixels, pairwise_iou
from edgeface.cli.options import add_detector_options, make_detector
from edgeface.evaluation.datasets import read_dataset
from edgeface.evaluation.metrics import MIN_IOU
from edgeface.evaluation.protocols import meanings_for
from edgeface.images import Frame

_SMALLEST_PORTRAIT = 100  # pixels of face; a smaller one would be a blur at this zoom
_NOISE = np.random.default_rng(0).normal(0, 4, (*CAMERA[::-1], 3)).astype(np.float32)
_SILHOUETTE = (40 + 215 * np.linspace(0, 1, 256) ** 3).astype(np.uint8)  # glare lifts black, and mid-tones sink to it


@dataclass(frozen=True)
class View:
    share: float = 0.35
    """The face's height, over the frame's."""
    tilt: float = 0
    outside: float = 0
    """The share of the face's width that lies beyond the frame's left edge."""
    camera: Callable[[Pixels], np.typing.NDArray[np.generic]] = np.asarray

    def show(self, photo: Pixels, box: Floats) -> tuple[Pixels, Floats]:
        """The frame, and the face's box there."""
        scale = self.share * CAMERA[1] / float(box[3] - box[1])
        middle, halves = (box[:2] + box[2:]) / 2, scale * (box[2:] - box[:2]) / 2
        centre = np.divide(CAMERA, 2)
        if self.outside:
            centre[0] = halves[0] * (1 - 2 * self.outside)
        matrix = cv2.getRotationMatrix2D(middle.tolist(), self.tilt, scale)
        matrix[:, 2] += centre - middle
        frame = np.asarray(cv2.warpAffine(photo, matrix, CAMERA, borderMode=cv2.BORDER_REPLICATE), np.uint8)
        face = np.clip([centre - halves, centre + halves], 0, CAMERA).reshape(1, 4)
        return np.asarray(self.camera(frame), np.uint8), face.astype(np.float32)


VIEWS = {
    "Plain": View(),
    **{f"Filling {share:.0%} of the height": View(share) for share in (0.5, 0.8, 1.1)},
    "A third beyond the edge": View(outside=1 / 3),
    "Tilted by 30°": View(tilt=30),
    "Dim and noisy": View(camera=lambda frame: cv2.addWeighted(frame, 0.15, _NOISE, 1, 0, dtype=cv2.CV_8U)),
    "Backlit": View(camera=lambda frame: cv2.LUT(frame, _SILHOUETTE)),
    "Red channel alone, for infrared": View(camera=lambda frame: frame[..., [2, 2, 2]]),
    "Moving by 21 pixels": View(camera=lambda frame: cv2.blur(frame, (21, 1))),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a set such as FDDB, whose photos of one face are used")
    add_detector_options(parser)
    options = parser.parse_args()
    dataset = read_dataset(options.data)
    meanings = meanings_for(dataset, {}, "face")
    single = [picture for picture in dataset.pictures if len(picture.labels) == 1]
    portraits = [picture for picture in single if picture.boxes[0, 3] - picture.boxes[0, 1] >= _SMALLEST_PORTRAIT]
    kinds = np.array([meanings[picture.labels[0].name] for picture in portraits])
    found, masked = np.zeros((2, len(portraits), len(VIEWS)), bool)
    with make_detector(options) as detector:
        for row, picture in enumerate(portraits):
            photo = Frame(picture.path).pixels
            for column, view in enumerate(VIEWS.values()):
                frame, face = view.show(photo, picture.boxes[0])
                faces = detector.detect(frame)
                hits = np.flatnonzero(pairwise_iou(faces.boxes, face) >= MIN_IOU)
                found[row, column] = len(hits)
                masked[row, column] = len(hits) and faces[int(hits[0])].wears_mask
    for kind in np.unique(kinds):
        counts = found[kinds == kind].sum(axis=0)
        table = Table(f"\n{sum(kinds == kind)} photos of class {kind}, in percent", {"View": list(VIEWS)})
        table.columns["Found"] = [f"{share:.1f}" for share in 100 * counts / sum(kinds == kind)]
        if detector.spec.layout.mask:
            shares = 100 * masked[kinds == kind].sum(axis=0) / np.maximum(counts, 1)
            table.columns["Of those, called masked"] = [f"{share:.1f}" for share in shares]
        print(table)


if __name__ == "__main__":
    main()
