"""The comparisons of face detectors, from frame to boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
from accuracy import Scorebook
from contestants import Contestant, names
from plot import draw
from tables import Accuracy, Report, Table, against, size_name
from timing import CAMERA, THRESHOLD, camera_frames, take_turns

from edgeface.arrays import Pixels, sides
from edgeface.backends.cpu import default_threads
from edgeface.evaluation.datasets import Dataset
from edgeface.images import read_header
from edgeface.latency import hardware

_SECONDS_AT_SIZE = {CAMERA: 12, (320, 240): 4, (1920, 1080): 4, (3840, 2160): 4}
_FRAMES, _SCENE_FRAMES, _BATCH = 40, 16, 8
_LEAST_SIDE = 16
CROWD = 30
_ACCURACY = "WIDER val: easy / medium / hard"


@dataclass(frozen=True)
class Field:
    """Who runs: ours first, and then the rivals, of which the first is the baseline."""

    ours: list[Contestant]
    rivals: list[Contestant]
    accuracy: list[Accuracy | str]

    @classmethod
    def scored(cls, ours: list[Contestant], rivals: list[Contestant], scores: Scorebook, wider: Dataset) -> Field:
        return cls(ours, rivals, scores.column(ours + rivals, wider, "face", "AP easy", "AP medium", "AP hard"))

    @property
    def entries(self) -> list[Contestant]:
        return self.ours + self.rivals

    def time(self, frames: Sequence[Pixels], seconds: float, threads: int = 1, batch: int = 1) -> list[float]:
        """Milliseconds for a frame."""
        cv2.setNumThreads(threads)
        detectors = [entry.start(THRESHOLD, threads) for entry in self.entries]
        if batch == 1:
            return take_turns([detector.detect for detector in detectors], frames, seconds)
        batches = [frames[start : start + batch] for start in range(0, len(frames) - batch + 1, batch)]
        return [ms / batch for ms in take_turns([detector.detect_batch for detector in detectors], batches, seconds)]

    def table(self, title: str, times: dict[str, list[float]]) -> Table:
        cells = {name: against(each, len(self.ours)) for name, each in times.items()}
        title += f"; speed as a multiple of {self.rivals[0].name}" if times else ""
        return Table(title, {**names(self.entries), **cells, _ACCURACY: self.accuracy})

    def lead(self, times: list[float]) -> float:
        """Of our first, over the fastest rival."""
        return times[self.fastest(times)] / times[0]

    def fastest(self, times: list[float]) -> int:
        return min(range(len(self.ours), len(times)), key=times.__getitem__)

    def accuracies(self, rival: int) -> str:
        return f"AP {self.accuracy[0]} against {self.accuracy[rival]}"

    def plot(self, path: Path, times: list[float]) -> None:
        rows = list(zip(self.entries, times, self.accuracy, strict=True))
        shown = [rows[0], *sorted(rows[len(self.ours) :], key=lambda row: row[1])]
        points = [(entry.name, ms, accuracy) for entry, ms, accuracy in shown if isinstance(accuracy, Accuracy)]
        if len(points) == len(shown):
            draw(path, f"{size_name(CAMERA)}, one thread of {hardware()}", points)


def by_size(
    field: Field, wider: Dataset, patience: float, sizes: dict[tuple[int, int], int] = _SECONDS_AT_SIZE
) -> dict[str, list[float]]:
    return {
        size_name(size): field.time(camera_frames(wider.pictures, _FRAMES, size), patience * seconds)
        for size, seconds in sizes.items()
        if patience
    }


def scene(wider: Dataset, fewest: int, most: float = math.inf) -> list[Pixels]:
    """Frames with that many faces, large enough for every contestant to find, from photos of about a camera's shape."""
    chosen = []
    for picture in (picture for picture in wider.pictures if fewest <= len(picture.labels) <= most):
        width, height, _ = read_header(picture.path)
        if 1.25 < width / height < 1.55 and (sides(picture.boxes) * CAMERA[0] / width >= _LEAST_SIDE).sum() >= fewest:
            chosen.append(picture)
    return camera_frames(chosen, _SCENE_FRAMES)


def compare_scenes(report: Report, field: Field, wider: Dataset, patience: float) -> None:
    one, finder = scene(wider, 1, 1), field.rivals[0].start(THRESHOLD / 2, 1)
    none = [frame.copy() for frame in one]
    for frame in none:  # every photo of the set has a face, so it is painted out
        for box in finder.detect(frame).boxes.astype(int).tolist():
            cv2.rectangle(frame, box[:2], box[2:], (128, 128, 128), cv2.FILLED)
    scenes = {"No face": none, "One face": one, f"{CROWD} or more": scene(wider, CROWD)}
    times = {name: field.time(frames, 2.5 * patience) for name, frames in scenes.items()}
    frames, threads = camera_frames(wider.pictures, _FRAMES), default_threads()
    times[f"{threads} threads"] = field.time(frames, 3 * patience, threads)
    times[f"{threads} threads, batches of {_BATCH}"] = field.time(frames, 3 * patience, threads, _BATCH)
    report.add(field.table(f"Time for a frame at {size_name(CAMERA)}, on one thread unless stated", times))


def compare_pipelines(report: Report, field: Field, wider: Dataset, patience: float) -> None:
    times = by_size(field, wider, patience, {CAMERA: 5, (1920, 1080): 3})
    report.add(field.table("The rivals' networks in our pipeline, on one thread", times))
