"""The bundled `person` model."""

import json

import cv2
import numpy as np
import pytest
from support import assert_same, shared

from edgeface import Detector
from edgeface.arrays import pairwise_iou

ASTRONAUT = np.float32([[20, 15, 365, 512]])  # cut off at the waist; model-labelled


def test_it_finds_someone_whom_the_frame_cuts_off(photo):
    with Detector("person") as detector:
        found = detector.detect(photo)
        assert (detector.precision, detector.size) == ("int8", 416)
        assert not detector.detect(np.full((480, 640, 3), 128, np.uint8))
    assert pairwise_iou(found.boxes, ASTRONAUT).item() > 0.8
    assert found.landmarks is None and found.masked is None


def test_each_visitor_arrives_and_leaves_once(cli):
    status, out, _ = cli("detect", shared("sample/videos/one-by-one.mp4"), "--model", "person", "--events")
    events = [(event["event"], event["id"]) for event in map(json.loads, out.splitlines())]
    assert status == 0 and events == [(kind, visitor) for visitor in range(1, 7) for kind in ("arrived", "left")]


def test_it_is_scored_by_its_miss_rate(cli, tmp_path):
    status, out, _ = cli("eval", shared("sample/inria-test"), "--model", "person", "--json", "--out", tmp_path)
    scores = json.loads(out)["scores"]
    assert status == 0 and scores["AP person"] > 80 and scores["log-average miss rate"] < 30
    height, width, _ = cv2.imread(str(tmp_path / "curves.png")).shape
    assert width > 2 * height  # the DET curve is beside precision over recall


def test_its_checkpoint_gives_its_model_file(tmp_path, photo):
    pytest.importorskip("timm")
    from edgeface.converters import export

    from edgeface.model import BUNDLED

    exported = export(BUNDLED / "person.safetensors", tmp_path / "person.onnx").path
    assert_same(*(Detector(model, precision="fp32").detect(photo) for model in (exported, "person")), 0.01)
