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
    explained_imports,
)

if TYPE_CHECKING:
    from .detections import Detection, Detections
    from .detector import Detector
    from .images import SAMPLE_PHOTO
    from .suppression import NMS

# ONNX Runtime's wheels report to Microsoft and store a device id, unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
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
    "ImageError",
    "ModelError",
    "OptionError",
]

# Loaded on first use, so that `edgeface doctor` still runs where OpenCV is broken.
_HOMES = {
    "Detection": "detections",
    "Detections": "detections",
    "Detector": "detector",
    "NMS": "suppression",
    "SAMPLE_PHOTO": "images",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'edgeface' has no attribute {name!r}")
        with explained_imports():
            return getattr(import_module(f".{_HOMES[name]}", __name__), name)
