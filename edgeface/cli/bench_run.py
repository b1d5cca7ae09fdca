"""One setting's measurements, for `edgeface bench`."""

from __future__ import annotations

import argparse
import resource
import time
from statistics import fmean
from typing import Any

import cv2
import numpy as np
import onnxruntime

from .. import __version__, jetson
from ..backends.tensorrt.library import load_library
from ..errors import ImageError, OptionError, on_jetson
from ..evaluation.classes import parse_classes
from ..images import MAX_PIXELS, SAMPLE_PHOTO, find_pictures
from ..latency import call_times, camera_frame, hardware, stage_times
from .options import make_detector

_MOST_FRAMES = 8  # few, so that they add little to the peak memory

Report = dict[str, Any]


def measure(options: argparse.Namespace) -> Report:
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
        report: Report = {
            "hardware": hardware(),
            "versions": f"edgeface {__version__}, {library}, OpenCV {cv2.__version__}",
            "detector": f"{options.model}, {detector.backend}, {detector.precision}, size {detector.size}",
            "frames": f"{width}x{height}, batch {batch}, {len(times)} calls",
            "call_ms": {f"p{rank}": float(np.percentile(times, rank)) for rank in (50, 95, 99)},
            "stage_ms": stage_times(detector, frames, options.seconds / 5),
            "frames_per_second": 1000 * batch / fmean(times),
            "first_detection_ms": 1000 * first,
            "peak_memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
        }
        if detector.backend != "cpu":
            report["transfer"] = f"memory {options.memory}, resize {options.resize}"
        if on_jetson():  # in a run of its own, as reading the sensors would show in p99
            report |= jetson.under_load(
                lambda: 1000 * batch / fmean(call_times(detector, frames, batch, options.seconds / 2))
            )
        if options.data:
            from ..evaluation.datasets import read_dataset
            from ..evaluation.run import evaluate

            report["accuracy"] = evaluate(
                detector, read_dataset(options.data), parse_classes(options.classes)
            ).scores.figures
    return report
