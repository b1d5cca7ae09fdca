"""`edgeface eval`."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from ..evaluation.classes import parse_classes
from ..evaluation.datasets import FORMS, read_dataset
from ..evaluation.run import SCORE_FLOOR, evaluate
from ..files import check_writable, write_atomically
from .options import add_detector_options, make_detector


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help=f"a set's folder, in {FORMS} form")
    parser.add_argument("--classes", help="name=meaning pairs, such as 0=bare,1=masked or '*=background'")
    parser.add_argument("--floor", type=float, default=SCORE_FLOOR, help="lowest score to use (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument("--out", type=Path, help="a folder for scores.json and curves.png")
    parser.add_argument("--mistakes", type=Path, metavar="FILE.jpg", help="a contact sheet of the worst mistakes")
    add_detector_options(parser)
    parser.set_defaults(threads=1)  # the other cores are busy decoding


def run(options: argparse.Namespace) -> int:
    for path in filter(None, (options.out and options.out / "scores.json", options.mistakes)):
        check_writable(path)
    dataset = read_dataset(options.data)
    with make_detector(options) as detector:
        evaluation = evaluate(detector, dataset, parse_classes(options.classes), options.floor)
    scores = evaluation.scores

    settings = {
        "model": options.model,
        "backend": detector.backend,
        "precision": detector.precision,
        "size": detector.size,
        "nms": detector.nms.method,
        "data": str(options.data),
        "pictures": len(dataset.pictures),
    }
    report = json.dumps({**settings, "scores": {name: round(value, 2) for name, value in scores.figures.items()}})
    if options.json:
        print(report)
    else:
        print(", ".join(f"{name} {value}" for name, value in settings.items()))
        print(scores)

    if options.out or options.mistakes:
        from ..evaluation.pictures import contact_sheet, plot
    if options.out:
        write_atomically(options.out / "scores.json", report.encode() + b"\n")
        if scores.curves:
            write_atomically(
                options.out / "curves.png", plot(scores, f"{Path(options.model).stem} on {options.data.name}")
            )
    if options.mistakes:
        write_atomically(options.mistakes, contact_sheet(evaluation))
    return 0
