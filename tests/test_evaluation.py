import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import shared

from edgeface import Detections
from edgeface.arrays import pairwise_iou
from edgeface.evaluation.datasets import Label, LabelledPicture, read_dataset
from edgeface.evaluation.metrics import Tally
from edgeface.evaluation.protocols import ellipse_iou, score


def slow_average_precision(pictures):
    outcomes, labels = [], 0
    for scores, overlaps, counted in pictures:
        labels, taken = labels + counted.sum(), set()
        for row in np.argsort(-scores):
            best = overlaps[row].argmax() if overlaps.shape[1] else None
            if best is None or overlaps[row, best] < 0.5:
                outcomes.append((scores[row], False))
            elif counted[best]:
                outcomes.append((scores[row], best not in taken))
                taken.add(best)
    hits = np.array([hit for _, hit in sorted(outcomes, reverse=True)])
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return sum(precision[rank:].max() for rank in np.flatnonzero(hits)) / max(labels, 1)


def test_average_precision_matches_the_reference():
    for seed in range(50):
        rng, tally, pictures = np.random.default_rng(seed), Tally(), []
        for _ in range(6):
            found, labelled = rng.integers(0, 8, 2)
            pictures.append((rng.random(found), rng.random((found, labelled)) ** 3, rng.random(labelled) < 0.8))
            tally.add(*pictures[-1])
        assert tally.curve().average_precision == pytest.approx(slow_average_precision(pictures))


def test_ellipse_overlap_matches_counting_pixels():
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:400, :400] + 0.5
    for _ in range(20):
        major, minor, angle, cx, cy = ellipse = rng.uniform([50, 20, -3, 150, 150], [120, 50, 3, 250, 250])
        box = np.hstack([rng.integers(50, 220, 2), rng.integers(230, 350, 2)])
        along, across = (
            (x - cx) * np.cos(angle) + (y - cy) * np.sin(angle),
            (y - cy) * np.cos(angle) - (x - cx) * np.sin(angle),
        )
        oval = (along / major) ** 2 + (across / minor) ** 2 <= 1
        square = (x > box[0]) & (y > box[1]) & (x < box[2]) & (y < box[3])
        assert ellipse_iou(box[None], ellipse[None]).item() == pytest.approx(
            (oval & square).sum() / (oval | square).sum(), abs=0.004
        )


def test_a_wrong_mask_state_costs_both_classes_but_not_the_face():
    boxes = np.float32([[0, 0, 50, 50], [100, 0, 150, 50], [200, 0, 210, 10]])
    picture = LabelledPicture(
        Path(), [Label(box, name) for box, name in zip(boxes, ["bare", "masked", "masked"], strict=True)]
    )
    found = Detections(boxes, np.float32([0.5, 0.9, 0.8]), masked=np.float32([0, 0, 1]))
    figures = score("voc", [(picture, found)], {"bare": "bare", "masked": "masked"}, "face", 0.5).figures
    assert (figures["AP face"], figures["AP bare"], figures["AP masked"]) == (100, 50, 50)
    assert (figures["AP masked, small"], figures["AP masked, medium"]) == (100, 0)
    assert figures["mean AP of bare and masked"] == 50


def test_landmark_error_is_over_the_distance_between_the_eyes():
    points = np.float32([[30, 40], [70, 40], [50, 60], [35, 80], [65, 80]])
    picture = LabelledPicture(Path(), [Label((0, 0, 100, 100), landmarks=points.ravel().tolist())])
    found = Detections(picture.boxes, np.float32([1]), points[None] + (3, 4))
    figures = score("mtfl", [(picture, found), (picture, found[:0])], {"face": "face"}, "face", 0.5).figures
    assert (figures["mean landmark error"], figures["faces with landmarks found"]) == (12.5, 50)


def test_faces_with_glasses_are_also_scored_apart_at_the_threshold(tmp_path, photo):
    for name in "abc":
        cv2.imwrite(str(tmp_path / f"{name}.png"), photo[:128, :128])
    rows = [
        f"{name}.png 30 70 50 35 65 40 40 60 80 80 1 1 {glasses} 1" for name, glasses in zip("abc", "121", strict=True)
    ]
    (tmp_path / "testing.txt").write_text("\n".join(rows))
    results = [
        (picture, Detections(picture.boxes, np.float32([strength]), picture.landmarks + np.float32([0, off])))
        for picture, strength, off in zip(read_dataset(tmp_path).pictures, (0.9, 0.9, 0.3), (4, 8, 12), strict=True)
    ]
    figures = score("mtfl", results, {"face": "face"}, "face", 0.5).figures
    assert figures["mean landmark error"] == pytest.approx(20)
    assert figures["with glasses, at 0.5: faces with landmarks found"] == 50
    assert figures["with glasses, at 0.5: mean landmark error"] == pytest.approx(10)


