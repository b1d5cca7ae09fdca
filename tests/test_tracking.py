import cv2
import numpy as np
import pytest
from support import assert_finds_the_face

from edgeface import Detections, OptionError, Tracker
from edgeface._kernels import tracking as kernel

RATES = pytest.mark.parametrize("rate", [5, 30, 120])
SCENE, OTHER_SCENE = np.random.default_rng(0).integers(0, 256, (2, 48, 64, 3), np.uint8)


def faces(*centres, side=100, masked=0.0):
    boxes = np.float32([[x - side / 2, y - side / 2, x + side / 2, y + side / 2] for x, y in centres]).reshape(-1, 4)
    return Detections(boxes, np.full(len(boxes), 0.9, np.float32), masked=np.full(len(boxes), masked, np.float32))


def play(scene, seconds, rate, tracker=None):
    tracker = tracker or Tracker()
    events = [event for n in range(int(seconds * rate)) for event in tracker.update(scene(n / rate), n / rate, SCENE)]
    return events + tracker.finish()


def story(events):
    return [(event.kind, event.track.id) for event in events]


@RATES
def test_a_visit_takes_the_same_seconds_at_any_rate(rate):
    arrived, left = play(lambda t: faces((300, 200)) if 1 <= t < 5 else faces(), 10, rate)
    assert story([arrived, left]) == [("arrived", 1), ("left", 1)]
    assert (arrived.time, left.time, left.track.dwell) == pytest.approx((1.3, 7, 4), abs=1.01 / rate)


@RATES
def test_a_hidden_face_is_the_same_visitor_and_a_later_one_is_not(rate):
    def scene(t):
        return faces((300, 200)) if t < 2 or 9 < t < 10 else faces((370, 220)) if 3.5 < t < 5 else faces()

    assert story(play(scene, 11, rate)) == [("arrived", 1), ("left", 1), ("arrived", 2), ("left", 2)]


def test_a_flickering_false_hit_never_arrives():
    assert play(lambda t: faces((50, 50)) if round(t * 30) % 5 < 2 else faces(), 20, 30) == []


@RATES
def test_mask_events_are_debounced(rate):
    def scene(t):
        return faces((300, 200), masked=0.99 if 1 <= t < 1.6 or 4 <= t < 8 else 0.55 if t > 11 else 0.01)

    events = play(scene, 15, rate)
    assert [event.kind for event in events] == ["arrived", "mask_on", "mask_off", "left"]
    assert [event.track.wears_mask for event in events] == [False, True, False, False]
    assert [event.time for event in events[1:3]] == pytest.approx([5, 9], abs=0.25)
    arrived, _ = play(lambda t: faces((300, 200), masked=0.9), 3, rate)
    assert arrived.to_dict()["wears_mask"] is True


@RATES
def test_people_who_cross_keep_their_ids(rate):
    def scene(t):
        boxes = np.float32([[x, 100, x + 80, 340] for x in (500 - 130 * t, 130 * t)])
        return Detections(boxes[:: 1 if round(t * rate) % 2 else -1], np.float32([0.9, 0.9]))

    events = play(scene, 4, rate)
    assert len(events) == 4 and events[0].track.wears_mask is None
    for arrived, left in zip(events[:2], events[2:], strict=True):
        assert arrived.track.id == left.track.id and abs(arrived.track.box[0] - left.track.box[0]) > 400


def test_a_smoothed_box_keeps_up_with_a_moving_face():
    tracker = Tracker()
    for n in range(30):
        tracker.update(faces((10 * n, 200)), n / 30)
    assert tracker.main.box[0] == pytest.approx(240, abs=12)


