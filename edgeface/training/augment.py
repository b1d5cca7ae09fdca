"""Training samples: zoomed, tilted and relit views of the photos, several to a crop."""

from __future__ import annotations

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from ..arrays import Floats, Pixels, areas, sides
from ..spec import ModelSpec
from .store import Store
from .targets import BOX, COLUMNS, COUNTS, MIRRORED_POINTS, POINTS

_MOST_ZOOM = 3.5
_TRIES = 8  # to draw a photo that suits the view
_LEAST_VISIBLE = 0.3
_GREY = np.array([0.114, 0.587, 0.299])
_INFRARED = np.array([0.05, 0.15, 0.8])  # skin is bright in the near infrared, most like the red channel


@dataclass(frozen=True)
class Views:
    single: float = 0.2
    close_up: float = 0.33
    """Shares of the usual and of the wide crops. The rest are mosaics, which show more for the same work."""
    wide: float = 1.6
    """The wide crops' side, over the usual one's."""
    natural: float = 0.55
    """The share of views near the scale at which the photo would be detected; the rest are zoomed to a target."""
    smallest: float = 9
    """The least side to which a target is zoomed, in pixels."""
    tiny: float = 4
    """Targets with a smaller side are neither targets nor background."""
    zoom: float = _MOST_ZOOM
    """The most that a photo is enlarged to size a target in a mosaic."""
    fill: float = 1.0
    """Scales the greatest; a tall target leaves a view sooner than a square one."""
    tilt: float = 32
    """Degrees."""
    empty: float = 1.0
    """The chance that a photo without targets is used when it is drawn."""
    crowding: float = 0.0
    """Within its set, a photo is drawn for a mosaic as often as its number of targets to this power."""
    decoys: float = 0.0
    """The share of views that show what the starting checkpoint wrongly took for a target."""
    degraded: float = 1.0
    """The share of views whose light and sharpness are changed."""


@dataclass(frozen=True)
class _Harshness:
    dim_share: float
    least_gain: float
    dim_grain: float
    blurred_share: float


# A view that is alone in its crop has larger targets, which can still be seen under harsher changes.
_ALONE, _IN_MOSAIC = _Harshness(0.14, 0.1, 6, 0.14), _Harshness(0.035, 0.2, 4, 0.07)


def crop_multiple(spec: ModelSpec) -> int:
    """Every network goes down to stride 32, even if its anchors do not."""
    return max(spec.layout.alignment, 32)


