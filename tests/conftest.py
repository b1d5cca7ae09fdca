import gc
import os
from pathlib import Path

import cv2
import doubles
import pytest

import edgeface
from edgeface.backends.gpu import has_nvidia_gpu
from edgeface.cli import main

HAS_GPU = has_nvidia_gpu()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def isolated(request, tmp_path_factory, monkeypatch):
    """No test touches the user's cache, and only those marked gpu use a real GPU."""
    monkeypatch.setenv("EDGEFACE_CACHE", str(tmp_path_factory.mktemp("cache")))
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr("edgeface.backends.gpu.driver", _no_driver)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def _no_driver():
    raise edgeface.BackendError("there is no CUDA driver. To mend it: install one")


@pytest.fixture
def cache_folder(isolated):
    return Path(os.environ["EDGEFACE_CACHE"])


@pytest.fixture(scope="session")
def photo():
    pixels = cv2.imread(str(edgeface.SAMPLE_PHOTO))
    pixels.setflags(write=False)
    return pixels


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    with edgeface.Detector(backend="cpu", threads=1, cache_dir=tmp_path_factory.mktemp("shared-cache")) as shared:
        yield shared


@pytest.fixture
def fake_gpu(request, isolated, monkeypatch):
    gpu = doubles.install(getattr(request, "param", "10"), monkeypatch)
    yield gpu
    gc.collect()
    assert gpu.violations == []
    assert not gpu.leftovers()


@pytest.fixture
def cli(capsys):
    """Runs the command in this process; gives its status, standard output and standard error."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
