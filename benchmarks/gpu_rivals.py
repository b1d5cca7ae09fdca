"""YuNet and SCRFD as TensorRT FP16 engines in the customary pipeline: float NCHW made on the host, NumPy decoding."""

from __future__ import annotations

import math
import weakref
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxsim
from contestants import Contestant
from customary import HARD_IOU
from face_rivals import NETWORKS, AsPublished, load_unpadded
from onnx import TensorProto, helper, numpy_helper

from edgeface.arrays import Floats
from edgeface.backends.tensorrt.builder import WORKSPACE_MIB
from edgeface.backends.tensorrt.cuda import primary_context
from edgeface.backends.tensorrt.library import Library, load_library
from edgeface.graphs.half import convert_to_half
from edgeface.spec import INPUT, OUTPUT

Shape = tuple[int, ...]


def on_tensorrt(name: str, peers: Path, square: bool = False) -> Contestant:
    """An engine for each input shape is the quickest. Scoring meets dozens, so there one square engine serves."""
    file, kind = NETWORKS[name]

    def start(threshold: float, threads: int) -> AsPublished:
        network = kind(load_unpadded(peers / file), threads)
        network._session = _Engines(peers / file)  # the same steps around the network, with another runtime inside
        return AsPublished(network, threshold, square)

    return Contestant(f"{name}, TensorRT", "fp16", peers / file, f"NMS {HARD_IOU}; {load_library()}", start)


def half_graph(path: Path, shape: Shape) -> tuple[bytes, list[Shape]]:
    """For one input shape, with the outputs joined so that one copy fetches them; and the shapes of those."""
    model = load_unpadded(path)
    model = onnxsim.simplify(model, overwrite_input_shapes={model.graph.input[0].name: list(shape)})[0]
    graph = model.graph
    shapes = [tuple(side.dim_value for side in output.type.tensor_type.shape.dim) for output in graph.output]
    for node in graph.node:
        node.input[:] = [INPUT if name == graph.input[0].name else name for name in node.input]
    graph.input[0].name = INPUT
    graph.initializer.append(numpy_helper.from_array(np.array([-1], np.int64), "flat"))
    graph.node.extend(helper.make_node("Reshape", [out.name, "flat"], [f"{out.name}.flat"]) for out in graph.output)
    graph.node.append(helper.make_node("Concat", [f"{out.name}.flat" for out in graph.output], [OUTPUT], axis=0))
    del graph.output[:], graph.value_info[:]
    graph.output.append(helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, [sum(map(math.prod, shapes))]))
    for index, node in enumerate(graph.node):
        node.name = str(index)  # the FP16 form picks nodes by name
    convert_to_half(model)
    onnx.checker.check_model(model)
    return model.SerializeToString(), shapes


@cache
def build(library: Library, path: Path, shape: Shape) -> tuple[bytes, list[Shape]]:
    graph, shapes = half_graph(path, shape)
    builder = library.trt.Builder(library.logger)
    network, config = library.create_network(builder), builder.create_builder_config()
    parser = library.trt.OnnxParser(network, library.logger)
    library.checked(f"read {path}", lambda: parser.parse(graph))
    config.set_memory_pool_limit(library.trt.MemoryPoolType.WORKSPACE, WORKSPACE_MIB << 20)
    library.set_precision(config, "fp16")
    return bytes(library.checked(f"build {path}", lambda: builder.build_serialized_network(network, config))), shapes


class _Engines:
    """Stands where ONNX Runtime's session stood."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._engines: dict[Shape, _Engine] = {}

    def run(self, names: None, feed: dict[str, Floats]) -> list[Floats]:
        (blob,) = feed.values()
        if blob.shape not in self._engines:
            self._engines[blob.shape] = engine = _Engine(self._path, blob.shape)
            weakref.finalize(self, engine.close)
        return self._engines[blob.shape].run(blob)


class _Engine:
    """Pinned buffers, asynchronous copies and one synchronisation, as in NVIDIA's samples."""

    def __init__(self, path: Path, shape: Shape) -> None:
        self._library = library = load_library()
        plan, shapes = build(library, path, shape)
        ends = np.cumsum([math.prod(each) for each in shapes])
        self._cuda, self._memory = primary_context(), ExitStack()
        with self._cuda:
            self._runtime: Any = library.trt.Runtime(library.logger)
            self._engine: Any = library.checked("load an engine", lambda: self._runtime.deserialize_cuda_engine(plan))
            self._context: Any = library.checked("make a context", self._engine.create_execution_context)
            self._stream: Any = self._cuda.driver.Stream()
            self._input, self._device_input = self._bind(INPUT, shape)
            self._output, self._device_output = self._bind(OUTPUT, (int(ends[-1]),))
        self._parts = [part.reshape(each) for part, each in zip(np.split(self._output, ends[:-1]), shapes, strict=True)]

    def _bind(self, name: str, shape: Shape) -> tuple[Any, Any]:
        host = self._cuda.driver.pagelocked_empty(shape, np.float32)
        device = self._cuda.driver.mem_alloc(host.nbytes)
        for allocation in (host.base, device):
            self._memory.callback(allocation.free)
        self._library.checked(f"bind {name}", lambda: self._context.set_tensor_address(name, int(device)))
        return host, device

    def run(self, blob: Floats) -> list[Floats]:
        with self._cuda:
            np.copyto(self._input, blob)
            self._cuda.driver.memcpy_htod_async(self._device_input, self._input, self._stream)
            self._library.checked("run an engine", lambda: self._context.execute_async_v3(self._stream.handle))
            self._cuda.driver.memcpy_dtoh_async(self._output, self._device_output, self._stream)
            self._stream.synchronize()
        return self._parts

    def close(self) -> None:
        with self._cuda:
            self._context = self._engine = self._runtime = self._stream = None  # each before the one that made it
            self._memory.close()
