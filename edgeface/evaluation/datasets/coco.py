"""COCO's form: one JSON file for the set."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

from ...errors import DataError
from .labels import Label, LabelledPicture, PictureIndex, read_text


def read_coco(path: Path, index: PictureIndex) -> list[LabelledPicture]:
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise DataError(f"{path}, line {error.lineno}: the JSON is broken ({error.msg}); mend the file") from error
    where = "the file"
    try:
        names = {str(category["id"]): category["name"].strip() for category in document["categories"]}
        pictures: dict[str, tuple[str, list[Label]]] = {
            str(i["id"]): (str(i["file_name"]), []) for i in document["images"]
        }
        for number, annotation in enumerate(document["annotations"], 1):
            where = f"annotation {number}"
            pictures[str(annotation["image_id"])][1].append(_label(annotation, names))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DataError(
            f"{path}: {where} is not in COCO's form ({error!r}); it needs images, categories, and annotations "
            "with a known image_id and category_id and a bbox of four numbers"
        ) from error
    return index.attach(list(pictures.values()), path)


def _label(annotation: dict[str, Any], names: dict[str, str]) -> Label:
    x, y, width, height = map(float, annotation["bbox"])
    if not math.isfinite(x + y + width + height):
        raise ValueError("the bbox is not finite")
    points = [float(value) for value in annotation.get("keypoints") or []]
    landmarks = [v for i, v in enumerate(points) if i % 3 < 2] if len(points) == 15 and all(points[2::3]) else None
    ignored = bool(int(annotation.get("iscrowd") or annotation.get("ignore") or 0)) or min(width, height) <= 0
    return Label((x, y, x + width, y + height), names[str(annotation["category_id"])], ignored, landmarks)
