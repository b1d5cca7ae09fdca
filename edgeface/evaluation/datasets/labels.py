"""What every reader gives, and the parsing that they share."""

from __future__ import annotations

import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import charset_normalizer
import numpy as np

from ...arrays import Flags, Floats
from ...errors import DataError
from ...images import read_header

_EMPTY_FOLDERS = {"negatives", "neg", "background"}
_log = logging.getLogger("edgeface")


@dataclass(frozen=True)
class Label:
    box: Sequence[float]
    name: str = "face"
    ignored: bool = False
    """Marked difficult, invalid or a crowd: neither a miss nor a false hit."""
    landmarks: Sequence[float] | None = None
    """x and y of the five landmarks in turn."""
    subsets: frozenset[str] = frozenset()
    """WIDER's easy, medium and hard, or MTFL's glasses."""
    ellipse: Sequence[float] | None = None
    """FDDB's major radius, minor radius, angle, x and y."""


@dataclass(frozen=True)
class LabelledPicture:
    path: Path
    labels: list[Label] = field(default_factory=list)

    @property
    def boxes(self) -> Floats:
        return np.array([label.box for label in self.labels], np.float32).reshape(-1, 4)

    @property
    def ignored(self) -> Flags:
        return np.array([label.ignored for label in self.labels], bool)

    @property
    def landmarks(self) -> Floats:
        """(N, 5, 2), NaN where a face has none."""
        return np.array([label.landmarks or [math.nan] * 10 for label in self.labels], np.float32).reshape(-1, 5, 2)


@dataclass(frozen=True)
class Dataset:
    form: str
    path: Path
    pictures: list[LabelledPicture]


def read_text(path: Path) -> str:
    decoded = charset_normalizer.from_path(path).best()
    if decoded is None:
        raise DataError(f"{path} is not a text file; save it as UTF-8")
    return str(decoded)


@dataclass(frozen=True)
class Line:
    path: Path
    number: int
    text: str

    def error(self, problem: str) -> DataError:
        return DataError(f"{self.path}, line {self.number}: {problem}; got {self.text[:80]!r}")

    def numbers(self, meaning: str, fewest: int, skip: int = 0) -> list[float]:
        try:
            values = [float(word) for word in self.text.split()[skip:]]
        except ValueError:
            values = []
        if len(values) < fewest or not all(map(math.isfinite, values)):
            raise self.error(f"expected {meaning}, as numbers with a decimal point, separated by spaces")
        return values


def read_lines(path: Path) -> list[Line]:
    """The lines that are neither blank nor comments."""
    lines = (Line(path, number, text.strip()) for number, text in enumerate(read_text(path).splitlines(), 1))
    return [line for line in lines if line.text and not line.text.startswith("#")]


def read_blocks(path: Path) -> Iterator[tuple[Line, list[Line]]]:
    """WIDER's and FDDB's form: a picture's name, a count, and that many lines."""
    lines = read_lines(path)
    position = 0
    while position < len(lines):
        name = lines[position]
        if position + 1 == len(lines) or not lines[position + 1].text.isdecimal():
            raise lines[min(position + 1, len(lines) - 1)].error("expected a picture's name, then its number of faces")
        count = int(lines[position + 1].text)
        rows = lines[position + 2 : position + 2 + count]
        if len(rows) < count:
            raise lines[position + 1].error(f"the file ends after {len(rows)} of these faces")
        yield name, rows
        position += 2 + count
        if count == 0 and position < len(lines) and re.fullmatch(r"0(\s+0)+", lines[position].text):
            position += 1  # WIDER gives a picture without faces one row of zeros


class PictureIndex:
    """Finds a picture from its name in a label file, whatever folder, slashes or suffix that uses."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in paths:
            self._by_stem[path.stem.casefold()].append(path)

    def find(self, name: str) -> Path | None:
        """Among pictures of that stem, the one whose path shares the most with the name."""
        wanted = PurePosixPath(name.replace("\\", "/").casefold())
        paths = self._by_stem.get(wanted.name) or self._by_stem.get(wanted.stem, [])

        def likeness(path: Path) -> tuple[int, bool]:
            folders = zip(reversed(path.parts[:-1]), reversed(wanted.parts[:-1]), strict=False)
            return sum(ours.casefold() == theirs for ours, theirs in folders), path.suffix.casefold() == wanted.suffix

        ranked = sorted(paths, key=likeness, reverse=True)
        if len(ranked) > 1 and likeness(ranked[0]) == likeness(ranked[1]):
            raise DataError(f"the labels for {name} could belong to {ranked[0]} or {ranked[1]}; rename or remove one")
        return ranked[0] if ranked else None

    def attach(self, labelled: Sequence[tuple[str, list[Label]]], where: Path) -> list[LabelledPicture]:
        """Pair labels with their pictures, and say how many have none."""
        if not labelled:
            raise DataError(f"{where} lists no pictures; export the labels again")
        found = [(name, self.find(name), labels) for name, labels in labelled]
        missing = [name for name, path, _ in found if path is None]
        if len(missing) == len(found):
            raise DataError(f"none of the pictures that {where} labels is in the set's folder; check the folder")
        if missing:
            _log.warning(
                "%s: left out %d labelled pictures that are missing, such as %s", where, len(missing), missing[0]
            )
        return [LabelledPicture(path, labels) for _, path, labels in found if path is not None]

    def with_negatives(self, pictures: list[LabelledPicture]) -> list[LabelledPicture]:
        """Add the pictures whose folder says that they show nobody, and say how many others have no labels."""
        known = {picture.path for picture in pictures}
        others = [path for path in self.paths if path not in known]
        if unlabelled := [path for path in others if path.parent.name.lower() not in _EMPTY_FOLDERS]:
            _log.warning(
                "left out %d pictures without a label file, such as %s; if they show nobody, move them to a folder "
                "named negatives",
                len(unlabelled),
                unlabelled[0],
            )
        return pictures + [LabelledPicture(path) for path in others if path.parent.name.lower() in _EMPTY_FOLDERS]


def upright_size(path: Path) -> tuple[int, int]:
    width, height, orientation = read_header(path)
    return (height, width) if orientation in (5, 6, 7, 8) else (width, height)
