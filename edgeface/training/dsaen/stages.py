"""The order of a run: crops, the gate, the autoencoders, then fine-tuning in turn with hard-negative mining."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from ...arrays import Floats, Pixels
from ...errors import DataError
from ...spec import ModelSpec, Windows
from ...windows.scanner import LAYOUT
from ..checkpoint import read_tensors
from ..mix import Ingredient
from ..run_folder import claimed
from ..sheet_network import SheetNetwork
from .autoencoder import EPOCHS, fine_tune, fit_head, pretrain
from .classifier import WIDTHS, Classifier
from .gate import fit_gate
from .journal import Journal, Stage, Tensors
from .photos import SMALLEST_PERSON, Photo, mean_aspect, read_photos
from .samples import Samples, cut_samples, mine
from .validation import validate

_SIZE = 640
_HELD_OUT = 10  # one photo in this many
_PASSING, _PASSING_TO_MINE = 0.02, 0.005  # shares of the background that pass the gate
_SHARES = {
    "crops": 6,
    "gate-negatives-1": 6,
    "gate-negatives-2": 12,
    "autoencoder-1": 4,
    "autoencoder-2": 1,
    "autoencoder-3": 1,
    "autoencoder-4": 1,
    "classifier-1": 5,
    "negatives-1": 22,
    "classifier-2": 6,
    "negatives-2": 22,
    "classifier-3": 7,
    "validation": 7,
}


def train(
    mix: Sequence[Ingredient], out: Path, *, seed: int, minutes: float | None, epochs: float | None, origin: str
) -> Path:
    """Run the stages that `out` does not hold yet, and give the checkpoint's path.

    `epochs` counts the passes over the windows in each fine-tuning. `minutes` cuts the stages short to fit.
    """
    photos = read_photos(mix)
    with claimed(out):
        epochs = EPOCHS if epochs is None else epochs
        training, held_out = _split(photos, seed)
        tqdm.write(f"{len(training)} photos to train on, {len(held_out)} held out")
        journal = Journal(out, {"data": _fingerprint(photos), "number of epochs": epochs}, seed, _SHARES, minutes)
        network, windows = _Run(journal, training, epochs).train()
        spec = ModelSpec(LAYOUT, "person", size=_SIZE, origin=origin, windows=windows)
        network.write(out / "model.safetensors", spec)
        _report(journal.run("validation", partial(_validate, network, spec, held_out)))
    return out / "model.safetensors"


def read_samples(out: Path) -> Samples:
    """Every window that the finished run in `out` learned from."""
    files = [out / "stages" / f"{name}.safetensors" for name in _SHARES if name == "crops" or "negatives" in name]
    crops, *mined = (read_tensors(path)[0] for path in files)
    return _as_samples(crops).with_negatives(np.concatenate([tensors["features"].numpy() for tensors in mined]))


class _Run:
    def __init__(self, journal: Journal, photos: list[Photo], epochs: float) -> None:
        self._journal, self._photos, self._epochs = journal, photos, epochs
        self._aspect = mean_aspect(photos)
        self._classifier = Classifier(widths=WIDTHS)
        self._samples = _as_samples(journal.run("crops", self._cut))
        self._background = self._samples.features[~self._samples.positive]

    def train(self) -> tuple[SheetNetwork, Windows]:
        third = math.ceil(len(self._photos) / 3)
        for name, photos in (("gate-negatives-1", self._photos[:third]), ("gate-negatives-2", self._photos[third:])):
            self._add_negatives(name, partial(self._mine_for_gate, photos))
        for depth in range(len(WIDTHS)):
            pretrained = self._journal.run(f"autoencoder-{depth + 1}", partial(self._pretrain, depth))
            self._classifier.load_state_dict(pretrained)
        for number in (1, 2, 3):
            tuned = self._journal.run(f"classifier-{number}", partial(self._fine_tune, pretrained))
            windows = Windows(tuple(tuned.pop("gate").tolist()), int(tuned.pop("floor")))
            self._classifier.load_state_dict(tuned)
            if number < 3:
                work = partial(self._mine, self._photos, windows, self._classifier.margins)
                self._add_negatives(f"negatives-{number}", work)
        return self._classifier.for_sheets(self._aspect), windows

    def _cut(self, stage: Stage) -> Tensors:
        # Every person is needed, so this stage has no deadline.
        samples = cut_samples(self._photos, self._aspect, stage.random)
        people, others = int(samples.positive.sum()), int((~samples.positive).sum())
        if not others:
            raise DataError("the photos have no background to learn from; add a folder `negatives` without people")
        tqdm.write(f"{stage.name}: {people} windows with a person, {others} without")
        return {name: torch.from_numpy(array) for name, array in samples._asdict().items()}

    def _add_negatives(self, name: str, work: Callable[[Stage], Tensors]) -> None:
        self._samples = self._samples.with_negatives(self._journal.run(name, work)["features"].numpy())

    def _mine_for_gate(self, photos: list[Photo], stage: Stage) -> Tensors:
        return self._mine(photos, *fit_gate(self._samples, self._background, _PASSING_TO_MINE), stage)

    def _mine(
        self, photos: list[Photo], windows: Windows, margins: Callable[[Pixels], Floats], stage: Stage
    ) -> Tensors:
        order = stage.random.permutation(len(photos))
        scanned = (photos[order[index]] for index in stage.count(len(photos)))
        features = mine(scanned, windows, margins, self._aspect, _SIZE, stage.random)
        tqdm.write(f"{stage.name}: {len(features)} hard negatives")
        return {"features": torch.from_numpy(features)}

    def _pretrain(self, depth: int, stage: Stage) -> Tensors:
        if not depth:
            self._classifier = Classifier(widths=WIDTHS)  # drawn from this stage's seed
            self._classifier.centre_on(self._samples.features)
        loss = pretrain(self._classifier, depth, self._samples.features, self._epochs, stage.pace)
        tqdm.write(f"{stage.name}: loss {loss:.4f}")
        return self._classifier.state_dict()

    def _fine_tune(self, pretrained: Tensors, stage: Stage) -> Tensors:
        windows = fit_gate(self._samples, self._background, _PASSING)[0]
        self._classifier.load_state_dict(pretrained)
        loss = fine_tune(self._classifier, self._samples, self._epochs, stage.pace)
        fit_head(self._classifier, self._samples)
        tqdm.write(f"{stage.name}: loss {loss:.4f} on {len(self._samples.positive)} windows")
        gate = {"gate": torch.tensor(windows.gate), "floor": torch.tensor(windows.floor)}
        return {**self._classifier.state_dict(), **gate}


def _split(photos: list[Photo], seed: int) -> tuple[list[Photo], list[Photo]]:
    """A tenth of the photos with people, and of those without, is held out."""
    shuffled = [photos[index] for index in np.random.default_rng(seed).permutation(len(photos))]
    peopled = [photo for photo in shuffled if len(photo.people)]
    if not peopled:
        raise DataError(f"no labelled person is {SMALLEST_PERSON} pixels tall; dsaen needs photos with larger people")
    others = [photo for photo in shuffled if not len(photo.people)]
    held_out = {photo.path for kind in (peopled, others) for photo in kind[_HELD_OUT - 1 :: _HELD_OUT]}
    return [p for p in shuffled if p.path not in held_out], [p for p in shuffled if p.path in held_out]


def _fingerprint(photos: list[Photo]) -> str:
    facts = [(p.path.name, p.path.stat().st_size, p.boxes.tolist(), p.counted.tolist()) for p in photos]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _as_samples(tensors: Tensors) -> Samples:
    return Samples(tensors["features"].numpy(), tensors["positive"].numpy())


def _validate(network: SheetNetwork, spec: ModelSpec, photos: list[Photo], stage: Stage) -> Tensors:
    curve = validate(network, spec, tqdm(photos, stage.name, leave=False, disable=None))
    figures = {"people": curve.labels, "miss rate": curve.log_average_miss_rate(len(photos))}
    return {name: torch.tensor(value) for name, value in figures.items()}


def _report(figures: Tensors) -> None:
    if figures["people"]:
        tqdm.write(f"log-average miss rate on {figures['people']} held-out people: {figures['miss rate']:.1%}")
