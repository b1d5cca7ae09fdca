"""Every kind of network: its parts, that it learns, and that it reaches a detector and an engine."""

from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, write_labelled_set

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

from edgeface.converters import export
from torch.nn import functional

from edgeface import Detector, OptionError
from edgeface.anchors import decode, make_anchors
from edgeface.arrays import pairwise_iou
from edgeface.backends.tensorrt.builder import build_plan
from edgeface.backends.tensorrt.library import load_library
from edgeface.geometry import Geometry
from edgeface.graphs import derive
from edgeface.model import Model
from edgeface.training.backbone import Backbone
from edgeface.training.boxes import decode_boxes, encode_boxes
from edgeface.training.checkpoint import Checkpoint
from edgeface.training.methods import LOSSES, build_network
from edgeface.training.optimizer import Muon, Sgd
from edgeface.training.recipes import RECIPES
from edgeface.training.retinaface.attention import pooled
from edgeface.training.retinaface.deformable import Deformable

TINY = "test_resnet"  # timm's smallest, made for tests


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained=False, **options: create(name, **options))


@pytest.mark.parametrize("name", ["person", "retinaface-mask", "unitbox"])
def test_coding_a_box_is_undone_by_the_loss_and_by_the_kernel(name):
    layout, rng = RECIPES[name].spec.layout, np.random.default_rng(0)
    anchors = torch.tensor(make_anchors(layout, 64, 64))
    boxes = torch.tensor(rng.uniform([0, 0, 34, 34], [30, 30, 64, 64], (len(anchors), 4)), dtype=torch.float32)
    rows = torch.zeros(len(anchors), layout.columns)
    rows[:, 1:5] = encode_boxes(boxes, anchors, layout)
    np.testing.assert_allclose(decode_boxes(rows[:, 1:5], anchors, layout), boxes, atol=1e-3)
    np.testing.assert_allclose(decode(rows.numpy(), layout, Geometry(64, 64).place(64, 64), 0)[:, :4], boxes, atol=1e-3)


def test_retinaface_has_the_papers_anchors_and_schedule():
    sides = make_anchors(RECIPES["retinaface-mask"].spec.layout, 640, 640)[:, 2]
    assert (len(sides), sides.min(), round(sides.max()), round((sides < 32).mean(), 2)) == (102_300, 16, 406, 0.75)
    rates = [RECIPES["retinaface-mask"].rate * Sgd.schedule(0, epoch / 60) for epoch in (0, 5, 33, 34, 46)]
    assert rates == pytest.approx([1e-3, 1e-2, 1e-2, 1e-3, 1e-4])


@pytest.mark.parametrize(("right", "down"), [(0, 0), (1, 0), (-2, 0.25)])
def test_deformable_taps_are_a_convolutions_moved_by_the_offsets(right, down):
    layer, features = Deformable(3, 4), torch.randn(2, 3, 5, 7)
    layer.offsets.bias.data = torch.tensor([right, down] * 9, dtype=torch.float32)

    def taps(rows):
        everywhere = functional.unfold(functional.pad(features, [4] * 4), 3, padding=1).reshape(2, 27, 13, 15)
        return everywhere[:, :, 4 + rows : 9 + rows, 4 + right : 11 + right]

    torch.testing.assert_close(layer.sample(features), taps(0).lerp(taps(1), down), atol=1e-5, rtol=0)
    exported = layer.eval()(features)
    layer.training = True
    torch.testing.assert_close(layer(features), exported)


@pytest.mark.parametrize(("height", "width", "grid"), [(8, 16, 4), (5, 3, 8), (7, 10, 2), (1, 1, 4)])
def test_pooling_to_a_grid_is_the_mean_of_each_cell(height, width, grid):
    features = torch.randn(2, 3, height, width)
    fine = features.repeat_interleave(grid, 2).repeat_interleave(grid, 3)
    torch.testing.assert_close(pooled(features, grid), functional.avg_pool2d(fine, (height, width)).flatten(2))


def test_a_backbone_gives_timms_features_from_raw_bgr_pixels():
    name = "mobilenetv4_conv_small"
    reference = timm.create_model(name, features_only=True).eval()
    torch.manual_seed(0)
    backbone, settings = Backbone(name, (8, 32), (), False), reference.pretrained_cfg
    pixels = torch.rand(1, 64, 96, 3) * 255
    # Its padding is black, where timm's is the mean colour.
    padded = functional.pad(pixels.flip(3), [0, 0, 1, 1, 1, 1]) / 255
    reference.conv_stem.padding = (0, 0)
    expected = reference(
        ((padded - torch.tensor(settings["mean"])) / torch.tensor(settings["std"])).permute(0, 3, 1, 2)
    )
    for module in backbone.modules():  # the quicker form of the strided layers, with fixed statistics
        module.training = not isinstance(module, torch.nn.BatchNorm2d)
    for ours, theirs in zip(backbone(pixels), (expected[2], expected[4]), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-3 * theirs.abs().max().item(), rtol=0)


@pytest.mark.parametrize("name", ["nonesuch", "hf-hub:timm/resnet18.a1_in1k", "local-dir:."])
def test_a_backbone_is_only_ever_one_of_timms_own(name):
    with pytest.raises(OptionError, match="timm has no model"):
        Backbone(name, (8,), (), False)


