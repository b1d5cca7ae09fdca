"""Timing a detector from frame to boxes."""

from __future__ import annotations

import itertools
import platform
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from .arrays import Pixels
from .backends.base import untimed
from .backends.gpu import find_gpu, has_nvidia_gpu
from .detector import Detector
from .images import Frame

_WARM_UP_SHARE = 0.2


def camera_frame(path: Path, width: int, height: int) -> Pixels:
    """The middle of a photo, at a camera's size."""
    photo = Frame(path).to_bgr()
    scale = max(width / photo.shape[1], height / photo.shape[0])
    shift = (width - scale * photo.shape[1]) / 2, (height - scale * photo.shape[0]) / 2
    return np.asarray(cv2.warpAffine(photo, np.column_stack([scale * np.eye(2), shift]), (width, height)), np.uint8)


def hardware() -> str:
    """The board or processor, and the GPU if there is one."""
    board, processors = Path("/proc/device-tree/model"), Path("/proc/cpuinfo")
    names = [board.read_text().rstrip("\0")] if board.exists() else []
    names += re.findall(r"model name\s*: (.*)", processors.read_text()) if processors.exists() else []
    return ", ".join([*(names[:1] or [platform.machine()]), *([str(find_gpu())] if has_nvidia_gpu() else [])])


def _rounds(frames: Sequence[Pixels], batch: int, seconds: float) -> Iterator[list[Pixels]]:
    """Batches of the frames in turn, for that long, and at least one."""
    supply, end = itertools.cycle(frames), time.perf_counter() + seconds
    while True:
        yield list(itertools.islice(supply, batch))
        if time.perf_counter() >= end:
            return


def _call(detector: Detector, group: list[Pixels]) -> object:
    return detector.detect(group[0]) if len(group) == 1 else detector.detect_batch(group)


def call_times(detector: Detector, frames: Sequence[Pixels], batch: int, seconds: float) -> list[float]:
    """Milliseconds for each call, as a user makes it, after a warm-up."""
    times: list[float] = []
    for duration in (seconds * _WARM_UP_SHARE, seconds):
        times.clear()
        for group in _rounds(frames, batch, duration):
            start = time.perf_counter()
            _call(detector, group)
            times.append(1000 * (time.perf_counter() - start))
    return times


def stage_times(detector: Detector, frames: Sequence[Pixels], seconds: float) -> dict[str, float]:
    """Median milliseconds for a frame in each stage of real calls. No other thread may use the detector meanwhile.

    "resize" is the host's work on the frame. On a GPU, "network" is all that the host then waits for, copies included.
    A window classifier has "features" in place of "resize" and "decode": all of its work around the network.
    """
    renamed = {} if detector.spec.windows is None else {"resize": "features", "decode": "features"}
    stages = [renamed.get(stage, stage) for stage in ("resize", "network", "decode", "nms")]
    rows: list[dict[str, float]] = []
    mark = 0.0

    def lap(stage: str) -> None:
        nonlocal mark
        rows[-1][renamed.get(stage, stage)] += time.perf_counter() - mark
        mark = time.perf_counter()

    runner, batch = detector.runner, detector.runner.geometry.batch
    runner.lap = lap
    try:
        for group in _rounds(frames, batch, seconds):
            rows.append(dict.fromkeys(stages, 0.0))
            mark = time.perf_counter()
            _call(detector, group)
    finally:
        runner.lap = untimed
    return {stage: 1000 * float(np.median([row[stage] for row in rows])) / batch for stage in stages}
