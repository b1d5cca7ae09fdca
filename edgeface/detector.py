"""The public entry point."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .arrays import Floats
from .backends.base import Backend, Transfer, decode_each, find_candidates
from .backends.choice import open_backend
from .cache import Cache
from .detections import Detections, is_rgb
from .errors import EdgefaceError, ImageError, require_fraction
from .geometry import Geometry, Placement
from .images import Frame
from .suppression import NMS

if TYPE_CHECKING:
    from .images import Image
    from .streaming.sources import SourceName
    from .streaming.stream import Stream
    from .tracking import Tracker
    from .windows import Scanner


class Detector:
    """Finds what its model was trained for. Safe to share between threads, which take turns.

    Args:
        model: A bundled name, or the path of a model file or an engine.
        backend: "tensorrt", "cpu", or "auto" for the best that works.
        precision: "fp32", "fp16", "int8", or "auto": FP16 on a GPU, the model's own choice on a CPU.
        size: Long side of the network's input; the model's own (640 for "face") by default.
        threshold: Lowest score to report; the model's own by default.
        nms: "linear", "gaussian", "blend", "hard", or an `NMS` with its parameters; the model's own by default.
        threads: CPU threads for the network; up to four by default.
        batch: Most frames that `detect_batch` gives a GPU at once; 1 by default.
        frame_size: The camera's (width, height), for an engine of one fixed shape.
        cache_dir: Where engines are kept; else $EDGEFACE_CACHE, else the user's cache folder.
        memory: "copy" moves frames to the GPU's memory; "mapped" lets the GPU read and write the host's.
        resize: Whether the "cpu" or the "gpu" scales frames. Like `memory`, it matters only with TensorRT.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "face",
        backend: str = "auto",
        precision: str = "auto",
        size: int | None = None,
        threshold: float | None = None,
        nms: str | NMS | None = None,
        threads: int | None = None,
        *,
        batch: int | None = None,
        frame_size: tuple[int, int] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        memory: str = "copy",
        resize: str = "cpu",
    ) -> None:
        if threshold is not None:
            require_fraction("threshold", threshold)
        chosen = nms if nms is None or isinstance(nms, NMS) else NMS(nms)
        transfer, cache = Transfer(memory, resize), Cache(cache_dir)
        self.runner = open_backend(model, backend, precision, size, batch, frame_size, threads, cache, transfer)
        """The backend itself, for measuring its stages. Only `detect` and its kin are safe between threads."""
        self.spec = self.runner.spec
        self.nms = chosen or NMS(self.spec.nms)
        self.threshold = self.spec.threshold if threshold is None else float(threshold)
        self._lock = threading.Lock()
        # Also runs if the detector is dropped, and at exit, while CUDA is still up.
        self._release = weakref.finalize(self, _release, self.runner, self._lock, os.getpid())
        self._scanner: Scanner | None = None
        if self.spec.windows is not None:
            from . import windows

            self._scanner = windows.Scanner(self.runner)

    @property
    def backend(self) -> str:
        """The one in use: "tensorrt" or "cpu"."""
        return self.runner.name

    @property
    def precision(self) -> str:
        return self.runner.precision

    @property
    def size(self) -> int:
        return self.runner.geometry.size

    def detect(self, frame: Image, color: str = "bgr") -> Detections:
        """Detect in an array, a picture file or encoded bytes. `color` is an array's channel order."""
        checked = Frame(frame, is_rgb(color))
        return self._run(checked, self.runner.geometry.place(checked.height, checked.width))

    def detect_batch(self, frames: Iterable[Image], color: str = "bgr") -> list[Detections]:
        """What `detect` gives for each frame, in order.

        On a GPU, neighbours of one shape share a call, and each call runs while the host prepares the next.
        """
        if isinstance(frames, str | bytes | os.PathLike) or (
            isinstance(frames, np.ndarray) and _is_one_frame(frames.shape)
        ):
            raise ImageError("detect_batch takes a list of frames, but got one; use detect, or pass [frame]")
        results: list[Detections] = []
        finish_earlier: Callable[[], list[Detections]] = list
        for group, placements in _groups(frames, is_rgb(color), self.runner.geometry):
            finish = self._start(group, placements)
            results += finish_earlier()
            finish_earlier = finish
        return results + finish_earlier()

    def stream(
        self,
        source: SourceName | Sequence[SourceName],
        *,
        rotate: int = 0,
        tracker: Tracker | None = None,
        wait: bool = False,
    ) -> Stream:
        """Frames, tracks and events from one source or several. Leaving the loop releases them.

        Args:
            source: A camera's index or device, a video file, a URL, a GStreamer pipeline or "csi://0".
            rotate: Degrees clockwise that make the picture upright: 0, 90, 180 or 270.
            tracker: The settings for tracking; each source gets a fresh tracker like it.
            wait: Keep trying a live source that is down at the start, instead of raising SourceError.
        """
        from .streaming.stream import Stream

        return Stream(self, source, rotate, tracker, wait)

    def close(self) -> None:
        """Free the backend's memory. Closing twice is harmless."""
        self._release()

    def __enter__(self) -> Detector:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (
            f"Detector(task={self.spec.task!r}, backend={self.backend!r}, precision={self.precision!r}, "
            f"size={self.size}, threshold={self.threshold}, nms={self.nms.method!r})"
        )

    def _run(self, frame: Frame, placement: Placement) -> Detections:
        with self._lock:
            self._require_open()
            if self._scanner is None:
                (table,) = find_candidates(self.runner, [frame], [placement], self.threshold)
            else:
                table = self._scanner.find_candidates(frame, self.threshold)
        self.runner.lap("decode")
        return self._suppress(table)

    def _start(self, frames: list[Frame], placements: list[Placement]) -> Callable[[], list[Detections]]:
        """Hand the frames to the backend; gives the function that finishes the call. No lock is held in between."""
        if self._scanner is not None:
            return list(map(self._run, frames, placements)).copy
        with self._lock:
            self._require_open()
            wait = self.runner.start(frames, placements)

        def finish() -> list[Detections]:
            with self._lock:
                self._require_open()
                tables = decode_each(self.runner, wait(), placements, self.threshold)
            self.runner.lap("decode")
            return list(map(self._suppress, tables))

        return finish

    def _suppress(self, table: Floats) -> Detections:
        detections = Detections.from_table(self.nms.suppress(table, self.threshold)[0], self.spec.layout)
        self.runner.lap("nms")
        return detections

    def _require_open(self) -> None:
        if not self._release.alive:
            raise EdgefaceError("this detector is closed; make a new one")


def _groups(images: Iterable[Image], rgb: bool, geometry: Geometry) -> Iterator[tuple[list[Frame], list[Placement]]]:
    """Runs of neighbours that can share a call."""
    frames: list[Frame] = []
    placements: list[Placement] = []
    for index, image in enumerate(images):
        try:
            frame = Frame(image, rgb)
        except ImageError as error:
            raise ImageError(f"frame {index}: {error}") from error
        placement = geometry.place(frame.height, frame.width)
        if frames and placement.padded != placements[0].padded:
            yield frames, placements
            frames, placements = [], []
        frames.append(frame)
        placements.append(placement)
        if len(frames) == geometry.batch:
            yield frames, placements
            frames, placements = [], []
    if frames:
        yield frames, placements


def _release(backend: Backend, lock: threading.Lock, process: int) -> None:
    if os.getpid() == process:
        with lock:
            backend.close()
    else:
        # A forked child has neither the backend's threads nor its GPU; freeing it would wait for them for ever.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(backend))


def _is_one_frame(shape: tuple[int, ...]) -> bool:
    return len(shape) < 3 or (len(shape) == 3 and shape[2] in (1, 3, 4))
