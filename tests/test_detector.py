import io
import itertools
import json
import platform
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import PIL.Image
import pytest
from support import FACE, assert_finds_the_face, assert_same, run_python

from edgeface import NMS, SAMPLE_PHOTO, BackendError, Detector, EdgefaceError, ImageError, ModelError, OptionError
from edgeface.graphs import serialize
from edgeface.images import Frame
from edgeface.latency import stage_times
from edgeface.model import BUNDLED
from edgeface.spec import GATE_SHAPE, ModelSpec, Windows
from edgeface.windows.scanner import LAYOUT, ROW, Scanner

# In pixels: OpenCV for Arm rounds differently when it resizes one channel or four.
OTHER_CHANNELS = 2 if platform.machine() == "aarch64" else 0


def encoded(picture, format, **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def test_describes_the_face(detector, photo):
    found = detector.detect(photo)
    assert_finds_the_face(found)
    assert (found.boxes.dtype, found.landmarks.shape, found.masked.shape) == (np.float32, (1, 5, 2), (1,))
    (face,) = found
    model_labelled = [(204, 100), (247, 103), (224, 128), (202, 140), (245, 144)]
    assert np.linalg.norm(face.landmarks - model_labelled, axis=1).max() < 9
    assert face.masked < 0.2
    assert json.loads(json.dumps(found.to_dicts()))[0]["box"] == pytest.approx(face.box, abs=0.01)


def test_defaults(detector):
    assert (detector.backend, detector.precision, detector.size, detector.nms.method) == ("cpu", "int8", 640, "blend")


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("nms", ["gaussian", "blend", NMS("hard", iou=0.3)])
def test_each_precision_and_nms(precision, nms, photo):
    with Detector(precision=precision, nms=nms, size=300) as detector:
        assert detector.precision == precision
        assert_finds_the_face(detector.detect(photo))


@pytest.mark.parametrize(
    "form",
    [
        lambda p: cv2.cvtColor(p, cv2.COLOR_BGR2BGRA),
        lambda p: p.astype(np.uint16) * 257,
        lambda p: p.astype(np.uint16) << 4,
        lambda p: (p.astype(np.uint16) * 256).astype(">u2"),
        np.asfortranarray,
        lambda p: p[::-1, ::-1].copy()[::-1, ::-1],
        lambda p: np.pad(p, ((3, 3), (5, 5), (0, 1)))[3:-3, 5:-5, :3],
        lambda p: cv2.imencode(".png", p)[1],
        lambda p: bytearray(cv2.imencode(".bmp", p)[1]),
        lambda p: cv2.imencode(".png", p.astype(np.uint16) * 257)[1].tobytes(),
        lambda p: cv2.imencode(".tiff", p)[1].tobytes(),
        lambda p: SAMPLE_PHOTO,
        lambda p: str(SAMPLE_PHOTO),
    ],
)
def test_other_forms_of_a_picture_give_the_same_result(detector, photo, form):
    assert_same(detector.detect(form(photo)), detector.detect(photo), OTHER_CHANNELS)


def test_channel_order(detector, photo):
    expected = detector.detect(photo)
    assert_same(detector.detect(photo[..., ::-1], color="rgb"), expected)
    assert_same(detector.detect(cv2.cvtColor(photo, cv2.COLOR_BGR2RGBA), color="rgb"), expected, OTHER_CHANNELS)
    assert_same(detector.detect(SAMPLE_PHOTO, color="rgb"), expected)  # a file knows its own order
    grey = cv2.cvtColor(photo, cv2.COLOR_BGR2GRAY)
    assert_finds_the_face(detector.detect(grey))
    for suffix in (".png", ".pgm", ".tiff"):  # an infrared camera's twelve bits
        assert_same(detector.detect(cv2.imencode(suffix, grey.astype(np.uint16) << 4)[1]), detector.detect(grey))
    assert_same(detector.detect(grey[..., None]), detector.detect(np.dstack([grey] * 3)), OTHER_CHANNELS)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(("orientation", "turn"), [(3, 180), (6, 90), (8, 270)])
def test_exif_rotation(detector, format, orientation, turn):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    stored = PIL.Image.open(SAMPLE_PHOTO).crop((0, 0, 512, 400)).rotate(turn, expand=True)
    assert_finds_the_face(detector.detect(encoded(stored, format, exif=exif)))


@pytest.mark.parametrize(("mode", "format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("LA", "PNG")])
def test_colour_modes(detector, mode, format):
    picture = PIL.Image.open(SAMPLE_PHOTO).convert(mode, palette=PIL.Image.Palette.ADAPTIVE)
    assert_finds_the_face(detector.detect(encoded(picture, format)))


def test_paths_in_any_script(detector, tmp_path):
    path = tmp_path / "照片 фото é.jpg"
    path.write_bytes(SAMPLE_PHOTO.read_bytes())
    assert_finds_the_face(detector.detect(str(path)))


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5000, 1), (3, 3), (31, 33), (4320, 7680)])
def test_any_size_can_give_an_empty_result(detector, shape):
    found = detector.detect(np.full((*shape, 3), 90, np.uint8))
    assert not found
    assert (found.boxes.shape, found.landmarks.shape, found.masked.shape) == ((0, 4), (0, 5, 2), (0,))
    assert found.to_dicts() == []


