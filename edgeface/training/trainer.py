"""The training loop: one process, or several under torchrun; resumable at any save."""

from __future__ import annotations

import copy
import ctypes
import itertools
import json
import os
import platform
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

import cv2
import torch
from torch import Tensor, distributed, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader
from tqdm import tqdm

from ..cores import usable_cores
from ..errors import EdgefaceError, OptionError
from .augment import Batches
from .checkpoint import Checkpoint, read_tensors, write_tensors
from .curves import write_curves
from .decoys import find_decoys
from .methods import LOSSES, build_network
from .network import mixed_precision
from .optimizer import OPTIMIZERS
from .recipes import Recipe
from .run_folder import claimed, require_same_run
from .store import Store
from .validation import validate

_VALIDATIONS = 8
_VALIDATION_SHARE = 0.05  # of the time; a slow network is scored less often
_MOST_WORKERS = 16  # for each GPU
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Run:
    recipe: Recipe
    folder: Path
    minutes: float | None = None
    """A budget of time, which replaces the recipe's epochs."""
    seed: int = 0
    origin: str = ""
    save_every: float = 60.0


@dataclass
class _Progress:
    step: int = 0
    samples: int = 0
    seconds: float = 0.0
    validations: int = 0
    history: list[dict[str, float]] = field(default_factory=list)


