"""DSAEN from photos to detections, on drawn figures."""

import json
import shutil
import time
from dataclasses import replace

import cv2
import filelock
import numpy as np
import pytest
from edgeface.converters import export

from edgeface import DataError, Detector, ModelError, OptionError
from edgeface.arrays import pairwise_iou
from edgeface.images import Frame
from edgeface.model import Model
from edgeface.spec import ModelSpec
from edgeface.windows import Scanner
from edgeface.windows.pyramid import scan

torch = pytest.importorskip("torch")
dsaen = pytest.importorskip("edgeface.training.dsaen")
mix = pytest.importorskip("edgeface.training.mix")


def scene(seed, with_figure=True):
    random = np.random.default_rng(seed)
    picture = cv2.resize(random.integers(110, 256, (6, 7, 3), np.uint8), (192, 160))
    for ends in random.integers(0, 192, (5, 2, 2)).tolist():
        cv2.line(picture, *ends, random.integers(0, 256, 3).tolist(), 3)
    height = int(random.integers(100, 140))
    x, top, colour = int(random.integers(35, 157)), int(random.integers(5, 155 - height)), (40, 30, 50)

    def point(across, down):
        return round(x + across * height), round(top + down * height)

    if with_figure:
        cv2.circle(picture, point(0, 0.08), height // 12, colour, -1)
        cv2.rectangle(picture, point(-0.16, 0.18), point(0.16, 0.55), colour, -1)
        for side in (-1, 1):
            cv2.line(picture, point(0.07 * side, 0.55), point(0.14 * side, 0.96), colour, height // 11)
    return picture, np.array([[*point(-0.18, 0), *point(0.18, 1)]], np.float32)


def write_set(folder, count=12, shrink=1):
    (folder / "negatives").mkdir(parents=True)
    for seed in range(count):
        picture, box = scene(seed)
        cv2.imwrite(str(folder / f"{seed}.png"), picture)
        sides = zip(("xmin", "ymin", "xmax", "ymax"), box[0] / shrink, strict=True)
        inner = "".join(f"<{name}>{value}</{name}>" for name, value in sides)
        label = f"<annotation><object><name>person</name><bndbox>{inner}</bndbox></object></annotation>"
        (folder / f"{seed}.xml").write_text(label)
        if seed % 2:
            cv2.imwrite(str(folder / "negatives" / f"empty{seed}.png"), scene(100 + seed, False)[0])
    return folder


@pytest.fixture(scope="module", autouse=True)
def small():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dsaen.stages, "WIDTHS", (32, 64, 64, 32))
        patch.setattr(dsaen.stages, "_SIZE", 192)
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_set(tmp_path_factory.mktemp("figures"))


def train(data, out, **changes):
    return dsaen.train(
        [mix.Ingredient(data)], out, **{"seed": 0, "minutes": None, "epochs": 4, "origin": "", **changes}
    )


@pytest.fixture(scope="module")
def checkpoint(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def model(checkpoint, data):
    report = export(checkpoint, checkpoint.with_suffix(".onnx"), calibrate=data)
    assert report.agreements.keys() == {"fp32", "int8", "int8 for the CPU"}
    assert min(agreement.compared for agreement in report.agreements.values()) >= 20
    return report.path


def assert_finds_figures(detector, zoom=1):
    for seed in range(50, 54):
        picture, box = scene(seed)
        found = detector.detect(cv2.resize(picture, None, fx=zoom, fy=zoom))
        assert pairwise_iou(found.boxes[:1], zoom * box).item() >= 0.5
        assert found.landmarks is None and found.masked is None


@pytest.mark.parametrize(("precision", "zoom"), [("fp32", 1), ("fp16", 0.5), ("int8", 3)])
def test_it_finds_figures_that_it_has_not_seen(model, precision, zoom):
    with Detector(model, precision=precision) as detector:
        assert detector.spec.task == "person"
        assert_finds_figures(detector, zoom)
        assert len(detector.detect(scene(60, False)[0])) == 0


def test_odd_frames(model):
    detector = Detector(model, threshold=0)
    assert [len(detector.detect(np.zeros(shape, np.uint8))) for shape in ((1, 500), (500, 1, 3))] == [0, 0]
    grey = cv2.cvtColor(scene(50)[0], cv2.COLOR_BGR2GRAY)
    for found in detector.detect_batch([grey, grey[:, :60], np.zeros((300, 300, 4), np.uint8)]):
        assert len(found) and found.boxes.min() >= 0
    with pytest.raises(OptionError, match="at least 128"):
        Detector(model, size=96)


def test_every_window_is_scored_whatever_the_sheets_shape(model, checkpoint):
    """With the gate wide open, each window's score is that of the classifier as it was trained."""
    detector = Detector(model, precision="fp32")
    picture, runner = scene(50)[0], detector.runner
    runner.spec = replace(runner.spec, windows=replace(runner.spec.windows, floor=-(2**31)))
    table = Scanner(runner).find_candidates(Frame(picture), 0)
    classifier = dsaen.classifier.Classifier(widths=dsaen.stages.WIDTHS)
    tensors = dsaen.stages.read_tensors(checkpoint.parent / "stages" / "classifier-3.safetensors")[0]
    classifier.load_state_dict(tensors, strict=False)
    features = np.concatenate([level.channels.describe(level.corners) for level in scan(picture, runner.spec.windows)])
    assert len(features) > 500
    np.testing.assert_allclose(table[:, 4], 1 / (1 + np.exp(-classifier.margins(features))), atol=1e-4)
    assert (table[:, 2:4] <= (192, 160)).all()
    np.testing.assert_array_equal(Scanner(runner).find_candidates(Frame(picture), 0.5), table[table[:, 4] >= 0.5])


@pytest.mark.parametrize("height", [96, 96 * 2 ** (3 / 8), 96 * 2 ** (10 / 8)])
def test_a_cut_window_is_the_one_that_the_scan_sees(model, photo, tmp_path, height):
    cv2.imwrite(str(tmp_path / "photo.png"), photo)
    everything = replace(Model.open(model).spec.windows, floor=-(2**31))
    level = next(level for level in scan(photo, everything) if abs(level.anchors[0, 2] - height) < 0.01)
    index = np.flatnonzero((level.corners == (5, 9)).all(axis=1))
    shifts = np.array([[0, 0, 0], *np.eye(3) / 4, *np.eye(3) / -4]) * height / 96
    cuts = dsaen.photos.Cutter(tmp_path / "photo.png").describe(level.anchors[index] + shifts, [False] * 7)
    errors = np.abs(cuts.astype(int) - level.channels.describe(level.corners[index])).mean(axis=1)
    assert errors.argmin() == 0 and errors[0] < 7  # the two ways of scaling round differently


@pytest.mark.parametrize("options", [{}, {"frame_size": (192, 160), "batch": 2}])
def test_it_runs_as_an_engine(model, fake_gpu, options):
    with Detector(model, "tensorrt", **options) as detector:
        assert_finds_figures(detector)
    assert len(fake_gpu.builds) == 1


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_real_engines_build(model, cli, tmp_path, precision):
    pytest.importorskip("tensorrt_rtx")
    status, _, errors = cli("build", model, "--precision", precision, "--out", tmp_path / "dsaen.engine")
    assert status == 0, errors


def test_format_2_is_written_only_where_it_is_needed(model, tmp_path):
    plain = json.loads(ModelSpec(Model.open("face").spec.layout).to_json())
    assert plain["format"] == 1 and not {"windows", "nms"} & plain.keys()
    spec = export(model, tmp_path / "again.onnx", size=256, threshold=0.6).spec
    fields = json.loads(spec.to_json())
    assert fields["format"] == 2 and ModelSpec.from_json(spec.to_json(), "") == spec
    assert spec.windows == Model.open(model).spec.windows
    for damage in ({"gate": [1, 2]}, {"gate": [1000] * 2352}, {"floor": "low"}):
        with pytest.raises(ModelError, match="damaged"):
            ModelSpec.from_json(json.dumps({**fields, "windows": {**fields["windows"], **damage}}), "it")


def test_a_stopped_run_resumes_to_the_same_weights(data, checkpoint, tmp_path, capsys):
    shutil.copytree(checkpoint.parent / "stages", tmp_path / "stages")
    for name in ("negatives-2", "classifier-3", "validation"):
        (tmp_path / "stages" / f"{name}.safetensors").unlink()
    assert train(data, tmp_path).read_bytes() == checkpoint.read_bytes()
    out = capsys.readouterr().out
    assert "negatives-2" in out and "classifier-2" not in out and "1 held-out people" in out


def test_another_runs_folder_is_refused(data, checkpoint, tmp_path):
    with pytest.raises(OptionError, match="another seed"):
        train(data, checkpoint.parent, seed=1)
    with filelock.FileLock(tmp_path / ".rank-0.lock"), pytest.raises(OptionError, match="another run is using"):
        train(data, tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"a face model")
    with pytest.raises(OptionError, match="another run's model"):
        train(data, tmp_path)


def test_people_too_small_are_refused(tmp_path):
    with pytest.raises(DataError, match="64 pixels tall"):
        train(write_set(tmp_path / "far", 2, shrink=4), tmp_path / "run")


def test_a_spent_budget_still_gives_a_checkpoint(cli, tmp_path):
    data = write_set(tmp_path / "few", 2)
    status, out, errors = cli("train", "dsaen", "--data", data, "--out", tmp_path, "--minutes", 1e-6)
    assert status == 0 and "edgeface export" in out, errors
    assert list(dsaen.journal.Stage("late", None, time.monotonic() - 1).pace(100)) == [0]


def test_an_autoencoder_reconstructs_and_its_penalty_makes_the_code_sparse(monkeypatch):
    random = np.random.default_rng(0)
    features = (255 * (random.random((8, 64)) < 0.5))[random.integers(8, size=512)].astype(np.uint8)

    def loss_and_activation(weight):
        monkeypatch.setattr(dsaen.autoencoder, "_SPARSITY_WEIGHT", weight)
        torch.manual_seed(0)
        classifier = dsaen.classifier.Classifier(64, (48,))
        classifier.centre_on(features)
        return dsaen.autoencoder.pretrain(classifier, 0, features, 100), classifier.codes(features).abs().mean().item()

    loss, activation = loss_and_activation(0)
    assert loss < 0.3 and activation > 0.3  # guessing each feature's mean gives a loss of 0.63
    assert loss_and_activation(20)[1] == pytest.approx(0.05, abs=0.02)


def test_the_svm_reaches_its_optimum():
    random = np.random.default_rng(0)
    rows = random.normal(5, 3, (400, 12)).astype(np.float32)
    positive = rows[:, 0] - rows[:, 1] + random.normal(0, 2, 400) > 1
    svm, signs = dsaen.svm.fit_svm(rows, positive, 2), np.where(positive, 1, -1)
    centred = rows - rows.mean(axis=0)
    pull = 2 * 2 * signs * np.maximum(1 - signs * svm.margins(rows), 0)
    np.testing.assert_allclose(svm.weights, pull @ centred / np.square(centred).sum(axis=1).mean(), atol=2e-3)
    assert np.mean((svm.margins(rows) > 0) == positive) > 0.8


def test_beside_people_only_near_misses_are_negatives(tmp_path):
    labels = np.array([[100, 0, 140, 100], [300, 0, 400, 100]], np.float32)
    photo = dsaen.photos.Photo(tmp_path, labels, np.array([True, False]))
    person, legs, elsewhere, in_crowd = [102, 0, 142, 100], [110, 50, 130, 100], [0, 0, 40, 100], [310, 0, 330, 50]
    boxes = np.array([person, legs, elsewhere, in_crowd], np.float32)
    assert photo.is_negative(boxes).tolist() == [False, True, False, False]