@pytest.mark.parametrize("scale", [0.25, 1.7, 8])
def test_boxes_are_in_the_frames_pixels(detector, photo, scale):
    assert_finds_the_face(detector.detect(cv2.resize(photo[:301], None, fx=scale, fy=scale)), FACE * scale)


def test_boxes_are_clipped_and_ordered(photo):
    found = Detector(threshold=0.01).detect(np.tile(photo[70:300, 200:330], (2, 3, 1)))
    assert len(found) >= 6
    assert (found.boxes >= 0).all() and (found.boxes <= (390, 460, 390, 460)).all()
    assert (np.diff(found.scores) <= 0).all() and found.scores.min() >= 0.01
    assert len(found[found.scores > 0.3]) == len(found[: int((found.scores > 0.3).sum())]) < len(found)


def test_a_frame_leaves_nothing_behind(detector, photo):
    wide = photo[:250]
    first = detector.detect(wide)
    copy = first.boxes.copy()
    detector.detect(np.tile(photo, (2, 2, 1)))
    assert_same(detector.detect(wide), first)
    np.testing.assert_array_equal(first.boxes, copy)
    assert all(part.flags.owndata for part in (first.boxes, first.scores, first.landmarks, first.masked))


def test_a_fixed_shape_takes_other_frames_too(photo):
    with Detector(frame_size=(1280, 720)) as detector:
        assert_finds_the_face(detector.detect(photo))


def test_batches_and_threads_match_single_calls(detector, photo):
    frames = [photo, photo[:300], photo[:, :350], photo[:, ::-1], np.zeros((9, 9), np.uint8)] * 4
    expected = [detector.detect(frame) for frame in frames]
    with ThreadPoolExecutor(8) as pool:
        for results in (detector.detect_batch(iter(frames)), pool.map(detector.detect, frames)):
            for result, single in zip(results, expected, strict=True):
                assert_same(result, single)
    assert detector.detect_batch([]) == []
    assert len(detector.detect_batch(np.stack([photo, photo]))) == 2
    with pytest.raises(ImageError, match="list of frames"):
        detector.detect_batch(photo)
    with pytest.raises(ImageError, match="frame 1: the frame is None"):
        detector.detect_batch([photo, None])


def test_gpu_options_change_nothing_on_the_cpu(detector, photo):
    with Detector(backend="cpu", memory="mapped", resize="gpu") as other:
        assert_same(other.detect(photo), detector.detect(photo))


@pytest.mark.parametrize("batch", [1, 3])
def test_stages_are_timed_in_real_calls(fake_gpu, photo, monkeypatch, batch):
    ticks = itertools.count()
    monkeypatch.setattr("edgeface.latency.time", SimpleNamespace(perf_counter=lambda: next(ticks) / 1000))
    with Detector(size=128, precision="fp32", batch=batch) as detector:
        stages = stage_times(detector, [photo], 0)
        assert stages == pytest.approx({"resize": 1 / batch, "network": 1 / batch, "decode": 1 / batch, "nms": 1})
        before = next(ticks)
        detector.detect(photo)
        assert next(ticks) == before + 1


