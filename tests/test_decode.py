import numpy as np
import pytest

from edgeface import ModelError
from edgeface.anchors import decode, make_anchors
from edgeface.geometry import Geometry
from edgeface.spec import Layout, Level


def slow_anchors(layout, height, width):
    return np.array(
        [
            ((column + layout.offset) * level.stride, (row + layout.offset) * level.stride, size)
            for level in layout.levels
            for row in range(height // level.stride)
            for column in range(width // level.stride)
            for size in level.sizes
        ]
    )


def reference(raw, layout, placement, threshold):
    anchors, raw = slow_anchors(layout, *placement.padded), raw.astype(float)
    centres, sizes = anchors[:, :2], anchors[:, 2:]
    step = sizes * layout.centre_variance
    if layout.coding == "side_distance":
        boxes = np.hstack([centres - raw[:, 1:3] * step, centres + raw[:, 3:5] * step])
    else:
        middles, halves = centres + raw[:, 1:3] * step, sizes * np.exp(raw[:, 3:5] * layout.size_variance) / 2
        boxes = np.hstack([middles - halves, middles + halves])
    scale, end = np.divide(placement.frame, placement.scaled)[::-1], 5 + 2 * layout.landmarks
    boxes = np.clip(boxes * np.tile(scale, 2), 0, placement.frame[::-1] * 2)
    points = (np.tile(centres, layout.landmarks) + raw[:, 5:end] * step) * np.tile(scale, layout.landmarks)
    probabilities = 1 / (1 + np.exp(-raw))
    table = np.hstack([boxes, probabilities[:, :1], points, probabilities[:, end:]])
    return table[(table[:, 4] >= threshold) & (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])]


@pytest.mark.parametrize("coding", ["centre_size", "side_distance"])
def test_matches_the_reference(coding):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        levels = [Level(s, rng.uniform(4, 90, rng.integers(1, 4))) for s in (4, 8, 16, 32)[rng.integers(4) :]]
        variances = rng.uniform(0.1, 1, 2)
        layout = Layout(levels, coding, rng.choice([0, 0.5]), *variances, rng.choice([0, 5]), bool(rng.integers(2)))
        placement = Geometry(int(rng.integers(20, 130)), 32).place(*rng.integers(1, 900, 2).tolist())
        raw = rng.normal(size=(len(make_anchors(layout, *placement.padded)), layout.columns)).astype(np.float32)
        threshold = rng.choice([0, 0.3, 0.8, 1])
        expected = reference(raw, layout, placement, threshold)
        np.testing.assert_allclose(decode(raw, layout, placement, threshold), expected, rtol=1e-4, atol=2e-3)


def test_wild_predictions_give_no_wild_boxes():
    layout, placement = Layout([Level(32, [32])]), Geometry(64, 32).place(64, 64)
    raw = np.array([[9, 0, 0, 1e9, 1e9], [9, np.nan, 0, 0, 0], [np.nan, 0, 0, 0, 0], [9, 0, 0, -1e9, 0]], np.float32)
    assert decode(raw, layout, placement, 0.5)[:, :4].tolist() == [[0, 0, 64, 64]]


def test_a_layout_that_does_not_fit_is_refused_before_the_kernel_reads_past_it():
    with pytest.raises(ModelError, match="layout"):
        decode(np.zeros((5, 5), np.float32), Layout([Level(32, [32])]), Geometry(64, 32).place(64, 64), 0.5)


@pytest.mark.parametrize("frame_size", [None, (1280, 720), (480, 640)])
def test_every_frame_fits_the_largest_input(frame_size):
    rng = np.random.default_rng(0)
    for _ in range(500):
        geometry = Geometry(int(rng.integers(1, 1500)), 32, frame_size=frame_size)
        _, scaled, padded = geometry.place(*np.exp(rng.uniform(0, 9, 2)).astype(int).tolist())
        for axis in (0, 1):
            assert 1 <= scaled[axis] <= padded[axis] <= geometry.largest[axis + 1]
            assert padded[axis] % 32 == 0
        assert frame_size or max(scaled) == geometry.size
