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

from .anchors import decode
from .arrays import Pixels
from .backends.gpu import find_gpu, has_nvidia_gpu
from .detections import Detections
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


def call_times(detector: Detector, frames: Sequence[Pixels], batch: int, seconds: float) -> list[float]:
    """Milliseconds for each call, as a user makes it, after a warm-up."""
    times: list[float] = []
    for duration in (seconds * _WARM_UP_SHARE, seconds):
        times.clear()
        for group in _rounds(frames, batch, duration):
            start = time.perf_counter()
            detector.detect(group[0]) if batch == 1 else detector.detect_batch(group)
            times.append(1000 * (time.perf_counter() - start))
    return times


def stage_times(detector: Detector, frames: Sequence[Pixels], seconds: float) -> dict[str, float]:
    """Median milliseconds for a frame in each stage. On a GPU, the network's include both copies."""
    runner, layout, rows = detector.runner, detector.spec.layout, []
    placement = runner.geometry.place(*frames[0].shape[:2])
    for group in _rounds(frames, runner.geometry.batch, seconds):
        marks = [time.perf_counter()]
        fitted = [Frame(Frame(frame).fitted(placement)[0]) for frame in group]
        marks.append(time.perf_counter())
        predictions = runner.predict(
            fitted, [placement._replace(frame=placement.padded, scaled=placement.padded)] * len(group)
        )
        marks.append(time.perf_counter())
        tables = [decode(raw, layout, placement, detector.threshold) for raw in predictions]
        marks.append(time.perf_counter())
        for table in tables:
            Detections.from_table(detector.nms.suppress(table, detector.threshold)[0], layout)
        rows.append(np.diff([*marks, time.perf_counter()]) * 1000 / len(group))
    return dict(zip(("resize", "network", "decode", "nms"), np.median(rows, axis=0).tolist(), strict=True))
