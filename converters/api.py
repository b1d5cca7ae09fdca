"""The one path that every source takes: simplify, calibrate, compare, write."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import onnx
import onnxsim

from edgeface.agreement import Agreement, compare, every_candidate, probe_frames
from edgeface.backends.cpu import CpuBackend
from edgeface.errors import ConversionError, ModelError, OptionError, explained_imports, require_choice
from edgeface.files import same_file, write_atomically
from edgeface.geometry import Geometry
from edgeface.graphs import derive, serialize
from edgeface.graphs.topology import drop_unused, settings_of
from edgeface.images import Frame
from edgeface.model import Model, locate
from edgeface.spec import OPSET, PRECISIONS, Layout, ModelSpec

from .calibration import balance_channels, choose_ranges, read_frames
from .onnx_importers import import_onnx
from .preprocessing import Normalisation
from .source import Source

if TYPE_CHECKING:
    import torch

PathLike = str | os.PathLike[str]
_IR_VERSION = 8  # the newest that opset 17 needs; older runtimes refuse later ones
_CALIBRATION_FRAMES_COMPARED = 16
_EARLY_LAYERS = 4


@dataclass(frozen=True)
class Report:
    path: Path
    spec: ModelSpec
    agreements: dict[str, Agreement]

    def __str__(self) -> str:
        lines = [f"{form}: {agreement}" for form, agreement in self.agreements.items()]
        lines.append(f"wrote {self.path} ({self.path.stat().st_size / 1e6:.1f} MB, {self.spec.precision})")
        if not self.spec.ranges:
            lines.append("it has no INT8 calibration; for INT8, export it with --calibrate PICTURES")
        return "\n".join(lines)


def export(
    source: PathLike,
    out: PathLike,
    *,
    precision: str = "fp32",
    calibrate: PathLike | None = None,
    size: int | None = None,
    threshold: float | None = None,
    nms: str | None = None,
) -> Report:
    """Convert a checkpoint, a model file, or YuNet's, SCRFD's or RetinaFace's published weights.

    "fp32" writes the model file that `Detector` takes; "fp16" and "int8" write TensorRT's graph, for other tools.
    Prints the agreement with the source. If they part, raises ConversionError and writes nothing.
    """
    path = locate(source)
    if same_file(path, Path(out)):
        raise OptionError(f"{out} is the source itself; choose another output file")
    imported = _import(path)
    given = {"size": size, "threshold": threshold, "nms": nms}
    changes = {name: value for name, value in given.items() if value is not None}
    spec = replace(imported.spec, **changes)  # type: ignore[arg-type]
    return _convert(replace(imported, spec=spec), str(source), Path(out), precision, calibrate)


def export_module(
    module: torch.nn.Module,
    layout: Layout,
    out: PathLike,
    *,
    normalisation: Normalisation = Normalisation(),  # noqa: B008 (it is immutable)
    precision: str = "fp32",
    calibrate: PathLike | None = None,
    size: int = 640,
    threshold: float = 0.5,
    task: str = "face",
    origin: str = "",
) -> Report:
    """Convert a module that maps float (N, 3, H, W) pictures to (N, anchors, columns), as `layout` describes."""
    from .torch_importers import import_module

    name = type(module).__name__
    source = import_module(module, ModelSpec(layout, task, threshold, size, origin or name), normalisation)
    return _convert(source, name, Path(out), precision, calibrate)


def _import(path: Path) -> Source:
    with path.open("rb") as file:
        start = file.read(9)
    is_pickle, is_safetensors = start.startswith((b"PK\x03\x04", b"\x80")), start[6:] == b"\0\0{"
    if not (is_pickle or is_safetensors):
        return import_onnx(path)
    with explained_imports():
        from .torch_importers import import_checkpoint, import_retinaface
    return import_checkpoint(path) if is_safetensors else import_retinaface(path)


def _convert(source: Source, name: str, out: Path, precision: str, calibrate: PathLike | None) -> Report:
    require_choice("precision", precision, PRECISIONS)
    spec, geometry = source.spec, Geometry(source.spec.size, source.spec.layout.alignment)
    # A model file's ranges name its tensors, so it is not simplified a second time.
    graph = source.graph if spec.ranges else _simplify(source.graph)
    frames = probe_frames()
    if calibrate is not None:
        pictures = read_frames(Path(calibrate), geometry)
        frames += pictures[:: max(len(pictures) // _CALIBRATION_FRAMES_COMPARED, 1)]
        balance_channels(graph, spec, pictures, geometry)
        cpu_precision = "fp32" if _starts_depthwise(graph) else "int8"
        spec = replace(spec, ranges=choose_ranges(graph, spec, pictures, geometry), cpu_precision=cpu_precision)
    model = Model(name, spec, serialize(graph, spec))

    forms = {"fp32": ("fp32", model.data)}
    if precision == "fp16":
        forms["fp16"] = ("fp16", derive(model, "fp16", "tensorrt"))
    if spec.ranges or precision == "int8":
        forms["int8 for the CPU"] = ("int8", derive(model, "int8", "cpu"))
        forms["int8"] = ("int8", derive(model, "int8", "tensorrt"))
    report = Report(out, replace(spec, precision=precision), _compare(source, forms, frames, geometry))
    write_atomically(out, forms[precision][1])
    print(report)
    return report


def _compare(
    source: Source, forms: dict[str, tuple[str, bytes]], frames: list[Frame], geometry: Geometry
) -> dict[str, Agreement]:
    placements = [geometry.place(frame.height, frame.width) for frame in frames]
    references = [source.find_candidates(f.fitted(p), p) for f, p in zip(frames, placements, strict=True)]
    agreements = {}
    for form, (precision, graph) in forms.items():
        # TensorRT's form runs as written: fused on an x86 without VNNI, its 8-bit weights would saturate.
        backend = CpuBackend(graph, source.spec, precision, geometry, optimize=form != "int8")
        try:
            results = every_candidate(backend, frames)
        except ModelError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise ConversionError(
                f"the {form} graph does not run at every input shape, so nothing was written; "
                f"the network must not fix its input's size ({error})"
            ) from error
        agreements[form] = compare(references, results, source.spec, precision)
        if not agreements[form].holds:
            remedy = {
                "fp32": "check that the network's forward pass has no branch that depends on its input",
                "fp16": "its activations may exceed FP16's range, so use fp32",
                "int8": "calibrate on more, and more varied, pictures, or export without --calibrate",
            }[precision]
            raise ConversionError(
                f"the {form} graph parts from its source ({agreements[form]}), so nothing was written; {remedy}"
            )
    return agreements


def _simplify(model: onnx.ModelProto) -> onnx.ModelProto:
    simplified: onnx.ModelProto = onnxsim.simplify(model)[0]
    opset = next(entry.version for entry in simplified.opset_import if entry.domain in ("", "ai.onnx"))
    if opset != OPSET:
        raise ConversionError(
            f"the graph has opset {opset}, but TensorRT 8.6 needs {OPSET}; try another PyTorch release"
        )
    simplified.ir_version = _IR_VERSION
    drop_unused(simplified.graph)
    for index, node in enumerate(simplified.graph.node):
        node.name = f"{node.op_type}_{index}"  # the FP16 form picks nodes by name
        node.doc_string = ""  # PyTorch may leave the exporting machine's paths here
    return simplified


def _starts_depthwise(model: onnx.ModelProto) -> bool:
    """Networks with depthwise layers on their largest maps gain little or lose in INT8 on ONNX Runtime."""
    first = [node for node in model.graph.node if node.op_type == "Conv"][:_EARLY_LAYERS]
    return any(settings_of(node).get("group", 1) > 1 for node in first)
