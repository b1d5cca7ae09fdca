"""Reads one source on its own thread: the newest frame of a live one, every frame of a file."""

from __future__ import annotations

import atexit
import logging
import math
import threading
import time
from collections import deque
from typing import Any, NamedTuple

import cv2

from ..errors import SourceError
from .sources import Source, silence_decoders

ROTATIONS = {0: None, 90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}
_FRAMES_AHEAD = 4
_FIRST_RETRY, _SLOWEST_RETRY = 0.25, 5.0
_USUAL_RATE = 30.0
_log = logging.getLogger("edgeface")


class Capture(NamedTuple):
    pixels: Any
    number: int
    time: float
    last: bool = False


class Reader:
    """`changed` guards the waiting frames and is notified whenever there is news. Readers of one stream share it."""

    def __init__(self, source: Source, rotate: int, wait: bool, changed: threading.Condition) -> None:
        self.source = source
        self.live = source.live is not False
        self.connected = False
        self.frame_rate = _USUAL_RATE
        self.frame_count: int | None = None
        self.error: BaseException | None = None
        self._rotation, self._wait, self._changed = ROTATIONS[rotate], wait, changed
        self._waiting: deque[Capture] = deque()
        self._count = 0
        self._started = time.monotonic()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"edgeface {source.name}", daemon=True)

    def start(self) -> None:
        atexit.register(self.close)  # a thread that is inside OpenCV when the interpreter ends can abort it
        self._thread.start()

    def now(self) -> float:
        """A live source's clock, which setting the system's time does not move."""
        return time.monotonic() - self._started

    def take(self, every: bool) -> list[Capture]:
        """The oldest waiting frame, or every one. A live source never has more than one. The caller holds `changed`."""
        taken = [self._waiting.popleft() for _ in range(len(self._waiting))[: None if every else 1]]
        if taken and len(self._waiting) <= _FRAMES_AHEAD // 2:  # refilled in bursts, which wakes the thread less often
            self._changed.notify_all()
        return taken

    def stop(self) -> None:
        self._stopping.set()
        with self._changed:
            self._changed.notify_all()

    def close(self) -> None:
        """Returns once the source is released."""
        self.stop()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()
        atexit.unregister(self.close)

    def _run(self) -> None:
        try:
            self._read_until_done()
        except BaseException as error:  # raised again in the consumer's thread
            with self._changed:
                self.error = error
                self._changed.notify_all()

    def _read_until_done(self) -> None:
        delay, said = _FIRST_RETRY, False
        while not self._stopping.is_set():
            count = self._count
            try:
                self._read_connection()
            except SourceError:
                if not (self.live and (self._count or self._wait)):
                    raise
            if not self.live or self._stopping.is_set():
                return
            # Said once for each outage, so that a camera that is dead for a month does not fill the log.
            if self._count > count or not said:
                _log.warning(
                    "%s %s; reconnecting", self.source.name, "was cut, or stalled" if self._count else "is down"
                )
                silence_decoders()
                delay, said = _FIRST_RETRY, True
            self._stopping.wait(delay)
            delay = min(2 * delay, _SLOWEST_RETRY)

    def _read_connection(self) -> None:
        capture = self.source.open()
        try:
            rate, length = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
            self.frame_rate = rate if 0 < rate <= 1000 else _USUAL_RATE
            if self.source.live is None and not self._count:
                self.live = not length > 0
            self.frame_count = int(length) if not self.live and 0 < length < math.inf else None
            if (first := self._read(capture)) is None:
                raise self.source.failure()
            if self._count:
                _log.warning("%s is back", self.source.name)
            self.connected = True
            (self._pass_newest if self.live else self._pass_all)(capture, first)
        finally:
            self.connected = False
            capture.release()

    def _read(self, capture: cv2.VideoCapture) -> Capture | None:
        succeeded, pixels = capture.read()
        if not succeeded:
            return None
        moment = self.now() if self.live else capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        return Capture(pixels if self._rotation is None else cv2.rotate(pixels, self._rotation), 0, moment)

    def _pass_newest(self, capture: cv2.VideoCapture, frame: Capture | None) -> None:
        while frame is not None and not self._stopping.is_set():
            with self._changed:
                self._waiting.clear()
                self._put(frame)
            frame = self._read(capture)

    def _pass_all(self, capture: cv2.VideoCapture, frame: Capture) -> None:
        """Reads one frame ahead, so that the last is known to be the last."""
        while not self._stopping.is_set():
            following = self._read(capture)
            if following is None and self._count + 1 < 0.9 * (self.frame_count or 0):
                name = self.source.name
                _log.warning(
                    "%s ends after %d of its %d frames; it may be cut short", name, self._count + 1, self.frame_count
                )
            with self._changed:
                self._changed.wait_for(lambda: len(self._waiting) < _FRAMES_AHEAD or self._stopping.is_set())
                self._put(frame._replace(last=following is None))
            if following is None:
                return
            # Raw streams have no timestamps, and joined files have some that go back.
            frame = (
                following if following.time > frame.time else following._replace(time=frame.time + 1 / self.frame_rate)
            )

    def _put(self, frame: Capture) -> None:
        self._waiting.append(frame._replace(number=self._count))
        self._count += 1
        self._changed.notify_all()
