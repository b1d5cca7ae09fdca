"""Results, as Markdown for the docs and as JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path

import cv2

from edgeface import __version__
from edgeface.files import check_writable, write_atomically
from edgeface.latency import hardware

_TIMES = "\N{MULTIPLICATION SIGN}"


@dataclass(frozen=True)
class Time:
    ms: float
    speed: float | None = None
    """As a multiple of the table's baseline."""

    def __str__(self) -> str:
        shown = f"{1000 * self.ms:.1f} µs" if self.ms < 0.2 else f"{self.ms:.{2 if self.ms < 100 else 0}f} ms"
        return shown if self.speed is None else f"{shown}, {self.speed:.2f}{_TIMES}"


@dataclass(frozen=True)
class Accuracy:
    figures: dict[str, float]

    def __str__(self) -> str:
        return " / ".join(f"{value:.1f}" for value in self.figures.values())


def against(times: Sequence[float], baseline: int) -> list[Time]:
    return [Time(ms, times[baseline] / ms) for ms in times]


def size_name(size: tuple[int, int]) -> str:
    return _TIMES.join(map(str, size))


@dataclass
class Table:
    title: str
    columns: dict[str, Sequence[str | Time | Accuracy]] = field(default_factory=dict)

    def __str__(self) -> str:
        header, *rows = (
            f"| {' | '.join(map(str, row))} |" for row in (self.columns, *zip(*self.columns.values(), strict=True))
        )
        return "\n".join([self.title, "", header, "|---" * len(self.columns) + "|", *rows])


class Report:
    """Prints and saves each table as it comes, so that a run that is stopped keeps what it measured."""

    def __init__(self, path: Path) -> None:
        check_writable(path)
        self._path = path
        self._machine = (
            f"{hardware()}; edgeface {__version__}, ONNX Runtime {version('onnxruntime')}, OpenCV {cv2.__version__}"
        )
        self._tables: list[Table] = []
        self._targets: list[tuple[str, str, str, str]] = []
        print(self._machine, flush=True)

    def add(self, table: Table) -> None:
        print(f"\n{table}", flush=True)
        self._tables.append(table)
        contents = {"machine": self._machine, "tables": [asdict(each) for each in self._tables]}
        write_atomically(self._path, json.dumps(contents, indent=1).encode())

    def target(self, what: str, goal: str, measured: str, met: bool | None) -> None:
        self._targets.append((what, goal, measured, {True: "yes", False: "**no**", None: ""}[met]))

    def lead(self, what: str, lead: float, goal: int, accuracies: str = "") -> None:
        measured = f"{lead:.2f}{_TIMES}; {accuracies}".removesuffix("; ")
        self.target(what, f"{goal}{_TIMES}" if goal > 1 else "ahead", measured, lead >= goal)

    def add_targets(self) -> None:
        if self._targets:
            headings = ("What", "Target", "Measured", "Met")
            self.add(Table("Targets", dict(zip(headings, zip(*self._targets, strict=True), strict=True))))
