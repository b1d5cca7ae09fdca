"""The face benchmarks' own forms: WIDER FACE, FDDB and MTFL."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from ...errors import DataError
from .labels import Label, LabelledPicture, PictureIndex, read_blocks, read_lines

WIDER_SUBSETS = ("easy", "medium", "hard")
GLASSES = "glasses"
_WIDER_INVALID, _MTFL_GLASSES = 7, 12


def read_wider_text(path: Path, index: PictureIndex) -> list[LabelledPicture]:
    pictures = []
    for name, rows in read_blocks(path):
        labels = []
        for row in rows:
            values = row.numbers("x, y, width and height", 4)
            x, y, width, height = values[:4]
            invalid = values[_WIDER_INVALID : _WIDER_INVALID + 1] == [1] or min(width, height) <= 0
            labels.append(Label((x, y, x + width, y + height), ignored=invalid))
        pictures.append((name.text, labels))
    return index.attach(pictures, path)


def read_wider_val(folder: Path, index: PictureIndex) -> list[LabelledPicture]:
    from scipy.io import loadmat

    try:
        truth = loadmat(str(folder / "wider_face_val.mat"))
        subsets = {name: loadmat(str(folder / f"wider_{name}_val.mat"))["gt_list"] for name in WIDER_SUBSETS}
    except Exception as error:  # SciPy raises many kinds on a damaged file
        raise DataError(f"cannot read WIDER's four .mat files in {folder} ({error}); copy them again") from error
    pictures = []
    for event, (names, boxes) in enumerate(zip(truth["file_list"][:, 0], truth["face_bbx_list"][:, 0], strict=True)):
        for number, (name, faces) in enumerate(zip(names[:, 0], boxes[:, 0], strict=True)):
            members = {subset: set(lists[event, 0][number, 0].ravel().tolist()) for subset, lists in subsets.items()}
            labels = [
                Label((x, y, x + w, y + h), subsets=frozenset(s for s in WIDER_SUBSETS if face in members[s]))
                for face, (x, y, w, h) in enumerate(faces.tolist(), 1)
            ]
            pictures.append((str(name[0]), labels))
    return index.attach(pictures, folder)


def read_fddb(files: list[Path], index: PictureIndex) -> list[LabelledPicture]:
    pictures = []
    for file in files:
        for name, rows in read_blocks(file):
            labels = []
            for row in rows:
                major, minor, angle, x, y = ellipse = row.numbers("two radii, an angle, x and y", 5)[:5]
                half_width = math.hypot(major * math.cos(angle), minor * math.sin(angle))
                half_height = math.hypot(major * math.sin(angle), minor * math.cos(angle))
                labels.append(
                    Label((x - half_width, y - half_height, x + half_width, y + half_height), ellipse=ellipse)
                )
            pictures.append((name.text, labels))
    return index.attach(pictures, files[0].parent)


def read_mtfl(path: Path, index: PictureIndex) -> list[LabelledPicture]:
    """MTFL has no boxes, so each is a rough square around the landmarks."""
    pictures = []
    for line in read_lines(path):
        values = line.numbers("a picture's name, five x and five y", 10, skip=1)
        points = np.array(values[:10]).reshape(2, 5).T
        subsets = frozenset([GLASSES] if values[_MTFL_GLASSES : _MTFL_GLASSES + 1] == [1] else [])
        centre, half = points.mean(axis=0), 1.15 * np.ptp(points, axis=0).max()
        label = Label([*(centre - half), *(centre + half)], landmarks=points.ravel().tolist(), subsets=subsets)
        pictures.append((line.text.split()[0], [label]))
    return index.attach(pictures, path)
