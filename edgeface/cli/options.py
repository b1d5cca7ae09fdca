"""Options that several commands share."""

from __future__ import annotations

import argparse
import re

from ..backends.base import MEMORIES, RESIZERS, Transfer
from ..backends.choice import BACKENDS
from ..detector import Detector
from ..spec import PRECISIONS
from ..suppression import METHODS


def frame_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)[xX](\d+)", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"expected WIDTHxHEIGHT, such as 1280x720; got {text}")
    return int(match[1]), int(match[2])


def add_shape_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--size", type=int, help="long side of the network's input (default: the model's own)")
    parser.add_argument("--batch", type=int, help="most frames in one GPU call (default: 1)")
    parser.add_argument("--frame-size", type=frame_size, metavar="WxH", help="the camera's, to fix the input's shape")
    parser.add_argument("--cache-dir", help="where engines are kept (default: $EDGEFACE_CACHE, or the user's cache)")


def add_detector_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="face", help="a bundled name, a model file or an engine (default: face)")
    parser.add_argument("--backend", choices=BACKENDS, default="auto")
    parser.add_argument("--precision", choices=("auto", *PRECISIONS), default="auto")
    parser.add_argument("--threshold", type=float, help="lowest score to report (default: the model's own)")
    parser.add_argument("--nms", choices=METHODS, help="default: the model's own")
    parser.add_argument("--threads", type=int, help="CPU threads (default: up to four)")
    parser.add_argument(
        "--memory", choices=MEMORIES, default=Transfer.memory, help="how a GPU gets frames (default: %(default)s)"
    )
    parser.add_argument(
        "--resize", choices=RESIZERS, default=Transfer.resize, help="what scales frames (default: %(default)s)"
    )
    add_shape_options(parser)


def make_detector(options: argparse.Namespace) -> Detector:
    names = "model", "backend", "precision", "size", "threshold", "nms", "threads", "batch", "frame_size", "cache_dir"
    return Detector(**{name: getattr(options, name) for name in (*names, "memory", "resize")})
