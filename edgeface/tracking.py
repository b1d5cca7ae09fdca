"""From detections to visitors: stable ids, steady boxes, and one event for each thing that happens."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import cv2
import lap
import numpy as np
from numpy.typing import NDArray

from ._kernels import tracking as kernel
from .arrays import SCORE, Floats, Pixels, sides
from .detections import MASKED_FROM, Detection, Detections
from .errors import OptionError
from .images import Frame

_GATE, _GATE_GROWTH, _WIDEST_GATE, _GATE_AFTER_CUT = 0.9, 3.0, 2.0, 0.5  # in box sizes; the growth is per second
_HOLD_SECONDS = 0.4  # how long the box of an unseen visitor is still shown
_CUT_LIKENESS = 0.4
_THUMBNAIL = (16, 12)
_MASK_SECONDS, _MASK_MARGIN = 0.25, 0.15
_MAIN_LEAD = 1.2  # how much larger another visitor must be to become the main one


@dataclass(frozen=True, eq=False)
class Track(Detection):
    """A visitor in view. The box, score, landmarks and mask probability are smoothed."""

    id: int
    dwell: float
    """Seconds from first seen to last seen."""
    mask_state: bool | None

    @property
    def wears_mask(self) -> bool | None:
        """Debounced: it changes only with a mask_on or mask_off event."""
        return self.mask_state

    @property
    def label(self) -> str:
        return f"#{self.id}"

    def to_dict(self) -> dict[str, Any]:
        return {"id": self.id, **super().to_dict(), "wears_mask": self.wears_mask, "dwell": round(self.dwell, 3)}


@dataclass(frozen=True)
class Event:
    kind: str
    """One of arrived, left, mask_on and mask_off."""
    time: float
    track: Track

    def to_dict(self) -> dict[str, Any]:
        return {"event": self.kind, "time": round(self.time, 3), **self.track.to_dict()}


@dataclass(slots=True)
class _Visit:
    first_seen: float
    last_seen: float
    masked: float | None
    id: int = 0  # until the visitor has arrived
    presence: float = 0.0
    """Seconds seen less seconds missed, before arriving."""
    mask_state: bool | None = None
    mask_doubt: float = 0.0
    """Seconds for which the other mask state has been seen."""
    behind_cut: bool = False


@dataclass(eq=False)
class Tracker:
    """Follows faces or people. All times are in seconds, so it behaves alike at any frame rate.

    After each `update`, `tracks` lists the visitors in view, and `main` is the nearest of them, or None.
    """

    arrive_after: float = 0.3
    leave_after: float = 2.0
    mask_after: float = 0.8
    region: tuple[float, float, float, float] | None = None
    """x1, y1, x2, y2 in pixels; only boxes whose centre is inside count."""
    min_size: float = 0.0
    """In pixels; only boxes with the area of a square of this side count."""

    def __post_init__(self) -> None:
        for name in ("arrive_after", "leave_after", "mask_after", "min_size"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise OptionError(f"{name} must be a number, zero or more; got {value!r}")
        if self.region is not None and not (
            np.shape(self.region) == (4,) and self.region[0] < self.region[2] and self.region[1] < self.region[3]
        ):
            raise OptionError(f"region must be x1, y1, x2, y2, with x1 < x2 and y1 < y2; got {self.region!r}")
        self._arrivals = 0
        self._reset()

    def _reset(self) -> None:
        self.tracks: list[Track] = []
        self.main: Track | None = None
        self._visits: list[_Visit] = []
        # A row of each for each visit.
        self._motion = np.empty((0, kernel.MOTION_COLUMNS))
        self._smoothed: Floats = np.empty((0, 5), np.float32)
        self._time: float | None = None
        self._thumbnail: Pixels | None = None

    def update(self, detections: Detections, time: float, frame: NDArray[Any] | None = None) -> list[Event]:
        """Take one frame's detections at `time`, from any clock that never runs backwards. Gives what happened.

        With the frame, cuts can be told from misses, so a box that is missed for a moment stays in `tracks`.
        """
        elapsed = 0.0 if self._time is None else time - self._time
        if not (elapsed >= 0 and math.isfinite(time)):
            raise OptionError(
                f"time went from {self._time} to {time}; use time.monotonic(), or finish() between videos"
            )
        found, masks = self._eligible(detections)
        if self._visits and len(found) and found.shape[1] != self._smoothed.shape[1]:
            raise OptionError("these detections have other landmarks than the last; use one tracker for each model")
        self._time = time
        if frame is not None and (self._visits or len(found)) and self._is_cut(frame):
            for visit in self._visits:
                visit.behind_cut = True

        matches = self._match(found, time)
        if len(found) > len(matches) - matches.count(-1):
            matches += self._begin_visits(found, masks, set(matches), time)
        events, tracks, staying = [], [], []
        rows = self._smoothed.copy()  # tracks own their arrays
        for index, (visit, match) in enumerate(zip(self._visits, matches, strict=True)):
            kind = self._seen(visit, masks[match], time, elapsed) if match >= 0 else self._missed(visit, time, elapsed)
            if kind != "left":
                staying.append(index)
            if visit.id:
                track = _track(visit, rows[index])
                if kind:
                    events.append(Event(kind, time, track))
                held = frame is not None and not visit.behind_cut and time - visit.last_seen <= _HOLD_SECONDS
                if match >= 0 or (held and not kind):
                    tracks.append(track)
        if len(staying) < len(matches):
            self._visits = [self._visits[index] for index in staying]
            self._motion, self._smoothed = self._motion[staying], self._smoothed[staying]
        self.tracks, self.main = tracks, self._choose_main(tracks)
        return events

    def finish(self) -> list[Event]:
        """The source has ended: everyone leaves. The tracker can then be used again, and gives new ids."""
        visits = zip(self._visits, self._smoothed, strict=True)
        events = [Event("left", self._time or 0.0, _track(visit, row)) for visit, row in visits if visit.id]
        self._reset()
        return events

    def _eligible(self, detections: Detections) -> tuple[Floats, list[float] | list[None]]:
        """A table of the detections that count, and their mask probabilities."""
        if self.min_size:
            detections = detections[sides(detections.boxes) >= self.min_size]
        if self.region is not None:
            centres = (detections.boxes[:, :2] + detections.boxes[:, 2:]) / 2
            detections = detections[np.minimum(centres - self.region[:2], self.region[2:] - centres).min(axis=1) >= 0]
        parts, points = [detections.boxes, detections.scores[:, None]], detections.landmarks
        if points is not None:
            parts.append(points.reshape(len(points), 2 * points.shape[1]))
        masks = [None] * len(detections) if detections.masked is None else detections.masked.tolist()
        return np.ascontiguousarray(np.concatenate(parts, axis=1), np.float32), masks

    def _is_cut(self, frame: NDArray[Any]) -> bool:
        thumbnail: Any = cv2.resize(Frame(frame).pixels, _THUMBNAIL, interpolation=cv2.INTER_NEAREST).ravel()
        previous, self._thumbnail = self._thumbnail, thumbnail
        if previous is None:
            return False
        return len(previous) != len(thumbnail) or kernel.likeness(previous, thumbnail) < _CUT_LIKENESS

    def _match(self, found: Floats, time: float) -> list[int]:
        """Each visit's row of `found`, or -1. The matched ones are moved."""
        if not self._visits or not len(found):
            return [-1] * len(self._visits)
        unseen, gates = np.array(
            [
                [time - visit.last_seen for visit in self._visits],
                [_gate(visit, time) for visit in self._visits],
            ],
            np.float64,
        )
        costs = kernel.costs(self._motion, unseen, gates, found)
        matches = lap.lapjv(costs, extend_cost=True, cost_limit=1.0, return_cost=False)[0].astype(np.intc, copy=False)
        kernel.follow(self._motion, self._smoothed, unseen, matches, found)
        result: list[int] = matches.tolist()
        return result

    def _begin_visits(self, found: Floats, masks: list[float] | list[None], taken: set[int], time: float) -> list[int]:
        new = [index for index in range(len(found)) if index not in taken]
        rows, motion = found[new], np.zeros((len(new), kernel.MOTION_COLUMNS))
        kernel.follow(motion, rows, np.zeros(len(new)), np.array(new, np.intc), found)
        self._smoothed = np.concatenate([self._smoothed, rows]) if self._visits else rows
        self._motion = np.concatenate([self._motion, motion])
        self._visits += [_Visit(time, time, masks[index]) for index in new]
        return new

    def _seen(self, visit: _Visit, masked: float | None, time: float, elapsed: float) -> str | None:
        elapsed = min(elapsed, time - visit.first_seen)
        visit.last_seen, visit.behind_cut = time, False
        if masked is not None and visit.masked is not None:
            visit.masked += (masked - visit.masked) * -math.expm1(-elapsed / _MASK_SECONDS)
        if not visit.id:
            visit.presence += elapsed
            if visit.presence < self.arrive_after:
                return None
            self._arrivals += 1
            visit.id, visit.mask_state = self._arrivals, None if visit.masked is None else visit.masked >= MASKED_FROM
            return "arrived"
        if visit.masked is None or (visit.masked - MASKED_FROM) * (-1 if visit.mask_state else 1) < _MASK_MARGIN:
            visit.mask_doubt = 0.0
            return None
        visit.mask_doubt += elapsed
        if visit.mask_doubt < self.mask_after:
            return None
        visit.mask_state, visit.mask_doubt = not visit.mask_state, 0.0
        return "mask_on" if visit.mask_state else "mask_off"

    def _missed(self, visit: _Visit, time: float, elapsed: float) -> str | None:
        if visit.id:
            return "left" if time - visit.last_seen > self.leave_after else None
        visit.presence -= elapsed
        return "left" if visit.presence < 0 else None

    def _choose_main(self, tracks: list[Track]) -> Track | None:
        """The largest box, with a head start for the present one, so that two equals do not alternate."""
        current = self.main and self.main.id

        def area(track: Track) -> float:
            x1, y1, x2, y2 = track.box.tolist()
            return float((x2 - x1) * (y2 - y1) * (_MAIN_LEAD**2 if track.id == current else 1))

        return max(tracks, key=area, default=None)


def _gate(visit: _Visit, time: float) -> float:
    """How far from its expected place a visit may be found."""
    return _GATE_AFTER_CUT if visit.behind_cut else min(_GATE + _GATE_GROWTH * (time - visit.last_seen), _WIDEST_GATE)


def _track(visit: _Visit, row: Floats) -> Track:
    landmarks = row[5:].reshape(-1, 2) if len(row) > 5 else None
    dwell = visit.last_seen - visit.first_seen
    return Track(row[:SCORE], row.item(SCORE), landmarks, visit.masked, visit.id, dwell, visit.mask_state)
