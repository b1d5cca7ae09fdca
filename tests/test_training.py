import json
import os
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import assert_finds_the_face, write_labelled_set

torch = pytest.importorskip("torch")

from edgeface.converters import export

from edgeface import DataError, Detector, OptionError
from edgeface.anchors import decode, make_anchors
from edgeface.evaluation.datasets import Label, LabelledPicture
from edgeface.geometry import Geometry
from edgeface.training import validation
from edgeface.training.augment import Batches, Views, transform_targets
from edgeface.training.boxes import decode_boxes, encode_boxes
from edgeface.training.checkpoint import Checkpoint
from edgeface.training.decoys import find_decoys
from edgeface.training.loss import FaceLoss, QualityLoss
from edgeface.training.mix import Ingredient
from edgeface.training.network import PyramidNetwork
from edgeface.training.optimizer import Muon
from edgeface.training.recipes import RECIPES
from edgeface.training.store import Store
from edgeface.training.targets import COUNTS, MASK, POINTS, from_labels
from edgeface.training.trainer import Run, Trainer

RECIPE = replace(RECIPES["face"], crop=64, batch=2, epochs=2)
LAYOUT = RECIPE.spec.layout
SMALL = ("--crop", 64, "--batch", 2)


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    torch.set_num_threads(1)  # the tensors are tiny, and spinning threads would only slow other work


@pytest.fixture(scope="module")
def data(tmp_path_factory, photo):
    return write_labelled_set(tmp_path_factory.mktemp("data"), photo)


@pytest.fixture(scope="module")
def store(data, tmp_path_factory):
    return Store([Ingredient(data)], None, tmp_path_factory.mktemp("prepared"))


def test_the_losses_decoder_is_the_kernels():
    raw = np.random.default_rng(0).normal(0, 0.3, (84, 16)).astype(np.float32)
    boxes = decode_boxes(torch.tensor(raw[:, 1:5]), torch.tensor(make_anchors(LAYOUT, 64, 64)), LAYOUT).clamp(0, 64)
    np.testing.assert_allclose(boxes, decode(raw, LAYOUT, Geometry(64, 32).place(64, 64), 0)[:, :4], atol=1e-3)


def test_labels_follow_the_pixels(tmp_path):
    picture = np.zeros((200, 300, 3), np.uint8)
    cv2.ellipse(picture, (120, 90), (30, 44), 0, 0, 360, (255, 255, 255), -1)
    cv2.imwrite(str(tmp_path / "oval.png"), picture)
    (tmp_path / "oval.txt").write_text(f"0 {120.5 / 300} {90.5 / 200} {61 / 300} {89 / 200}")
    batches = Batches(
        Store([Ingredient(tmp_path, classes={"0": "face"})], None, tmp_path / ".store"),
        256,
        1,
        RECIPE.spec,
        0,
        0,
        Views(),
    )
    checked = 0
    for step in range(0, 300, 2):
        (crop,), faces, _ = batches[step]
        if (
            len(faces) == 1
            and (faces[0, :4] % 256 > 0).all()
            and len(set(np.ravel([crop[::255], crop[:, ::255].swapaxes(0, 1)]))) < 4
        ):
            rows, columns = np.nonzero(crop.mean(axis=2) > (crop.mean(axis=2).max() + crop[0, 0].mean()) / 2)
            assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == pytest.approx(faces[0, :4], abs=3)
            checked += 1
    assert checked >= 5


def write_yolo_set(folder, face_counts):
    folder.mkdir()
    for number, count in enumerate(face_counts):
        seed = [len(folder.name), number]
        cv2.imwrite(
            str(folder / f"{number}.png"), np.random.default_rng(seed).integers(256, size=(64, 64, 3)).astype("u1")
        )
        (folder / f"{number}.txt").write_text("0 0.5 0.5 0.3 0.3\n" * count)
    return folder


