import json
import shutil
import sys

import cv2
import pytest
from support import FACE, run_python

from edgeface import SAMPLE_PHOTO, EdgefaceError
from edgeface.cli.doctor import _jetpack


@pytest.fixture
def folder(tmp_path, photo):
    root = tmp_path / "фото"
    (root / "sub").mkdir(parents=True)
    shutil.copy(SAMPLE_PHOTO, root / "a.JPG")
    (root / "sub" / "empty.png").write_bytes(cv2.imencode(".png", photo[300:] // 8)[1])
    (root / "notes.txt").write_text("not a picture")
    (root / "._a.JPG").write_bytes(b"macOS's resource fork")
    return root


def test_summary(cli, folder):
    status, out, errors = cli("detect", folder)
    assert status == 0
    assert "a.JPG: 1 face\n  score 0." in out and "no mask" in out and "empty.png: 0 faces" in out
    assert errors == "1 face in 2 pictures\n"


def test_json_goes_on_past_bad_files_and_then_fails(cli, folder):
    (folder / "b.jpg").write_bytes(b"broken")
    status, out, errors = cli("detect", "--json", folder, folder / "absent.png")
    good, broken, empty, absent = map(json.loads, out.splitlines())
    assert status == 1 and "2 failed" in errors
    assert (good["source"], good["width"], good["height"]) == (str(folder / "a.JPG"), 512, 512)
    assert good["detections"][0]["box"] == pytest.approx(FACE[0], abs=12)
    assert empty["detections"] == []
    assert "cannot decode" in broken["error"] and "No such file" in absent["error"]


def test_out_keeps_folders_and_namesakes_apart(cli, folder, tmp_path):
    assert cli("detect", folder, "--out", tmp_path / "out")[0] == 0
    assert cv2.imread(str(tmp_path / "out" / "sub" / "empty.png")).shape == (212, 512, 3)
    shutil.copy(SAMPLE_PHOTO, folder / "sub" / "a.JPG")
    assert cli("detect", folder / "a.JPG", folder / "sub" / "a.JPG", "--out", tmp_path / "two")[0] == 0
    assert sorted(path.name for path in (tmp_path / "two").iterdir()) == ["a-2.JPG", "a.JPG"]


def test_out_can_name_one_picture(cli, folder, tmp_path, photo):
    assert cli("detect", SAMPLE_PHOTO, "--out", tmp_path / "marked.png")[0] == 0
    assert 0 < (cv2.imread(str(tmp_path / "marked.png")) != photo).any(axis=2).mean() < 0.05
    assert "give a folder" in cli("detect", folder, "--out", tmp_path / "marked.png")[2]


def test_an_input_is_never_overwritten(cli, folder, tmp_path):
    (tmp_path / "link").symlink_to(folder)
    for given, out in [
        (folder, folder),
        (folder / "a.JPG", folder / "sub" / ".." / "a.JPG"),
        (folder, tmp_path / "link"),
    ]:
        status, _, errors = cli("detect", given, "--out", out)
        assert status == 1 and "overwrite" in errors
    assert (folder / "a.JPG").read_bytes() == SAMPLE_PHOTO.read_bytes()


def test_a_files_name_stays_text(cli, tmp_path):
    shutil.copy(SAMPLE_PHOTO, tmp_path / "\x1b[2J\udcff.jpg")
    assert "\\x1b[2J\\udcff.jpg: 1 face" in cli("detect", tmp_path)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["detect", SAMPLE_PHOTO, "--model", SAMPLE_PHOTO], "not a model file"),
        (["detect", SAMPLE_PHOTO, "--backend", "tensorrt"], "no CUDA driver"),
        (["detect", SAMPLE_PHOTO, "--threshold", 80], "from 0 to 1"),
        (["build"], "add --out"),
        (["build", "--out", "face.onnx"], ".engine"),
    ],
)
def test_errors_are_one_message(cli, arguments, message):
    status, out, errors = cli(*arguments)
    assert (status, out) == (1, "")
    assert errors.startswith("edgeface: error: ") and message in errors


def test_a_folder_without_pictures_fails(cli, tmp_path):
    status, _, errors = cli("detect", tmp_path)
    assert status == 1 and "no pictures" in errors


def test_doctor_without_a_gpu(cli):
    status, out, _ = cli("doctor")
    assert status == 0
    assert f"OpenCV       {cv2.__version__}" in out and "backend      cpu, as there is no NVIDIA GPU" in out


def test_doctor_with_a_gpu(cli, fake_gpu, monkeypatch):
    status, out, _ = cli("doctor")
    assert status == 0
    assert "Fake Orin (compute capability 8.7)" in out and "TensorRT 10.3" in out and "backend      tensorrt" in out
    monkeypatch.setitem(sys.modules, "pycuda.driver", None)
    status, out, _ = cli("doctor")
    assert status == 1 and "pip install pycuda" in out and "although there is an NVIDIA GPU" in out


def test_doctor_reads_jetpacks_release(tmp_path):
    release = tmp_path / "nv_tegra_release"
    release.write_text("# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic, EABI: aarch64")
    assert _jetpack(release) == "6 (Jetson Linux 36.4.3)"
    release.write_text("# R35 (release), REVISION: 5.0")
    with pytest.raises(EdgefaceError, match="flash JetPack 6"):
        _jetpack(release)


def test_a_missing_libgl_is_explained_by_doctor_and_by_import(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    out, _ = run_python(
        "from edgeface.cli import main\n"
        "print('status', main(['doctor']))\n"
        "try: from edgeface import Detector\n"
        "except ImportError as error: print(error)",
        PYTHONPATH=tmp_path,
    )
    report, _, raised = out.partition("status 1")
    assert "apt install libgl1" in report and "apt install libgl1" in raised


def test_bench_reports_latency_beside_accuracy(cli, folder):
    (folder / "a.txt").write_text("0 0.441 0.232 0.18 0.23")
    arguments = "--seconds", 0.05, "--frames", "320x240", "--pictures", folder, "--data", folder, "--classes", "0=face"
    status, out, errors = cli("bench", *arguments, "--json")
    assert status == 0, errors
    report = json.loads(out)
    assert report["detector"] == "face, cpu, int8, size 640" and report["frames"].startswith("320x240, batch 1")
    assert 0 < report["call_ms"]["p50"] <= report["call_ms"]["p95"] <= report["call_ms"]["p99"]
    assert list(report["stage_ms"]) == ["resize", "network", "decode", "nms"]
    assert report["accuracy"]["AP face"] == 100


def test_bench_batches_on_a_gpu(cli, fake_gpu):
    status, out, _ = cli("bench", "--seconds", 0.05, "--batch", 2, "--size", 128, "--frame-size", "1280x720")
    assert status == 0 and "Fake Orin" in out and "TensorRT 10.3" in out and "1280x720, batch 2" in out
