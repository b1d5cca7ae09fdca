"""`edgeface detect`."""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path

import cv2
from tqdm import tqdm

from ..detections import Detections
from ..detector import Detector
from ..errors import ImageError, OptionError
from ..files import write_atomically
from ..images import SUFFIXES, Frame, find_pictures
from ..prefetch import WORKERS, prefetch
from .options import add_detector_options, make_detector

_MOST_LISTED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", type=Path, nargs="+", metavar="PATH", help="pictures, and folders of them")
    parser.add_argument("--json", action="store_true", help="print one JSON line for each picture")
    parser.add_argument(
        "--out", type=Path, help="a folder for annotated copies, or a picture's name if there is one input"
    )
    add_detector_options(parser)


def run(options: argparse.Namespace) -> int:
    pictures, failures = _list_pictures(options.inputs)
    targets = _plan_outputs(pictures, options.out) if options.out else {}
    if options.threads is None and len(pictures) > WORKERS:
        options.threads = 1  # the other cores are busy decoding, which takes longer than detecting
    found = done = 0
    with (
        make_detector(options) as detector,
        tqdm(total=len(pictures), unit="picture", delay=1, leave=False, disable=None) as bar,
    ):
        for path, pending in prefetch(lambda path: _detect(detector, path, targets.get(path)), pictures):
            try:
                width, height, detections = pending.result()
            except (ImageError, OSError) as error:
                failures += 1
                _say(f"edgeface: error: {error}", to_stderr=True)
                if options.json:
                    _say(json.dumps({"source": str(path), "error": str(error)}))
            else:
                found, done = found + len(detections), done + 1
                record = {"source": str(path), "width": width, "height": height, "detections": detections.to_dicts()}
                _say(json.dumps(record) if options.json else _summary(path, detections, detector.spec.task))
            bar.update()
    if done + failures > 1:
        tail = f"; {failures} failed" if failures else ""
        _say(f"{_count(found, detector.spec.task)} in {_count(done, 'picture')}{tail}", to_stderr=True)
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
            _say(f"edgeface: error: there are no pictures in {given}; check the folder", to_stderr=True)
    return pictures, empty


def _plan_outputs(pictures: dict[Path, Path], out: Path) -> dict[Path, Path]:
    """Settle every output's name first, so that a clash is refused before anything is written."""
    one_file = out.suffix.lower() in SUFFIXES and not out.is_dir()
    if one_file and len(pictures) > 1:
        raise OptionError(f"--out {out} names one picture, but there are {len(pictures)}; give a folder")
    inputs = {_identity(path) for path in pictures}
    targets: dict[Path, Path] = {}
    taken: set[str] = set()
    for path, name in pictures.items():
        target = out if one_file else out / name
        if target.suffix.lower() not in (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"):
            target = target.with_name(target.name + ".png")
        first, number = target, 1
        while str(target).casefold() in taken:  # namesakes from different folders
            number += 1
            target = first.with_stem(f"{first.stem}-{number}")
        if _identity(target) in inputs:
            raise OptionError(
                f"--out would overwrite the input {target}; choose a folder that holds none of the inputs"
            )
        taken.add(str(target).casefold())
        targets[path] = target
    return targets


def _identity(path: Path) -> object:
    """Equal for two names of one file, through links too."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _detect(detector: Detector, path: Path, target: Path | None) -> tuple[int, int, Detections]:
    frame = Frame(path)
    detections = detector.detect(frame.pixels)
    if target is not None:
        encoded, data = cv2.imencode(target.suffix, detections.draw(frame.pixels))
        if not encoded:
            raise ImageError(f"cannot encode {target} at this size; use .png")
        write_atomically(target, data.tobytes(), durable=False)
    return frame.width, frame.height, detections


def _summary(path: Path, detections: Detections, task: str) -> str:
    lines = [f"{path}: {_count(len(detections), task)}"]
    for detection in detections[:_MOST_LISTED]:
        x1, y1, x2, y2 = (round(float(value)) for value in detection.box)
        mask = "" if detection.masked is None else f", {'mask' if detection.masked >= 0.5 else 'no mask'}"
        lines.append(f"  score {detection.score:.2f}, box ({x1}, {y1}) to ({x2}, {y2}){mask}")
    if len(detections) > _MOST_LISTED:
        lines.append(f"  and {len(detections) - _MOST_LISTED} more; --json lists all")
    return "\n".join([_printable(lines[0]), *lines[1:]])


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _printable(text: str) -> str:
    """A file's name may hold escape codes or undecodable bytes; neither should reach a terminal raw."""
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def _say(text: str, to_stderr: bool = False) -> None:
    stream = sys.stderr if to_stderr else sys.stdout
    tqdm.write(_printable(text) if to_stderr else text, stream)
    stream.flush()
