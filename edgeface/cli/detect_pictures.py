"""`edgeface detect` on pictures and folders."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import cv2
from tqdm import tqdm

from ..detections import Detections
from ..detector import Detector
from ..errors import ImageError
from ..files import write_atomically
from ..images import Frame, find_pictures
from ..prefetch import WORKERS, prefetch
from .console import complain, count, mask_words, plan_outputs, say
from .options import make_detector

_MOST_LISTED = 10
_WRITABLE = [".png", ".bmp", ".jpeg", ".jpg", ".tif", ".tiff", ".webp"]


def detect_in_pictures(options: argparse.Namespace) -> int:
    pictures, failures = _list_pictures([Path(text) for text in options.inputs])
    targets = plan_outputs(pictures, options.out, _WRITABLE, pictures) if options.out else {}
    if options.threads is None and len(pictures) > WORKERS:
        options.threads = 1  # the other cores are busy decoding, which takes longer than detecting
    window = None
    if options.show:
        from ..streaming.outputs import Window

        window = Window("edgeface")
    found = done = 0
    with make_detector(options) as detector:
        results = prefetch(lambda path: _detect(detector, path, targets.get(path)), pictures)
        for path, pending in tqdm(results, total=len(pictures), unit="picture", delay=1, leave=False, disable=None):
            try:
                frame, detections = pending.result()
            except (ImageError, OSError) as error:
                failures += 1
                complain(error)
                if options.json:
                    say(json.dumps({"source": str(path), "error": str(error)}))
                continue
            found, done = found + len(detections), done + 1
            if options.json:
                size = {"width": frame.width, "height": frame.height}
                say(json.dumps({"source": str(path), **size, "detections": detections.to_dicts()}))
            else:
                say(*_summary(path, detections, detector.spec.task))
            if window and not window.show(detections.draw(frame.pixels)):
                break
    if done + failures > 1:
        tail = f"; {failures} failed" if failures else ""
        say(f"{count(found, detector.spec.task)} in {count(done, 'picture')}{tail}", to_stderr=True)
    return 1 if failures else 0


def _list_pictures(inputs: list[Path]) -> tuple[dict[Path, Path], int]:
    """Each picture with its name under --out, and the number of folders that had none."""
    pictures, empty = {}, 0
    for given in inputs:
        if not given.is_dir():
            pictures[given] = Path(given.name)
            continue
        inside = find_pictures(given)
        prefix = Path(given.resolve().name if len(inputs) > 1 else "")
        pictures.update({path: prefix / path.relative_to(given) for path in inside})
        if not inside:
            empty += 1
            complain(f"there are no pictures in {given}; check the folder, or name its videos one by one")
    return pictures, empty


def _detect(detector: Detector, path: Path, target: Path | None) -> tuple[Frame, Detections]:
    frame = Frame(path)
    detections = detector.detect(frame.pixels)
    if target is not None:
        encoded, data = cv2.imencode(target.suffix, detections.draw(frame.pixels))
        if not encoded:
            raise ImageError(f"cannot encode {target} at this size; use .png")
        write_atomically(target, data.tobytes(), durable=False)
    return frame, detections


def _summary(path: Path, detections: Detections, task: str) -> list[str]:
    lines = [f"{path}: {count(len(detections), task)}"]
    for detection in detections[:_MOST_LISTED]:
        x1, y1, x2, y2 = (round(float(value)) for value in detection.box)
        lines.append(
            f"  score {detection.score:.2f}, box ({x1}, {y1}) to ({x2}, {y2}){mask_words(detection.wears_mask)}"
        )
    if len(detections) > _MOST_LISTED:
        lines.append(f"  and {len(detections) - _MOST_LISTED} more; --json lists all")
    return lines
