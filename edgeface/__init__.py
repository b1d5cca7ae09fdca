"""Faces, landmarks and masks in camera frames, on TensorRT or ONNX Runtime."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from .errors import (
    BackendError,
    CacheError,
    ConversionError,
    CudaError,
    DataError,
    EdgefaceError,
    EngineError,
    ImageError,
    ModelError,
    OptionError,
    SourceError,
    explained_imports,
)

if TYPE_CHECKING:
    from .detections import Detection, Detections
    from .detector import Detector
    from .images import SAMPLE_PHOTO
    from .streaming.stream import Step, Stream
    from .suppression import NMS
    from .tracking import Event, Track, Tracker

# ONNX Runtime's wheels report to Microsoft and store a device id, unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.3.3"
__all__ = [
    "NMS",
    "SAMPLE_PHOTO",
    "BackendError",
    "CacheError",
    "ConversionError",
    "CudaError",
    "DataError",
    "Detection",
    "Detections",
    "Detector",
    "EdgefaceError",
    "EngineError",
    "Event",
    "ImageError",
    "ModelError",
    "OptionError",
    "SourceError",
    "Step",
    "Stream",
    "Track",
    "Tracker",
]

# Loaded on first use, so that `edgeface doctor` still runs where OpenCV is broken.
_HOMES = {
    "Detection": "detections",
    "Detections": "detections",
    "Detector": "detector",
    "Event": "tracking",
    "NMS": "suppression",
    "SAMPLE_PHOTO": "images",
    "Step": "streaming.stream",
    "Stream": "streaming.stream",
    "Track": "tracking",
    "Tracker": "tracking",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'edgeface' has no attribute {name!r}")
        with explained_imports():
            return getattr(import_module(f".{_HOMES[name]}", __name__), name)
