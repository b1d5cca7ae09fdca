import numpy as np
import pytest

from edgeface import NMS, OptionError
from edgeface.arrays import pairwise_iou
from edgeface.suppression import MAX_BOXES, METHODS


def reference(table, nms):
    """The method as it is described, one box at a time."""
    overlaps, scores = pairwise_iou(table, table), table[:, 4].copy()
    waiting = [index for index in range(len(table)) if scores[index] >= np.float32(nms.min_score)]
    ordered = []
    while waiting:
        best = max(waiting, key=lambda index: (scores[index], -index))
        waiting.remove(best)
        ordered.append(best)
        for other in list(waiting) if nms.method in ("linear", "gaussian") else []:
            overlap = overlaps[best, other]
            if overlap > np.float32(nms.overlap):
                scores[other] *= (
                    np.float32(1) - overlap if nms.method == "linear" else np.exp(-overlap * overlap / nms.sigma)
                )
                if scores[other] < np.float32(nms.min_score):
                    waiting.remove(other)
    rows, indices = [], []
    while ordered:
        best, *rest = ordered
        cluster = [best, *(other for other in rest if overlaps[best, other] > np.float32(nms.iou))]
        ordered = [other for other in rest if other not in cluster]
        strong = [member for member in cluster if scores[member] >= np.float32(nms.share) * scores[best]]
        row = np.average(table[strong], axis=0, weights=scores[strong]) if nms.method == "blend" else table[best].copy()
        row[4] = scores[best]
        rows.append(row)
        indices.append(best)
    return np.reshape(rows, (-1, table.shape[1])), indices


def random_table(rng, fewest=0):
    count = fewest + rng.integers(0, 120)
    centres = rng.uniform(-50, 300, (rng.integers(1, 12), 2))
    middles = centres[rng.integers(len(centres), size=count)] + rng.normal(0, 8, (count, 2))
    halves = rng.uniform(0, 40, (count, 2)) * rng.choice([1, 1, 1, 8], (count, 1))
    table = np.hstack([middles - halves, middles + halves, rng.uniform(0.01, 1, (count, 4))])
    if rng.random() < 0.3:  # equal scores, touching edges and boxes without area
        table[:, :4], table[:, 4] = (table[:, :4] / 10).round() * 10, table[:, 4].round(1) + 0.1
    return table.astype(np.float32)


@pytest.mark.parametrize("method", METHODS)
def test_matches_the_reference(method):
    for seed in range(100):
        rng = np.random.default_rng(seed)
        table = random_table(rng, 0 if seed % 10 else 500)  # the kernel sorts only past 256 boxes
        iou, (min_score, share) = min(rng.uniform(0, 1.2), 1), rng.choice([0, 0.2, 0.5], 2)
        nms = NMS(method, iou, rng.uniform(0, 0.7), rng.uniform(0.1, 1), min_score, share)
        before = table.copy()
        kept, indices = nms.suppress(table)
        expected, expected_indices = reference(table, nms)
        assert indices.tolist() == expected_indices, seed
        np.testing.assert_allclose(kept, expected, rtol=1e-4, atol=1e-3)
        np.testing.assert_array_equal(table, before)
        assert (np.diff(kept[:, 4]) <= 0).all()


@pytest.mark.parametrize(
    ("method", "second_score"), [("linear", 0.8 * (1 - 1 / 3)), ("gaussian", 0.8 * np.exp(-1 / 9 / 0.5)), ("hard", 0.8)]
)
def test_weights_for_an_overlap_of_a_third(method, second_score):
    nms = NMS(method, iou=0.45, overlap=0.3, sigma=0.5)
    boxes, scores, indices = nms([[5, 0, 15, 10], [0, 0, 10, 10]], [0.8, 0.9])
    assert indices.tolist() == [1, 0]
    assert boxes.tolist() == [[0, 0, 10, 10], [5, 0, 15, 10]]
    assert scores == pytest.approx([0.9, second_score])


def test_a_score_of_minus_zero_is_the_weakest():
    assert NMS("hard")([[0, 0, 1, 1], [5, 5, 6, 6]], [-0.0, 0.5]).indices.tolist() == [1, 0]


def test_blend_gives_the_weighted_mean():
    kept = NMS("blend", share=0)([[0, 0, 10, 10], [2, 0, 12, 10]], [0.75, 0.25])
    assert kept.boxes.tolist() == [[0.5, 0, 10.5, 10]]
    assert kept.scores.tolist() == [0.75]


def test_weak_boxes_do_not_move_a_strong_one():
    boxes, scores = [[0, 0, 10, 10], [3, 0, 13, 10], *[[0, 3, 10, 13]] * 20], [0.8, 0.4, *[0.39] * 20]
    assert NMS("blend")(boxes, scores).boxes.tolist() == [[1, 0, 11, 10]]


def test_takes_empty_strided_and_read_only_arrays():
    assert NMS()([], []).boxes.shape == (0, 4)
    table = np.asfortranarray(random_table(np.random.default_rng(3)).astype(np.float64))
    table.setflags(write=False)
    assert NMS()(table[:, :4], table[:, 4]).indices.tolist() == reference(table.astype(np.float32), NMS())[1]


@pytest.mark.parametrize(
    ("boxes", "scores", "message"),
    [
        ([[0, 0, 1]], [1], "shape"),
        ([[0, 0, 1, 1]], [1, 1], "shape"),
        ([[0, 0, np.nan, 1]], [1], "finite"),
        ([[0, 0, 1, 1]], [-2], "logits"),
        ([[50, 50, 10, 10]], [1], "width and height"),
        (np.broadcast_to(np.float32(0), (MAX_BOXES + 1, 4)), np.zeros(MAX_BOXES + 1), "at most"),
    ],
)
def test_refuses_bad_arrays(boxes, scores, message):
    with pytest.raises(OptionError, match=message):
        NMS()(boxes, scores)


@pytest.mark.parametrize(
    "settings", [{"method": "soft"}, {"iou": 45}, {"sigma": 0}, {"share": 2}, {"overlap": float("nan")}]
)
def test_refuses_bad_parameters(settings):
    with pytest.raises(OptionError, match=next(iter(settings))):
        NMS(**settings)
