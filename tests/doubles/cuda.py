import itertools
import struct
import threading
from collections import Counter
from types import ModuleType

import numpy as np

from .ptx import Kernel

_CAPTURE_INVALIDATED = 901


class Error(Exception):
    pass


class LogicError(Error):
    pass


class FakeGpu:
    def __init__(self):
        self.name, self.capability = "Fake Orin", (8, 7)
        self.violations, self.builds = [], []
        self.calls = Counter()
        self.alive = Counter()
        self.memory, self.streams, self.graphs = {}, {}, {}
        self.handles = itertools.count(1)
        self.pushed = Counter()
        self.most_in_flight = 0
        # Faults that a test can switch on.
        self.faulted = self.refuses_capture = self.refuses_enqueue = self.refuses_engines = False
        self.distort = None

    def require(self, condition, rule):
        if not condition:
            self.violations.append(rule)
            raise AssertionError(rule)

    def use(self, call):
        self.calls[call] += 1
        self.require(self.pushed[threading.get_ident()], f"{call}: invalid device context")

    def track(self, kind, change):
        """Objects are made and freed under the context; a free without it would leak."""
        self.alive[kind] += change
        if not self.pushed[threading.get_ident()]:
            self.violations.append(f"{kind} made or freed without the context")

    def add_memory(self, data):
        address = next(self.handles) << 32
        self.memory[address] = data
        return address

    def view(self, address, size):
        start, offset = divmod(int(address), 1 << 32)
        data = self.memory.get(start << 32)
        self.require(data is not None and offset + size <= len(data), "an address outside the GPU's memory")
        return data[offset : offset + size]

    def leftovers(self):
        return +self.alive + Counter(pushed_contexts=sum(self.pushed.values()))


