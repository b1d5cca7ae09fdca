"""Where annotated frames can go: a video file, or a window."""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path

import cv2

from ..arrays import Pixels
from ..drawing import caption
from ..errors import OptionError
from ..files import check_writable
from .stream import Step

CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}
_LONGEST_GAP = 2.0  # seconds; a longer outage is left out of a recording
_QUIT_KEYS = (ord("q"), 27)


class VideoFile:
    def __init__(self, path: Path) -> None:
        check_writable(path)
        self._path = path
        self._writer: cv2.VideoWriter | None = None
        self._size = (0, 0)
        self._written_until = 0.0

    def write(self, canvas: Pixels, step: Step) -> None:
        if self._writer is None:
            self._size, self._written_until = (canvas.shape[1], canvas.shape[0]), step.time
            codec = cv2.VideoWriter.fourcc(*CODECS[self._path.suffix.lower()])
            self._writer = cv2.VideoWriter(
                str(self._path.absolute()), cv2.CAP_FFMPEG, codec, step.frame_rate, self._size
            )
            if not self._writer.isOpened():
                raise OptionError(
                    f"OpenCV cannot write {self._path} at this size and rate; try a name that ends in .avi"
                )
        copies = 1
        if step.live:  # frames were skipped, and the recording should still play at life's speed
            self._written_until = max(self._written_until, step.time - _LONGEST_GAP)
            copies = max(int((step.time - self._written_until) * step.frame_rate + 1), 0)
            self._written_until += copies / step.frame_rate
        # A camera can come back at another size, and OpenCV drops such frames without a word.
        sized = canvas if canvas.shape[1::-1] == self._size else cv2.resize(canvas, self._size)
        for _ in range(copies):
            self._writer.write(sized)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()


class Window:
    def __init__(self, title: str) -> None:
        # Without a display, OpenCV's Qt aborts the process.
        if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            raise OptionError("--show needs a display, and DISPLAY is not set; use --out instead")
        self._title = title
        try:
            cv2.namedWindow(title, cv2.WINDOW_NORMAL | cv2.WINDOW_GUI_NORMAL)
        except cv2.error as error:
            raise OptionError("this OpenCV has no windows; install opencv-python, not its headless build") from error
        self._shown_at: float | None = None
        self._step_time = self._interval = 0.0

    def show(self, canvas: Pixels, milliseconds: int = 0) -> bool:
        """Wait that long, or for a key if 0. False once the user has pressed q or Esc, or closed the window."""
        if self._shown_at is None:
            scale = min(1280 / canvas.shape[1], 900 / canvas.shape[0], 1)
            cv2.resizeWindow(self._title, round(canvas.shape[1] * scale), round(canvas.shape[0] * scale))
        self._shown_at = time.monotonic()
        cv2.imshow(self._title, canvas)
        if cv2.waitKey(milliseconds) & 0xFF in _QUIT_KEYS:
            return False
        try:
            return bool(cv2.getWindowProperty(self._title, cv2.WND_PROP_AUTOSIZE) >= 0)
        except cv2.error:
            return False

    def play(self, canvas: Pixels, step: Step) -> bool:
        """Show a stream's frame with the frame rate. A file plays at its own speed."""
        if self._shown_at is not None:
            if not step.live:
                time.sleep(min(max(step.time - self._step_time - (time.monotonic() - self._shown_at), 0), _LONGEST_GAP))
            interval = time.monotonic() - self._shown_at
            self._interval += (interval - self._interval) * (0.1 if self._interval else 1)
            caption(canvas, f"{1 / self._interval:.0f} fps", (0, 0), (255, 255, 255), max(canvas.shape[1] // 500, 2))
        self._step_time = step.time
        return self.show(canvas, 1)

    def close(self) -> None:
        cv2.destroyAllWindows()
