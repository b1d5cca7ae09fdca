"""`edgeface train`."""

from __future__ import annotations

import argparse
import math
import os
import shlex
from dataclasses import replace
from pathlib import Path

from ..errors import OptionError, require_whole
from ..evaluation.classes import MEANINGS, parse_classes
from ..spec import MAX_SIZE
from ..training import dsaen
from ..training.augment import crop_multiple
from ..training.checkpoint import Checkpoint
from ..training.methods import build_network
from ..training.mix import Ingredient, read_mix
from ..training.optimizer import OPTIMIZERS
from ..training.recipes import RECIPES, Recipe
from ..training.store import Store
from ..training.trainer import Run, Trainer

_ATTENTION = {"none": (), "pyramid": ("pyramid",), "self": ("self",), "both": ("pyramid", "self")}
_RECIPE_OPTIONS = (
    "start",
    "epochs",
    "batch",
    "crop",
    "rate",
    "optimizer",
    "decay",
    "loss",
    "frozen",
    "backbone_share",
    "size",
)
_NETWORK_OPTIONS = ("backbone", "width")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    summaries = {name: recipe.summary for name, recipe in RECIPES.items()}
    summaries["dsaen"] = "pedestrians by hand-made features, a sparse autoencoder and an SVM"
    parser.add_argument("recipe", choices=summaries, help="; ".join(f"{n}: {text}" for n, text in summaries.items()))
    parser.add_argument("--data", type=Path, nargs="+", required=True, help="data sets, or YAML files that list some")
    parser.add_argument("--root", type=Path, help="the folder that the sets' paths start from")
    parser.add_argument(
        "--classes", help=f"name=meaning pairs, such as 0=bare,1=masked; meanings: {', '.join(MEANINGS)}"
    )
    parser.add_argument("--teacher", help="a model file that adds the landmarks and faces that the labels lack")
    parser.add_argument("--out", type=Path, required=True, help="the run's folder; repeat the command to resume")
    parser.add_argument("--start", help="a checkpoint to start from, or the name of a bundled one")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=_positive, help="train for this long, over all starts")
    budget.add_argument("--epochs", type=_positive, help="train on this many crops for each photo")
    parser.add_argument("--batch", type=int, help="crops in a step, for each process")
    parser.add_argument("--crop", type=int, help="side of a training crop, a multiple of 32")
    parser.add_argument("--rate", type=_positive, help="the peak learning rate")
    parser.add_argument("--decay", type=_positive, help="the weight decay")
    parser.add_argument("--optimizer", choices=OPTIMIZERS, help="each has its own schedule; set --rate to suit it")
    parser.add_argument("--freeze", dest="frozen", nargs="+", metavar="PATTERN", help="modules that keep their weights")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--prepared", type=Path, help="where decoded photos are kept (default: in the run's folder)")
    network = parser.add_argument_group("the network")
    network.add_argument("--backbone", help="a timm model, whose ImageNet weights are downloaded")
    network.add_argument("--backbone-share", type=_positive, help="its learning rate, as a share of --rate")
    network.add_argument("--size", type=int, help="the long side at which the model will detect")
    network.add_argument("--width", type=int, help="channels in the pyramid")
    network.add_argument("--attention", choices=_ATTENTION, help="for retinaface-mask (default: both)")
    network.add_argument("--loss", choices=("iou", "l2"), help="for unitbox's boxes (default: iou)")


def run(options: argparse.Namespace) -> int:
    require_whole("--seed", options.seed, 0, 2**32 - 1)
    mix = read_mix(options.data, options.root, parse_classes(options.classes))
    origin = f"edgeface train {options.recipe} on {', '.join(ingredient.path.resolve().name for ingredient in mix)}"
    if options.teacher:
        origin += f", in part model-labelled by {Path(options.teacher).stem}"
    checkpoint = (_train_windows if options.recipe == "dsaen" else _train_network)(options, mix, origin)
    if _is_leader():
        model = checkpoint.with_suffix(".onnx")
        export = ["edgeface", "export", checkpoint, "--calibrate", mix[0].path, "--out", model]
        print(f"wrote {checkpoint}; to use it:\n  {shlex.join(map(str, export))}")
    return 0


def _train_network(options: argparse.Namespace, mix: list[Ingredient], origin: str) -> Path:
    recipe = _recipe(options)
    store = Store(mix, options.teacher, options.prepared or options.out / "prepared", recipe.spec.task)
    if _is_leader():
        print(f"{len(store.training)} photos to train on, {len(store.held_out)} held out", flush=True)
    return Trainer(Run(recipe, options.out, options.minutes, options.seed, origin), store).train()


def _train_windows(options: argparse.Namespace, mix: list[Ingredient], origin: str) -> Path:
    unused = {*_RECIPE_OPTIONS, *_NETWORK_OPTIONS, "attention", "teacher", "prepared"} - {"epochs"}
    if any(getattr(options, name) is not None for name in unused) or "WORLD_SIZE" in os.environ:
        raise OptionError("dsaen trains in one process, and takes only data, a budget and a seed; leave out the rest")
    return dsaen.train(
        mix, options.out, seed=options.seed, minutes=options.minutes, epochs=options.epochs, origin=origin
    )


def _recipe(options: argparse.Namespace) -> Recipe:
    """The named recipe with the options' changes. What is wrong is refused now, not after preparing the photos."""
    given = {name: value for name in _RECIPE_OPTIONS if (value := getattr(options, name)) is not None}
    recipe = replace(RECIPES[options.recipe], **given, attention=_ATTENTION.get(options.attention))
    network = recipe.architecture
    for name, method in (("attention", "retinaface"), ("loss", "unitbox")):
        if getattr(options, name) and network.method != method:
            raise OptionError(f"--{name} does not apply to {options.recipe}; leave it out")
    require_whole("--batch", recipe.batch, 2, 4096)
    if recipe.size is not None:
        require_whole("--size", recipe.size, 64, MAX_SIZE)
    multiple = crop_multiple(recipe.spec)
    if recipe.crop not in range(64, 2049, multiple):
        raise OptionError(f"--crop must be a multiple of {multiple} from 64 to 2048; got {recipe.crop}")

    if recipe.start is not None:
        start = Checkpoint.read(recipe.start)
        if (start.spec.task, start.architecture.method) != (recipe.spec.task, network.method):
            raise OptionError(f"{recipe.start} was not trained by a recipe like {options.recipe}; give one that was")
        if any(getattr(options, name) is not None for name in _NETWORK_OPTIONS):
            raise OptionError(f"the network is that of {recipe.start}; leave out --backbone and --width")
        return recipe

    if options.backbone not in (None, network.backbone):
        network = replace(network, backbone=options.backbone, without=())
        recipe = replace(recipe, frozen=options.frozen or ())
    if options.width is not None:
        if options.width not in range(8, 1025, 4):
            raise OptionError(f"--width must be a multiple of 4 from 8 to 1024; got {options.width}")
        network = replace(network, pyramid=(options.width,) * len(network.pyramid))
    build_network(network, recipe.spec.layout)
    return replace(recipe, architecture=network)


def _is_leader() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _positive(text: str) -> float:
    value = float(text)
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"must be a positive number; got {text}")
    return value
