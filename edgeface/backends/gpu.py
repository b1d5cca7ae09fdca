"""The CUDA driver, called directly for the two things that pycuda does not give:

naming the GPU on a machine without pycuda, and CUDA graphs.
"""

from __future__ import annotations

import ctypes
import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..errors import BackendError, CudaError, on_jetson

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability[0]}.{self.capability[1]})"


@lru_cache(maxsize=1)
def driver() -> Any:
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError as error:
        raise BackendError(f"there is no CUDA driver ({error}). To mend it: {driver_remedy()}") from error


def driver_remedy() -> str:
    if on_jetson():
        return "sudo apt install nvidia-jetpack, and sudo usermod -aG video,render $USER"
    return "install NVIDIA's driver (on Ubuntu: sudo ubuntu-drivers install); in Docker, add --gpus all"


def call(function: str, *arguments: object) -> None:
    status = getattr(driver(), function)(*arguments)
    if status:
        name = ctypes.c_char_p()
        driver().cuGetErrorName(status, ctypes.byref(name))
        raise CudaError(f"{function} failed with {(name.value or b'an unknown error').decode()} ({status})")


def find_gpu() -> Gpu:
    """The first GPU that CUDA_VISIBLE_DEVICES leaves."""
    device, major, minor, name = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    try:
        call("cuInit", 0)
        call("cuDeviceGet", ctypes.byref(device), 0)
        call("cuDeviceGetName", name, len(name), device)
        call("cuDeviceGetAttribute", ctypes.byref(major), _CAPABILITY_MAJOR, device)
        call("cuDeviceGetAttribute", ctypes.byref(minor), _CAPABILITY_MINOR, device)
    except CudaError as error:
        raise BackendError(
            f"CUDA finds no usable GPU: {error}. Check CUDA_VISIBLE_DEVICES, and that this process was not forked "
            f"from one that uses CUDA; otherwise {driver_remedy()}"
        ) from error
    return Gpu(name.value.decode(), (major.value, minor.value))


def has_nvidia_gpu() -> bool:
    """Whether a GPU ought to work here, even if its driver is broken."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        find_gpu()
    except BackendError:
        return on_jetson() or any(map(_is_nvidia_display, Path("/sys/bus/pci/devices").glob("*")))
    return True


def _is_nvidia_display(device: Path) -> bool:
    try:
        return (device / "vendor").read_text().strip() == "0x10de" and (device / "class").read_text().startswith("0x03")
    except OSError:
        return False
