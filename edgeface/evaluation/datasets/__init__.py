"""Reads a labelled set in any supported form, which it tells from the files that are there."""

from __future__ import annotations

import os
from pathlib import Path

from ...errors import DataError
from ...files import visible_files
from ...images import find_pictures, pictures_among
from .coco import read_coco
from .faces import read_fddb, read_mtfl, read_wider_text, read_wider_val
from .labels import Dataset, Label, LabelledPicture, PictureIndex
from .pedestrians import pedestrian_form, read_caltech, read_inria
from .voc import read_voc
from .yolo import read_yolo

__all__ = ["FORMS", "Dataset", "Label", "LabelledPicture", "read_dataset"]

FORMS = "VOC, YOLO, COCO, WIDER, FDDB, MTFL, INRIA or Caltech"


def read_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Read a set's folder, or one label file of it (COCO's JSON, WIDER's text) with the pictures near that."""
    given = Path(path)
    if not given.exists():
        raise DataError(f"there is no data set at {given}; give its folder")
    root = given if given.is_dir() else given.parent
    inside = visible_files(root)
    pictures = pictures_among(inside)
    if not pictures and given.is_file():  # as in annotations/instances.json beside images/
        pictures = find_pictures(root.absolute().parent)
    if not pictures:
        raise DataError(f"there are no pictures in {root}; give the folder that holds both pictures and labels")
    index = PictureIndex(pictures)
    visible = [file for file in inside if given.is_dir() or file == given]

    def named(*endings: str) -> list[Path]:
        return [file for file in visible if file.name.lower().endswith(endings)]

    if files := named("wider_face_val.mat"):
        return Dataset("wider-val", given, read_wider_val(files[0].parent, index))
    if files := named("ellipselist.txt"):
        return Dataset("fddb", given, read_fddb(files, index))
    if files := named("bbx_gt.txt"):
        return Dataset("wider", given, read_wider_text(_only(files), index))
    if files := named("training.txt", "testing.txt"):
        return Dataset("mtfl", given, read_mtfl(_only(files), index))
    if files := named(".xml"):
        return Dataset("voc", given, read_voc(files, index))
    if files := [file for file in named(".txt") if index.find(str(file))]:
        if form := pedestrian_form(files):
            return Dataset(form, given, (read_inria if form == "inria" else read_caltech)(files, index))
        return Dataset("yolo", given, read_yolo(files, named("classes.txt", ".names", ".yaml", ".yml"), index))
    if files := named(".json"):
        return Dataset("coco", given, read_coco(_only(files), index))
    if given.is_file():
        raise DataError(f"{given} is not a COCO (.json) or WIDER (*bbx_gt.txt) label file; give the set's folder")
    return Dataset("unlabelled", given, [LabelledPicture(picture) for picture in pictures])


def _only(files: list[Path]) -> Path:
    if len(files) > 1:
        raise DataError(
            f"both {files[0]} and {files[1]} are label files, perhaps of different splits; give one of them"
        )
    return files[0]