def make_pycuda(gpu):
    class Context:
        def push(self):
            gpu.pushed[threading.get_ident()] += 1

        @staticmethod
        def pop():
            gpu.use("pop")
            gpu.pushed[threading.get_ident()] -= 1

    class Device:
        def __init__(self, ordinal):
            gpu.require(gpu.calls["init"], "the driver is not initialised")

        def retain_primary_context(self):
            return Context()

    class Queue:
        def __init__(self):
            self.work, self.captured, self.invalidated = [], None, False

        def put(self, operation):
            (self.work if self.captured is None else self.captured).append(operation)

    class Stream:
        def __init__(self, flags=0):
            gpu.track("stream", 1)
            self.handle = next(gpu.handles)
            gpu.streams[self.handle] = Queue()

        def synchronize(self):
            gpu.use("synchronize")
            queue = gpu.streams[self.handle]
            gpu.require(queue.captured is None, "synchronised during a capture")
            gpu.most_in_flight = max(gpu.most_in_flight, sum(bool(other.work) for other in gpu.streams.values()))
            work, queue.work = queue.work, []
            if gpu.faulted:
                raise LogicError("cuStreamSynchronize failed: an illegal memory access was encountered")
            for operation in work:
                operation()

        def __del__(self):
            gpu.track("stream", -1)

    class DeviceAllocation:
        def __init__(self, size):
            gpu.calls["allocate"] += 1
            gpu.track("device memory", 1)
            self._address = gpu.add_memory(np.full(size, 0x5A, np.uint8))

        def __int__(self):
            return self._address

        def free(self):
            gpu.track("device memory", -1)
            del gpu.memory[self._address]

    class host_alloc_flags:
        DEVICEMAP = 2

    class PagelockedHostAllocation(bytearray):
        _freed, _address = False, None

        def get_device_pointer(self):
            gpu.use("map")
            gpu.require(self._address, "only memory that was allocated with DEVICEMAP is mapped")
            return self._address

        def free(self):
            gpu.track("pinned memory", -1)
            gpu.memory.pop(self._address, None)
            self._freed = True

    def pagelocked_empty(shape, dtype, mem_flags=0):
        gpu.calls["allocate"] += 1
        gpu.track("pinned memory", 1)
        allocation = PagelockedHostAllocation(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        data = np.frombuffer(allocation, np.uint8)
        data[:] = 0xA5  # nothing promises zeros
        if mem_flags & host_alloc_flags.DEVICEMAP:
            allocation._address = gpu.add_memory(data)
        return np.ndarray(shape, dtype, allocation)

    def pinned_bytes(array):
        owner = array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        pinned = isinstance(owner, PagelockedHostAllocation) and not owner._freed
        gpu.require(pinned, "an asynchronous copy needs pinned memory")
        gpu.require(array.flags.c_contiguous, "copies take contiguous memory")
        return array.reshape(-1).view(np.uint8)

    def memcpy_htod_async(dest, src, stream):
        gpu.use("copy")
        host = pinned_bytes(src)
        gpu.streams[stream.handle].put(lambda: np.copyto(gpu.view(dest, len(host)), host))

    def memcpy_dtoh_async(dest, src, stream):
        gpu.use("copy")
        host = pinned_bytes(dest)
        host[:] = 0xFF  # NaN until the stream is synchronised
        gpu.streams[stream.handle].put(lambda: np.copyto(host, gpu.view(src, len(host))))

    class Module:
        def __init__(self, buffer):
            gpu.track("module", 1)
            gpu.require(buffer.endswith(b"\0"), "PTX is read up to a zero byte")
            self._ptx = buffer.decode()

        def get_function(self, name):
            return Function(self, name)

        def __del__(self):
            gpu.track("module", -1)

    class Function:
        def __init__(self, module, name):
            self._module, self._kernel = module, Kernel(module._ptx, name)

        def prepare(self, arg_types):
            self._format = arg_types
            return self

        def prepared_async_call(self, grid, block, stream, *args):
            gpu.use("kernel")
            gpu.require(len(block) == 3 and np.prod(block) <= 1024, "a block has three sides and at most 1,024 threads")
            kernel, packed = self._kernel, struct.pack(self._format, *args)
            gpu.streams[stream.handle].put(lambda: kernel.run(grid, block, packed, gpu.view))

    pycuda, driver = ModuleType("pycuda"), ModuleType("pycuda.driver")
    pycuda.driver, pycuda.VERSION_TEXT = driver, "2025.1.2"
    driver.init, driver.mem_alloc = lambda: gpu.calls.update(["init"]), DeviceAllocation
    driver.module_from_buffer = Module
    parts = Error, LogicError, Context, Device, Stream, DeviceAllocation, PagelockedHostAllocation, Module, Function
    for part in (*parts, host_alloc_flags, pagelocked_empty, memcpy_htod_async, memcpy_dtoh_async):
        setattr(driver, part.__name__, part)
    return pycuda


class LibCuda:
    """The driver's C functions, as ctypes calls them: results go through pointers, and 0 is success."""

    def __init__(self, gpu):
        self._gpu = gpu

    def cuInit(self, flags):
        return 0

    def cuGetErrorName(self, status, name):
        name._obj.value = {_CAPTURE_INVALIDATED: b"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"}.get(status, b"CUDA_ERROR")
        return 0

    def cuDeviceGet(self, device, ordinal):
        return 0

    def cuDeviceGetName(self, name, length, device):
        name.value = self._gpu.name.encode()
        return 0

    def cuDeviceGetAttribute(self, value, attribute, device):
        value._obj.value = self._gpu.capability[{75: 0, 76: 1}[attribute]]
        return 0

    def cuStreamBeginCapture_v2(self, stream, mode):
        self._gpu.use("capture")
        queue = self._gpu.streams[stream.value]
        queue.captured, queue.invalidated = [], False
        return 0

    def cuStreamEndCapture(self, stream, graph):
        queue = self._gpu.streams[stream.value]
        captured, queue.captured = queue.captured, None
        return _CAPTURE_INVALIDATED if queue.invalidated else self._keep(graph, captured)

    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        return self._keep(executable, self._gpu.graphs[graph.value])

    def cuGraphLaunch(self, executable, stream):
        self._gpu.use("launch")
        self._gpu.streams[stream.value].work.extend(self._gpu.graphs[executable.value])
        return 0

    def cuGraphDestroy(self, graph):
        self._gpu.track("graph", -1)
        del self._gpu.graphs[graph.value]
        return 0

    def cuGraphExecDestroy(self, executable):
        return self.cuGraphDestroy(executable)

    def _keep(self, pointer, work):
        self._gpu.track("graph", 1)
        pointer._obj.value = next(self._gpu.handles)
        self._gpu.graphs[pointer._obj.value] = work
        return 0
