"""Holds the doubles, and so our calls, against the real libraries' interfaces."""

import ctypes
import inspect
import os
import re
import tarfile
from enum import IntEnum
from pathlib import Path

import doubles
import pytest
from doubles.cuda import FakeGpu, LibCuda, make_pycuda
from doubles.tensorrt import make_tensorrt

RUNTIME = {"ILogger", "Runtime", "ICudaEngine", "IExecutionContext"}


def public(thing):
    return [name for name in vars(thing) if not name.startswith("_")]


@pytest.mark.parametrize(("module", "version"), [("tensorrt_rtx", "rtx"), ("tensorrt_lean", "11")])
def test_tensorrt_has_everything_that_its_double_has(module, version):
    real, double = pytest.importorskip(module), make_tensorrt(FakeGpu(), doubles.VERSIONS[version])
    for name in RUNTIME if module == "tensorrt_lean" else public(double):
        ours, theirs = getattr(double, name), getattr(real, name)
        if issubclass(ours, IntEnum):
            assert set(ours.__members__) <= set(theirs.__members__)
            continue
        for member in public(ours):
            ours_member, theirs_member = getattr(ours, member), getattr(theirs, member)
            if inspect.isfunction(ours_member):
                for parameter in list(inspect.signature(ours_member).parameters)[1:]:
                    assert f"{parameter}:" in theirs_member.__doc__, (name, member, parameter)
    assert {s.name: int(s) for s in double.ILogger.Severity} == {
        name: int(value) for name, value in real.ILogger.Severity.__members__.items()
    }


def test_the_flags_that_tell_versions_apart_are_absent_from_tensorrt_rtx():
    real = pytest.importorskip("tensorrt_rtx")
    assert not {"FP16", "INT8"} & set(real.BuilderFlag.__members__)
    assert set(real.NetworkDefinitionCreationFlag.__members__) == {"STRONGLY_TYPED"}


def test_pycuda_binds_everything_that_its_double_has():
    if "PYCUDA_SDIST" not in os.environ:
        pytest.skip("needs PYCUDA_SDIST, the path of pycuda's source archive: pycuda does not import without a GPU")
    with tarfile.open(os.environ["PYCUDA_SDIST"]) as archive:
        source, python = (
            archive.extractfile(next(member for member in archive if member.name.endswith(name))).read().decode()
            for name in ("wrap_cudadrv.cpp", "pycuda/driver.py")
        )
    bound = set(re.findall(r'"(\w+)"', source)) | set(re.findall(r"(?:DEF_SIMPLE_\w+|DECLARE_EXC)\((\w+)", source))
    driver = make_pycuda(FakeGpu()).driver
    members = [member for name in public(driver) for member in public(getattr(driver, name))]
    bound |= set(re.findall(r"Function\.(\w+) = ", python))
    assert {*public(driver), *members, "handle", "__int__", "mem_flags"} <= bound
    assert "def function_prepared_async_call(func, grid, block, stream, *args" in python


def test_the_driver_declares_every_call_that_its_double_takes():
    header = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include" / "cuda.h"
    if not header.exists():
        pytest.skip("needs the CUDA toolkit's cuda.h")
    source = header.read_text(errors="replace")
    for name in public(LibCuda):
        spellings = "|".join([name, *re.findall(rf"#define (\w+) +{name}\n", source)])
        declared = re.search(rf"CUresult CUDAAPI (?:{spellings})\((.*?)\);", source, re.DOTALL)[1].split(",")
        assert len(declared) == len(inspect.signature(getattr(LibCuda, name)).parameters) - 1, name
    for constant in ("CAPABILITY_MAJOR = 75", "CAPABILITY_MINOR = 76", "THREAD_LOCAL = 1", "STREAM_NON_BLOCKING = 0x1"):
        assert re.search(constant.replace(" ", r"\s*"), source), constant


def test_the_double_catches_broken_rules():
    gpu = FakeGpu()
    driver = make_pycuda(gpu).driver
    driver.init()
    context = driver.Device(0).retain_primary_context()
    context.push()
    stream, host, device = driver.Stream(), driver.pagelocked_empty(4, "float32"), driver.mem_alloc(16)
    driver.memcpy_dtoh_async(host, device, stream)
    assert (host != host).all()  # unreadable before the synchronisation
    stream.synchronize()
    assert (host.view("uint8") == 0x5A).all()
    with pytest.raises(AssertionError, match="pinned"):
        driver.memcpy_htod_async(device, host.copy(), stream)
    with pytest.raises(AssertionError, match="DEVICEMAP"):
        host.base.get_device_pointer()
    driver.memcpy_htod_async(int(device) + 1, host, stream)
    with pytest.raises(AssertionError, match="outside"):
        stream.synchronize()
    assert gpu.leftovers()["pushed_contexts"] == 1
    context.pop()
    with pytest.raises(AssertionError, match="invalid device context"):
        LibCuda(gpu).cuStreamBeginCapture_v2(ctypes.c_void_p(stream.handle), 1)
