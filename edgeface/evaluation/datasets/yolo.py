"""YOLO's form: a text file for each picture, with boxes as shares of its size."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import yaml

from ...errors import DataError
from .labels import Label, LabelledPicture, Line, PictureIndex, read_lines, read_text, upright_size

_FIVE_POINTS = {15: 2, 20: 3}  # numbers in a line, and numbers for each landmark


def read_yolo(files: list[Path], name_files: list[Path], index: PictureIndex) -> list[LabelledPicture]:
    """A picture without a label file shows nobody, as YOLO has it."""
    names = next(filter(None, map(_class_names, name_files)), {})
    label_files = {index.find(str(file)): file for file in files}
    pictures = []
    for path in index.paths:
        lines = read_lines(label_files[path]) if path in label_files else []
        size = upright_size(path) if lines else (0, 0)
        pictures.append(LabelledPicture(path, [_label(line, names, size) for line in lines]))
    return pictures


def _label(line: Line, names: dict[int, str], size: tuple[int, int]) -> Label:
    values = line.numbers("a class, then the box's centre, width and height", 5)
    if len(values) not in (5, 6, *_FIVE_POINTS):
        raise line.error("expected a box, perhaps with five landmarks; convert outlines to boxes")
    if not values[0].is_integer() or values[0] < 0 or (names and values[0] not in names):
        raise line.error("the class must be the number of one of the set's classes")
    if max(values[1:5]) > 1.5 or min(values[3:5]) < 0:
        raise line.error("centre, width and height must be shares of the picture's size, from 0 to 1")
    centre, half = np.multiply(values[1:3], size), np.multiply(values[3:5], size) / 2
    landmarks = None
    if len(values) in _FIVE_POINTS:
        points = np.reshape(values[5:], (5, _FIVE_POINTS[len(values)]))
        if (points > 0).all():  # tools mark a hidden point with 0 or -1
            landmarks = (points[:, :2] * size).ravel().tolist()
    name = names.get(int(values[0]), str(int(values[0])))
    return Label([*(centre - half), *(centre + half)], name, bool(half.min() == 0), landmarks)


def _class_names(file: Path) -> dict[int, str]:
    if file.suffix.lower() not in (".yaml", ".yml"):
        return dict(enumerate(line.text for line in read_lines(file)))
    try:
        settings = yaml.safe_load(read_text(file))
        names = settings.get("names", []) if isinstance(settings, dict) else []
        return {int(key): str(name) for key, name in (names.items() if isinstance(names, dict) else enumerate(names))}
    except (yaml.YAMLError, ValueError, TypeError) as error:
        raise DataError(f"{file}: cannot read the class names ({error}); mend the file") from error
