"""Named recipes: a network, its anchors, and how to train it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..spec import Layout, Level, ModelSpec
from .augment import Views
from .network import Architecture

_FACE_LAYOUT = Layout(
    (Level(8, (16,)), Level(16, (64,)), Level(32, (192,))),
    centre_variance=0.25,
    size_variance=0.5,
    landmarks=5,
    mask=True,
)
_PERSON_LAYOUT = Layout((Level(8, (24,)), Level(16, (72,)), Level(32, (192,))), centre_variance=0.25, size_variance=0.5)
_RETINAFACE_LAYOUT = Layout(
    tuple(Level(stride, tuple(4 * stride * 2 ** (step / 3) for step in range(3))) for stride in (4, 8, 16, 32, 64)),
    centre_variance=0.1,
    size_variance=0.2,
    landmarks=5,
    mask=True,
)


@dataclass(frozen=True)
class Recipe:
    summary: str
    spec: ModelSpec = ModelSpec(_FACE_LAYOUT, nms="blend")  # noqa: RUF009 (never changed)
    architecture: Architecture = Architecture()  # noqa: RUF009
    start: str | None = None
    """A checkpoint to start from, whose network and anchors then apply."""
    attention: tuple[str, ...] | None = None
    size: int | None = None
    """Both replace the architecture's and the spec's, or the checkpoint's."""
    epochs: float = 100
    crop: int = 320
    batch: int = 16
    """For each process."""
    loss: str = "quality"
    optimizer: str = "muon"
    rate: float = 3e-3
    decay: float = 0.06
    freeze_statistics: bool = False
    frozen: tuple[str, ...] = ()
    """Patterns for the names of modules that keep their weights."""
    backbone_share: float = 1.0
    """A pretrained backbone's learning rate, over `rate`."""
    views: Views = Views()  # noqa: RUF009


_FACE = Recipe(
    "the bundled network, from scratch, so that the weights owe nothing to research data",
    loss="face",
    # Faces of a few pixels teach a network to fire on any speck.
    views=Views(natural=0.8, tiny=7, zoom=2, crowding=0.6, decoys=0.07, degraded=0.6),
)
_PERSON = Recipe(
    "the bundled network for people, from a backbone that was trained on ImageNet",
    ModelSpec(_PERSON_LAYOUT, task="person", threshold=0.45, size=416, nms="blend"),
    # The last blocks would take the model file over 4 MB.
    Architecture(
        pyramid=(48, 64, 64),
        backbone="mobilenetv4_conv_small.e2400_r224_in1k",
        without=("blocks.3.4", "blocks.3.5", "blocks.4"),
    ),
    # The gradients of these layers would take two thirds of a step on a CPU.
    frozen=("*.body.bn1", "*.blocks.[01]", "*.blocks.2.0", "*.dw_*.conv"),
    backbone_share=0.15,
    views=Views(single=0.5, wide=1.3, natural=0.65, smallest=14, fill=0.7, tilt=12, empty=0.4),
)
_RETINAFACE = Recipe(
    "RetinaFace with attention, for mask wearing, as in its paper",
    ModelSpec(_RETINAFACE_LAYOUT, nms="blend"),
    Architecture(pyramid=(256,), backbone="resnet50.a1_in1k", method="retinaface", attention=("pyramid", "self")),
    epochs=60,
    crop=640,
    batch=32,
    loss="retinaface",
    optimizer="sgd",
    rate=1e-2,
    decay=5e-4,
    views=Views(single=0.6, wide=1, natural=0.5, smallest=12),
)
_UNITBOX = Recipe(
    "a score and a box from every pixel, trained by -ln IoU",
    ModelSpec(Layout((Level(4, (16,)),), "side_distance")),
    Architecture(pyramid=(32,), method="unitbox"),
    loss="iou",
)


def _fine_tuning(recipe: Recipe, start: str) -> Recipe:
    summary = f"the bundled {start} weights, adapted to your own pictures"
    return replace(recipe, summary=summary, start=start, epochs=30, rate=2e-4, decay=0.0, freeze_statistics=True)


RECIPES = {
    "face": _FACE,
    "face-finetune": _fine_tuning(_FACE, "face"),
    "person": _PERSON,
    "person-finetune": _fine_tuning(_PERSON, "person"),
    "retinaface-mask": _RETINAFACE,
    "unitbox": _UNITBOX,
}
