"""What a source's name means, and how OpenCV opens it."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path

import cv2

from ..cores import usable_cores
from ..errors import SourceError, on_jetson, redact

SourceName = int | str | os.PathLike[str]

VIDEO_SUFFIXES = frozenset(
    {
        ".3gp",
        ".avi",
        ".flv",
        ".h264",
        ".h265",
        ".m4v",
        ".mjpeg",
        ".mkv",
        ".mov",
        ".mp4",
        ".mpeg",
        ".mpg",
        ".mts",
        ".ts",
        ".webm",
        ".wmv",
    }
)
OPEN_SECONDS, STALL_SECONDS = 10.0, 5.0

_DECODING_THREADS = usable_cores(most=16, spare=1)  # one core is left for detecting
_LIVE_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "srt", "udp", "rtp", "tcp")
_TO_APPSINK = " ! videoconvert ! video/x-raw, format=BGR ! appsink sync=false max-buffers=2"
_CSI = (
    "nvarguscamerasrc sensor-id={} ! video/x-raw(memory:NVMM), width=1280, height=720, framerate=30/1 "
    "! nvvidconv ! video/x-raw, format=BGRx"
)
_REMEDIES = {
    "camera": "check that it is plugged in, that no other program uses it, and that this user is in the video group",
    "file": "it is damaged, or not a video; check that a player opens it",
    "url": "check the address, the user and the password, and that the server is up",
    "pipeline": "try it with gst-launch-1.0",
}


@dataclass(frozen=True)
class Source:
    name: str
    """Safe to show: it holds no password."""
    kind: str
    live: bool | None
    """None for HTTP, which serves both files and cameras."""
    target: int | str = field(repr=False)
    secret: bool = False

    def open(self) -> cv2.VideoCapture:
        if self.secret:  # both libraries quote the address in some of their complaints
            silence_decoders()
        timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, int(OPEN_SECONDS * 1000)]
        timeouts += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, int(STALL_SECONDS * 1000)]
        # The library is always named: OpenCV would otherwise try each in turn, and print the address.
        library, parameters = {
            "camera": (cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY, []),
            "file": (cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, _DECODING_THREADS]),
            "url": (cv2.CAP_FFMPEG, [*timeouts, cv2.CAP_PROP_N_THREADS, 1]),  # each decoding thread adds a frame of lag
            "pipeline": (cv2.CAP_GSTREAMER, timeouts),
        }[self.kind]
        capture = cv2.VideoCapture(self.target, library, parameters)
        if not capture.isOpened():
            raise self.failure()
        if library == cv2.CAP_FFMPEG:
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # phones' videos; the default differs between releases
        return capture

    def failure(self) -> SourceError:
        return SourceError(f"cannot read the {self.kind} {self.name}: {_REMEDIES[self.kind]}")


def silence_decoders() -> None:
    """Turn off OpenCV's and FFmpeg's own logs. They have no setting for one capture alone."""
    os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"
    getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # OpenCV 4 has it at the top


def is_stream(text: str) -> bool:
    """Whether a command-line argument names a source of frames, not a picture or a folder."""
    if os.path.isdir(text):  # noqa: PTH112 (unlike Path's, these do not raise for a long pipeline)
        return False
    return _kind(text) != "file" or Path(text).suffix.lower() in VIDEO_SUFFIXES


def _kind(text: str) -> str:
    if os.path.isfile(text):  # noqa: PTH113
        return "file"
    if text.isdecimal() or text.startswith(("/dev/video", "/dev/v4l/")):
        return "camera"
    if re.match(r"\w+://", text):
        return "pipeline" if text.startswith("csi://") else "url"
    return "pipeline" if re.search(r"\s!|!\s", text) and Path(text).suffix.lower() not in VIDEO_SUFFIXES else "file"


def parse_source(source: SourceName) -> Source:
    if isinstance(source, bool) or not isinstance(source, Integral | str | os.PathLike):
        raise SourceError(
            f"a source is a camera's index, a path, a URL or a GStreamer pipeline; got a {type(source).__name__}. "
            "For frames of your own, use detect and a Tracker"
        )
    text = os.fspath(source) if isinstance(source, os.PathLike) else str(source)
    kind, name = "camera" if isinstance(source, Integral) else _kind(text), redact(text)
    if kind == "camera":
        return Source(name, kind, True, int(text) if text.lstrip("-").isdecimal() else text)
    if kind == "url":
        return Source(name, kind, True if text.partition(":")[0].lower() in _LIVE_SCHEMES else None, text, name != text)
    if kind == "pipeline":
        return Source(name, kind, not re.search("filesrc|num-buffers", text), _pipeline(text, name), name != text)
    if not os.path.isfile(text):  # noqa: PTH113
        raise SourceError(f"there is no video file {name}; check the path")
    return Source(name, kind, False, str(Path(text).absolute()))  # absolute, or FFmpeg reads 12:30.mp4 as a protocol


def _pipeline(text: str, name: str) -> str:
    if text.startswith("csi://"):
        if not text.removeprefix("csi://").isdecimal():
            raise SourceError(f"a CSI camera is named by its sensor's number, as in csi://0; got {name}")
        text = _CSI.format(text.removeprefix("csi://"))
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        remedy = (
            "pip uninstall opencv-python, so that JetPack's is used"
            if on_jetson()
            else "use your system's python3-opencv"
        )
        raise SourceError(f"{name} needs an OpenCV with GStreamer, which PyPI's lacks. To mend it: {remedy}")
    return text if "appsink" in text else text + _TO_APPSINK