def test_a_miss_keeps_the_box_but_a_cut_does_not():
    tracker = Tracker(arrive_after=0)
    tracker.update(faces((300, 200)), 0, SCENE)
    tracker.update(faces(), 0.1, SCENE // 2)  # the lights dim
    assert [track.id for track in tracker.tracks] == [1]
    assert story(tracker.update(faces((390, 200)), 0.2, OTHER_SCENE)) == [("arrived", 2)]
    assert [track.box[0] for track in tracker.tracks] == [340]
    tracker.update(faces(), 0.3)  # without a frame, a miss may be a cut
    assert tracker.tracks == [] and tracker.main is None


def test_region_minimum_size_and_main_visitor():
    tracker = Tracker(arrive_after=0, region=(0, 0, 600, 400), min_size=50)

    def scene(second_side):
        parts = [faces((100, 100)), faces((400, 100), side=second_side), faces((700, 100)), faces((250, 300), side=40)]
        return Detections(np.vstack([part.boxes for part in parts]), np.float32([0.9] * 4))

    mains = []
    for second, side in enumerate([80, 110, 130, 95]):
        tracker.update(scene(side), second)
        assert len(tracker.tracks) == 2
        mains.append(tracker.main.box[0] > 300)
    assert mains == [False, False, True, True]


def test_random_scenes_give_each_visitor_one_arrival_and_one_leaving():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        events = play(lambda t, rng=rng: faces(*rng.uniform(0, 600, (rng.integers(5), 2)), masked=rng.random()), 20, 4)
        ids = [event.track.id for event in events if event.kind == "arrived"]
        assert ids == list(range(1, len(ids) + 1)) and ids
        for visitor in ids:
            kinds = [event.kind for event in events if event.track.id == visitor]
            assert (kinds[0], kinds[-1]) == ("arrived", "left") and set(kinds[1:-1]) <= {"mask_on", "mask_off"}


def test_the_kernels_match_their_references():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        motion, unseen, gates = rng.uniform(20, 100, (5, 6)), rng.uniform(0.01, 1, 5), rng.uniform(0.5, 2, 5)
        centres, sizes = rng.uniform(20, 100, (2, 7, 2))
        found = np.hstack([centres - sizes / 2, centres + sizes / 2, rng.random((7, 3))]).astype(np.float32)
        ahead, shift = np.minimum(unseen, 0.5)[:, None], centres - motion[:, None, :2]
        moving, stopped = (np.linalg.norm(s / sizes, axis=2) for s in (shift - (motion[:, 4:] * ahead)[:, None], shift))
        distance = (
            np.minimum(moving, stopped + 0.25) + np.abs(np.log(sizes.prod(1) / motion[:, 2:4].prod(1)[:, None])) / 2
        )
        expected = np.where(distance > gates[:, None], 2, 1 - 1 / (distance + ahead + 1))
        np.testing.assert_allclose(kernel.costs(motion, unseen, gates, found), expected, atol=1e-5)

        smoothed = found[:5] + rng.normal(0, 1, (5, 7)).astype(np.float32)
        gap = found[:5] - smoothed
        share = 1 - np.exp(-unseen / 0.3 * (1 + (np.abs(gap[:, :4] / np.tile(sizes[:5], 2)).max(axis=1) / 0.04) ** 2))
        expected = smoothed + gap * (share * [1, 1, 0, 1, 1])[:, None]
        kernel.follow(motion, smoothed, unseen, np.intc([0, 1, -1, 3, 4]), found)
        np.testing.assert_allclose(smoothed, expected, atol=1e-4)

        first, second = rng.integers(0, 256, (2, 50), np.uint8)
        spread = np.cov(first, second, bias=True)
        assert kernel.likeness(first, second) == pytest.approx((2 * spread[0, 1] + 58) / (spread.trace() + 58))


def test_jitter_on_a_still_face_is_at_most_half_the_raw(detector, photo):
    rng, tracker, raw, smoothed = np.random.default_rng(0), Tracker(), [], []
    for n in range(90):
        frame = np.clip(photo[:256] + rng.normal(0, 8, (256, 512, 3)), 0, 255).astype(np.uint8)
        found = detector.detect(frame)
        tracker.update(found, n / 30, frame)
        if n >= 20:
            raw.append(found.boxes[0])
            smoothed.append(tracker.main.box)
    assert np.std(smoothed, axis=0).mean() <= np.std(raw, axis=0).mean() / 2


def test_an_aligned_crop_is_upright_whatever_the_tilt(detector, photo):
    tilted = cv2.warpAffine(photo, cv2.getRotationMatrix2D((226, 120), 25, 0.8), (512, 512))
    for frame in (photo, tilted):
        crop = detector.detect(frame)[0].aligned_crop(frame, 224)
        found = detector.detect(cv2.copyMakeBorder(crop, 0, 256, 0, 416, cv2.BORDER_REPLICATE))
        assert_finds_the_face(found, [[30, 10, 194, 220]], 0.65)
        assert found.landmarks[0, :2].ravel() == pytest.approx([76.6, 103.4, 147, 103], abs=12)
    with pytest.raises(OptionError, match="landmarks"):
        faces((1, 1))[0].aligned_crop(photo)


def test_bad_settings_and_clocks_are_named():
    for settings in ({"leave_after": -1}, {"min_size": "big"}, {"region": (100, 100, 50, 50)}):
        with pytest.raises(OptionError, match=next(iter(settings))):
            Tracker(**settings)
    tracker = Tracker()
    tracker.update(faces(), 10)
    with pytest.raises(OptionError, match="monotonic"):
        tracker.update(faces(), 9)
