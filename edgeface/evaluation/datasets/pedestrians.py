"""The pedestrian benchmarks' own forms: INRIA's annotation files, and Caltech's as extracted text."""

from __future__ import annotations

import re
from pathlib import Path

from .labels import Label, LabelledPicture, Line, PictureIndex, read_lines, read_text

_HEADERS = {"inria": r"#\s*PASCAL Annotation|Image filename", "caltech": r"%\s*bbGt"}
_CORNERS = re.compile(r":\s*\(\s*(-?\d+)\s*,\s*(-?\d+)\s*\)\s*-\s*\(\s*(-?\d+)\s*,\s*(-?\d+)\s*\)$")

# Caltech's "reasonable" pedestrians: this tall, this visible, and clear of the edge of its 640x480 frames.
REASONABLE_HEIGHT = 50
_REASONABLE_VISIBILITY = 0.65
_REASONABLE_BOUNDS = (5, 5, 635, 475)
_CALTECH_IGNORED = ("people", "person?", "person-fa", "ignore")


def pedestrian_form(files: list[Path]) -> str | None:
    """Told from the first file that is not empty."""
    text = next(filter(None, (read_text(file).strip() for file in files)), "")
    return next((form for form, header in _HEADERS.items() if re.match(header, text)), None)


def read_inria(files: list[Path], index: PictureIndex) -> list[LabelledPicture]:
    labelled = []
    for file in files:
        boxes = [line for line in read_lines(file) if line.text.startswith("Bounding box")]
        labelled.append((str(file), list(map(_inria_label, boxes))))
    return index.with_negatives(index.attach(labelled, files[0].parent))


def _inria_label(line: Line) -> Label:
    x1, y1, x2, y2 = map(float, found.groups()) if (found := _CORNERS.search(line.text)) else (0, 0, 0, 0)
    if x2 <= x1 or y2 <= y1:
        raise line.error("expected the line to end with `: (Xmin, Ymin) - (Xmax, Ymax)`, in whole numbers")
    return Label((x1, y1, x2, y2), "person")


def read_caltech(files: list[Path], index: PictureIndex) -> list[LabelledPicture]:
    labelled = [
        (str(file), [_caltech_label(line) for line in read_lines(file) if not line.text.startswith("%")])
        for file in files
    ]
    return index.attach(labelled, files[0].parent)


def _caltech_label(line: Line) -> Label:
    values = line.numbers("a class, a box, whether it is occluded, and its visible box", 9, skip=1)
    (x, y, width, height), occluded, visible = values[:4], values[4], values[5:9]
    visibility = 1.0
    if occluded and any(visible):
        # A person who is wholly hidden has the full box as the visible one.
        visibility = 0.0 if visible == values[:4] else visible[2] * visible[3] / max(width * height, 1)
    left, top, right, bottom = _REASONABLE_BOUNDS
    reasonable = (
        height >= REASONABLE_HEIGHT
        and visibility >= _REASONABLE_VISIBILITY
        and left <= x < x + width <= right
        and top <= y < y + height <= bottom
        and not any(values[9:10])
    )
    name = line.text.split()[0]
    return Label((x, y, x + width, y + height), "ignore" if name in _CALTECH_IGNORED else name, not reasonable)
