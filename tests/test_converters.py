import os
import pickle
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
from edgeface.converters import Layout, Level, Normalisation, export, export_module, onnx_importers
from edgeface.converters.calibration import MAX_FRAMES, _measure_ranges, read_frames
from support import assert_finds_the_face, assert_same, shared

from edgeface import SAMPLE_PHOTO, ConversionError, Detector, ImageError, ModelError, OptionError
from edgeface.agreement import probe_frames
from edgeface.arrays import pairwise_iou
from edgeface.geometry import Geometry
from edgeface.model import Model

torch = pytest.importorskip("torch")
LAYOUT = Layout([Level(8, [16, 32])], "side_distance")


class Tiny(torch.nn.Module):
    def __init__(self, first=None):
        super().__init__()
        torch.manual_seed(0)
        nn = torch.nn
        self.layers = nn.Sequential(
            first or nn.Identity(), nn.Conv2d(3, 8, 5, 4, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 10, 3, 2, 1)
        )
        self.layers[-1].bias.data[:] = torch.tensor([-3, 2, 2, 2, 2] * 2)

    def forward(self, pictures):
        return self.layers(pictures).permute(0, 2, 3, 1).reshape(pictures.shape[0], -1, 5)


def test_the_bundled_checkpoint_exports_to_the_bundled_model(cli, tmp_path, photo):
    from edgeface.model import BUNDLED

    status, out, _ = cli("export", BUNDLED / "face.safetensors", "--out", tmp_path / "face.onnx")
    assert status == 0 and "candidates agree, mean IoU 1.000" in out
    exported = Detector(tmp_path / "face.onnx")
    assert exported.precision == "fp32" and exported.spec.origin == Model.open("face").spec.origin
    assert_same(exported.detect(photo), Detector(precision="fp32").detect(photo), 0.01)


@pytest.mark.parametrize(("precision", "marker"), [("fp16", "Cast"), ("int8", "QuantizeLinear")])
def test_writes_tensorrts_graphs_without_data(tmp_path, precision, marker):
    report = export("face", tmp_path / "graph.onnx", precision=precision)
    assert report.agreements[precision].holds
    assert sum(node.op_type == marker for node in onnx.load(report.path).graph.node) > 1
    with pytest.raises(ModelError, match="for trtexec"):
        Detector(report.path)


