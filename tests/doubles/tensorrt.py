import json
import threading
import weakref
from enum import IntEnum
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx

from edgeface.backends.cpu import make_session


def make_tensorrt(gpu, version):
    major = int(version.split(".")[0])
    rtx = major == 1
    trt = ModuleType("tensorrt_rtx" if rtx else "tensorrt")
    trt.__version__ = version
    creation = {8: {"EXPLICIT_BATCH": 0}, 10: {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1}}.get(
        major, {"STRONGLY_TYPED": 0}
    )
    trt.NetworkDefinitionCreationFlag = IntEnum("NetworkDefinitionCreationFlag", creation)
    trt.BuilderFlag = IntEnum("BuilderFlag", ["TF32", "FP16", "INT8"] if major in (8, 10) else ["TF32"])
    trt.MemoryPoolType = IntEnum("MemoryPoolType", ["WORKSPACE"])
    if major in (8, 10):
        trt.PreviewFeature = IntEnum("PreviewFeature", ["PROFILE_SHARING_0806"])

    class ILogger:
        Severity = IntEnum("Severity", ["INTERNAL_ERROR", "ERROR", "WARNING", "INFO", "VERBOSE"], start=0)

    class IProgressMonitor:
        pass

    trt.ILogger = ILogger
    if major != 8:
        trt.IProgressMonitor = IProgressMonitor
    if rtx:
        trt.CudaGraphStrategy = IntEnum("CudaGraphStrategy", ["DISABLED", "WHOLE_GRAPH_CAPTURE"])
    _add_builder(trt, gpu, major)
    _add_runtime(trt, gpu, rtx)
    return trt


def _add_builder(trt, gpu, major):
    class IOptimizationProfile:
        def set_shape(self, input, min, opt, max):
            gpu.require(all(a <= b <= c for a, b, c in zip(min, opt, max, strict=True)), "the profile is not ordered")
            self._shapes = [min, opt, max]

    class IBuilderConfig:
        __slots__ = ("_flags", "_profile", "_shared", "_workspace", *(["progress_monitor"] if major != 8 else []))

        def __init__(self):
            self._flags, self._profile, self._workspace = {"TF32"}, None, None
            self._shared = major != 8

        def set_preview_feature(self, feature, enable):
            self._shared = enable

        def set_flag(self, flag):
            self._flags.add(flag.name)

        def clear_flag(self, flag):
            self._flags.discard(flag.name)

        def set_memory_pool_limit(self, pool, pool_size):
            self._workspace = pool_size

        def add_optimization_profile(self, profile):
            self._profile = profile._shapes

    class OnnxParser:
        num_errors = 0

        def __init__(self, network, logger):
            self._network = network

        def parse(self, model):
            graph = onnx.load_from_string(model)
            readers = {node.op_type for node in graph.graph.node if graph.graph.input[0].name in node.input}
            gpu.require(readers == {"Cast"}, "a uint8 input must feed a Cast directly")
            gpu.require(major != 8 or graph.opset_import[0].version <= 17, "8.6 reads up to opset 17")
            self._network.model, self._network.graph = model, graph.graph
            return True

    class Builder:
        def __init__(self, logger):
            gpu.require(isinstance(logger, trt.ILogger), "a builder needs a logger")

        def create_network(self, flags=0):
            gpu.require(major != 8 or flags & 1, "8.6 needs EXPLICIT_BATCH")
            return SimpleNamespace(strongly_typed={8: False, 10: bool(flags & 2)}.get(major, True))

        def create_builder_config(self):
            return IBuilderConfig()

        def create_optimization_profile(self):
            return IOptimizationProfile()

        def build_serialized_network(self, network, config):
            gpu.require(config._workspace, "without a cap, the workspace is all of a Jetson's memory")
            gpu.require(not (network.strongly_typed and config._flags - {"TF32"}), "strong typing excludes flags")
            quantized = any(node.op_type == "QuantizeLinear" for node in network.graph.node)
            gpu.require(
                network.strongly_typed or not quantized or config._flags >= {"INT8", "FP16"}, "Q/DQ needs flags"
            )
            half = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in network.graph.initializer)
            half = half and (network.strongly_typed or "FP16" in config._flags)  # or it silently runs in FP32
            runs_in = "int8" if quantized else "fp16" if half else "tf32" if "TF32" in config._flags else "fp32"
            if monitor := getattr(config, "progress_monitor", None):
                monitor.phase_start("Building engine", None, 1)
                gpu.require(monitor.step_complete("Building engine", 0) is True, "the monitor cancelled the build")
                monitor.phase_finish("Building engine")
            gpu.builds.append({"runs_in": runs_in, "profile": config._profile, "workspace": config._workspace})
            header = [trt.__version__, config._profile, config._shared]
            return memoryview(json.dumps(header).encode() + b"\n" + network.model)

    for part in (IOptimizationProfile, IBuilderConfig, OnnxParser, Builder):
        setattr(trt, part.__name__, part)


