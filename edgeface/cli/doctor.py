"""`edgeface doctor`. Imports are local, because any of them may be what is broken."""

from __future__ import annotations

import argparse
import platform
import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from .. import __version__
from ..errors import JETSON_RELEASE, EdgefaceError, explained_imports, on_jetson
from ..jetson import power_mode

_JETPACK_OF_L4T = {32: "4", 35: "5", 36: "6", 38: "7", 39: "7"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 1 if edgeface cannot detect here, or if there is an NVIDIA GPU that it cannot use."


def run(options: argparse.Namespace) -> int:
    from ..backends import gpu
    from ..backends.tensorrt.cuda import load_pycuda
    from ..backends.tensorrt.library import load_library

    _show("edgeface", f"{__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}")
    needed = [_check(name, probe) for name, probe in _NEEDED.items()]
    _check("cache", _cache)
    has_gpu = gpu.has_nvidia_gpu()
    for_gpu = [
        _check("GPU", lambda: str(gpu.find_gpu())),
        _check("JetPack", _jetpack),
        _check("TensorRT", lambda: str(load_library())),
        _check("pycuda", lambda: load_pycuda() and str(import_module("pycuda").VERSION_TEXT)),
    ]
    if on_jetson():
        _show("power mode", power_mode())
    if not all(needed):
        _show("backend", "none, until the lacks above are mended")
    elif has_gpu and all(for_gpu):
        _show("backend", "tensorrt; `edgeface build` makes its engine and checks it against the CPU")
    elif has_gpu:
        _show("backend", "cpu, although there is an NVIDIA GPU: mend the lacks above to use it")
    else:
        _show("backend", "cpu, as there is no NVIDIA GPU to use; the CPU needs neither TensorRT nor pycuda")
    return 0 if all(needed) and (all(for_gpu) or not has_gpu) else 1


def _show(name: str, text: str) -> None:
    print(f"{name:<13}" + text.replace(". To mend it: ", f"\n{'':<13}to mend it: "))


def _check(name: str, probe: Callable[[], str]) -> bool:
    try:
        with explained_imports():
            _show(name, probe())
    except (EdgefaceError, ImportError) as error:
        _show(name, f"LACKING: {error}")
        return False
    return True


def _opencv() -> str:
    import cv2

    gstreamer = re.search(r"GStreamer:\s+YES", cv2.getBuildInformation())
    text = f"{cv2.__version__}, {'with' if gstreamer else 'without'} GStreamer"
    if on_jetson() and not gstreamer:
        text += ", so CSI cameras do not open. To mend it: pip uninstall opencv-python opencv-python-headless"
    return text


def _model() -> str:
    from ..detector import Detector
    from ..images import SAMPLE_PHOTO

    with Detector(backend="cpu") as detector:
        if len(detector.detect(SAMPLE_PHOTO)) != 1:
            raise EdgefaceError("the face in the sample photo was not found. To mend it: install edgeface again")
        return f"finds the face in the sample photo, in {detector.precision} on the CPU"


def _cache() -> str:
    from ..cache import Cache

    cache = Cache()
    cache.check_writable()
    return str(cache.folder)


def _jetpack(release_file: Path = JETSON_RELEASE) -> str:
    if not release_file.exists():
        return "not a Jetson"
    release = re.search(r"R(\d+) \(release\), REVISION: ([\d.]+)", release_file.read_text())
    if release is None:
        return f"a Jetson, but {release_file} names no release"
    text = f"{_JETPACK_OF_L4T.get(int(release[1]), 'unknown')} (Jetson Linux {release[1]}.{release[2]})"
    if int(release[1]) < 36:
        raise EdgefaceError(f"{text} is too old. To mend it: flash JetPack 6 or later with NVIDIA's SDK Manager")
    return text


_NEEDED: dict[str, Callable[[], str]] = {
    "NumPy": lambda: str(import_module("numpy").__version__),
    "OpenCV": _opencv,
    "ONNX Runtime": lambda: str(import_module("onnxruntime").__version__),
    "face model": _model,
}
