"""PASCAL VOC's form: an XML file for each picture, of the same name."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from ...errors import DataError
from ...images import read_header
from .labels import Label, LabelledPicture, PictureIndex, read_text


def read_voc(files: list[Path], index: PictureIndex) -> list[LabelledPicture]:
    labelled = []
    for file in files:
        try:
            root = ElementTree.fromstring(read_text(file).lstrip())
        except ElementTree.ParseError as error:
            raise DataError(
                f"{file}, line {error.position[0]}: the XML is broken ({error}); mend or remove it"
            ) from error
        labels = [
            _label(element, f"{file}, object {number}") for number, element in enumerate(root.findall("object"), 1)
        ]
        # The file's own name is the surer guide: <filename> is often stale.
        if picture := index.find(str(file)):
            labels = _turned_upright(labels, root, picture)
        labelled.append((str(file), labels))
    return index.with_negatives(index.attach(labelled, files[0].parent))


def _label(element: ElementTree.Element, where: str) -> Label:
    texts = [element.findtext(f"bndbox/{tag}", "") for tag in ("xmin", "ymin", "xmax", "ymax")]
    name = element.findtext("name", "").strip()
    try:
        x1, y1, x2, y2 = map(float, texts)
    except ValueError:
        x1 = y1 = x2 = y2 = math.nan
    if not name or not math.isfinite(x1 + y1 + x2 + y2):
        raise DataError(
            f"{where}: expected a <name>, and xmin, ymin, xmax and ymax as numbers; got {name!r} and {texts}"
        )
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return Label((min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)), name, difficult or x1 == x2 or y1 == y2)


def _turned_upright(labels: list[Label], root: ElementTree.Element, picture: Path) -> list[Label]:
    """Some tools label a photo as it is stored, not as EXIF turns it; the size that they record shows which."""
    width, height, orientation = read_header(picture)
    recorded = [root.findtext(f"size/{tag}", "").strip() for tag in ("width", "height")]
    if orientation not in (6, 8) or width == height or recorded != [str(width), str(height)]:
        return labels

    def turned(x1: float, y1: float, x2: float, y2: float) -> tuple[float, ...]:
        return (height - y2, x1, height - y1, x2) if orientation == 6 else (y1, width - x2, y2, width - x1)

    return [replace(label, box=turned(*label.box)) for label in labels]