@pytest.mark.parametrize("crowding", [0, 0.5, 1])
def test_crowds_are_drawn_more_often_but_each_set_keeps_its_share(tmp_path, crowding):
    sets = {"a": (3, [0, 1, 4, 16, 9]), "bb": (1, [1, 1, 25])}
    mix = [
        Ingredient(write_yolo_set(tmp_path / name, counts), share, classes={"0": "face"})
        for name, (share, counts) in sets.items()
    ]
    store = Store(mix, None, tmp_path / "prepared")
    drawn = np.bincount([store.draw(chance, crowding) for chance in np.linspace(0, 1, 2000)], minlength=8) / 2000
    assert not drawn[store.held_out].any()
    for number, share in enumerate((0.75, 0.25)):
        photos = store.training[store.ingredients[store.training] == number]
        weights = np.array([max(len(store.targets[photo]), 1) ** crowding for photo in photos])
        np.testing.assert_allclose(drawn[photos], share * weights / weights.sum(), atol=2e-3)


def test_decoys_are_the_false_hits_in_training_photos_without_labels(tmp_path, photo, monkeypatch):
    folder = write_labelled_set(tmp_path / "set", photo)
    (folder / "negatives").mkdir()
    for name, picture in {"poster": photo[:400], "mirrored": photo[:400, ::-1], "wall": photo[300:]}.items():
        cv2.imwrite(str(folder / "negatives" / f"{name}.png"), picture)
    store, start = Store([Ingredient(folder)], None, tmp_path / "prepared"), Checkpoint.read("face")
    decoys = find_decoys(start.network.eval(), start.spec, store)
    posters = {p for p in store.training if not len(store.targets[p]) and store.pixels(p).shape[0] > 300}
    assert posters and posters <= set(decoys) <= set(store.training)
    assert not any(len(store.targets[p]) for p in decoys)
    assert find_decoys(start.network, start.spec, store, 1, 2).keys() == decoys.keys()
    monkeypatch.setattr("edgeface.training.decoys._LEAST_PHOTOS", 1)
    shares = [find_decoys(start.network, start.spec, store, rank, 2) for rank in range(2)]
    assert sorted([*shares[0], *shares[1]]) == sorted(decoys)
    with Detector() as detector:
        for poster in posters:
            np.testing.assert_allclose(decoys[poster][0, :4], detector.detect(store.pixels(poster)).boxes[0], atol=6)


def test_views_of_a_decoy_show_it_as_background(tmp_path):
    folder = write_yolo_set(tmp_path / "set", [1, 1, 1])
    picture = np.zeros((500, 500, 3), np.uint8)
    picture[20:50, 440:470] = 255
    cv2.imwrite(str(folder / "spot.png"), picture)
    store = Store([Ingredient(folder, classes={"0": "face"})], None, tmp_path / "prepared")
    spot = next(number for number, table in enumerate(store.targets) if not len(table))
    views = Views(single=1, wide=1, decoys=1, degraded=0)
    decoys = {spot: np.float32([[440, 20, 470, 50, 0.6]])}
    crops, targets, _ = Batches(store, 96, 50, RECIPE.spec, 0, 0, views, decoys)[0]
    assert not len(targets)
    assert np.mean([(crop == 255).any() for crop in crops]) > 0.8


def test_a_plain_face_is_taught_to_every_cell_that_fits_it():
    anchors, face = torch.tensor(make_anchors(LAYOUT, 256, 256)), torch.full((1, 16), torch.nan)
    face[0, :5] = torch.tensor([60, 60, 200, 200, 1])
    predictions = torch.zeros(1, len(anchors), 16)
    predictions[0, :, 1:5] = encode_boxes(face[:, :4].expand(len(anchors), 4) + 0.5, anchors, LAYOUT)
    predictions.requires_grad_()
    FaceLoss(LAYOUT, torch.device("cpu"))(predictions, face, torch.arange(1), 256)["score"].backward()
    assert (predictions.grad[0, :, 0] < 0).sum() == 17  # of 18, as their IoUs add up to a little less


