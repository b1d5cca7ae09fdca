"""Files that a release wrote must open in every later one. Add a folder for each format; never change one."""

import json

import numpy as np
import pytest
from support import ROOT

from edgeface import SAMPLE_PHOTO, Detector
from edgeface.spec import FORMAT

FOLDERS = pytest.mark.parametrize("folder", [ROOT / "tests/formats" / str(n) for n in range(1, FORMAT + 1)], ids=str)


def assert_detects_as_it_did(model, folder):
    found = Detector(model, precision="fp32", threshold=0, nms="hard").detect(SAMPLE_PHOTO)[0].to_dict()
    for name, value in json.loads((folder / "strongest.json").read_text()).items():
        np.testing.assert_allclose(found[name], value, rtol=2e-3, atol=2e-4)


@FOLDERS
def test_model_files(folder):
    assert_detects_as_it_did(folder / "model.onnx", folder)
    assert Detector(folder / "model.onnx", precision="int8", threshold=0).detect(SAMPLE_PHOTO)


@FOLDERS
def test_checkpoints(folder, tmp_path):
    pytest.importorskip("torch")
    from edgeface.converters import export

    assert_detects_as_it_did(export(folder / "model.safetensors", tmp_path / "model.onnx").path, folder)
