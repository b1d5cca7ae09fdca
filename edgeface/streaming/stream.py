"""Sources in, steps out: each frame with its detections, tracks and events."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..arrays import Pixels
from ..detections import Detections
from ..drawing import draw
from ..errors import OptionError
from ..tracking import Event, Track, Tracker
from .reader import ROTATIONS, Capture, Reader
from .sources import SourceName, parse_source

if TYPE_CHECKING:
    from ..detector import Detector

MAX_SOURCES = 64
_POLL_SECONDS = 0.1  # how soon `stop`, and a visitor's leaving during an outage, are noticed


@dataclass(frozen=True, eq=False)
class Step:
    source: str
    """The source's name, without its password."""
    frame: Pixels
    """BGR and upright. The caller owns it."""
    number: int
    """The frame's place in its source, from 0. A live source skips those that the caller was too slow for."""
    time: float
    """Seconds: a file's own timestamp, or since a live stream began."""
    detections: Detections
    tracks: list[Track]
    main: Track | None
    events: list[Event]
    live: bool
    frame_rate: float
    """As the source states it."""
    frame_count: int | None
    """As a file states it."""
    repeated: bool = False
    """The source is down or was stopped, and its last frame comes again only to carry the `left` events."""

    def draw(self) -> Pixels:
        """A copy of the frame with the tracks on it."""
        canvas = self.frame.copy()
        draw(canvas, self.tracks)
        return canvas

    def to_dict(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "frame": self.number,
            "time": round(self.time, 3),
            "width": self.frame.shape[1],
            "height": self.frame.shape[0],
            "detections": self.detections.to_dicts(),
            "tracks": [track.to_dict() for track in self.tracks],
        }


@dataclass(eq=False)
class _Channel:
    reader: Reader
    tracker: Tracker
    latest: Step | None = None

    def advance(self, capture: Capture, detections: Detections) -> Step:
        reader, tracker = self.reader, self.tracker
        # An outage's clock may have passed the moment at which the first new frame was read.
        time = max(capture.time, self.latest.time) if self.latest else capture.time
        events = tracker.update(detections, time, capture.pixels)
        tracks, main = tracker.tracks, tracker.main
        if capture.last:
            events += tracker.finish()
        details = reader.live, reader.frame_rate, reader.frame_count
        self.latest = Step(
            reader.source.name, capture.pixels, capture.number, time, detections, tracks, main, events, *details
        )
        return self.latest

    def without_frame(self, ending: bool) -> Iterator[Step]:
        if self.latest is not None:
            time = self.reader.now() if self.reader.live else self.latest.time
            nothing = self.latest.detections[:0]
            events = self.tracker.update(nothing, time) + (self.tracker.finish() if ending else [])
            self.latest = replace(
                self.latest, time=time, detections=nothing, tracks=[], main=None, events=events, repeated=True
            )
            if events:
                yield self.latest


class Stream:
    """What `Detector.stream` gives. The sources open when a loop over it starts, and close when the loop ends."""

    def __init__(
        self,
        detector: Detector,
        source: SourceName | Sequence[SourceName],
        rotate: int,
        tracker: Tracker | None,
        wait: bool,
    ) -> None:
        names = list(source) if isinstance(source, list | tuple) else [source]
        if not 1 <= len(names) <= MAX_SOURCES:
            raise OptionError(f"a stream takes from 1 to {MAX_SOURCES} sources; got {len(names)}")
        if rotate not in ROTATIONS:
            raise OptionError(f"rotate must be 0, 90, 180 or 270 degrees clockwise; got {rotate!r}")
        self._sources = [parse_source(name) for name in names]  # type: ignore[arg-type]
        self._detector, self._rotate, self._tracker, self._wait = detector, rotate, tracker or Tracker(), wait
        self._stopped = False

    def stop(self) -> None:
        """End the loop, after a `left` event for each visitor. Safe from any thread and from a signal handler."""
        self._stopped = True

    def __iter__(self) -> Generator[Step, None, None]:
        changed = threading.Condition()
        readers = [Reader(source, self._rotate, self._wait, changed) for source in self._sources]
        try:
            for reader in readers:
                reader.start()
            yield from self._steps([_Channel(reader, replace(self._tracker)) for reader in readers], changed)
        finally:
            for reader in readers:  # all at once, so that their timeouts do not add up
                reader.stop()
            for reader in readers:
                reader.close()

    def _steps(self, channels: list[_Channel], changed: threading.Condition) -> Iterator[Step]:
        # Frames pile up when detection is the slower part. Given several, a GPU runs one while the next is prepared.
        overlap = self._detector.backend != "cpu"
        while channels and not self._stopped:
            with changed:
                ready = {channel: captures for channel in channels if (captures := channel.reader.take(every=overlap))}
                for channel in channels:
                    if channel not in ready and channel.reader.error is not None:
                        raise channel.reader.error
                if not ready:
                    changed.wait(_POLL_SECONDS)
            taken = [(channel, capture) for channel, captures in ready.items() for capture in captures]
            results = self._detector.detect_batch([capture.pixels for _, capture in taken])
            for (channel, capture), detections in zip(taken, results, strict=True):
                if self._stopped:
                    break
                yield channel.advance(capture, detections)
                if capture.last:
                    channels.remove(channel)
            for channel in channels:
                if channel not in ready and channel.reader.live and not channel.reader.connected:
                    yield from channel.without_frame(ending=False)
        for channel in channels:
            yield from channel.without_frame(ending=True)