class Trainer:
    def __init__(self, run: Run, store: Store) -> None:
        self._run, self._store, self._recipe = run, store, run.recipe
        self._rank, self._ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
        self._device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if torch.cuda.is_available() else "cpu")
        torch.manual_seed(run.seed)
        self._start = _starting_point(run.recipe)
        self._network = self._start.network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._average = copy.deepcopy(self._network).eval().requires_grad_(False)
        self._averaged = _floats_of(self._average), _floats_of(self._network)
        _freeze(self._network.train(), run.recipe)
        self._optimizer = OPTIMIZERS[run.recipe.optimizer](self._network, run.recipe.decay, run.recipe.backbone_share)
        self._loss = LOSSES[run.recipe.loss](self._start.spec.layout, self._device)
        self._progress = _Progress()
        self._state_file = run.folder / "state.safetensors"
        # The budget may change between starts; anything else would make it another run.
        settings = {**asdict(replace(run.recipe, epochs=0, summary="")), "seed": run.seed, "data": store.fingerprint}
        self._settings = json.loads(json.dumps(settings))

    def train(self) -> Path:
        """Train to the end of the budget, from the last save if there is one. Gives the checkpoint's path."""
        try:
            with claimed(self._run.folder, self._rank):
                if not self._state_file.exists() and self._rank == 0:
                    self._begin()
                saved = self._read_state()
                batches = self._batches()  # with the starting weights, so that a resumed run has the same decoys
                if saved:
                    self._restore(saved)
                self._loop(self._runnable(), batches)
        finally:
            if distributed.is_initialized():
                distributed.destroy_process_group()
        return self._run.folder / "model.safetensors"

    def _begin(self) -> None:
        """The state comes first, so a checkpoint without one is never this run's own."""
        if (self._run.folder / "model.safetensors").exists():
            raise OptionError(
                f"{self._run.folder} holds a checkpoint that this run would overwrite; choose another --out"
            )
        self._write_state()

    def _runnable(self) -> nn.Module:
        if platform.libc_ver()[0] == "glibc":  # or each step's activations are unmapped and faulted in again
            for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
                ctypes.CDLL(None).mallopt(setting, 1 << 30)
        cv2.setNumThreads(1)
        runnable: nn.Module = self._network
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
        if self._ranks > 1:
            distributed.init_process_group("nccl" if self._device.type == "cuda" else "gloo")
            runnable = nn.parallel.DistributedDataParallel(runnable)
        return runnable

    def _loop(self, runnable: nn.Module, batches: Batches) -> None:
        progress, losses = self._progress, defaultdict(list)
        bar = tqdm(
            total=1.0,
            initial=min(self._done(), 1),
            bar_format="{l_bar}{bar}| {remaining} left{postfix}",
            disable=self._rank > 0 or None,
        )
        clock = saved = time.monotonic()
        validating = 0.0
        for crops, targets, owners in self._loaded(batches):
            if self._done() >= 1:
                break
            for name, value in self._step(runnable, crops, targets, owners).items():
                losses[name].append(value)
            progress.step += 1
            progress.samples += self._recipe.batch * self._ranks
            now = time.monotonic()
            progress.seconds, clock = self._shared(progress.seconds + (now - clock if progress.step > 1 else 0)), now
            bar.update(min(self._done(), 1) - bar.n)
            due = int(min(self._done(), 1) * _VALIDATIONS) > progress.validations
            due = (due and validating <= _VALIDATION_SHARE * progress.seconds) or self._done() >= 1
            if self._rank == 0 and (due or now - saved > self._run.save_every):
                row = {"samples": progress.samples, "seconds": round(progress.seconds, 1)}
                row.update({name: torch.stack(values).mean().item() for name, values in losses.items()})
                losses.clear()
                self._save(row, with_validation=due)
                bar.write("  ".join(f"{name} {value:.7g}" for name, value in progress.history[-1].items()))
                saved = time.monotonic()
                validating += due * (saved - now)
        bar.close()

    def _batches(self) -> Batches:
        recipe, spec = self._recipe, self._start.spec
        wanted = recipe.start and recipe.views.decoys
        decoys = find_decoys(self._average, spec, self._store, self._rank, self._ranks) if wanted else None
        return Batches(self._store, recipe.crop, recipe.batch, spec, self._run.seed, self._rank, recipe.views, decoys)

    def _loaded(self, batches: Batches) -> Iterator[list[Tensor]]:
        on_gpu = self._device.type == "cuda"
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        workers = usable_cores(_MOST_WORKERS * neighbours) // neighbours if on_gpu else 0
        steps = itertools.count(self._progress.step)
        for batch in DataLoader(batches, None, sampler=steps, num_workers=workers, pin_memory=on_gpu):  # type: ignore[arg-type]
            yield [tensor.to(self._device, non_blocking=True) for tensor in batch]

    def _step(self, runnable: nn.Module, crops: Tensor, targets: Tensor, owners: Tensor) -> dict[str, Tensor]:
        step, done = self._progress.step, self._done()
        with mixed_precision(self._device):
            predictions = runnable(crops.float())
        losses = self._loss(predictions, targets, owners, crops.shape[1])
        self._network.zero_grad()
        torch.stack(list(losses.values())).sum().backward()  # type: ignore[no-untyped-call]
        if not nn.utils.clip_grad_norm_(self._network.parameters(), 10.0, foreach=True).isfinite():
            raise EdgefaceError(
                f"training diverged at step {step}; its last save is intact. Start again with a lower --rate"
            )
        self._optimizer.step(self._recipe.rate * self._optimizer.schedule(step, done))
        # The average follows about the last 2% of the steps, so it is sound in runs of any length.
        get_ema_multi_avg_fn(max(1 - 50 / (step + 1), 0))(*self._averaged, step)  # type: ignore[no-untyped-call]
        return {name: value.detach() for name, value in losses.items()}

    def _done(self) -> float:
        if self._run.minutes is not None:
            return self._progress.seconds / (60 * self._run.minutes)
        return self._progress.samples / (self._recipe.epochs * len(self._store.training))

    def _shared(self, seconds: float) -> float:
        """Rank 0's clock, so that all ranks use one rate and stop at one step."""
        if self._ranks == 1:
            return seconds
        value = torch.tensor(seconds, dtype=torch.float64, device=self._device)
        distributed.broadcast(value, 0)
        return value.item()

    def _save(self, row: dict[str, float], with_validation: bool) -> None:
        progress, start = self._progress, self._start
        if with_validation:
            progress.validations = int(min(self._done(), 1) * _VALIDATIONS)
            row.update(validate(self._average, start.spec, self._store))
        progress.history.append({name: round(value, 4) for name, value in row.items()})
        origin = "; then ".join(filter(None, (start.spec.origin, self._run.origin)))
        totals = start.samples + progress.samples, start.seconds + progress.seconds
        checkpoint = Checkpoint(self._average, start.architecture, replace(start.spec, origin=origin), *totals)
        checkpoint.write(self._run.folder / "model.safetensors")
        write_curves(progress.history, self._run.folder)
        self._write_state()

    def _write_state(self) -> None:
        parts = {
            "network": self._network.state_dict(),
            "average": self._average.state_dict(),
            "optimizer": self._optimizer.state(),
        }
        tensors = {f"{part}/{name}": tensor for part, state in parts.items() for name, tensor in state.items()}
        write_tensors(
            self._state_file,
            tensors,
            {"settings": json.dumps(self._settings), "progress": json.dumps(asdict(self._progress))},
        )

    def _read_state(self) -> dict[str, Tensor]:
        """Takes up the saved progress, and gives the tensors that go with it."""
        if not self._state_file.exists():
            return {}
        tensors, metadata = read_tensors(self._state_file)
        saved = json.loads(metadata["settings"])
        progress = _Progress(**json.loads(metadata["progress"]))
        if not progress.step:  # nothing to keep, so the settings are free to change
            return {}
        changed = [name for name, value in saved.items() if not _agrees(value, self._settings.get(name))]
        require_same_run(self._run.folder, changed)
        self._progress = progress
        return tensors

    def _restore(self, tensors: dict[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            parts[part][name] = tensor
        self._network.load_state_dict(parts["network"])
        self._average.load_state_dict(parts["average"])
        self._optimizer.restore(parts["optimizer"])


def _starting_point(recipe: Recipe) -> Checkpoint:
    stored = None if recipe.start is None else Checkpoint.read(recipe.start)
    architecture = (stored or recipe).architecture
    if recipe.attention is not None:
        architecture = replace(architecture, attention=recipe.attention)
    start = stored or Checkpoint(build_network(architecture, recipe.spec.layout, True), architecture, recipe.spec)
    if architecture != start.architecture:
        network = build_network(architecture, start.spec.layout)
        network.load_state_dict(start.network.state_dict(), strict=False)
        start = replace(start, network=network, architecture=architecture)
    return replace(start, spec=replace(start.spec, size=recipe.size or start.spec.size))


def _floats_of(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


def _freeze(network: nn.Module, recipe: Recipe) -> None:
    fixed = [m for name, m in network.named_modules() if any(fnmatchcase(name, glob) for glob in recipe.frozen)]
    for module in fixed:
        module.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise OptionError(f"--freeze {' '.join(recipe.frozen)} leaves nothing to train; name fewer modules")
    for module in [network] if recipe.freeze_statistics else fixed:
        for part in module.modules():
            if isinstance(part, nn.BatchNorm2d):
                part.eval()


def _agrees(saved: object, given: object) -> bool:
    """A run that an earlier release began lacks the newer settings."""
    if isinstance(saved, dict) and isinstance(given, dict):
        return all(_agrees(value, given.get(name)) for name, value in saved.items())
    return saved == given
