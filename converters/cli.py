"""`edgeface export`."""

from __future__ import annotations

import argparse

from edgeface.spec import PRECISIONS
from edgeface.suppression import METHODS

from .api import export


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", help="a checkpoint, a model file, a bundled name, or YuNet's, SCRFD's or RetinaFace's weights"
    )
    parser.add_argument("--out", required=True, help="the ONNX file to write")
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        default="fp32",
        help="fp32, the default, writes the model file; the others write TensorRT's graph, for trtexec or DeepStream",
    )
    parser.add_argument("--calibrate", metavar="PICTURES", help="a folder of pictures or a video, for INT8")
    parser.add_argument("--size", type=int, help="the model's default long side")
    parser.add_argument("--threshold", type=float, help="the model's default threshold")
    parser.add_argument("--nms", choices=METHODS, help="the model's default NMS method")


def run(options: argparse.Namespace) -> int:
    settings = {name: getattr(options, name) for name in ("precision", "calibrate", "size", "threshold", "nms")}
    export(options.source, options.out, **settings)
    return 0