def test_the_miss_rate_matches_the_reference():
    for seed in range(20):
        rng, tally = np.random.default_rng(seed), Tally()
        scores, hits = rng.random(300), rng.random(300) < 0.4
        tally.add(scores, np.diag(hits).astype(np.float32)[:, hits], np.ones(hits.sum(), bool))
        ranked, misses = hits[np.argsort(-scores)], []
        for rate in np.logspace(-2, 0, 9):
            allowed = np.cumsum(~ranked) / 130 <= rate
            misses.append(1 - ranked[allowed].sum() / hits.sum())
        assert tally.curve().log_average_miss_rate(130) == pytest.approx(np.exp(np.log(misses).mean()))


def test_empty_pictures_are_left_out_of_inrias_standard_figure():
    picture = LabelledPicture(Path(), [Label((0, 0, 40, 100), "person"), Label((50, 0, 90, 100), "person")])
    found = Detections(np.float32([[200, 0, 240, 100], [0, 0, 40, 100]]), np.float32([0.9, 0.8]))
    results = [(picture, found), *[(LabelledPicture(Path()), found[:0])] * 199]
    figures = score("voc", results, {"person": "person"}, "person", 0.5).figures
    assert figures["log-average miss rate"] == pytest.approx(50)
    assert figures["log-average miss rate, without empty pictures"] == pytest.approx(100 * 0.5 ** (1 / 9))


def test_caltechs_matching():
    labels = [Label((0, 0, 20, 100), "person"), Label((4, 0, 24, 100), "person"), Label((200, 0, 500, 200), "ignore")]
    wide, twin, third = (-30, 0, 50, 100), (0, 0, 20, 100), (1, 0, 21, 100)
    in_the_crowd, short = (210, 10, 240, 80), (100, 0, 115, 39)
    found = Detections(np.float32([in_the_crowd, short, wide, twin, third]), np.float32([0.9, 0.8, 0.7, 0.6, 0.5]))
    meanings = {"person": "person", "ignore": "ignore"}
    scores = score("caltech", [(LabelledPicture(Path(), labels), found)], meanings, "person", 0.5)
    curve = scores.curves["person"]
    assert (curve.hits.tolist(), curve.false_hits.tolist()) == ([0, 1, 2, 2], [0, 0, 0, 1])
    assert scores.figures == {"log-average miss rate": 0}


def test_overlap_of_known_boxes():
    assert pairwise_iou(np.float32([[0, 0, 2, 2]]), np.float32([[1, 0, 3, 2], [5, 5, 6, 6]])).tolist() == [
        [np.float32(1 / 3), 0]
    ]


@pytest.mark.parametrize(
    ("name", "figure", "least"),
    [
        ("wider-val", "AP easy", 80),
        ("fddb", "AP against bounding boxes", 88),
        ("aizoo-test", "mean AP of bare and masked", 80),
    ],
)
def test_the_bundled_model_on_samples_of_the_public_sets(cli, tmp_path, name, figure, least):
    status, out, _ = cli(
        "eval", shared(f"sample/{name}"), "--json", "--out", tmp_path, "--mistakes", tmp_path / "worst.jpg"
    )
    assert status == 0
    assert json.loads(out) == json.loads((tmp_path / "scores.json").read_text())
    assert json.loads(out)["scores"][figure] >= least
    assert cv2.imread(str(tmp_path / "curves.png")).std() > 0 and cv2.imread(str(tmp_path / "worst.jpg")).any()


def test_a_higher_floor_cuts_the_curve_short(cli):
    low, high = (json.loads(cli("eval", shared("sample/wider-val"), "--json", "--floor", f)[1]) for f in (0.02, 0.5))
    assert high["scores"]["AP hard"] < low["scores"]["AP hard"]


def test_a_set_of_people_shows_false_faces(cli):
    data = shared("sample/voc07-test")
    assert "--classes" in cli("eval", data)[2]
    assert "pictures without people that show a face" in cli("eval", data, "--classes", "*=background")[1]
