"""Per-pixel face detection in the manner of UnitBox. docs/papers.md has the choices made where the paper is silent."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..spec import Layout
from .boxes import area, centre, decode_boxes, encode_boxes, iou
from .loss import Loss
from .network import Architecture, Network, convolution, doubled, output_layer, predict
from .targets import BOX, COUNTS

_CORE = 0.6  # of the radius of the ellipse in a face's box: the pixels that lie "in a face"
_FULL_WEIGHT_PIXELS = 32  # a face with more shares that much weight among them, or large faces would drown small ones


class UnitBox(Network):
    """Fuses the features of strides 32 to 4; each cell of the finest gives a score and its distances to four sides."""

    def __init__(self, architecture: Architecture, layout: Layout, pretrained: bool = False) -> None:
        super().__init__(architecture, (4, 8, 16, 32), pretrained)
        (width,) = architecture.pyramid
        self.laterals = nn.ModuleList(convolution(inputs, width, 1) for inputs in self.widths)
        self.merges = nn.ModuleList(convolution(width, width) for _ in self.widths[1:])
        self.output = output_layer(width, layout.columns)

    def forward(self, pixels: Tensor) -> Tensor:
        *levels, fused = (lateral(part) for lateral, part in zip(self.laterals, self.feature_maps(pixels), strict=True))
        for merge, level in zip(self.merges, reversed(levels), strict=True):
            # The input is padded only to the output's stride, so a doubled map may be a cell too large.
            fused = merge(level + doubled(fused)[:, :, : level.shape[2], : level.shape[3]])
        rows = predict([fused], [self.output], pixels.shape[0], self.output.out_features)
        return torch.cat([rows[..., :1], functional.softplus(rows[..., 1:])], dim=2)


class UnitBoxLoss(Loss):
    """Cross-entropy on every pixel, and -ln IoU on those inside the ellipse of a face's box."""

    def __call__(self, predictions: Tensor, targets: Tensor, owners: Tensor, crop: int) -> dict[str, Tensor]:
        anchors = self.anchors(crop)
        # The smallest radii make sure that a face between pixels still has one in its core.
        radii = ((targets[:, 2:4] - targets[:, :2]) / 2).clamp(min=self.layout.alignment * 0.75 / _CORE)
        taken = torch.full(predictions.shape[:2], -1, device=anchors.device)
        reach = torch.zeros_like(predictions[..., 0])
        for picture in set(owners.tolist()):
            rows = (owners == picture).nonzero()[:, 0]
            across, down = (
                (anchors[:, axis] - centre(targets[rows])[:, axis, None]) / radii[rows, axis, None] for axis in (0, 1)
            )
            squares = across.square() + down.square()
            smallest, nearest = torch.where(squares <= 1, area(targets[rows])[:, None], torch.inf).min(dim=0)
            taken[picture] = torch.where(smallest.isfinite(), rows[nearest], -1)
            reach[picture] = squares.gather(0, nearest[None])[0]

        pictures, places = (taken >= 0).nonzero(as_tuple=True)
        faces = taken[pictures, places]
        shares = (_FULL_WEIGHT_PIXELS / faces.bincount(minlength=len(targets))[faces]).clamp(max=1) * targets[
            faces, COUNTS
        ]
        wanted, weights = torch.zeros_like(reach), torch.ones_like(reach)
        wanted[pictures, places], weights[pictures, places] = (reach[pictures, places] <= _CORE**2).float(), shares
        score = functional.binary_cross_entropy_with_logits(predictions[..., 0], wanted, weights, reduction="sum")
        errors = self.box_errors(predictions[pictures, places, 1:5], anchors[places], targets[faces, BOX])
        return {
            "score": score / (wanted * weights).sum().clamp(min=len(predictions)),
            "box": (errors * shares).sum() / shares.sum().clamp(min=1),
        }

    def box_errors(self, distances: Tensor, anchors: Tensor, truth: Tensor) -> Tensor:
        return -(iou(decode_boxes(distances, anchors, self.layout), truth) + 1e-3).log()


class UnitBoxL2Loss(UnitBoxLoss):
    """The paper's baseline: the squared error of the four distances."""

    def box_errors(self, distances: Tensor, anchors: Tensor, truth: Tensor) -> Tensor:
        return (distances - encode_boxes(truth, anchors, self.layout)).square().mean(dim=1)
