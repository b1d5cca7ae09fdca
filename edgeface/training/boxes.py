"""Differentiable box arithmetic, for the losses."""

from __future__ import annotations

import torch
from torch import Tensor

from ..spec import Layout


def decode_boxes(coded: Tensor, anchors: Tensor, layout: Layout) -> Tensor:
    """The twin of the decoding kernel."""
    steps = anchors[..., 2:] * layout.centre_variance
    if layout.coding == "side_distance":
        return torch.cat([anchors[..., :2] - coded[..., :2] * steps, anchors[..., :2] + coded[..., 2:] * steps], dim=-1)
    centres = anchors[..., :2] + coded[..., :2] * steps
    halves = anchors[..., 2:] * (coded[..., 2:] * layout.size_variance).clamp(max=8).exp() / 2
    return torch.cat([centres - halves, centres + halves], dim=-1)


def encode_boxes(boxes: Tensor, anchors: Tensor, layout: Layout) -> Tensor:
    if layout.coding == "side_distance":
        corners = encode_points(boxes, anchors, layout)
        return torch.cat([-corners[:, :2], corners[:, 2:]], dim=1)
    sizes = ((boxes[:, 2:] - boxes[:, :2]) / anchors[:, 2:]).log() / layout.size_variance
    return torch.cat([encode_points(centre(boxes), anchors, layout), sizes], dim=1)


def encode_points(points: Tensor, anchors: Tensor, layout: Layout) -> Tensor:
    """Rows of x and y in turn, as steps from each row's anchor."""
    return (points - anchors[:, :2].repeat(1, points.shape[1] // 2)) / (anchors[:, 2:] * layout.centre_variance)


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def centre(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:4]) / 2


def iou(first: Tensor, second: Tensor) -> Tensor:
    extent = torch.minimum(first[..., 2:4], second[..., 2:4]) - torch.maximum(first[..., :2], second[..., :2])
    shared = extent[..., 0].clamp(min=0) * extent[..., 1].clamp(min=0)
    return shared / (area(first) + area(second) - shared + 1e-6)
