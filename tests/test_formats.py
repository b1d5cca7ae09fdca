"""Files that a release wrote must open in every later one. Add a folder for each format; never change one."""

import json

import numpy as np
import pytest
from support import ROOT

from edgeface import SAMPLE_PHOTO, Detector
from edgeface.spec import FORMAT

NAMES = [*map(str, range(1, FORMAT + 1))]


def assert_detects_as_it_did(model, folder):
    found = Detector(model, precision="fp32", threshold=0, nms="hard").detect(SAMPLE_PHOTO)[0].to_dict()
    for name, value in json.loads((folder / "strongest.json").read_text()).items():
        np.testing.assert_allclose(found[name], value, rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("name", NAMES)
def test_model_files(name):
    folder = ROOT / "tests/formats" / name
    assert Detector(folder / "model.onnx").nms.method == "linear"
    assert_detects_as_it_did(folder / "model.onnx", folder)
    assert Detector(folder / "model.onnx", precision="int8", threshold=0).detect(SAMPLE_PHOTO)


@pytest.mark.parametrize("name", [*NAMES, "2-retinaface", "2-unitbox"])
def test_checkpoints(name, tmp_path):
    folder = ROOT / "tests/formats" / name
    pytest.importorskip("torch")
    from edgeface.converters import export

    assert_detects_as_it_did(export(folder / "model.safetensors", tmp_path / "model.onnx").path, folder)
