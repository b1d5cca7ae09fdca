"""`edgeface bench`."""

from __future__ import annotations

import argparse
import itertools
import json
import math
import multiprocessing
import sys
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from copy import copy
from importlib.util import find_spec
from pathlib import Path

from tqdm import tqdm

from ..errors import EdgefaceError, OptionError, explain, require_choice
from ..files import check_writable, write_atomically
from .bench_output import comparison_table, listing, name_of, plot
from .bench_run import Report, measure
from .options import add_detector_options, frame_size

_COMPARABLE = (
    *("model", "backend", "precision", "memory", "resize", "threads"),
    *("size", "batch", "frames", "frame-size", "threshold", "nms"),
)
_MOST_SETTINGS = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--frames", type=frame_size, metavar="WxH", help="their size (default: --frame-size, or 640x480)"
    )
    parser.add_argument("--pictures", type=Path, help="a folder of photos to time on (default: the sample photo)")
    parser.add_argument("--seconds", type=float, default=5.0, help="how long to time for (default: %(default)s)")
    parser.add_argument("--data", type=Path, help="a labelled set, to print this very engine's accuracy too")
    parser.add_argument("--classes", help="as for `edgeface eval`")
    parser.add_argument(
        "--compare",
        nargs="+",
        action="append",
        metavar=("OPTION", "VALUE"),
        help="measure each value, as in --compare precision fp16 int8; repeat it for every combination",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument("--out", type=Path, help="a folder for bench.json and bench.png; needs matplotlib")
    add_detector_options(parser)


def run(options: argparse.Namespace) -> int:
    settings = _settings(options) if options.compare else []
    if options.out:
        if find_spec("matplotlib") is None:  # not imported yet, as it would count in the peak memory
            raise ImportError("--out draws its plot with matplotlib, which is not installed", name="matplotlib")
        check_writable(options.out / "bench.json")
    if settings:
        bar = tqdm(settings, unit="setting", leave=False, disable=None)
        reports = [{"setting": values, **_measure_apart(setting)} for values, setting in bar]
    else:
        reports = [measure(options)]

    text = json.dumps(reports if settings else reports[0])
    measured = [report for report in reports if "error" not in report]
    if options.json:
        print(text)
    elif measured:
        print(comparison_table(measured) if settings else listing(reports[0]))
    for report in reports:
        if "error" in report:
            print(f"edgeface: error: {name_of(report)}: {report['error']}", file=sys.stderr)
    if options.out and measured:
        write_atomically(options.out / "bench.json", text.encode() + b"\n")
        write_atomically(options.out / "bench.png", plot(measured))
    return 0 if len(measured) == len(reports) else 1


def _settings(options: argparse.Namespace) -> list[tuple[dict[str, str], argparse.Namespace]]:
    """The values and options of each combination, all checked before any is measured."""
    names = [name for name, *_ in options.compare]
    for name, *values in options.compare:
        require_choice("the option to compare", name, _COMPARABLE)
        if not values or names.count(name) > 1:
            raise OptionError(f"give --compare {name} once, with its values, as in --compare precision fp16 int8")
    if (count := math.prod(len(values) for _, *values in options.compare)) > _MOST_SETTINGS:
        raise OptionError(f"--compare makes {count} combinations, and takes up to {_MOST_SETTINGS}; give fewer values")
    parser = argparse.ArgumentParser(exit_on_error=False)
    add_arguments(parser)
    settings = []
    for combination in itertools.product(*(values for _, *values in options.compare)):
        chosen = dict(zip(names, combination, strict=True))
        try:
            setting = parser.parse_args([f"--{name}={value}" for name, value in chosen.items()], copy(options))
        except argparse.ArgumentError as error:
            raise OptionError(f"cannot compare: {error}") from error
        settings.append((chosen, setting))
    return settings


def _measure_apart(options: argparse.Namespace) -> Report:
    """In a fresh process, so that the peak memory and the first detection are this setting's own."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(measure, options).result()
    except BrokenExecutor:
        return {"error": "its process died, perhaps for want of memory; run this setting alone to see why"}
    except (EdgefaceError, OSError) as error:
        return {"error": explain(error)}
