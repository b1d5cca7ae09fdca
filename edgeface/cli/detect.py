"""`edgeface detect`: its options, and the choice between pictures and streams."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..errors import OptionError
from ..streaming.reader import ROTATIONS
from ..streaming.sources import is_stream
from .options import add_detector_options

_FOR_STREAMS = ("events", "rotate", "region", "min_size", "wait")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="SOURCE",
        help="pictures and folders; or videos, cameras (0, /dev/video0, csi://0), URLs and GStreamer pipelines",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON line for each picture or frame")
    parser.add_argument("--out", type=Path, help="a folder for annotated copies, or a file's name for one input")
    parser.add_argument("--show", action="store_true", help="open a window; q or Esc ends")
    add_detector_options(parser)
    streams = parser.add_argument_group("videos and live sources")
    streams.add_argument("--events", action="store_true", help="print one JSON line for each event")
    streams.add_argument("--rotate", type=int, choices=ROTATIONS, default=0, help="degrees clockwise to upright")
    streams.add_argument("--region", type=float, nargs=4, metavar=("X1", "Y1", "X2", "Y2"), help="where visitors count")
    streams.add_argument("--min-size", type=float, default=0.0, metavar="PIXELS", help="the smallest visitor's box")
    streams.add_argument("--wait", action="store_true", help="keep trying a live source that is down at the start")


def run(options: argparse.Namespace) -> int:
    streams = [text for text in options.inputs if is_stream(text)]
    if len(streams) == len(options.inputs):
        from .detect_streams import detect_in_streams

        return detect_in_streams(options)
    if streams:
        raise OptionError(f"{streams[0]} is a video or a camera, and the other inputs are pictures; run them apart")
    for name in _FOR_STREAMS:
        if getattr(options, name):
            raise OptionError(f"--{name.replace('_', '-')} is for videos and cameras; leave it out for pictures")
    from .detect_pictures import detect_in_pictures

    return detect_in_pictures(options)
