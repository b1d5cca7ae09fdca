"""Options that the comparisons share."""

from __future__ import annotations

import argparse
from pathlib import Path

from accuracy import Scorebook
from tables import Report


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs/benchmarks"),
        help="a folder for the results, and for scores and imported models to use again (default: %(default)s)",
    )
    parser.add_argument("--patience", type=float, default=1.0, help="multiplies the time given to each measurement")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--times-only", action="store_true", help="score nothing anew, as that takes a minute a row")
    only.add_argument("--scores-only", dest="patience", action="store_const", const=0.0, help="time nothing")


def open_records(options: argparse.Namespace, name: str) -> tuple[Report, Scorebook]:
    return Report(options.out / name), Scorebook(options.out / "accuracy.json", may_score=not options.times_only)