def test_a_pixel_of_landmark_error_costs_the_same_on_a_large_face_as_on_a_small_one():
    faces = torch.full((2, 16), torch.nan)
    faces[:, :5] = torch.tensor([[0, 0, 20, 20, 1], [0, 0, 200, 200, 1]])
    faces[:, POINTS] = 10
    anchors = torch.tensor([[10.0, 10, 16], [10, 10, 192]])
    pixels_off = torch.ones(2, 1, requires_grad=True)
    rows = (pixels_off / (anchors[:, 2:] * LAYOUT.centre_variance)).expand(2, 16)
    FaceLoss(LAYOUT, torch.device("cpu"))._positive_losses(rows, anchors, faces)["landmarks"].backward()
    np.testing.assert_allclose(pixels_off.grad, 1 / 220, rtol=1e-5)


def test_mirroring_keeps_the_pictures_left_eye_first():
    face = np.float32([[10, 10, 50, 50, 1, 20, 20, 40, 21, 30, 30, 22, 40, 38, 41, 1]])
    mirrored = transform_targets(face, np.array([[-1.0, 0, 100], [0, 1, 0]]), (100, 100), (100, 100), 4)
    assert mirrored.tolist() == [[50, 10, 90, 50, 1, 60, 21, 80, 20, 70, 30, 62, 41, 78, 40, 1]]


def test_a_target_that_shrinks_to_a_speck_no_longer_counts():
    faces = np.ones((2, 16), np.float32)
    faces[:, :4] = [[0, 0, 12, 12], [20, 20, 36, 36]]
    halved = transform_targets(faces, np.array([[0.5, 0, 0], [0, 0.5, 0]]), (50, 50), (100, 100), 7)
    assert halved[:, COUNTS].tolist() == [0, 1]


def test_the_network_can_overfit_one_batch_and_unlabelled_heads_get_no_gradient(store):
    torch.manual_seed(0)
    network = PyramidNetwork(RECIPE.architecture, LAYOUT).to(memory_format=torch.channels_last)
    optimizer, loss = Muon(network, 0), QualityLoss(LAYOUT, torch.device("cpu"))
    crops, faces, owners = map(torch.from_numpy, Batches(store, 64, 4, RECIPE.spec, 0, 0, Views())[0])
    history = []
    for step in range(50):
        network.zero_grad()
        losses = loss(network(crops.float()), faces, owners, 64)
        sum(losses.values()).backward()
        optimizer.step(3e-3 * (1 - step / 50))
        history.append(losses["box"].item())
    assert history[-1] < history[0] / 4
    assert not any(output.weight.grad[5:].any() for output in network.outputs)


def test_a_batch_without_faces_still_teaches_the_background():
    predictions = torch.zeros(2, 84, 16, requires_grad=True)
    losses = QualityLoss(LAYOUT, torch.device("cpu"))(
        predictions, torch.empty(0, 16), torch.empty(0, dtype=torch.long), 64
    )
    sum(losses.values()).backward()
    assert (predictions.grad[..., 0] > 0).all() and not predictions.grad[..., 1:].any()


