"""Scoring a classifier on whole photos that it was not trained on."""

from __future__ import annotations

from collections.abc import Iterable

from ...arrays import SCORE, pairwise_iou
from ...evaluation.metrics import Curve, Tally
from ...geometry import Geometry
from ...images import Frame
from ...spec import ModelSpec
from ...suppression import NMS
from ...windows.scanner import Sheets
from ..sheet_network import SheetNetwork
from .photos import Photo


def validate(network: SheetNetwork, spec: ModelSpec, photos: Iterable[Photo]) -> Curve:
    """Counts only the false hits that the labels can vouch for, so it reads lower than `edgeface eval`."""
    geometry, tally = Geometry(spec.size, spec.layout.alignment), Tally()
    sheets = Sheets(spec, geometry)
    for photo in photos:
        frame = Frame(photo.path)
        placement = geometry.place(frame.height, frame.width)
        table = NMS().suppress(sheets.find_candidates(network.predict, frame.fitted(placement), placement, 0))[0]
        tally.add(table[:, SCORE], pairwise_iou(table, photo.boxes), photo.counted, photo.can_judge(table))
    return tally.curve()
