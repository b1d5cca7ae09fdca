"""Scores take about a minute each, so they are kept in a file, under a key of what they depend on."""

from __future__ import annotations

import json
from importlib.metadata import version
from pathlib import Path

import cv2
from contestants import Contestant, digest
from tables import Accuracy
from tqdm import tqdm

from edgeface import __version__
from edgeface.evaluation.datasets import Dataset
from edgeface.evaluation.protocols import meanings_for, score
from edgeface.evaluation.run import SCORE_FLOOR
from edgeface.files import write_atomically
from edgeface.images import Frame

NOT_SCORED = "not scored"


class Scorebook:
    def __init__(self, path: Path, may_score: bool) -> None:
        self._path, self._may_score = path, may_score
        self._scores: dict[str, dict[str, float]] = json.loads(path.read_text()) if path.exists() else {}

    def column(self, entries: list[Contestant], dataset: Dataset, task: str, *shown: str) -> list[Accuracy | str]:
        """The named figures of each contestant."""
        labelled = [(p.path.name, p.boxes.tolist(), p.ignored.tolist()) for p in dataset.pictures]
        common = (
            f"{len(labelled)} pictures {digest(repr(labelled).encode())}; floor {SCORE_FLOOR}; "
            f"edgeface {__version__}; ONNX Runtime {version('onnxruntime')}; OpenCV {cv2.__version__}"
        )
        keys = [f"{e.name}; {e.precision}; {e.settings}; {digest(e.weights.read_bytes())}; {common}" for e in entries]

        def known(key: str) -> bool:
            return self._scores.get(key, {}).keys() >= set(shown)

        missing = {key: entry for key, entry in zip(keys, entries, strict=True) if not known(key)}
        if missing and self._may_score:
            self._scores.update(zip(missing, _score(list(missing.values()), dataset, task), strict=True))
            write_atomically(self._path, json.dumps(self._scores, indent=1).encode())
        return [Accuracy({n: self._scores[key][n] for n in shown}) if known(key) else NOT_SCORED for key in keys]


def _score(entries: list[Contestant], dataset: Dataset, task: str) -> list[dict[str, float]]:
    """Together, so that each picture is decoded once."""
    meanings = meanings_for(dataset, {"*": "background"}, task)
    detectors = [entry.start(SCORE_FLOOR, 1) for entry in entries]
    frames = (Frame(picture.path).to_bgr() for picture in tqdm(dataset.pictures, "scoring", leave=False, disable=None))
    found = [[detector.detect(frame) for detector in detectors] for frame in frames]
    return [
        score(dataset.form, list(zip(dataset.pictures, column, strict=True)), meanings, task, SCORE_FLOOR).figures
        for column in zip(*found, strict=True)
    ]