def _add_runtime(trt, gpu, rtx):
    class Tracked:
        def __init__(self, parent=None):
            self._parent = parent and weakref.ref(parent)
            gpu.track(type(self).__name__, 1)

        def __del__(self):
            gpu.track(type(self).__name__, -1)
            if self._parent and self._parent() is None:
                gpu.violations.append(f"{type(self).__name__} outlived the object that made it")

    class IExecutionContext(Tracked):
        def __init__(self, engine):
            super().__init__(engine)
            self._session, self._profile, self._complain = engine._session, engine._profile, engine._complain
            self._addresses, self._shape, self._warm, self._busy = {}, None, False, threading.Lock()

        def set_input_shape(self, name, shape):
            gpu.use("set_input_shape")
            low, _, high = self._profile
            if not all(a <= b <= c for a, b, c in zip(low, shape, high, strict=True)):
                return self._complain("the shape is outside the profile") or False
            self._shape, self._warm = tuple(shape), False
            return True

        def get_tensor_shape(self, name):
            return self._session.run([name], {"frames": np.zeros(self._shape, np.uint8)})[0].shape

        def set_tensor_address(self, name, memory):
            gpu.require(type(memory) is int and memory % 256 == 0, "addresses are integers, aligned to 256 bytes")
            self._addresses[name] = memory
            return True

        def execute_async_v3(self, stream_handle):
            gpu.use("enqueue")
            gpu.require(stream_handle, "the default stream adds synchronisations")
            gpu.require(self._addresses.keys() == {"frames", "predictions"}, "every tensor needs an address")
            queue = gpu.streams[stream_handle]
            if queue.captured is not None:
                gpu.require(self._warm, "captured before one enqueue at this shape")
                queue.invalidated = gpu.refuses_capture
            if gpu.refuses_enqueue or (queue.captured is not None and queue.invalidated):
                return self._complain("Cuda Runtime (unspecified launch failure)") or False
            self._warm = True
            context, shape = weakref.ref(self), self._shape
            queue.put(lambda: IExecutionContext._compute(context(), shape))
            return True

        def _compute(self, shape):
            gpu.require(self is not None and self._shape == shape, "a graph's context changed after the capture")
            gpu.require(self._busy.acquire(blocking=False), "two threads are in one context")
            frames = gpu.view(self._addresses["frames"], np.prod(shape)).reshape(shape)
            result = self._session.run(None, {"frames": frames})[0]
            result = (gpu.distort(result) if gpu.distort else result).reshape(-1).view(np.uint8)
            gpu.view(self._addresses["predictions"], len(result))[:] = result
            self._busy.release()

    class ICudaEngine(Tracked):
        def create_execution_context(self, *runtime_config):
            gpu.require(rtx or not runtime_config, "only TensorRT-RTX is given a runtime config")
            gpu.calls["own graphs"] += any(config.cuda_graph_strategy.name != "DISABLED" for config in runtime_config)
            gpu.require(self._shared or not self._contexts, "8.6 gives a profile to one context, unless asked to share")
            context = IExecutionContext(self)
            self._contexts.add(context)
            return context

    class IRuntimeConfig:
        __slots__ = ("cuda_graph_strategy",)

    class Runtime(Tracked):
        def __init__(self, logger):
            super().__init__()
            self._complain = lambda message: logger.log(logger.Severity.ERROR, message)

        def deserialize_cuda_engine(self, serialized_engine):
            gpu.use("deserialize")
            header, _, model = bytes(serialized_engine).partition(b"\n")
            version, profile, shared = json.loads(header)
            if version != trt.__version__ or gpu.refuses_engines:
                gpu.refuses_engines = max(gpu.refuses_engines - 1, 0)
                return self._complain("Serialization assertion failed. Version tag does not match")
            engine = ICudaEngine(self)
            engine._session, engine._profile, engine._complain = make_session(model, 1, False), profile, self._complain
            engine._shared, engine._contexts = shared, weakref.WeakSet()
            return engine

    if rtx:
        ICudaEngine.create_runtime_config = lambda self: IRuntimeConfig()
    for part in (IExecutionContext, ICudaEngine, Runtime, *([IRuntimeConfig] if rtx else [])):
        setattr(trt, part.__name__, part)
