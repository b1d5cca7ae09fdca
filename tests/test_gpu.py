"""Real engines against the CPU, and training, on a real GPU. Run them with `pytest -m gpu`."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from support import assert_finds_the_face, assert_same, run_python, write_labelled_set

from edgeface import Detector
from edgeface.backends.base import MEMORIES, RESIZERS

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    return tmp_path_factory.mktemp("engines")  # one cache for the module: a Jetson builds slowly


@pytest.mark.parametrize(("precision", "least_iou"), [("fp32", 0.98), ("fp16", 0.93), ("int8", 0.85)])
def test_engines_agree_with_the_cpu_at_every_shape(precision, least_iou, photo, engines, caplog):
    frames = [photo, photo[:300], photo[:384], photo[:, :350], photo[:, :420], cv2.resize(photo[:288], (1920, 1080))]
    cpu = Detector(backend="cpu", precision="fp32", nms="blend")
    with Detector(backend="tensorrt", precision=precision, nms="blend", cache_dir=engines) as gpu:
        for frame in frames * 2:
            for _ in range(3):  # enqueued, captured, replayed
                assert_finds_the_face(gpu.detect(frame), cpu.detect(frame).boxes, least_iou)
        assert not gpu.detect(np.zeros_like(photo))
    assert "capture failed" not in caplog.text


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("resize", RESIZERS)
def test_each_way_to_the_gpu_agrees_with_the_cpu_alone_and_overlapped(memory, resize, photo, engines, caplog):
    sizes = [(640, 480), (1600, 900), (1920, 1080), (3840, 2160)]
    frames = [cv2.resize(np.roll(photo, 9 * turn, axis=1)[:300], size) for size in sizes for turn in range(8)]
    cpu = Detector(backend="cpu", precision="fp32", nms="blend")
    with Detector(backend="tensorrt", nms="blend", cache_dir=engines, memory=memory, resize=resize) as gpu:
        for overlapped, frame in zip(gpu.detect_batch(frames), frames, strict=True):
            assert_finds_the_face(overlapped, cpu.detect(frame).boxes, 0.93)
            assert_same(overlapped, gpu.detect(frame), 1.0)
    assert "capture failed" not in caplog.text


def test_two_detectors_on_eight_threads(photo, engines):
    frames = [np.roll(photo, shift, axis=1) for shift in range(64)]
    detectors = [Detector(backend="tensorrt", nms="blend", cache_dir=engines) for _ in range(2)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda index: detectors[index % 2].detect(frames[index]), range(len(frames))))
    for result, frame in zip(results, frames, strict=True):
        assert_same(result, detectors[0].detect(frame), 1.0)


def test_a_batched_engine_file_of_one_shape(cli, photo, tmp_path):
    assert cli("build", "--batch", 4, "--frame-size", "512x512", "--out", tmp_path / "face.engine")[0] == 0
    with Detector(tmp_path / "face.engine") as detector:
        for found in detector.detect_batch([photo] * 10):
            assert_finds_the_face(found)


def test_exit_is_clean_without_close(engines):
    code = "import edgeface; d = edgeface.Detector(backend='tensorrt'); print(len(d.detect(edgeface.SAMPLE_PHOTO)))"
    out, errors = run_python(code, EDGEFACE_CACHE=engines)
    assert out == "1\n"
    assert "PyCUDA" not in errors


def test_fine_tuning_on_the_gpu_resumes_and_keeps_the_face(cli, photo, tmp_path):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    from edgeface.converters import export

    data, run = write_labelled_set(tmp_path / "set", photo), tmp_path / "run"
    torch.cuda.reset_peak_memory_stats()
    for epochs in (2, 4):
        status, _, errors = cli(
            "train", "face-finetune", "--data", data, "--out", run, "--epochs", epochs, "--batch", 2
        )
        assert status == 0, errors
    assert torch.cuda.max_memory_allocated() > 10e6
    tuned = export(run / "model.safetensors", tmp_path / "model.onnx", calibrate=data)
    assert_finds_the_face(Detector(tuned.path, "cpu").detect(photo))
