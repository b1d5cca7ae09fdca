"""Which anchors answer for which target, and what their errors cost."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cache
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from ..anchors import make_anchors
from ..spec import Layout
from .boxes import area, centre, decode_boxes, encode_points, iou
from .targets import BOX, COUNTS, MASK, POINTS

_SIZE_REACH = (0.33, 4.0)  # a level answers for targets from a third of its anchor to four times it
_SMALLEST_WITH_DETAIL = 12  # pixels; landmarks and masks cannot be seen on smaller targets


class Loss(ABC):
    def __init__(self, layout: Layout, device: torch.device) -> None:
        self.layout = layout
        self.anchors = cache(lambda crop: torch.tensor(make_anchors(layout, crop, crop), device=device))

    @abstractmethod
    def __call__(self, predictions: Tensor, targets: Tensor, owners: Tensor, crop: int) -> dict[str, Tensor]:
        """The weighted terms. `owners` has the batch's index for each target, and `crop` is the pictures' side."""


class QualityLoss(Loss):
    """Quality focal loss on scores, DIoU on boxes, L1 on landmarks and cross-entropy on masks."""

    _WEIGHTS: ClassVar = {"score": 1.0, "box": 2.0, "landmarks": 3.0, "mask": 0.4}
    _MOST_ANCHORS = 10

    def __init__(self, layout: Layout, device: torch.device) -> None:
        super().__init__(layout, device)
        steps = torch.arange(-1, 2, device=device)
        self._neighbours = torch.cartesian_prod(steps, steps)

    def __call__(self, predictions: Tensor, targets: Tensor, owners: Tensor, crop: int) -> dict[str, Tensor]:
        rows, anchors = predictions.flatten(0, 1), self.anchors(crop)
        count = len(anchors)
        with torch.no_grad():
            candidates, allowed = self._candidates(targets, crop)
            places = candidates + owners[:, None] * count
            overlaps = iou(decode_boxes(rows[places, 1:5], anchors[candidates], self.layout), targets[:, None])
            counts = targets[:, COUNTS, None] > 0
            chosen = self._choose(overlaps, rows[places, 0], allowed & counts)
            takers, columns = chosen.nonzero(as_tuple=True)
            positives, quality = places[takers, columns], overlaps[takers, columns]
            # An anchor that two targets want goes to the one that it fits better.
            order = quality.argsort(descending=True, stable=True)
            order = order[positives[order].argsort(stable=True)]
            first = order[torch.diff(positives[order], prepend=positives.new_full((1,), -1)) != 0]
            positives, quality, truth = positives[first], quality[first], targets[takers[first]]

            wanted, weights = torch.zeros_like(rows[:, 0]), torch.ones_like(rows[:, 0])
            weights[places[allowed & ~counts]] = 0
            wanted[positives], weights[positives] = quality, 1

        logits = rows[:, 0]
        focus = (logits.sigmoid() - wanted).square() * weights
        score = (functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none") * focus).sum()
        losses = {"score": score / max(len(positives), len(predictions))}
        losses.update(self._positive_losses(rows[positives], anchors[positives % count], truth))
        return {name: self._WEIGHTS[name] * value for name, value in losses.items()}

    def _candidates(self, targets: Tensor, crop: int) -> tuple[Tensor, Tensor]:
        """The 3x3 cells around each target's centre on every level, and whether each may answer for it."""
        centres, side = centre(targets), area(targets).sqrt()
        halves = (targets[:, 2:4] - targets[:, :2]) / 2
        indices, allowed, start = [], [], 0
        for number, level in enumerate(self.layout.levels):
            across = crop // level.stride
            cells = (centres / level.stride).long().clamp(0, across - 1)[:, None] + self._neighbours
            distance = ((cells + 0.5) * level.stride - centres[:, None]).abs()
            near = (distance <= halves[:, None].clamp(min=0.75 * level.stride)) & (cells >= 0) & (cells < across)
            low = _SIZE_REACH[0] * level.sizes[0] if number else 0
            high = _SIZE_REACH[1] * level.sizes[0] if number + 1 < len(self.layout.levels) else torch.inf
            allowed.append(near.all(dim=2) & ((side >= low) & (side < high))[:, None])
            cells = cells.clamp(0, across - 1)
            indices.append(start + cells[..., 1] * across + cells[..., 0])
            start += across * across
        return torch.cat(indices, dim=1), torch.cat(allowed, dim=1)

    def _choose(self, overlaps: Tensor, logits: Tensor, allowed: Tensor) -> Tensor:
        """SimOTA's rule: a target takes its cheapest anchors, and more of them the better they already fit."""
        cost = functional.binary_cross_entropy_with_logits(logits, overlaps, reduction="none")
        cost = cost * (logits.sigmoid() - overlaps).square() - 3 * (overlaps + 1e-7).log()
        ranks = cost.masked_fill(~allowed, torch.inf).argsort(dim=1).argsort(dim=1)
        best = (overlaps * allowed).topk(min(self._MOST_ANCHORS, overlaps.shape[1]), dim=1).values
        return allowed & (ranks < best.sum(dim=1, keepdim=True).floor().clamp(min=1))

    def _positive_losses(self, rows: Tensor, anchors: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """A head with no label in the batch gets no gradient."""
        boxes, truth = decode_boxes(rows[:, 1:5], anchors, self.layout), targets[:, BOX]
        hull = torch.maximum(boxes[:, 2:], truth[:, 2:]) - torch.minimum(boxes[:, :2], truth[:, :2])
        distance = (centre(boxes) - centre(truth)).square().sum(dim=1) / (hull.square().sum(dim=1) + 1e-6)
        side = area(truth).sqrt()
        detailed = side >= _SMALLEST_WITH_DETAIL

        each = {"box": 1 - iou(boxes, truth) + distance}
        if self.layout.landmarks:
            known = detailed & ~targets[:, POINTS].isnan().any(dim=1)
            steps = rows[known, POINTS] - encode_points(targets[known, POINTS], anchors[known], self.layout)
            # Over the mean side, not each face's own, or the crowds would drown the one visitor at the camera.
            errors = steps.abs().mean(dim=1) * anchors[known, 2] * self.layout.centre_variance
            each["landmarks"] = errors / side[known].mean()
        if self.layout.mask:
            known = detailed & ~targets[:, MASK].isnan()
            logits, wanted = rows[known, MASK], targets[known, MASK]
            each["mask"] = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        return {name: values.sum() / max(len(values), 1) for name, values in each.items()}


class FaceLoss(QualityLoss):
    """Small faces are lost by their scores far more often than by their boxes, so scores weigh more."""

    _WEIGHTS: ClassVar = {"score": 3.5, "box": 2.0, "landmarks": 4.0, "mask": 0.8}
    # All the cells of two levels: to leave out some that fit well lowers the score of a plain face.
    _MOST_ANCHORS = 18
