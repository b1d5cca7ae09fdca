"""INT8 calibration: the range of each activation over the user's own pictures."""

from __future__ import annotations

import copy
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
from tqdm import tqdm

from edgeface.agreement import compare, every_candidate, shortlist
from edgeface.arrays import Floats, Pixels
from edgeface.backends.cpu import CpuBackend, make_session
from edgeface.errors import ConversionError, ImageError
from edgeface.geometry import Geometry
from edgeface.graphs import derive, serialize
from edgeface.graphs.int8 import tensors_to_calibrate
from edgeface.images import SUFFIXES, Frame, find_pictures
from edgeface.model import Model
from edgeface.spec import INPUT, ModelSpec
from edgeface.windows.scanner import Sheets

from .balancing import balance

MAX_FRAMES = 200
_TRIAL_FRAMES = 50
_RARE, _SAMPLES = 5e-5, 500_000  # of each activation's values
_log = logging.getLogger("edgeface")


def read_frames(path: Path, geometry: Geometry) -> list[Frame]:
    """Up to MAX_FRAMES frames, spread over a folder or a video, and already scaled to save memory."""
    if not path.exists():
        raise ImageError(f"there is no {path} to calibrate on; give a folder of pictures, or a video")
    if path.is_dir():
        frames = [_scaled(frame, geometry) for frame in _spread_pictures(find_pictures(path))]
    elif path.suffix.lower() in SUFFIXES:
        frames = [_scaled(Frame(path), geometry)]
    else:
        frames = _spread_video(path, geometry)
    if not frames:
        raise ImageError(f"{path} has no readable frames to calibrate on; give a folder of pictures, or a video")
    return frames


def balance_channels(model: onnx.ModelProto, spec: ModelSpec, frames: list[Frame], geometry: Geometry) -> None:
    """Rewrites the weights, so it comes before the ranges are measured."""
    peaks: dict[str, Floats] = {}
    for activations in _activations(model, spec, frames, geometry):
        for name, activation in activations.items():
            by_channel = np.atleast_2d(activation).swapaxes(0, 1)
            peaks[name] = np.maximum(peaks.get(name, 0), np.abs(by_channel).reshape(len(by_channel), -1).max(axis=1))
    balance(model, peaks)


def choose_ranges(
    model: onnx.ModelProto, spec: ModelSpec, frames: list[Frame], geometry: Geometry
) -> dict[str, tuple[float, float]]:
    """Cutting off rare extremes leaves finer steps, but they may be the targets' own; so several cuts are tried."""
    trials = frames[:: -(-len(frames) // _TRIAL_FRAMES)]

    def candidates(ranges: dict[str, tuple[float, float]], precision: str) -> list[Floats]:
        described = replace(spec, ranges=ranges)
        graph = derive(Model("the model", described, serialize(model, described)), precision, "cpu")
        return every_candidate(CpuBackend(graph, spec, precision, geometry), trials)

    def damage(ranges: dict[str, tuple[float, float]]) -> float:
        agreement = compare(references, candidates(ranges, "int8"), spec, "int8")
        return agreement.mean_score_change + 1 - agreement.mean_iou

    options = _measure_ranges(model, spec, frames, geometry)
    references = [shortlist(table, spec) for table in candidates({}, "fp32")]
    return min(options, key=damage)


def _measure_ranges(
    model: onnx.ModelProto, spec: ModelSpec, frames: list[Frame], geometry: Geometry
) -> list[dict[str, tuple[float, float]]]:
    """Each activation's whole range, its range without the rarest values, and the one halfway between."""
    names = tensors_to_calibrate(model)
    lows, highs = np.zeros(len(names)), np.zeros(len(names))
    samples: list[list[Floats]] = [[] for _ in names]
    dice, count = np.random.default_rng(0), _SAMPLES // len(frames)
    for named in _activations(model, spec, frames, geometry):
        activations = named.values()
        lows = np.minimum(lows, [activation.min() for activation in activations])
        highs = np.maximum(highs, [activation.max() for activation in activations])
        for kept, activation in zip(samples, activations, strict=True):
            kept.append(activation.ravel()[dice.integers(activation.size, size=min(count, activation.size))])
    whole = np.column_stack([lows, highs])
    trimmed = np.array([np.quantile(np.concatenate(kept), [_RARE, 1 - _RARE]) for kept in samples])
    return [
        {name: (float(low), float(high)) for name, (low, high) in zip(names, bounds, strict=True)}
        for bounds in (whole, trimmed, (whole + trimmed) / 2)
    ]


def _activations(
    model: onnx.ModelProto, spec: ModelSpec, frames: list[Frame], geometry: Geometry
) -> Iterator[dict[str, Floats]]:
    """The tensors that INT8 rounds, for each input in turn."""
    names = tensors_to_calibrate(model)
    if not names:
        raise ConversionError("the network has no inner convolution to quantise; export it without calibration")
    tapped = copy.deepcopy(model)
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = make_session(tapped.SerializeToString())
    for pixels in _inputs(spec, frames, geometry):
        yield dict(zip(names, session.run(names, {INPUT: pixels}), strict=True))


def _inputs(spec: ModelSpec, frames: list[Frame], geometry: Geometry) -> Iterator[Pixels]:
    """What the network is given when it detects in these frames."""
    for frame in tqdm(frames, desc="calibrating", unit="frame", leave=False, disable=None):
        placement = geometry.place(frame.height, frame.width)
        if spec.windows is None:
            yield frame.fitted(placement)
        else:
            yield from (sheet for sheet, _ in Sheets(spec, geometry).pack(frame.fitted(placement), placement))


def _scaled(frame: Frame, geometry: Geometry) -> Frame:
    placement = geometry.place(frame.height, frame.width)
    return Frame(frame.fitted(placement)[0, : placement.scaled[0], : placement.scaled[1]])


def _spread_pictures(paths: list[Path]) -> Iterator[Frame]:
    for index in np.linspace(0, len(paths) - 1, min(len(paths), MAX_FRAMES)).round().astype(int):
        try:
            yield Frame(paths[index])
        except ImageError as error:
            _log.warning("left out of the calibration: %s", error)


def _spread_video(path: Path, geometry: Geometry) -> list[Frame]:
    # Containers often misstate their length, so the step doubles whenever too many frames are held.
    capture = cv2.VideoCapture(str(path.absolute()))
    frames: list[Frame] = []
    step, position = 1, 0
    try:
        while capture.grab():
            if position % step == 0:
                frames.append(_scaled(Frame(capture.retrieve()[1]), geometry))
            if len(frames) > MAX_FRAMES:
                frames, step = frames[::2], step * 2
            position += 1
    finally:
        capture.release()
    return frames
