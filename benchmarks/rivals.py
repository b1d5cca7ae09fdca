"""Frame to boxes against the rivals, taking turns on the same frames, with WIDER FACE accuracy beside each time."""

from __future__ import annotations

import argparse
import time
from importlib.metadata import version
from pathlib import Path

import cv2
import numpy as np
from contestants import BASELINE, Contestant, contestants
from tqdm import tqdm

from edgeface.arrays import Pixels
from edgeface.cli.options import frame_size
from edgeface.evaluation.datasets import Dataset, read_dataset
from edgeface.evaluation.protocols import score
from edgeface.evaluation.run import SCORE_FLOOR
from edgeface.images import Frame
from edgeface.latency import camera_frame, hardware

_FRAMES, _TIMING_THRESHOLD = 40, 0.5


def median_times(entries: list[Contestant], frames: list[Pixels], rounds: int) -> list[float]:
    """In milliseconds. The first round warms up, and is not counted."""
    detectors = [entry.start(_TIMING_THRESHOLD) for entry in entries]
    times = np.empty((rounds + 1, len(frames), len(entries)))
    order = np.random.default_rng(0)
    for turn, number in np.ndindex(times.shape[:2]):
        # Whoever goes first pays for fetching the frame from memory, so the order changes.
        for index in order.permutation(len(entries)):
            start = time.perf_counter()
            detectors[index](frames[number])
            times[turn, number, index] = time.perf_counter() - start
    return [1000 * float(median) for median in np.median(times[1:], axis=(0, 1))]


def accuracy(entry: Contestant, wider: Dataset) -> str:
    detect = entry.start(SCORE_FLOOR)
    pictures = tqdm(wider.pictures, desc=entry.name, leave=False, disable=None)
    results = [(picture, detect(Frame(picture.path).pixels)) for picture in pictures]
    return " / ".join(f"{value:.1f}" for value in score(wider.form, results, {}, "face", 0).figures.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="a folder with yunet_n_dynamic.onnx and scrfd_500m_kps.onnx")
    parser.add_argument("wider", type=Path, help="WIDER FACE val: its pictures and .mat files")
    parser.add_argument(
        "--frames", type=frame_size, nargs="+", default=[(640, 480), (320, 240), (1920, 1080), (3840, 2160)]
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--times-only", action="store_true", help="skip the accuracy, which takes minutes")
    options = parser.parse_args()

    cv2.setNumThreads(options.threads)
    entries, wider = contestants(options.peers, options.threads), read_dataset(options.wider)
    photos = [picture.path for picture in wider.pictures[:: max(len(wider.pictures) // _FRAMES, 1)]]
    baseline = [entry.name for entry in entries].index(BASELINE)
    columns = {"Detector": [entry.name for entry in entries], "Precision": [entry.precision for entry in entries]}
    for width, height in options.frames:
        times = median_times(entries, [camera_frame(path, width, height) for path in photos], options.rounds)
        columns[f"{width}x{height}"] = [f"{ms:.2f} ms, {times[baseline] / ms:.2f}x" for ms in times]
    if not options.times_only:
        columns["WIDER val easy / medium / hard"] = [accuracy(entry, wider) for entry in entries]

    print(f"{hardware()}; {options.threads} thread(s); ONNX Runtime {version('onnxruntime')}, OpenCV {cv2.__version__}")
    print(f"Median time, and speed as a multiple of {BASELINE}; accuracy on {len(wider.pictures)} pictures\n")
    for row in (list(columns), ["---"] * len(columns), *zip(*columns.values(), strict=True)):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
