"""Resident memory over many frames of changing sizes, with tracking."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

import numpy as np
from tqdm import trange

from edgeface import SAMPLE_PHOTO, Tracker
from edgeface.cli.options import add_detector_options, make_detector
from edgeface.images import Frame

_WARM_UP = 5000


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=200_000)
    add_detector_options(parser)
    options = parser.parse_args()
    crowd, dice, tracker = np.tile(Frame(SAMPLE_PHOTO).pixels, (3, 4, 1)), np.random.default_rng(0), Tracker()
    warm = most = 0.0
    events = 0
    with make_detector(options) as detector:
        for number in trange(-_WARM_UP, options.frames, disable=None):
            height, width = np.exp(dice.uniform(np.log(16), np.log(crowd.shape[:2]))).astype(int)
            frame = crowd[:height, :width]
            events += len(tracker.update(detector.detect(frame), number / 3, frame))
            if number == 0:
                warm = resident_megabytes()
            if number >= 0 and number % 1000 == 999:
                most = max(most, resident_megabytes())
    print(f"{options.frames} frames, {events} events: {warm:.1f} MB after warm-up, at most {most - warm:+.1f} MB since")


if __name__ == "__main__":
    main()
