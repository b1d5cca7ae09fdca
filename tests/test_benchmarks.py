"""A comparison is worth something only if its contestants do the same work."""

import json
import shutil
import sys
from dataclasses import replace
from importlib import import_module

import cv2
import numpy as np
import pytest
from support import ROOT, assert_finds_the_face, shared

from edgeface import Detector
from edgeface.arrays import pairwise_iou
from edgeface.backends.tensorrt.library import RTX, load_library
from edgeface.evaluation.datasets import read_dataset


@pytest.fixture
def benchmark(monkeypatch):
    """Imports a module of benchmarks/."""
    pytest.importorskip("onnxsim")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    threads = cv2.getNumThreads()
    yield import_module
    cv2.setNumThreads(threads)


@pytest.fixture
def float_engines(fake_gpu, monkeypatch):
    """Lets the stand-in run an engine of one fixed shape that takes floats, as no engine of ours does."""
    context = fake_gpu.tensorrt.IExecutionContext

    def compute(self, shape, ours=context._compute):
        (tensor,) = self._session.get_inputs()
        if tensor.type != "tensor(float)":
            return ours(self, shape)
        given, result = (fake_gpu.memory[self._addresses[name]].view(np.float32) for name in ("frames", "predictions"))
        result[:] = self._session.run(None, {"frames": given.reshape(tensor.shape)})[0]

    monkeypatch.setattr(context, "_compute", compute)
    return fake_gpu


def test_every_nms_keeps_the_same_boxes(benchmark):
    suppression = benchmark("suppression")
    for seed in range(3):
        given = suppression.candidates(300, seed)
        for calls in suppression.METHODS.values():
            ours, *theirs = (np.ravel(call(given)).tolist() for call in calls.values())
            assert 20 < len(ours) < 300 and all(kept == ours for kept in theirs)


def test_every_decoder_gives_the_same_boxes(benchmark, photo):
    overheads = benchmark("overheads")
    frame = np.tile(photo[:240, 150:310], (2, 4, 1))
    with Detector(backend="cpu", nms="hard", threads=1) as detector:
        predictions = overheads.predict(detector, frame)
        ours, *theirs = (decode(predictions) for decode in overheads.decoders(detector).values())
    assert len(ours) == 8
    for boxes in theirs:
        assert len(boxes) == 8 and pairwise_iou(ours, boxes).max(axis=1).min() > 0.999


def test_trimming_nanodet_keeps_what_it_finds(benchmark, photo):
    entries = benchmark("nanodet").nanodets(shared("peers/nanodet_m.onnx"))
    published, trimmed = (entry.start(0.4, 1).detect(photo[:, :384].copy()) for entry in entries)
    assert len(published) == len(trimmed) > 0
    assert pairwise_iou(published.boxes, trimmed.boxes).max(axis=1).min() > 0.95


@pytest.mark.parametrize("name", ["YuNet", "SCRFD-500M"])
def test_a_rivals_engine_finds_what_its_session_does(benchmark, float_engines, name, photo):
    peers, frame = shared("peers"), photo[:200].copy()
    expected = benchmark("face_rivals").on_onnx_runtime(name, peers).start(0.5, 1).detect(frame)
    engine = benchmark("gpu_rivals").on_tensorrt(name, peers).start(0.5, 1)
    assert not engine.detect(np.zeros_like(frame))
    assert_finds_the_face(engine.detect(frame), expected.boxes, 0.97)
    assert [build["runs_in"] for build in float_engines.builds] == ["fp16"]


@pytest.mark.parametrize("file", ["yunet_n_dynamic.onnx", "scrfd_500m_kps.onnx"])
def test_tensorrt_rtx_builds_the_rivals(benchmark, file):
    pytest.importorskip(RTX)
    plan, shapes = benchmark("gpu_rivals").build(load_library([RTX]), shared(f"peers/{file}"), (1, 3, 96, 128))
    assert len(plan) > 100_000 and {shape[-1] for shape in shapes} == {1, 4, 10}


def test_a_score_is_used_again_until_what_it_depends_on_changes(benchmark, tmp_path):
    book, wider = benchmark("accuracy").Scorebook, read_dataset(shared("sample/wider-val"))
    wider = replace(wider, pictures=wider.pictures[:3])
    entry = benchmark("contestants").through_edgeface("edgeface", "face", "cpu", "fp32")
    (scored,) = book(tmp_path / "scores.json", may_score=True).column([entry], wider, "face", "AP hard")
    other_weights = tmp_path / "other.onnx"
    other_weights.write_bytes(entry.weights.read_bytes()[:-1])
    changed = [replace(entry, precision="int8"), replace(entry, settings="hard"), replace(entry, weights=other_weights)]
    moved = replace(entry, weights=tmp_path / "same.onnx")
    shutil.copy(entry.weights, moved.weights)
    column = book(tmp_path / "scores.json", may_score=False).column
    assert column([moved, *changed], wider, "face", "AP hard") == [scored, *["not scored"] * 3]
    assert column([entry], replace(wider, pictures=wider.pictures[:2]), "face", "AP hard") == ["not scored"]


def test_the_command_writes_its_tables_and_targets(benchmark, tmp_path, monkeypatch, capsys):
    wider = read_dataset(shared("sample/wider-val"))
    rivals = benchmark("rivals")
    monkeypatch.setattr(rivals, "read_dataset", lambda _: replace(wider, pictures=wider.pictures[:2]))
    arguments = shared("peers"), wider.path, "--parts", "sizes", "gpu", "--patience", 1e-6, "--out", tmp_path
    monkeypatch.setattr(sys, "argv", ["rivals.py", *map(str, arguments)])
    rivals.main()
    sizes, targets = (table["columns"] for table in json.loads((tmp_path / "rivals.json").read_text())["tables"])
    times = next(cells for name, cells in sizes.items() if name.startswith("640"))
    assert targets["Measured"][0].startswith(f"{min(time['ms'] for time in times[2:]) / times[0]['ms']:.2f}")
    assert targets["Measured"][3:] == ["not measured: no GPU"] * 3
    assert "| YuNet, ONNX Runtime | FP32 |" in capsys.readouterr().out and (tmp_path / "speed.png").exists()


def test_a_visitors_box_follows_their_face_into_every_view(benchmark):
    photo = np.zeros((700, 700, 3), np.uint8)
    cv2.circle(photo, (400, 300), 100, (255, 255, 255), -1)
    for name, view in benchmark("visitors").VIEWS.items():
        frame, face = view.show(photo, np.float32([300, 200, 500, 400]))
        grey = frame.mean(axis=2)
        x, y, width, height = cv2.boundingRect(np.uint8(grey > (grey.min() + grey.max()) / 2))
        np.testing.assert_allclose(face[0], [x, y, x + width, y + height], atol=3, err_msg=name)