@pytest.mark.parametrize(
    ("name", "loss"), [("person", "quality"), ("retinaface-mask", "retinaface"), ("unitbox", "iou"), ("unitbox", "l2")]
)
def test_it_can_overfit_one_batch(name, loss, photo):
    layout, architecture = RECIPES[name].spec.layout, RECIPES[name].architecture
    small = replace(architecture, backbone=TINY, without=(), pyramid=(16,) * len(architecture.pyramid))
    network = build_network(small, layout).to(memory_format=torch.channels_last)
    optimizer, criterion = Muon(network, 0), LOSSES[loss](layout, torch.device("cpu"))
    crops = torch.tensor(np.stack([photo[:256:4, 100:356:4], photo[:384:6, :384:6]]), dtype=torch.float32)
    targets = torch.full((2, 16), torch.nan)
    targets[:, :5] = torch.tensor([[20, 15, 43, 44, 1], [30, 10, 45, 30, 1]])
    for step in range(50):
        network.zero_grad()
        predictions = network(crops)
        sum(criterion(predictions, targets, torch.arange(2), 64).values()).backward()
        optimizer.step(2e-2 * (1 - step / 50))
    for rows, target in zip(predictions.detach().numpy(), targets.numpy(), strict=True):
        table = decode(rows, layout, Geometry(64, 64).place(64, 64), 0)
        assert pairwise_iou(table[[table[:, 4].argmax()]], target[None]).item() > 0.7

    empty = criterion(predictions, targets[:0], torch.arange(0), 64)
    assert empty["score"] > 0 and empty["box"] == 0


@pytest.mark.parametrize(
    ("name", "label", "options"),
    [
        ("person", "person", ()),
        ("retinaface-mask", "with_mask", ("--backbone", TINY, "--width", 8)),
        ("unitbox", "face", ("--width", 8)),
    ],
)
def test_it_trains_exports_detects_and_builds(cli, tmp_path, photo, name, label, options):
    data = write_labelled_set(tmp_path / "data", photo, label)
    budget = ("--crop", 64, "--batch", 2, "--epochs", 1)
    status, _, errors = cli("train", name, "--data", data, "--out", tmp_path, *budget, *options)
    assert status == 0, errors
    model = export(tmp_path / "model.safetensors", tmp_path / "model.onnx", calibrate=data, size=128).path
    for precision in ("fp32", "fp16", "int8"):
        with Detector(model, precision=precision, threshold=0, threads=1) as detector:
            found = detector.detect(photo[:300])
        assert detector.spec.task == RECIPES[name].spec.task and len(found) and np.isfinite(found.boxes).all()
        assert (found.masked is not None) == (name == "retinaface-mask")

    pytest.importorskip("tensorrt_rtx")
    library, opened = load_library(["tensorrt_rtx"]), Model.open(model)
    for precision in ("fp16", "int8"):
        assert len(build_plan(library, derive(opened, precision, "tensorrt"), precision, opened.geometry())) > 100_000


def test_attention_can_be_added_to_a_trained_network(cli, tmp_path, photo):
    start, data = ROOT / "tests/formats/2-retinaface/model.safetensors", write_labelled_set(tmp_path / "data", photo)
    options = ("--data", data, "--crop", 64, "--batch", 2, "--epochs", 0.1, "--rate", 1e-9)
    for attention in ("none", "self"):
        out = tmp_path / attention
        assert (
            cli("train", "retinaface-mask", "--start", start, "--attention", attention, "--out", out, *options)[0] == 0
        )
        before, start = Checkpoint.read(start), out / "model.safetensors"
    after = Checkpoint.read(start)
    assert (before.architecture.attention, after.architecture.attention) == ((), ("self",))
    kept = dict(before.network.named_parameters())
    torch.testing.assert_close({name: after.network.get_parameter(name) for name in kept}, kept, atol=1e-5, rtol=0)


def test_a_checkpoint_that_is_not_the_runs_own_is_not_overwritten(cli, tmp_path, photo):
    (tmp_path / "model.safetensors").write_text("mine")
    status, _, errors = cli("train", "face", "--data", write_labelled_set(tmp_path / "data", photo), "--out", tmp_path)
    assert status == 1 and "would overwrite" in errors and (tmp_path / "model.safetensors").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("face", "--attention", "self"), "does not apply"),
        (("person", "--start", "face"), "not trained by a recipe like person"),
        (("person", "--start", ROOT / "tests/formats/2/model.safetensors"), "is a DSAEN checkpoint"),
        (("face-finetune", "--width", 64), "leave out --backbone"),
        (("retinaface-mask", "--crop", 96), "multiple of 64"),
        (("unitbox", "--backbone", "nonesuch"), "timm has no model"),
        (("unitbox", "--freeze", "*"), "nothing to train"),
        (("person",), "does not label people"),
        (("person", "--teacher", "face"), "labels only faces"),
        (("dsaen", "--rate", 1), "takes only data"),
    ],
)
def test_options_that_do_not_fit_are_refused(cli, tmp_path, photo, arguments, message):
    status, _, errors = cli("train", *arguments, "--data", write_labelled_set(tmp_path / "a", photo), "--out", tmp_path)
    assert status == 1 and message in errors
