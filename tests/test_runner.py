"""The TensorRT backend against the doubles. The fake_gpu fixture fails a test that breaks a rule or leaks."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import doubles
import numpy as np
import pytest
from support import assert_finds_the_face, assert_same, run_python

from edgeface import BackendError, CudaError, Detector, EngineError, ImageError
from edgeface.backends.base import MEMORIES, RESIZERS
from edgeface.backends.tensorrt.slot import MAX_GRAPHS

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
        for _ in range(2):
            detector.detect(photo[:300])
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


@pytest.mark.parametrize("fake_gpu", ["8.6", "rtx"], indirect=True)
@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("resize", RESIZERS)
def test_each_way_to_the_gpu_gives_the_cpus_result_and_overlaps(fake_gpu, on_cpu, photo, memory, resize):
    large = cv2.resize(photo[:288], (1920, 1080))
    frames = [photo[:288], large, large[:, ::-1], photo[:288, ::-1], large[..., 1], large, photo, photo[:, :300]]
    with on_gpu(memory=memory, resize=resize, batch=2) as detector:
        for result, frame in zip(detector.detect_batch(frames), frames, strict=True):
            assert_finds_the_face(result, on_cpu.detect(frame).boxes, 0.99)
    assert fake_gpu.most_in_flight == 2
    assert (bool(fake_gpu.calls["copy"]), bool(fake_gpu.calls["kernel"])) == (memory == "copy", resize == "gpu")


def test_a_batch_shares_the_detector_with_its_own_supplier(fake_gpu, on_cpu, photo):
    """The supplier reuses its buffer, as a camera loop may, and takes both slots while a call is in flight."""
    frames = [np.roll(photo, 20 * turn, axis=1) for turn in range(4)]

    def supply():
        buffer = np.empty_like(photo)
        for frame in frames:
            buffer[:] = frame
            yield buffer
            for found in detector.detect_batch([photo] * 3):
                assert_finds_the_face(found)

    with on_gpu() as detector:
        for result, frame in zip(detector.detect_batch(supply()), frames, strict=True):
            assert_same(result, on_cpu.detect(frame), 0.01)
        assert fake_gpu.alive["stream"] == 2


def test_an_abandoned_batch_spoils_no_later_call(fake_gpu, photo):
    with on_gpu() as detector:
        for _ in range(3):
            with pytest.raises(ImageError, match="frame 2"):
                detector.detect_batch([photo[::-1], photo[::-1], None])
            assert_finds_the_face(detector.detect(photo))
        fake_gpu.calls.clear()
        for found in detector.detect_batch([photo] * 6):
            assert_finds_the_face(found)
        assert fake_gpu.calls["synchronize"] <= 6 + 2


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


def test_a_wrong_result_points_to_the_options_that_may_cause_it(fake_gpu):
    fake_gpu.distort = np.zeros_like
    with pytest.raises(EngineError, match="memory and resize"):
        on_gpu(memory="mapped")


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
