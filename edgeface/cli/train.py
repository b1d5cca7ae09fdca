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
from ..training.checkpoint import Checkpoint
from ..training.mix import read_mix
from ..training.recipes import RECIPES
from ..training.store import Store
from ..training.trainer import Run, Trainer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", choices=RECIPES, help="; ".join(f"{n}: {r.summary}" for n, r in RECIPES.items()))
    parser.add_argument("--data", type=Path, nargs="+", required=True, help="data sets, or YAML files that list some")
    parser.add_argument("--root", type=Path, help="the folder that the sets' paths start from")
    parser.add_argument(
        "--classes", help=f"name=meaning pairs, such as 0=bare,1=masked; meanings: {', '.join(MEANINGS)}"
    )
    parser.add_argument("--teacher", help="a model file that adds the landmarks and faces that the labels lack")
    parser.add_argument("--out", type=Path, required=True, help="the run's folder; repeat the command to resume")
    parser.add_argument("--start", help="a checkpoint to start from, or `face` for the bundled one")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=_positive, help="train for this long, over all starts")
    budget.add_argument("--epochs", type=_positive, help="train on this many crops for each photo")
    parser.add_argument("--batch", type=int, help="crops in a step, for each process")
    parser.add_argument("--crop", type=int, help="side of a training crop, a multiple of 32")
    parser.add_argument("--rate", type=_positive, help="the peak learning rate")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--prepared", type=Path, help="where decoded photos are kept (default: in the run's folder)")


def run(options: argparse.Namespace) -> int:
    given = {name: getattr(options, name) for name in ("start", "epochs", "batch", "crop", "rate")}
    recipe = replace(RECIPES[options.recipe], **{name: value for name, value in given.items() if value is not None})
    require_whole("--batch", recipe.batch, 2, 4096)
    require_whole("--seed", options.seed, 0, 2**32 - 1)
    if recipe.crop not in range(64, 2049, recipe.spec.layout.alignment):
        raise OptionError(
            f"--crop must be a multiple of {recipe.spec.layout.alignment} from 64 to 2048; got {recipe.crop}"
        )

    if recipe.start is not None:
        Checkpoint.read(recipe.start)  # refused now, not after minutes of preparing photos

    mix = read_mix(options.data, options.root, parse_classes(options.classes))
    store = Store(mix, options.teacher, options.prepared or options.out / "prepared", recipe.spec.task)
    origin = f"edgeface train {options.recipe} on {', '.join(ingredient.path.resolve().name for ingredient in mix)}"
    if options.teacher:
        origin += f", in part model-labelled by {Path(options.teacher).stem}"
    leader = os.environ.get("RANK", "0") == "0"
    if leader:
        print(f"{len(store.training)} photos to train on, {len(store.held_out)} held out", flush=True)
    checkpoint = Trainer(Run(recipe, options.out, options.minutes, options.seed, origin), store).train()
    if leader:
        export = [
            "edgeface",
            "export",
            checkpoint,
            "--calibrate",
            mix[0].path,
            "--out",
            checkpoint.with_suffix(".onnx"),
        ]
        print(f"wrote {checkpoint}; to use it:\n  {shlex.join(map(str, export))}")
    return 0


def _positive(text: str) -> float:
    value = float(text)
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"must be a positive number; got {text}")
    return value
