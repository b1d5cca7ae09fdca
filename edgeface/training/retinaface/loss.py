"""The paper's loss: cross-entropy over face and masked face, and smooth L1 on boxes and landmarks."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ..boxes import encode_boxes, encode_points, iou
from ..loss import Loss
from ..targets import BOX, COUNTS, MASK, POINTS

_BOX_WEIGHT, _LANDMARK_WEIGHT = 0.3, 0.1
_FACE_IOU, _BACKGROUND_IOU = 0.5, 0.3
_LEAST_IOU = 0.15  # for the best anchor of a face that none fits
_NEGATIVES = 3  # the hardest ones, for each positive anchor


class RetinaLoss(Loss):
    def __call__(self, predictions: Tensor, targets: Tensor, owners: Tensor, crop: int) -> dict[str, Tensor]:
        anchors = self.anchors(crop)
        squares = torch.cat([anchors[:, :2] - anchors[:, 2:] / 2, anchors[:, :2] + anchors[:, 2:] / 2], dim=1)
        taken = torch.full(predictions.shape[:2], -1, device=anchors.device)
        background = torch.ones_like(taken, dtype=torch.bool)
        for picture in set(owners.tolist()):
            rows = (owners == picture).nonzero()[:, 0]
            overlaps = iou(targets[rows, None], squares)
            best, nearest = overlaps.max(dim=0)
            fits, favourites = overlaps.max(dim=1)
            needy = (fits >= _LEAST_IOU).nonzero()[:, 0]
            best[favourites[needy]], nearest[favourites[needy]] = 1, needy
            background[picture] = best < _BACKGROUND_IOU
            taken[picture] = torch.where((best >= _FACE_IOU) & (targets[rows[nearest], COUNTS] > 0), rows[nearest], -1)

        pictures, places = (taken >= 0).nonzero(as_tuple=True)
        found, truth, anchors = predictions[pictures, places], targets[taken[pictures, places]], anchors[places]
        count = max(len(found), len(predictions))
        negatives = predictions[..., 0][background]
        hardest = negatives.topk(min(_NEGATIVES * count, len(negatives)), sorted=False).values
        known, marked = ~truth[:, MASK].isnan(), ~truth[:, POINTS].isnan().any(dim=1)
        points = encode_points(truth[marked, POINTS], anchors[marked], self.layout)
        boxes = encode_boxes(truth[:, BOX], anchors, self.layout)
        # P(face) x P(mask | face): the two terms add up to the cross-entropy over background, face and masked face.
        score = functional.softplus(-found[:, 0]).sum() + functional.softplus(hardest).sum()
        mask = functional.binary_cross_entropy_with_logits(found[known, MASK], truth[known, MASK], reduction="sum")
        return {
            "score": score / count,
            "mask": mask / count,
            "box": _BOX_WEIGHT * functional.smooth_l1_loss(found[:, 1:5], boxes, reduction="sum") / count,
            "landmarks": _LANDMARK_WEIGHT
            * functional.smooth_l1_loss(found[marked, POINTS], points, reduction="sum")
            / max(len(points), 1),
        }
