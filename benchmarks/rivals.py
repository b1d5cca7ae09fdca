"""Frame to boxes against the rivals, taking turns on the same frames, with WIDER FACE accuracy beside each time."""

from __future__ import annotations

import argparse
from pathlib import Path

import cv2
from contestants import names, through_edgeface
from face_rivals import on_onnx_runtime, on_opencv
from options import add_shared_options, open_records
from tables import Table, against, size_name
from timing import CAMERA, THRESHOLD, camera_frames, take_turns

from edgeface.evaluation.datasets import read_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="a folder with yunet_n_dynamic.onnx and scrfd_500m_kps.onnx")
    parser.add_argument("wider", type=Path, help="WIDER FACE val: its pictures and .mat files")
    add_shared_options(parser)
    options = parser.parse_args()
    report, scores = open_records(options, "rivals.json")
    cv2.setNumThreads(1)
    wider, peers = read_dataset(options.wider), options.peers
    entries = [through_edgeface("edgeface", "face", "cpu", "auto"), on_onnx_runtime("YuNet", peers), on_opencv(peers)]
    entries.append(on_onnx_runtime("SCRFD-500M", peers))
    table = Table("Faces, on one thread", names(entries))
    calls = [entry.start(THRESHOLD, 1).detect for entry in entries]
    for size in (CAMERA, (320, 240), (1920, 1080), (3840, 2160)):
        frames = camera_frames(wider.pictures, 40, size)
        table.columns[size_name(size)] = against(take_turns(calls, frames, 5 * options.patience), 1)
    table.columns["WIDER val"] = scores.column(entries, wider, "face", "AP easy", "AP medium", "AP hard")
    report.add(table)


if __name__ == "__main__":
    main()
