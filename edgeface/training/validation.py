"""Scores a network on the photos that were held out of training."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import torch

from ..anchors import decode
from ..arrays import SCORE, Floats, Pixels, pairwise_iou, sides
from ..evaluation.metrics import HIT, Tally, match
from ..geometry import Geometry
from ..images import Frame
from ..spec import ModelSpec
from ..suppression import NMS
from .network import mixed_precision
from .store import Store
from .targets import COUNTS, MASK, POINTS

_MOST_PHOTOS = 1000
_SCORE_FLOOR = 0.05
_SMALLEST_TARGET = 5  # pixels in the network's input
_CLOSE_FILL = 0.4  # a face's side, over the photo's longer one


@torch.no_grad()
def detect(network: torch.nn.Module, spec: ModelSpec, pixels: Pixels, floor: float) -> Floats:
    """The table that `Detector` would give for a photo."""
    frame, device = Frame(pixels), next(network.parameters()).device
    placement = Geometry(spec.size, spec.layout.alignment).place(frame.height, frame.width)
    with mixed_precision(device):
        predictions = network(torch.tensor(frame.fitted(placement), dtype=torch.float32, device=device))
    return NMS(spec.nms).suppress(decode(predictions[0].cpu().numpy(), spec.layout, placement, floor), floor)[0]


def validate(network: torch.nn.Module, spec: ModelSpec, store: Store) -> dict[str, float]:
    """AP, the share of wrong mask states, and landmark error over the box's side, as far as there are labels.

    Crowds hold most of the faces and would hide the visitor at the camera, so large faces also get their own figure.
    """
    tally, errors = Tally(), defaultdict(list)
    for photo in store.held_out[:: len(store.held_out) // _MOST_PHOTOS + 1]:
        pixels, targets = store.pixels(photo), store.targets[photo]
        found = detect(network, spec, pixels, _SCORE_FLOOR)
        fills = sides(targets) / max(pixels.shape[:2])
        counted = (targets[:, COUNTS] > 0) & (fills * spec.size >= _SMALLEST_TARGET)
        overlaps = pairwise_iou(found, targets)
        tally.add(found[:, SCORE], overlaps, counted)
        outcomes, nearest = match(overlaps, counted)
        hits, matched = found[outcomes == HIT], nearest[outcomes == HIT]
        truth = targets[matched]
        if spec.layout.mask:
            errors["mask_error"].append(np.abs(hits[:, MASK] - truth[:, MASK]).round())
        if spec.layout.landmarks:
            distances = np.linalg.norm((hits[:, POINTS] - truth[:, POINTS]).reshape(-1, 5, 2), axis=2)
            relative = distances.mean(axis=1) / sides(truth)
            errors["landmark_error"].append(relative)
            errors["close_landmark_error"].append(relative[fills[matched] >= _CLOSE_FILL])
    scores = {"ap": tally.curve().average_precision} if tally.labels else {}
    for name, parts in errors.items():
        values = np.concatenate(parts)
        if not np.isnan(values).all():
            scores[name] = float(np.nanmean(values))
    return scores
