"""What tracking adds to a frame, and how near `edgeface detect` on a video comes to its slower stage."""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from edgeface import SAMPLE_PHOTO, Detector, Tracker
from edgeface.backends.cpu import default_threads
from edgeface.images import Frame
from edgeface.streaming.sources import parse_source

_FRAMES_HELD = 100


def tracking_share(detector: Detector) -> str:
    frame = np.zeros((480, 640, 3), np.uint8)
    frame[100:330] = np.tile(Frame(SAMPLE_PHOTO).pixels[:230, 162:290], (1, 5, 1))
    tracker, times = Tracker(), []
    for number in range(600):
        start = time.perf_counter()
        found = detector.detect(frame)
        detected = time.perf_counter()
        tracker.update(found, number / 30, frame)
        times.append((detected - start, time.perf_counter() - detected))
    detecting, tracking = np.median(times, axis=0)
    return (
        f"{len(tracker.tracks)} faces: tracking takes {tracking * 1e6:.0f} us, {tracking / detecting:.1%} of detection"
    )


def decoded(capture: cv2.VideoCapture) -> Iterator[cv2.typing.MatLike]:
    while (result := capture.read())[0]:
        yield result[1]


def frame_rates(detector: Detector, video: Path) -> list[float]:
    """Decoding on every core; each stage alone, as the command sets it up; and the command, less Python's start."""
    rates = []
    for capture in (cv2.VideoCapture(str(video)), parse_source(video).open()):
        start = time.perf_counter()
        count = sum(1 for _ in decoded(capture))
        rates.append(count / (time.perf_counter() - start))
    frames = [frame for _, frame in zip(range(_FRAMES_HELD), decoded(parse_source(video).open()), strict=False)]
    start = time.perf_counter()
    for number in range(count):
        detector.detect(frames[number % len(frames)])
    rates.append(count / (time.perf_counter() - start))
    command = [sys.executable, "-m", "edgeface", "detect", str(video), "--events"]
    summary = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return [*rates, float(re.findall(r"([\d.]+) frames a second", summary)[0])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="*")
    options = parser.parse_args()
    with Detector(threads=default_threads(spare=1)) as detector:  # as the command has it
        print(tracking_share(detector))
        for video in options.videos:
            rates = np.array([frame_rates(detector, video) for _ in range(3)])
            flat_out, decoding, detecting, command = np.median(rates, axis=0)
            print(
                f"{video.name}: decoding {decoding:.0f} ({flat_out:.0f} on every core), detection {detecting:.0f}, "
                f"edgeface detect {command:.0f} frames a second: "
                f"{command / min(decoding, detecting):.0%} of the slower stage"
            )


if __name__ == "__main__":
    main()
