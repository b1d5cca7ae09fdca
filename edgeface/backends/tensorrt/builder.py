"""From an ONNX graph to a serialised engine."""

from __future__ import annotations

from ...errors import require_whole
from ...geometry import Geometry
from ...spec import INPUT
from .library import Library, Progress

WORKSPACE_MIB = 512  # TensorRT's own default is all of the GPU's memory, which on a Jetson is the system's


def build_plan(
    library: Library,
    graph: bytes,
    precision: str,
    geometry: Geometry,
    workspace_mib: int = WORKSPACE_MIB,
    progress: Progress | None = None,
) -> bytes:
    require_whole("the workspace, in MiB,", workspace_mib, 1, 1 << 20)
    trt = library.trt
    builder = library.checked("start its builder", lambda: trt.Builder(library.logger))
    network = library.checked("make a network", lambda: library.create_network(builder))
    parser = trt.OnnxParser(network, library.logger)

    def parse() -> bool:
        if not parser.parse(graph):
            raise ValueError("; ".join(str(parser.get_error(index)) for index in range(parser.num_errors)))
        return True

    library.checked("read the graph", parse)
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace_mib << 20)
    library.set_precision(config, precision)
    profile = builder.create_optimization_profile()
    profile.set_shape(INPUT, (*geometry.smallest, 3), (*geometry.typical, 3), (*geometry.largest, 3))
    config.add_optimization_profile(profile)
    library.share_profiles(config)
    monitor = progress and library.report_progress(config, progress)
    action = f"build the {precision} engine (if memory ran out, change --workspace, or lower --batch or --size)"
    plan = library.checked(action, lambda: builder.build_serialized_network(network, config))
    del monitor  # held until now, because TensorRT keeps only a pointer to it
    return bytes(plan)
