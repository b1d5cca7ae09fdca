import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgeface.arrays import pairwise_iou

ROOT = Path(__file__).parents[1]
FACE = np.array([[180, 60, 272, 178]], np.float32)  # in the sample photo, model-labelled by YuNet and SCRFD


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/{name}, which is not distributed with the project")
    return path


def write_labelled_set(root, photo, class_name="face"):
    root.mkdir(exist_ok=True)
    (root / "classes.txt").write_text(class_name)
    for number in range(8):
        left = 22 * number
        cv2.imwrite(str(root / f"{number}.png"), photo[:256, left : left + 300])
        x1, y1, x2, y2 = (FACE[0] - (left, 0, left, 0)) / (300, 256, 300, 256)
        (root / f"{number}.txt").write_text(f"0 {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}")
    return root


def assert_finds_the_face(found, box=FACE, least_iou=0.75):
    assert len(found) == 1
    assert pairwise_iou(found.boxes, np.asarray(box, np.float32)).item() >= least_iou


def assert_same(first, second, tolerance=0.0):
    assert len(first) == len(second)
    for name in ("boxes", "scores", "landmarks", "masked"):
        ours, theirs = getattr(first, name), getattr(second, name)
        if ours is not None or theirs is not None:
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def start_python(code, *arguments, **environment):
    """A fresh interpreter that can import the doubles. A variable set to None is removed."""
    variables = {**os.environ, "PYTHONPATH": str(ROOT / "tests"), **environment}
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        env={name: str(value) for name, value in variables.items() if value is not None},
        cwd=ROOT / "tests",
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    try:
        out, errors = process.communicate(timeout=90)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return out, errors


def run_python(code, *arguments, **environment):
    return finish(start_python(code, *arguments, **environment))
