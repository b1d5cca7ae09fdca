"""Frame to boxes against NanoDet-m, taking turns on one thread at 640x480, with accuracy beside each time."""

from __future__ import annotations

import argparse
from pathlib import Path

import cv2
from accuracy import Scorebook
from contestants import names, through_edgeface
from nanodet import nanodets
from options import add_shared_options, open_records
from tables import Table, against, size_name
from timing import CAMERA, THRESHOLD, camera_frames, take_turns

from edgeface.evaluation.datasets import read_dataset

_FRAMES, _SECONDS = 40, 8
_MISS_RATE, _AP = "log-average miss rate", "AP person"


def compare_people(
    peers: Path, model: str, inria_folder: Path, voc_folder: Path | None, scores: Scorebook, patience: float
) -> Table:
    entries = [through_edgeface("edgeface", model, "cpu", "auto"), *nanodets(peers / "nanodet_m.onnx")]
    inria, voc = read_dataset(inria_folder), voc_folder and read_dataset(voc_folder)
    table = Table(f"People, on one thread; speed as a multiple of {entries[1].name}", names(entries))
    cv2.setNumThreads(1)
    if patience:
        calls = [entry.start(THRESHOLD, 1).detect for entry in entries]
        frames = camera_frames([picture for picture in inria.pictures if picture.labels], _FRAMES)
        table.columns[size_name(CAMERA)] = against(take_turns(calls, frames, _SECONDS * patience), 1)
    standard = (f"{name}, without empty pictures" for name in (_MISS_RATE, _AP))
    table.columns["INRIA test: miss rate / AP"] = scores.column(entries, inria, "person", *standard)
    table.columns["With its empty pictures"] = scores.column(entries, inria, "person", _MISS_RATE, _AP)
    if voc:
        table.columns["VOC 2007 test: AP"] = scores.column(entries, voc, "person", _AP)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="a folder with nanodet_m.onnx")
    parser.add_argument("inria", type=Path, help="INRIA Person's test set, with its pictures without people")
    parser.add_argument("--voc", type=Path, help="PASCAL VOC 2007's test set, to score on that too")
    parser.add_argument("--model", default="person", help="a bundled name or a model file (default: %(default)s)")
    add_shared_options(parser)
    options = parser.parse_args()
    report, scores = open_records(options, "people.json")
    report.add(compare_people(options.peers, options.model, options.inria, options.voc, scores, options.patience))


if __name__ == "__main__":
    main()