class Batches:
    """Batch `step` depends on nothing but the seed, the step and the rank, so a resumed run sees the same ones."""

    def __init__(
        self,
        store: Store,
        crop: int,
        batch: int,
        spec: ModelSpec,
        seed: int,
        rank: int,
        views: Views,
        decoys: Mapping[int, Floats] | None = None,
    ) -> None:
        self._decoys = list((decoys or {}).items())
        self._store, self._crop, self._batch, self._size, self._key = store, crop, batch, spec.size, (seed, rank)
        multiple = crop_multiple(spec)
        self._views, self._wide = views, round(crop * views.wide / multiple) * multiple
        self._noise = np.random.default_rng(seed).normal(size=(2 * self._wide, 2 * self._wide, 3)).astype(np.float32)

    def __getitem__(self, step: int) -> tuple[Pixels, Floats, np.typing.NDArray[np.int64]]:
        """The crops, all their targets, and the crop that each target is in."""
        dice = random.Random(f"{self._key} {step}")
        # Every other batch has fewer, wider crops, in which a target that fills a frame is seen whole.
        side = self._wide if step % 2 else self._crop
        count = max(round(self._batch * (self._crop / side) ** 2), 1)
        crops = np.empty((count, side, side, 3), np.uint8)
        tables = [self._fill(crop, dice) for crop in crops]
        return crops, np.concatenate(tables), np.repeat(np.arange(count), [len(table) for table in tables])

    def _fill(self, crop: Pixels, dice: random.Random) -> Floats:
        side = len(crop)
        single = self._views.single if side == self._crop else self._views.close_up
        parts = 1 if dice.random() < single else 2 * side // self._crop
        tiles = [
            (left, top, right, bottom)
            for top, bottom in _spans(side, parts, dice)
            for left, right in _spans(side, parts if dice.random() < 0.7 else max(parts - 1, 1), dice)
        ]
        tables = []
        for left, top, right, bottom in tiles:
            targets = self._draw_view(crop[top:bottom, left:right], len(tiles) == 1, dice)
            targets[:, BOX] += (left, top) * 2
            targets[:, POINTS] += (left, top) * 5
            tables.append(targets)
        return np.concatenate(tables)

    def _draw_view(self, tile: Pixels, alone: bool, dice: random.Random) -> Floats:
        close_up = alone and len(tile) > self._crop
        decoy = bool(self._decoys) and dice.random() < self._views.decoys
        for _ in range(_TRIES):
            photo, subjects = dice.choice(self._decoys) if decoy else self._draw_photo(alone, dice)
            largest = sides(subjects).max(initial=0)
            if largest * _MOST_ZOOM >= len(tile) if close_up else largest or dice.random() < self._views.empty:
                break
        pixels, targets = self._store.pixels(photo), self._store.targets[photo]
        height, width = tile.shape[:2]
        matrix = self._choose_view(pixels, subjects, (width, height), alone, close_up, dice)
        # Our coordinates put pixel centres at halves; OpenCV's put them at whole numbers.
        centred = matrix.copy()
        centred[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5
        view = cv2.warpAffine(
            pixels, centred, (width, height), borderValue=(dice.choice((0, 0, dice.randrange(256))),) * 3
        )
        degraded = dice.random() < self._views.degraded
        tile[:] = self._degrade(np.asarray(view, np.uint8), alone, dice) if degraded else view
        return transform_targets(targets, matrix, (width, height), pixels.shape[1::-1], self._views.tiny)

    def _draw_photo(self, alone: bool, dice: random.Random) -> tuple[int, Floats]:
        photo = self._store.draw(dice.random(), 0 if alone else self._views.crowding)
        return photo, self._store.targets[photo]

    def _choose_view(
        self, pixels: Pixels, targets: Floats, tile: tuple[int, int], alone: bool, close_up: bool, dice: random.Random
    ) -> np.typing.NDArray[np.float64]:
        extent = np.array(pixels.shape[1::-1], float)
        scale = self._size / extent.max() * _log_uniform(dice, 0.55, 1.7)
        focus = extent * (dice.random(), dice.random())
        counted = np.flatnonzero(targets[:, COUNTS])
        if len(counted) and dice.random() < 0.92:
            chosen = counted[sides(targets[counted]).argmax() if close_up else dice.randrange(len(counted))]
            target, focus = max(float(sides(targets[chosen])), 1), (targets[chosen, :2] + targets[chosen, 2:4]) / 2
            largest = (1.05 if alone else 0.75) * self._views.fill * min(tile)
            smallest = largest / 2.4 if close_up else largest / 10 if alone else self._views.smallest
            if close_up or dice.random() > self._views.natural or target * scale > largest:
                scale = min(_log_uniform(dice, smallest, largest) / target, _MOST_ZOOM if alone else self._views.zoom)
        scale = max(scale, 0.8 * float((tile / extent).max()))  # a tile that is mostly border teaches little

        # Keep the window on the photo where it fits, except now and then, to cut targets at the frame's edge.
        window = np.array(tile) / scale
        reach = 0.2 if close_up else 0.42
        centre = focus + window * (dice.uniform(-reach, reach), dice.uniform(-reach, reach))
        if dice.random() < 0.85:
            centre = np.clip(
                centre, np.minimum(window / 2, extent - window / 2), np.maximum(window / 2, extent - window / 2)
            )
        angle = math.radians(dice.uniform(-self._views.tilt, self._views.tilt)) if dice.random() < 0.2 else 0.0
        stretch = _log_uniform(dice, 0.92, 1.08)
        cosine, sine = math.cos(angle), math.sin(angle)
        linear = np.array([[cosine, -sine], [sine, cosine]]) * (scale * stretch * dice.choice((1, -1)), scale / stretch)
        return np.column_stack([linear, np.array(tile) / 2 - linear @ centre])

    def _degrade(self, view: Pixels, alone: bool, dice: random.Random) -> np.typing.NDArray[np.generic]:
        """What a kiosk's camera does: colour casts, infrared, dim light, backlight, motion blur and noise."""
        harshness = _ALONE if alone else _IN_MOSAIC
        saturation, grey = dice.uniform(0.6, 1.4), _GREY
        casts = np.array([dice.uniform(0.88, 1.12) for _ in range(3)])
        if dice.random() < 0.08:
            saturation, grey, casts = 0.0, dice.choice((_GREY, _INFRARED)), np.ones(3)
        gain, offset = _log_uniform(dice, 0.7, 1.35), dice.uniform(-20, 20)
        grain = dice.uniform(2, 12) if dice.random() < 0.08 else 0
        if dice.random() < harshness.dim_share:  # dim, but the sensor's noise does not dim with it
            gain, offset, grain = (
                _log_uniform(dice, harshness.least_gain, 0.55),
                0,
                dice.uniform(0, harshness.dim_grain),
            )
        elif dice.random() < 0.035:  # washed out by a light behind the visitor
            gain, offset, grain = dice.uniform(0.2, 0.55), dice.uniform(20, 110), grain / 2
        mixing = (saturation * np.eye(3) + (1 - saturation) * grey) * casts[:, None] * gain
        result = cv2.transform(view, np.column_stack([mixing, np.full(3, offset)]))
        if dice.random() < 0.1:  # a high gamma darkens visitors under a bright background
            result = cv2.LUT(result, (255 * np.linspace(0, 1, 256) ** _log_uniform(dice, 0.55, 2.4)).astype(np.uint8))
        if dice.random() < harshness.blurred_share:
            length = dice.randrange(3, max(len(view) // 16, 4), 2) if alone else dice.choice((3, 3, 5, 7))
            result = cv2.blur(result, dice.choice(((length, 1), (1, length), (3, 3))))
        if grain:
            y, x = dice.randrange(self._crop), dice.randrange(self._crop)
            noise = self._noise[y : y + view.shape[0], x : x + view.shape[1]]
            result = cv2.addWeighted(result, 1, noise, grain, 0, dtype=cv2.CV_8U)
        return result


def transform_targets(
    targets: Floats, matrix: np.typing.NDArray[np.float64], tile: tuple[int, int], photo: tuple[int, ...], tiny: float
) -> Floats:
    """Move targets into a tile, clipped to it; those that are tiny or mostly outside no longer count."""
    if not len(targets):
        return np.empty((0, COLUMNS), np.float32)
    linear, shift = matrix[:, :2], matrix[:, 2]
    moved = targets.copy()
    inside = np.clip(targets[:, BOX], 0, photo * 2)
    centres = (inside[:, :2] + inside[:, 2:]) / 2 @ linear.T + shift
    # A face or a body is nearer an ellipse than a rectangle, whose box would swell when it tilts.
    halves = np.sqrt(((inside[:, 2:] - inside[:, :2]) / 2) ** 2 @ (linear**2).T)
    whole = np.hstack([centres - halves, centres + halves])
    moved[:, BOX] = np.clip(whole, 0, tile * 2)
    points = targets[:, POINTS].reshape(-1, 5, 2) @ linear.T + shift
    moved[:, POINTS] = (points[:, MIRRORED_POINTS] if np.linalg.det(linear) < 0 else points).reshape(-1, 10)
    visible = areas(moved)
    moved[:, COUNTS] *= (visible >= _LEAST_VISIBLE * areas(whole)) & (visible >= tiny**2)
    return moved[visible > 0]


def _spans(side: int, parts: int, dice: random.Random) -> list[tuple[int, int]]:
    cuts = [round(side * (index + dice.uniform(-0.35, 0.35)) / parts) for index in range(1, parts)]
    return list(pairwise([0, *cuts, side]))


def _log_uniform(dice: random.Random, low: float, high: float) -> float:
    return math.exp(dice.uniform(math.log(low), math.log(high)))
