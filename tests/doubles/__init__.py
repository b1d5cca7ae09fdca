"""Stand-ins for a GPU, pycuda and TensorRT that enforce the real ones' rules.

Work is deferred until a synchronisation and then done by ONNX Runtime. A broken rule is recorded in
`gpu.violations`, so that it cannot be swallowed. test_doubles.py holds these against the real interfaces.
"""

import sys

import pytest

from edgeface.backends import gpu as driver_calls

from .cuda import FakeGpu, LibCuda, make_pycuda
from .tensorrt import make_tensorrt

VERSIONS = {"8.6": "8.6.2", "10": "10.3.0", "11": "11.4.0", "rtx": "1.7.1"}


def install(version="10", monkeypatch=None):
    monkeypatch = monkeypatch or pytest.MonkeyPatch()
    gpu = FakeGpu()
    gpu.tensorrt = make_tensorrt(gpu, VERSIONS[version])
    pycuda = make_pycuda(gpu)
    modules = {"tensorrt": None, "tensorrt_rtx": None, "pycuda": pycuda, "pycuda.driver": pycuda.driver}
    for name, module in {**modules, gpu.tensorrt.__name__: gpu.tensorrt}.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(driver_calls, "driver", lambda: LibCuda(gpu))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return gpu
