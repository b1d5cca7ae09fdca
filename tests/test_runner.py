"""The TensorRT backend against the doubles. The fake_gpu fixture fails a test that breaks a rule or leaks."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import doubles
import numpy as np
import pytest
from support import assert_finds_the_face, assert_same, run_python

from edgeface import BackendError, CudaError, Detector, EngineError
from edgeface.backends.tensorrt.runner import MAX_GRAPHS

SIZE = 256  # the double computes on the CPU


def on_gpu(**options):
    return Detector(**{"backend": "tensorrt", "precision": "fp32", "size": SIZE, **options})


@pytest.fixture
def on_cpu():
    with Detector(backend="cpu", precision="fp32", size=SIZE) as detector:
        yield detector


@pytest.mark.parametrize("fake_gpu", doubles.VERSIONS, indirect=True)
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_each_version_builds_the_precision_that_was_asked(fake_gpu, precision, photo):
    with on_gpu(precision=precision) as detector:
        assert (detector.backend, detector.precision) == ("tensorrt", precision)
        for _ in range(3):
            assert_finds_the_face(detector.detect(photo))
    assert [build["runs_in"] for build in fake_gpu.builds] == [precision]


def test_auto_means_fp16_on_a_gpu(fake_gpu):
    with Detector(size=SIZE) as detector:
        assert (detector.backend, detector.precision) == ("tensorrt", "fp16")


def test_a_steady_call_is_one_launch_and_one_synchronisation(fake_gpu, on_cpu, photo):
    with on_gpu() as detector:
        detector.detect_batch([photo[:300]] * 2)
        fake_gpu.calls.clear()
        assert_same(detector.detect(photo[:300, ::-1]), on_cpu.detect(photo[:300, ::-1]), 0.01)
        assert fake_gpu.calls == {"launch": 1, "synchronize": 1, "pop": 1}


@pytest.mark.parametrize("fake_gpu", ["rtx"], indirect=True)
def test_tensorrt_rtx_captures_its_own_graphs(fake_gpu, photo):
    with on_gpu() as detector:
        detector.detect_batch([photo] * 3)
    assert fake_gpu.calls["own graphs"] and not fake_gpu.calls["capture"]


def test_changing_shapes_need_no_new_buffers_and_few_graphs(fake_gpu, on_cpu, photo):
    frames = [photo[:height] for height in range(192, 513, 64)] + [photo[:, :width] for width in (320, 384)]
    with on_gpu() as detector:
        allocations = fake_gpu.calls["allocate"]
        for index in np.random.default_rng(0).integers(len(frames), size=60):
            assert_same(detector.detect(frames[index]), on_cpu.detect(frames[index]), 0.01)
            assert max(fake_gpu.alive["graph"], fake_gpu.alive["IExecutionContext"]) <= MAX_GRAPHS
        assert fake_gpu.calls["allocate"] == allocations
        assert fake_gpu.calls["launch"]


def test_batches_share_a_call(fake_gpu, on_cpu, photo):
    frames = [photo, photo[:, ::-1], photo[::-1], photo, photo[:300], photo[:290]]
    with on_gpu(batch=3) as detector:
        fake_gpu.calls.clear()
        for result, frame in zip(detector.detect_batch(frames), frames, strict=True):
            assert_same(result, on_cpu.detect(frame), 0.01)
        assert fake_gpu.calls["synchronize"] == 3


def test_a_failed_capture_falls_back_to_enqueueing(fake_gpu, photo, caplog):
    fake_gpu.refuses_capture = True
    with on_gpu() as detector:
        for _ in range(3):
            assert_finds_the_face(detector.detect(photo))
    assert (fake_gpu.calls["capture"], fake_gpu.calls["launch"]) == (1, 0)
    assert "capture failed" in caplog.text


def test_two_detectors_alternate_on_many_threads(fake_gpu, on_cpu, photo):
    frames = [photo, photo[:300], photo[:, ::-1]] * 8
    with ThreadPoolExecutor(8) as pool:
        detectors = list(pool.map(lambda batch: on_gpu(batch=batch), (1, 2)))
        results = list(pool.map(lambda index: detectors[index % 2].detect(frames[index]), range(len(frames))))
        pool.submit(detectors[0].close).result()
    assert_finds_the_face(detectors[1].detect(photo))
    detectors[1].close()
    for result, frame in zip(results, frames, strict=True):
        assert_same(result, on_cpu.detect(frame), 0.01)


def test_a_dropped_detector_frees_the_gpu(fake_gpu, photo):
    on_gpu().detect(photo)
    gc.collect()
    assert not fake_gpu.leftovers()


@pytest.mark.parametrize(("fault", "message"), [("faulted", "illegal memory"), ("refuses_enqueue", "launch failure")])
def test_a_fault_in_mid_run_raises(fake_gpu, photo, fault, message):
    with on_gpu() as detector:
        setattr(fake_gpu, fault, True)
        for _ in range(2):
            with pytest.raises(CudaError, match=f"{message}.*restart"):
                detector.detect(photo[:300])


@pytest.mark.parametrize(
    "distort",
    [
        lambda raw: raw * np.float32("nan"),
        np.zeros_like,
        lambda raw: raw + np.eye(16, dtype=np.float32)[1],
        lambda raw: raw + np.eye(16, dtype=np.float32)[7],
        lambda raw: np.where(raw < -4, np.float32(3), raw),
    ],
    ids=["nan", "zeros", "boxes", "landmarks", "false faces"],
)
def test_a_wrong_engine_is_neither_trusted_nor_cached(fake_gpu, cache_folder, distort):
    fake_gpu.distort = distort
    with pytest.raises(EngineError, match="does not detect what the CPU does"):
        on_gpu()
    assert not list(cache_folder.glob("*.bin"))


@pytest.mark.parametrize(
    ("broken", "remedy"), [("tensorrt", "pip install tensorrt"), ("pycuda.driver", "install pycuda")]
)
def test_auto_says_why_it_uses_the_cpu(fake_gpu, monkeypatch, caplog, broken, remedy):
    monkeypatch.setitem(sys.modules, broken, None)
    with Detector(precision="fp32") as detector:
        assert (detector.backend, detector.precision) == ("cpu", "fp32")
    assert "using the CPU" in caplog.text and remedy in caplog.text
    with pytest.raises(BackendError, match=remedy) as caught:
        on_gpu()
    assert isinstance(caught.value.__cause__, ImportError)
    assert fake_gpu.builds == []


def test_an_old_tensorrt_is_refused(fake_gpu):
    fake_gpu.tensorrt.__version__ = "8.5.2"
    with pytest.raises(BackendError, match="too old"):
        on_gpu()


def test_exit_is_clean_and_a_fork_is_refused():
    out, errors = run_python(
        "import atexit, os, doubles, edgeface\n"
        "gpu = doubles.install()\n"
        "atexit.register(lambda: print(gpu.violations, dict(gpu.leftovers())))\n"
        "detector = edgeface.Detector(size=256, precision='fp32')\n"
        "detector.detect(edgeface.SAMPLE_PHOTO)\n"
        "if not (child := os.fork()):\n"
        "    try: detector.detect(edgeface.SAMPLE_PHOTO)\n"
        "    except edgeface.CudaError as error: print(error, flush=True)\n"
        "    os._exit(0)\n"
        "os.waitpid(child, 0)"
    )
    assert "does not survive fork" in out
    assert out.splitlines()[-1] == "[] {}"
    assert "Traceback" not in errors
