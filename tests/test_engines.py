"""Engine files and the cache, against the doubles."""

import errno
import os
import shlex

import pytest
from support import assert_finds_the_face, finish, run_python, start_python

from edgeface import BackendError, Detector, EngineError, OptionError
from edgeface.artifact import Artifact
from edgeface.cache import Cache
from edgeface.model import BUNDLED

SMALL = {"backend": "tensorrt", "precision": "fp32", "size": 192}
BUILD = ("build", "--precision", "fp32", "--size", 192)


def start(**options):
    Detector(**{**SMALL, **options}).close()


def test_an_engine_is_built_once_for_each_key(fake_gpu, tmp_path):
    other = tmp_path / "other.onnx"
    other.write_bytes((BUNDLED / "face.onnx").read_bytes().replace(b"edgeface train", b"edgeface tRain"))
    changes = [{}, {"precision": "int8"}, {"size": 160}, {"batch": 2}, {"frame_size": (4, 3)}, {"model": other}]
    for options in changes * 2:
        start(**options)
    assert len(fake_gpu.builds) == len(changes)
    fake_gpu.name = "Fake Thor"
    start()
    assert len(fake_gpu.builds) == len(changes) + 1


@pytest.mark.parametrize("pattern", ["*.bin", "*.json"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-40], lambda data: b"", lambda data: data.replace(b"192", b"128")]
)
def test_a_damaged_entry_is_rebuilt(fake_gpu, cache_folder, pattern, damage):
    start()
    (path,) = cache_folder.glob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    start()
    start()
    assert len(fake_gpu.builds) == 2


def test_an_entry_that_tensorrt_refuses_is_rebuilt(fake_gpu):
    start()
    fake_gpu.refuses_engines = 2
    start()
    assert len(fake_gpu.builds) == 2


def test_build_warms_the_cache_that_the_user_names(fake_gpu, cli, tmp_path):
    status, out, _ = cli(*BUILD, "--cache-dir", tmp_path, "--workspace", 64, "--batch", 2, "--frame-size", "1280x720")
    assert status == 0 and str(tmp_path) in out
    start(cache_dir=tmp_path, batch=2, frame_size=(1280, 720))
    profile = [(1, 128, 192, 3), (2, 128, 192, 3), (2, 128, 192, 3)]
    assert fake_gpu.builds == [{"runs_in": "fp32", "profile": profile, "workspace": 64 << 20}]


def test_a_read_only_cache_serves_what_it_has_and_is_named_otherwise(fake_gpu, cli, cache_folder, monkeypatch, caplog):
    start()

    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr("tempfile.TemporaryFile", refuse)  # permissions would not stop root
    monkeypatch.setattr(os, "utime", refuse)
    start()
    assert len(fake_gpu.builds) == 1 and "Read-only" not in caplog.text
    start(size=160)
    assert f"{cache_folder}: Read-only file system" in caplog.text and "every start builds" in caplog.text
    status, _, errors = cli(*BUILD, "--batch", 2)
    assert status == 1 and "EDGEFACE_CACHE" in errors
    assert len(fake_gpu.builds) == 2


def test_a_service_without_a_home_is_told_so():
    out, errors = run_python(
        "import pwd, edgeface\n"
        "pwd.getpwuid = {}.__getitem__\n"
        "print(len(edgeface.Detector().detect(edgeface.SAMPLE_PHOTO)))",
        HOME=None,
        XDG_CACHE_HOME=None,
        EDGEFACE_CACHE=None,
    )
    assert out == "1\n"
    assert "no HOME" in errors and "EDGEFACE_CACHE" in errors


def test_the_cache_drops_its_own_least_recently_used_entries(tmp_path):
    cache, made = Cache(tmp_path, max_bytes=3000), []
    (tmp_path / "mine.bin").write_bytes(bytes(5000))
    for clock, name in enumerate("abcadab"):
        cache.fetch({"": name}, lambda n=name: made.append(n) or Artifact(bytes(1000), {}), repr, pytest.fail)
        assert len(list(tmp_path.glob("edgeface-*.bin"))) == len(list(tmp_path.glob("*.json"))) <= 3
        if cache.path({"": name}).stat().st_mtime > 1000:  # a file system's clock is too coarse for this loop
            os.utime(cache.path({"": name}), (clock, clock))
    assert made == list("abcdb")
    assert (tmp_path / "mine.bin").exists()


STARTER = (
    "import os, sys, doubles, edgeface\n"
    "gpu = doubles.install()\n"
    "if sys.argv[1:]: os.fsync = lambda file: os.kill(os.getpid(), 9)\n"
    "edgeface.Detector(precision='fp32', size=192)\n"
    "print(len(gpu.builds))"
)


def test_two_starts_after_a_killed_one_build_once(cache_folder):
    killed = start_python(STARTER, "die while writing")
    killed.communicate()
    assert killed.returncode == -9
    assert sorted(finish(process)[0] for process in [start_python(STARTER), start_python(STARTER)]) == ["0\n", "1\n"]
    assert sorted(path.suffix for path in cache_folder.iterdir() if path.suffix != ".lock") == [".bin", ".json"]


@pytest.fixture
def engine(fake_gpu, cli, tmp_path):
    path = tmp_path / "my face.engine"
    status, out, _ = cli(*BUILD, "--frame-size", "640x480", "--out", path)
    assert status == 0 and "agrees with the CPU" in out
    return path


def test_an_engine_file_runs_as_it_was_built(engine, fake_gpu, photo):
    with Detector(engine) as detector:
        assert (detector.backend, detector.precision, detector.size) == ("tensorrt", "fp32", 192)
        assert_finds_the_face(detector.detect(photo))
    for option in ({"precision": "int8"}, {"size": 640}, {"frame_size": (4, 3)}, {"backend": "cpu"}):
        with pytest.raises(OptionError):
            Detector(engine, **option)
    assert len(fake_gpu.builds) == 1


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda gpu, path: setattr(gpu, "capability", (11, 0)), "capability 11.0"),
        (lambda gpu, path: setattr(gpu, "refuses_engines", 1), "Version tag"),
        (lambda gpu, path: path.write_bytes(path.read_bytes()[:-1]), "cut short"),
    ],
)
def test_an_unfit_engine_file_gives_the_command_that_rebuilds_it(engine, fake_gpu, cli, spoil, cause):
    spoil(fake_gpu, engine)
    with pytest.raises(EngineError, match=cause) as caught:
        Detector(engine)
    command = shlex.split(str(caught.value).partition("Rebuild it with: ")[2])
    assert command[:3] == ["edgeface", "build", "face"] and cli(*command[1:])[0] == 0
    assert fake_gpu.builds[0] == fake_gpu.builds[1]
    Detector(engine).close()


def test_an_upgrade_of_tensorrt_outdates_files_and_entries(engine, fake_gpu, monkeypatch):
    import doubles

    start()
    upgraded = doubles.install("11", monkeypatch)
    start()
    assert len(upgraded.builds) == 1
    with pytest.raises(EngineError, match=r"TensorRT 10\.3.*TensorRT 11\.4.*edgeface build face"):
        Detector(engine)


def test_an_engine_needs_its_side_file_and_a_gpu(engine, monkeypatch):
    monkeypatch.setattr("doubles.cuda.LibCuda.cuInit", lambda self, flags: 100)
    with pytest.raises(BackendError, match="needs a GPU; on the CPU, use its model, face"):
        Detector(engine)
    engine.with_name(engine.name + ".json").unlink()
    with pytest.raises(EngineError, match=r"engine\.json"):
        Detector(engine)
