"""A run's folder: each stage's result is written once, so a repeated command goes on where it stopped."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from numpy.random import Generator, default_rng
from torch import Tensor
from tqdm import tqdm

from ...errors import OptionError
from ...files import write_atomically
from ..checkpoint import read_tensors, write_tensors
from ..run_folder import require_same_run

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Stage:
    name: str
    random: Generator
    deadline: float | None = None
    """On the monotonic clock, if the run has a budget of time."""

    def count(self, total: int) -> Iterator[int]:
        """From 0 up to `total` with a progress bar; it stops at the deadline, but not before the first."""
        for index in tqdm(range(total), self.name, leave=False, disable=None):
            if index and self.deadline is not None and time.monotonic() > self.deadline:
                break
            yield index

    def pace(self, steps: int) -> Iterator[float]:
        """The share done before each step. If the deadline would come before the last, it goes by the clock."""
        start = time.monotonic()
        for step in self.count(steps):
            timed = step and self.deadline is not None and (time.monotonic() - start) / (self.deadline - start)
            yield min(max(step / steps, timed), 1)


class Journal:
    def __init__(
        self,
        folder: Path,
        settings: Mapping[str, object],
        seed: int,
        shares: Mapping[str, float],
        minutes: float | None,
    ) -> None:
        """`shares` names every stage, with its part of the time. Other `settings` make another run."""
        self._folder, self._seed, self._shares = folder / "stages", seed, dict(shares)
        self._seconds_left = None if minutes is None else 60 * minutes
        settings, record = {**settings, "seed": seed}, self._folder / "settings.json"
        if not record.exists():
            if (folder / "model.safetensors").exists():
                raise OptionError(f"{folder} holds another run's model; choose another --out")
            write_atomically(record, json.dumps(settings).encode())
        saved = json.loads(record.read_bytes())
        require_same_run(folder, [name for name, value in settings.items() if saved.get(name) != value])

    def run(self, name: str, work: Callable[[Stage], Tensors]) -> Tensors:
        """The stage's result, from its file if there is one. Its seed is its own, so resuming changes nothing."""
        path, part = self._folder / f"{name}.safetensors", self._shares[name] / sum(self._shares.values())
        del self._shares[name]
        if not path.exists():
            start, random = time.monotonic(), default_rng([self._seed, *name.encode()])
            torch.manual_seed(int(random.integers(2**63)))
            deadline = None if self._seconds_left is None else start + part * self._seconds_left
            write_tensors(path, work(Stage(name, random, deadline)), {"seconds": str(time.monotonic() - start)})
        tensors, metadata = read_tensors(path)
        if self._seconds_left is not None:
            self._seconds_left -= float(metadata["seconds"])
        return tensors