def test_a_window_classifier_is_scanned_in_every_kind_of_call(photo, tmp_path):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        sums (uint8[n, h, w, 3] frames) => (float[n, windows, 5] predictions) <int64[3] shape = {{0, -1, {ROW}}}> {{
            values = Cast <to = 1> (frames)
            rows = Reshape (values, shape)
            predictions = MatMul (rows, weights)
        }}""")
    weights = np.random.default_rng(0).uniform(0, 1e-4, (ROW, 5)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    open_gate = Windows((0,) * int(np.prod(GATE_SHAPE)), 0)
    (tmp_path / "windows.onnx").write_bytes(serialize(model, ModelSpec(LAYOUT, size=192, windows=open_gate)))
    with Detector(tmp_path / "windows.onnx", nms="hard") as detector:
        expected = detector.nms.suppress(Scanner(detector.runner).find_candidates(Frame(photo), 0.5))[0]
        assert len(expected)
        for found in (detector.detect(photo), *detector.detect_batch([photo] * 2)):
            np.testing.assert_array_equal(found.boxes, expected[:, :4])
        assert list(stage_times(detector, [photo], 0)) == ["features", "network", "nms"]


def test_drawing_marks_a_copy(detector, photo):
    found = detector.detect(photo)
    drawn = found.draw(photo)
    rows, columns = np.nonzero((drawn != photo).any(axis=2))
    assert [columns.min(), columns.max(), rows.max()] == pytest.approx(found.boxes[0, [0, 2, 3]], abs=2)
    np.testing.assert_array_equal(found.draw(photo[..., ::-1], color="rgb"), drawn[..., ::-1])


def png_header(width, height):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + chunk + struct.pack(">I", zlib.crc32(chunk)) + b"\0\0\0\0IDAT"


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (None, "failed camera read"),
        (np.zeros((8, 8, 3), np.float32), "float"),
        (np.zeros((8, 8, 3), np.int64), "int64"),
        (np.zeros((3, 64, 64), np.uint8), "channel-first"),
        (np.zeros((2, 8, 8, 3), np.uint8), "detect_batch"),
        (np.zeros((8, 8, 2), np.uint8), "shape"),
        (np.zeros((0, 8, 3), np.uint8), "empty"),
        ((True, np.zeros((8, 8, 3), np.uint8)), "tuple"),
        (PIL.Image.new("RGB", (8, 8)), "asarray"),
        ("absent.jpg", "No such file"),
        (SAMPLE_PHOTO.parent, "directory"),
        (b"", "empty"),
        (b"<html>not found</html>", "cannot decode"),
        (SAMPLE_PHOTO.read_bytes()[:20000], "cut short"),
        (png_header(9000, 9000), "80,000,000 pixels"),
        (png_header(60000, 60000), "80,000,000 pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_frames_are_named(detector, frame, message):
    with pytest.raises(ImageError, match=message):
        detector.detect(frame)


@pytest.mark.parametrize(
    "option",
    [
        {"backend": "cuda"},
        {"precision": "int4"},
        {"size": 0},
        {"size": 10**5},
        {"size": (640, 480)},
        {"threshold": 50},
        {"threads": 0},
        {"batch": 0},
        {"frame_size": 640},
        {"memory": "shared"},
        {"resize": True},
    ],
    ids=str,
)
def test_bad_options_are_named(option):
    with pytest.raises(OptionError, match=next(iter(option))):
        Detector(**option)


def with_metadata(change):
    model = onnx.load(BUNDLED / "face.onnx")
    onnx.helper.set_model_props(model, change(json.loads(model.metadata_props[0].value)))
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (lambda: b"", "not a model file"),
        (SAMPLE_PHOTO.read_bytes, "not a model file"),
        ((BUNDLED / "face.safetensors").read_bytes, "edgeface export"),
        (lambda: (BUNDLED / "face.onnx").read_bytes()[:100_000], "cut short"),
        (lambda: with_metadata(lambda spec: {}), "without edgeface's metadata"),
        (lambda: with_metadata(lambda spec: {"edgeface": "[]"}), "damaged"),
        (lambda: with_metadata(lambda spec: {"edgeface": json.dumps({**spec, "format": 99})}), "upgrade edgeface"),
        (lambda: with_metadata(lambda spec: {"edgeface": json.dumps({**spec, "ranges": {}})}), "--calibrate"),
    ],
)
def test_bad_models_are_named(tmp_path, contents, message):
    (tmp_path / "model.onnx").write_bytes(contents())
    with pytest.raises(ModelError, match=message):
        Detector(tmp_path / "model.onnx", precision="int8")


def test_an_unknown_name_lists_the_bundled_models():
    with pytest.raises(ModelError, match="one of: face"):
        Detector("faces")


def test_an_explicit_backend_is_never_changed():
    with pytest.raises(BackendError, match="no CUDA driver"):
        Detector(backend="tensorrt")


def test_a_closed_detector_says_so(photo):
    with Detector() as detector:
        detector.close()
    with pytest.raises(EdgefaceError, match="closed"):
        detector.detect(photo)


def test_a_warm_start_is_small_and_private(tmp_path):
    """ONNX Runtime's telemetry, if it were on, would leave a device id in the home folder."""
    code = "import sys, edgeface, numpy; edgeface.Detector().detect(numpy.zeros((9, 9), 'uint8')); print(*sys.modules)"
    cold, warm = (
        set(run_python(code, HOME=tmp_path, XDG_CACHE_HOME=None, ORT_DISABLE_TELEMETRY=None)[0].split())
        for _ in range(2)
    )
    assert not cold & {"torch", "onnxsim", "pycuda", "tensorrt", "tensorrt_rtx", "tqdm", "edgeface.cli"}
    assert not warm & {"onnx", "filelock", "PIL"}
    assert list(tmp_path.iterdir()) == []


def test_a_forked_child_detects_and_exits():
    out, _ = run_python(
        "import os, sys, edgeface\n"
        "detector = edgeface.Detector(threads=2)\n"
        "child = os.fork()\n"
        "if child: assert os.waitpid(child, 0)[1] == 0\n"
        "print(len(detector.detect(edgeface.SAMPLE_PHOTO)))"
    )
    assert out.split() == ["1", "1"]