def test_calibrates_on_a_video(tmp_path, photo):
    video = cv2.VideoWriter(str(tmp_path / "kiosk.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 25, (128, 128))
    small = cv2.resize(photo, (128, 128), interpolation=cv2.INTER_AREA)
    for number in range(450):
        video.write(small if number < 400 else small // 4)
    video.release()
    frames = read_frames(tmp_path / "kiosk.avi", Geometry(64, 32))
    assert MAX_FRAMES / 2 <= len(frames) <= MAX_FRAMES
    assert frames[-1].pixels.mean() < frames[0].pixels.mean() / 3  # it reaches the end
    report = export("face", tmp_path / "face.onnx", calibrate=tmp_path / "kiosk.avi", size=160, threshold=0.4)
    assert report.spec.ranges != Model.open("face").spec.ranges
    with Detector(report.path) as detector:
        assert (detector.precision, detector.size, detector.threshold) == ("int8", 160, 0.4)
        assert_finds_the_face(detector.detect(photo))


def test_calibration_can_keep_all_part_or_none_of_the_rare_extremes():
    model, geometry = Model.open("face"), Geometry(320, 32)
    options = _measure_ranges(onnx.load_from_string(model.data), model.spec, probe_frames(), geometry)
    narrow, middle, wide = np.sort([np.ptp(list(ranges.values()), axis=1) for ranges in options], axis=0)
    assert (narrow < 0.8 * wide).any()
    np.testing.assert_allclose(middle, (narrow + wide) / 2)


def test_a_calibration_that_ruins_the_model_fails_and_writes_nothing(tmp_path):
    cv2.imwrite(str(tmp_path / "lens cap.png"), np.zeros((64, 64), np.uint8))
    (tmp_path / "old.onnx").write_bytes(b"the user's earlier model")
    with pytest.raises(ConversionError, match="more varied"):
        export("face", tmp_path / "old.onnx", calibrate=tmp_path)
    assert (tmp_path / "old.onnx").read_bytes() == b"the user's earlier model"


@pytest.mark.parametrize("first", [None, torch.nn.Tanh()], ids=["folded", "not folded"])
def test_exports_a_users_module_with_its_normalisation(tmp_path, photo, first):
    module, normalisation = Tiny(first), Normalisation((124, 116, 104), (58, 57, 59), rgb=True)
    report = export_module(
        module, LAYOUT, tmp_path / "own.onnx", normalisation=normalisation, size=96, calibrate=SAMPLE_PHOTO
    )
    assert report.agreements.keys() == {"fp32", "int8", "int8 for the CPU"}
    assert module.training
    small = cv2.resize(photo, (96, 96))
    by_hand = (small[..., ::-1] - np.float32([124, 116, 104])) / np.float32([58, 57, 59])
    best = module.eval()(torch.from_numpy(by_hand).permute(2, 0, 1)[None])[0, :, 0].max().sigmoid().item()
    found = Detector(report.path, precision="fp32", threshold=0).detect(small)
    assert found.scores[0] == pytest.approx(best, abs=1e-5)
    assert found.landmarks is None and found.masked is None


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_module_that_traces_wrongly_fails(tmp_path):
    class Branching(Tiny):
        def forward(self, pictures):
            return super().forward(pictures / 255) + (1 if pictures.sum() > 0 else 0)

    with pytest.raises(ConversionError, match="parts from its source"):
        export_module(Branching(), LAYOUT, tmp_path / "own.onnx", size=96)
    with pytest.raises(ModelError, match="layout needs"):
        export_module(Tiny(), replace(LAYOUT, landmarks=5), tmp_path / "own.onnx", size=96)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("weights", ["yunet_n_dynamic.onnx", "scrfd_500m_kps.onnx", "mobilenet0.25_Final.pth"])
def test_imports_a_rival_at_every_precision(cli, tmp_path, photo, detector, weights):
    model = tmp_path / "rival.onnx"
    status, out, errors = cli(
        "export", shared(f"peers/{weights}"), "--out", model, "--size", 320, "--calibrate", SAMPLE_PHOTO
    )
    assert status == 0 and "mean IoU 1.000" in out, errors
    for precision in ("auto", "fp16", "int8"):
        with Detector(model, precision=precision) as imported:
            found = imported.detect(photo[:400])
            assert_finds_the_face(found)
            assert imported.precision == precision.replace("auto", "fp32")
            assert np.abs(found.landmarks - detector.detect(photo).landmarks).max() < 12
    pytest.importorskip("tensorrt_rtx")
    for precision in ("fp16", "int8"):
        assert cli("build", model, "--precision", precision, "--batch", 2, "--out", tmp_path / "rival.engine")[0] == 0


def test_imported_yunet_matches_opencvs_own_decoder(tmp_path, photo):
    weights = shared("peers/yunet_n_dynamic.onnx")
    row = cv2.FaceDetectorYN.create(str(weights), "", (512, 512), 0.6).detect(photo)[1][0]
    found = Detector(export(weights, tmp_path / "yunet.onnx").path, size=512, nms="hard").detect(photo)
    assert pairwise_iou(found.boxes, np.hstack([row[:2], row[:2] + row[2:4]])[None]).item() > 0.999
    np.testing.assert_allclose(found.landmarks.ravel(), row[4:14], atol=0.05)
    assert found.scores[0] == pytest.approx(row[14], abs=1e-3)


def test_a_wrong_layout_would_fail_an_import(tmp_path, monkeypatch):
    spec = onnx_importers._YUNET
    monkeypatch.setattr(onnx_importers, "_YUNET", replace(spec, layout=replace(spec.layout, offset=0.5)))
    with pytest.raises(ConversionError):
        export(shared("peers/yunet_n_dynamic.onnx"), tmp_path / "yunet.onnx")


def test_code_in_a_checkpoint_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "weights.pth").write_bytes(pickle.dumps(Trap(), protocol=2))
    with pytest.raises(ModelError, match="never unpickles"):
        export(tmp_path / "weights.pth", tmp_path / "out.onnx")
    assert not (tmp_path / "ran").exists()


def test_bad_sources_are_named(tmp_path):
    out = tmp_path / "out.onnx"
    torch.save(Tiny().state_dict(), tmp_path / "other.pth")
    (tmp_path / "empty.onnx").touch()
    for source, message in [
        (tmp_path / "other.pth", "export_module"),
        (SAMPLE_PHOTO, "neither"),
        (tmp_path / "empty.onnx", "not an"),
    ]:
        with pytest.raises(ModelError, match=message):
            export(source, out)
    with pytest.raises(OptionError, match="source itself"):
        export(tmp_path / "other.pth", tmp_path / "other.pth")
    with pytest.raises(ImageError, match="no readable frames"):
        export("face", out, calibrate=tmp_path)
