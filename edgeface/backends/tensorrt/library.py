"""The installed TensorRT. Everything that differs between 8.6, 10, 11 and TensorRT-RTX is in this file."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from ...errors import BackendError, EngineError, on_jetson

PROPER, RTX = "tensorrt", "tensorrt_rtx"
_OLDEST = (8, 6)

Progress = Callable[[str], None]
"""Called with the name of the build's phase, once for each step."""


def install_remedy() -> str:
    if on_jetson():
        return "sudo apt install nvidia-jetpack, and make the venv with --system-site-packages"
    return "pip install tensorrt  (or, for an RTX card or for building without a GPU, pip install tensorrt-rtx)"


def load_library(names: Sequence[str] = (PROPER, RTX)) -> Library:
    """The first of these modules that imports."""
    failures = []
    for name in names:
        try:
            return _library(import_module(name))
        except (ImportError, OSError, AttributeError) as error:  # the last is an empty folder of that name
            failures.append(error)
    reasons = "; ".join(map(str, failures))
    raise BackendError(f"TensorRT does not import ({reasons}). To mend it: {install_remedy()}") from failures[0]


@cache
def _library(module: Any) -> Library:
    return Library(module)  # made once: TensorRT keeps the first logger that it is given, for good


class Library:
    def __init__(self, module: Any) -> None:
        self.trt = module
        self.name: str = module.__name__
        self.version: str = module.__version__
        self.is_rtx = self.name == RTX
        if not self.is_rtx and tuple(map(int, self.version.split(".")[:2])) < _OLDEST:
            raise BackendError(f"TensorRT {self.version} is too old; install 8.6 or later (JetPack 6 on a Jetson)")
        self._complaints: deque[str] = deque(maxlen=8)
        self.logger = self._make_logger()

    def __str__(self) -> str:
        return describe(self.name, self.version)

    def checked(self, action: str, call: Callable[[], Any], error_type: type[BackendError] = EngineError) -> Any:
        """TensorRT mostly fails by returning None or False and telling its logger why."""
        self._complaints.clear()
        try:
            result = call()
        except (TypeError, RuntimeError, ValueError) as error:  # "factory function returned nullptr" is a TypeError
            raise error_type(f"{self} could not {action}: {'; '.join([*self._complaints, str(error)])}") from error
        if result is None or result is False:
            raise error_type(f"{self} could not {action}: {'; '.join(self._complaints) or 'it gave no reason'}")
        return result

    def create_network(self, builder: Any) -> Any:
        """Strongly typed where that exists, so that the graph's types are the engine's."""
        flags = self.trt.NetworkDefinitionCreationFlag
        return builder.create_network(1 << int(flags.STRONGLY_TYPED if self._strongly_typed else flags.EXPLICIT_BATCH))

    def set_precision(self, config: Any, precision: str) -> None:
        flags = self.trt.BuilderFlag
        if precision == "fp32":
            config.clear_flag(flags.TF32)  # on by default, with no more digits than FP16
        elif not self._strongly_typed:
            config.set_flag(flags.FP16)  # an INT8 graph has float layers too
            if precision == "int8":
                config.set_flag(flags.INT8)

    def share_profiles(self, config: Any) -> None:
        """Several execution contexts use the one shape profile, which 8.6 allows only on request."""
        if not self._strongly_typed:
            config.set_preview_feature(self.trt.PreviewFeature.PROFILE_SHARING_0806, True)

    def report_progress(self, config: Any, progress: Progress) -> object:
        """Gives the monitor, which the caller must keep until the build ends. 8.6 reports nothing."""
        if not hasattr(self.trt, "IProgressMonitor"):
            return None

        class Monitor(self.trt.IProgressMonitor):  # type: ignore[name-defined, misc]
            def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
                progress(phase_name)

            def step_complete(self, phase_name: str, step: int) -> bool:
                progress(phase_name)
                return True

            def phase_finish(self, phase_name: str) -> None:
                pass

        monitor = Monitor()
        config.progress_monitor = monitor
        return monitor

    def runtime_options(self, engine: Any) -> list[Any]:
        """Arguments for `create_execution_context`, which must outlive the contexts."""
        if not self.captures_graphs_itself:
            return []
        config = engine.create_runtime_config()
        config.cuda_graph_strategy = self.trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
        return [config]

    @property
    def captures_graphs_itself(self) -> bool:
        """TensorRT-RTX swaps in faster kernels as it compiles them; a capture of ours would keep the slow ones."""
        return self.is_rtx and hasattr(self.trt, "CudaGraphStrategy")

    @property
    def _strongly_typed(self) -> bool:
        return hasattr(self.trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED")

    def _make_logger(self) -> Any:
        complaints, worst_ignored = self._complaints, int(self.trt.ILogger.Severity.WARNING)

        class Collector(self.trt.ILogger):  # type: ignore[name-defined, misc]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) < worst_ignored:
                    complaints.append(message.strip())

        return Collector()


def describe(name: str, version: str) -> str:
    return f"{'TensorRT-RTX' if name == RTX else 'TensorRT'} {version}"