def test_an_interrupted_run_resumes_to_the_same_weights(store, tmp_path, monkeypatch):
    whole = Trainer(Run(RECIPE, tmp_path / "whole"), store).train()
    step = Trainer._step

    def die_at_four(self, *batch):
        if self._progress.step == 4:
            raise KeyboardInterrupt
        return step(self, *batch)

    run = Run(RECIPE, tmp_path / "cut", save_every=0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_step", die_at_four)
        Trainer(run, store).train()
    resumed = Checkpoint.read(Trainer(run, store).train())
    torch.testing.assert_close(
        resumed.network.state_dict(), Checkpoint.read(whole).network.state_dict(), rtol=0, atol=0
    )
    assert resumed.samples == 2 * len(store.training)
    with pytest.raises(OptionError, match="another seed"):
        Trainer(replace(run, seed=1), store).train()


def test_fine_tuning_keeps_what_the_data_does_not_label(cli, data, tmp_path, photo, detector):
    status, out, errors = cli("train", "face-finetune", "--data", data, "--out", tmp_path, "--epochs", 2, "--batch", 2)
    assert status == 0 and "edgeface export" in out, errors
    assert json.loads((tmp_path / "history.jsonl").read_text().splitlines()[-1])["ap"] == 1
    assert cv2.imread(str(tmp_path / "curves.png")).std() > 0
    tuned = Detector(export(tmp_path / "model.safetensors", tmp_path / "model.onnx", calibrate=data).path)
    assert "wider-train" in tuned.spec.origin and "then edgeface train face-finetune" in tuned.spec.origin
    assert_finds_the_face(tuned.detect(photo))
    assert np.abs(tuned.detect(photo).landmarks - detector.detect(photo).landmarks).max() < 6


def test_two_ranks_share_a_run(data, tmp_path):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2]
    # Without the "--", torchrun takes --start for a short form of one of its own options.
    arguments = ["train", "face", "--start", "face", "--data", data, "--out", tmp_path, *SMALL]
    command = [sys.executable, *launcher, "-m", "--", "edgeface", *arguments]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [*map(str, command), "--epochs", "1"], env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("wrote") == 1
    added = Checkpoint.read(tmp_path / "model.safetensors").samples - Checkpoint.read("face").samples
    assert added == 8  # two steps of two crops on each rank


def test_a_photo_in_two_sets_is_kept_once_with_both_labels(data, tmp_path, photo):
    masks = write_labelled_set(tmp_path / "masks", photo, "with_mask")
    store = Store([Ingredient(data), Ingredient(masks)], "face", tmp_path / "prepared")
    faces = np.concatenate(store.targets)
    assert len(faces) == len(store.training) + len(store.held_out) == 8
    assert (faces[:, MASK] == 1).all() and np.isfinite(faces[:, POINTS]).all()


def test_one_box_around_a_crowd_is_not_taught_as_a_person():
    people = [Label((20 * number, 5, 20 * number + 15, 50), "person") for number in range(5)]
    labels = [*people, Label((0, 0, 110, 60), "person"), Label((200, 0, 300, 40), "person"), Label((0, 0, 9, 9))]
    table = from_labels(LabelledPicture(Path(), labels), {"person": "person", "face": "face"}, "person")
    assert table[:, COUNTS].tolist() == [1, 1, 1, 1, 1, 0, 1]


def test_unlabelled_pictures_need_a_teacher(tmp_path, photo):
    cv2.imwrite(str(tmp_path / "visitor.png"), photo)
    with pytest.raises(DataError, match="--teacher"):
        Store([Ingredient(tmp_path)], None, tmp_path / ".prepared")
    assert Store([Ingredient(tmp_path)], "face", tmp_path / ".prepared").targets[0][:, COUNTS].sum() == 1


def test_validation_gives_large_faces_their_own_landmark_error(store, monkeypatch):
    def face(left, side):
        return [left, 0, left + side, side, 1, *[left + side / 2, side / 2] * 5, np.nan]

    truth = np.float32([face(0, 200), face(220, 20), face(260, 20)])
    found = truth.copy()
    found[0, 5:15:2] += 60
    monkeypatch.setattr(store, "targets", dict.fromkeys(store.held_out, truth))
    monkeypatch.setattr(validation, "detect", lambda *_: found)
    scores = validation.validate(None, RECIPE.spec, store)
    assert scores == pytest.approx({"ap": 1, "landmark_error": 0.1, "close_landmark_error": 0.3})


def test_dim_views_keep_a_sensors_noise(store):
    batches, dice = Batches(store, 64, 1, RECIPE.spec, 0, 0, Views()), random.Random(0)
    views = [batches._degrade(np.full((64, 64, 3), 128, np.uint8), True, dice)[..., 0] for _ in range(400)]
    grains = [view.std() for view in views if view.mean() < 25]
    assert len(grains) > 10 and np.median(grains) > 2
