"""Engines as files and cache entries: a plain TensorRT plan, with notes on what it is and should detect."""

from __future__ import annotations

import logging
import platform
import shlex
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...agreement import compare, every_candidate, probe_frames, shortlist
from ...artifact import Artifact, DamagedArtifact
from ...cache import Cache
from ...errors import BackendError, CacheError, EngineError, OptionError
from ...geometry import Geometry
from ...model import Model
from ...spec import ModelSpec
from ..base import PLAIN, Transfer
from ..cpu import CpuBackend
from ..gpu import Gpu, find_gpu
from .builder import WORKSPACE_MIB, build_plan
from .cuda import load_pycuda
from .library import PROPER, RTX, Library, Progress, describe, load_library
from .runner import TensorRTBackend

GPU_PRECISION = "fp16"  # on networks this small, INT8 is reported to gain little on a GPU
_log = logging.getLogger("edgeface")


@dataclass(frozen=True)
class EngineOrder:
    """Everything that building an engine and loading it need."""

    library: Library
    gpu: Gpu | None
    model: Model
    precision: str
    geometry: Geometry
    workspace_mib: int = WORKSPACE_MIB
    progress: Progress | None = None
    transfer: Transfer = PLAIN

    def build(self) -> Artifact:
        from ...graphs import derive

        model, graph = self.model, derive(self.model, self.precision, "tensorrt")
        _log.warning("building the %s engine with %s; on a Jetson this can take minutes", self.precision, self.library)
        plan = build_plan(self.library, graph, self.precision, self.geometry, self.workspace_mib, self.progress)
        # With the CPU's answers in its notes, an engine can be checked wherever it is loaded, without its model.
        reference = every_candidate(CpuBackend(model.data, model.spec, "fp32", self.geometry), probe_frames())
        notes = {
            **self._key(),
            "source": model.name,
            "spec": replace(model.spec, ranges={}).to_json(),
            "reference": [shortlist(table, model.spec).astype(float).round(5).tolist() for table in reference],
        }
        return Artifact(plan, notes)

    def open_cached(self, cache: Cache, unwritable: Callable[[CacheError], None]) -> TensorRTBackend:
        load_pycuda()  # before a build that would be in vain
        return cache.fetch(
            self._key(), self.build, lambda engine: load_engine(self.library, engine, self.transfer), unwritable
        )

    def _key(self) -> dict[str, Any]:
        return {
            "model": self.model.digest,
            "precision": self.precision,
            "geometry": asdict(self.geometry),
            **_machine(self.library, self.gpu),
        }


def _machine(library: Library, gpu: Gpu | None) -> dict[str, Any]:
    return {
        "library": library.name,
        "version": library.version,
        "platform": f"{platform.system()} {platform.machine()}",
        "gpu": gpu and gpu.name,
        "capability": gpu and list(gpu.capability),
    }


def load_engine(library: Library, engine: Artifact, transfer: Transfer = PLAIN) -> TensorRTBackend:
    """Load it, and check its detections against the CPU's. The check also warms it up."""
    notes = engine.notes
    spec = ModelSpec.from_json(notes["spec"], "the engine")
    backend = TensorRTBackend(library, engine.data, spec, notes["precision"], Geometry(**notes["geometry"]), transfer)
    try:
        reference = [np.array(table, np.float32).reshape(-1, spec.layout.columns) for table in notes["reference"]]
        agreement = compare(reference, every_candidate(backend, probe_frames()), spec, backend.precision)
        if not agreement.holds:
            remedy = "try a higher precision"
            if transfer != PLAIN:
                remedy = "leave memory and resize at their defaults, and report it if that mends it"
            elif backend.precision == "fp32":
                remedy = "report it, with the output of `edgeface doctor`"
            raise EngineError(
                f"the {backend.precision} engine does not detect what the CPU does ({agreement}); {remedy}"
            )
    except BaseException:
        backend.close()
        raise
    _log.info("%s engine against the CPU: %s", backend.precision, agreement)
    return backend


def open_cached_engine(
    model: Model, precision: str, geometry: Geometry, cache: Cache, transfer: Transfer = PLAIN
) -> TensorRTBackend:
    gpu = find_gpu()
    precision = GPU_PRECISION if precision == "auto" else precision
    order = EngineOrder(load_library(), gpu, model, precision, geometry, transfer=transfer)
    return order.open_cached(
        cache, lambda error: _log.warning("%s Until then, every start builds the engine again.", error)
    )


def open_engine_file(path: Path, asked: Mapping[str, object], transfer: Transfer = PLAIN) -> TensorRTBackend:
    """`asked` holds the caller's precision, size, batch and frame_size; None leaves one to the engine."""
    try:
        engine = Artifact.read(path)
    except DamagedArtifact as error:
        command = _rebuild_command(path, error.notes)
        raise EngineError(f"the engine {path} cannot be used: {error}. Rebuild it with: {command}") from error
    notes = engine.notes
    built = {"precision": notes["precision"], **asdict(Geometry(**notes["geometry"]))}
    for name, value in asked.items():
        if value is not None and value != built[name]:
            raise OptionError(
                f"{path} was built with {name} {built[name]}, not {value}; leave {name} out, or build another"
            )
    try:
        gpu = find_gpu()
    except BackendError as error:
        raise BackendError(
            f"the engine {path} needs a GPU; on the CPU, use its model, {notes['source']}. Here, {error}"
        ) from error
    library = load_library((RTX, PROPER) if notes["library"] == RTX else (PROPER, RTX))
    try:
        _check_fit(notes, library, gpu)
        return load_engine(library, engine, transfer)
    except EngineError as error:
        command = _rebuild_command(path, notes)
        raise EngineError(
            f"the engine {path} does not fit this machine: {error}. Rebuild it with: {command}"
        ) from error


def _check_fit(notes: dict[str, Any], library: Library, gpu: Gpu) -> None:
    here = _machine(library, gpu)
    # TensorRT-RTX compiles for the GPU when it loads an engine, so its engines can move between cards.
    tied_to = ("library", "version", "platform") if library.is_rtx else ("library", "version", "platform", "capability")
    if any(notes[name] != here[name] for name in tied_to):
        raise EngineError(
            f"it was built by {describe(notes['library'], notes['version'])} on {notes['platform']} for "
            f"{notes['gpu'] or 'RTX cards'}, and this is {library} on {here['platform']} with {gpu}"
        )


def _rebuild_command(path: Path, notes: dict[str, Any]) -> str:
    words = ["edgeface", "build", notes.get("source", "MODEL")]
    if "precision" in notes:
        words += ["--precision", notes["precision"]]
    for name, value in notes.get("geometry", {}).items():
        if name in ("size", "batch"):
            words += [f"--{name}", value]
        elif name == "frame_size" and value:
            words += ["--frame-size", "x".join(map(str, value))]
    return shlex.join(map(str, [*words, "--out", path]))
