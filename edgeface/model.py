"""Finding and opening model files."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

import onnxruntime

from .errors import ModelError
from .geometry import Geometry
from .spec import METADATA_KEY, ModelSpec

BUNDLED = Path(__file__).parent / "models"
MAX_MODEL_BYTES = 2 << 30  # protobuf's own limit


def locate(model: str | os.PathLike[str], suffix: str = ".onnx") -> Path:
    """The file for a bundled name or a path."""
    bundled = {path.stem: path for path in sorted(BUNDLED.glob(f"*{suffix}"))}
    if isinstance(model, str) and model in bundled:
        return bundled[model]
    if not isinstance(model, str | os.PathLike) or not Path(model).is_file():
        raise ModelError(f"there is no model file {str(model)[:200]!r}; give a path, or one of: {', '.join(bundled)}")
    return Path(model)


@dataclass(frozen=True)
class Model:
    """A self-describing FP32 ONNX graph, from which every precision is derived."""

    name: str
    """What to call it in messages and commands: a bundled name or a path."""
    spec: ModelSpec
    data: bytes = field(repr=False)

    @classmethod
    def open(cls, model: str | os.PathLike[str]) -> Model:
        path = locate(model)
        name = path.stem if path.parent == BUNDLED else str(path.absolute())
        try:
            if path.stat().st_size > MAX_MODEL_BYTES:
                raise ModelError(f"{name} is not a model file: it is larger than an ONNX file can be (2 GiB)")
            data = path.read_bytes()
        except OSError as error:
            raise ModelError(f"cannot read {name}: {error.strerror}") from error
        spec = ModelSpec.from_json(_read_metadata(data, name), name)
        if spec.precision != "fp32":
            raise ModelError(
                f"{name} is an {spec.precision} graph for trtexec or DeepStream; give the model file that "
                f"`edgeface export` writes without --precision, and ask for precision {spec.precision}"
            )
        return cls(name, spec, data)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def geometry(
        self, size: int | None = None, batch: int | None = None, frame_size: tuple[int, int] | None = None
    ) -> Geometry:
        size = self.spec.size if size is None else size
        return Geometry(size, self.spec.layout.alignment, 1 if batch is None else batch, frame_size)


def _read_metadata(data: bytes, name: str) -> str:
    # An unoptimised session opens far sooner than the onnx package imports.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise ModelError(
            f"{name} is not a model file: it does not open as ONNX. If it is a checkpoint, convert it with "
            "`edgeface export`; if it is an engine, keep its .json side file beside it; if it was cut short, "
            f"copy it again. ({error})"
        ) from error
    metadata: dict[str, str] = session.get_modelmeta().custom_metadata_map
    if METADATA_KEY not in metadata:
        raise ModelError(f"{name} is an ONNX file without edgeface's metadata; convert it with `edgeface export`")
    return metadata[METADATA_KEY]
