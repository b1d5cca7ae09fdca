"""`edgeface bench`."""

from __future__ import annotations

import argparse
import json
import resource
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime

from .. import __version__
from ..backends.tensorrt.library import load_library
from ..errors import ImageError, OptionError
from ..evaluation.classes import parse_classes
from ..images import MAX_PIXELS, SAMPLE_PHOTO, find_pictures
from ..latency import call_times, camera_frame, hardware, stage_times
from .options import add_detector_options, frame_size, make_detector

_MOST_FRAMES = 8  # few, so that they add little to the peak memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--frames", type=frame_size, metavar="WxH", help="their size (default: --frame-size, or 640x480)"
    )
    parser.add_argument("--pictures", type=Path, help="a folder of photos to time on (default: the sample photo)")
    parser.add_argument("--seconds", type=float, default=5.0, help="how long to time for (default: %(default)s)")
    parser.add_argument("--data", type=Path, help="a labelled set, to print this very engine's accuracy too")
    parser.add_argument("--classes", help="as for `edgeface eval`")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    add_detector_options(parser)


def run(options: argparse.Namespace) -> int:
    width, height = options.frames or options.frame_size or (640, 480)
    if not 0 < width * height <= MAX_PIXELS or not 0 < options.seconds <= 3600:
        raise OptionError(f"--frames must have 1 to {MAX_PIXELS:,} pixels, and --seconds be over 0 and up to 3600")
    paths = find_pictures(options.pictures) if options.pictures else [SAMPLE_PHOTO]
    if not paths:
        raise ImageError(f"there are no pictures in {options.pictures}; check the folder")
    frames = [camera_frame(path, width, height) for path in paths[:: -(-len(paths) // _MOST_FRAMES)]]
    batch, start = options.batch or 1, time.perf_counter()
    with make_detector(options) as detector:
        detector.detect(frames[0])
        first = time.perf_counter() - start
        times = call_times(detector, frames, batch, options.seconds)
        library = f"ONNX Runtime {onnxruntime.__version__}" if detector.backend == "cpu" else str(load_library())
        report: dict[str, Any] = {
            "hardware": hardware(),
            "versions": f"edgeface {__version__}, {library}, OpenCV {cv2.__version__}",
            "detector": f"{options.model}, {detector.backend}, {detector.precision}, size {detector.size}",
            "frames": f"{width}x{height}, batch {batch}, {len(times)} calls",
            "call_ms": {f"p{rank}": float(np.percentile(times, rank)) for rank in (50, 95, 99)},
            "stage_ms": stage_times(detector, frames, options.seconds / 5),
            "frames_per_second": 1000 * batch / float(np.mean(times)),
            "first_detection_ms": 1000 * first,
            "peak_memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
        }
        if options.data:
            from ..evaluation.datasets import read_dataset
            from ..evaluation.run import evaluate

            report["accuracy"] = evaluate(
                detector, read_dataset(options.data), parse_classes(options.classes)
            ).scores.figures
    print(
        json.dumps(report)
        if options.json
        else "\n".join(f"{name:<20}{_shown(value)}" for name, value in report.items())
    )
    return 0


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {number:.3g}" for name, number in value.items())
    return f"{value:.0f}" if isinstance(value, float) else str(value)
