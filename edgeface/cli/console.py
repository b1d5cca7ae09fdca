"""Printing beside a progress bar, and choosing output files, for `edgeface detect`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from ..errors import OptionError, explain

Key = TypeVar("Key")


def say(*lines: str, to_stderr: bool = False) -> None:
    """Flushed, for a program that reads along. A file's name may hold escape codes, which must stay text."""
    stream = sys.stderr if to_stderr else sys.stdout
    shown = [
        line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
        for line in lines
    ]
    encoding = stream.encoding or "utf-8"
    tqdm.write("\n".join(shown).encode(encoding, "backslashreplace").decode(encoding), stream)
    stream.flush()


def complain(error: object) -> None:
    say(f"edgeface: error: {explain(error)}", to_stderr=True)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def mask_words(wears_mask: bool | None) -> str:
    return {None: "", True: ", mask", False: ", no mask"}[wears_mask]


def plan_outputs(names: Mapping[Key, Path], out: Path, suffixes: list[str], inputs: Iterable[Path]) -> dict[Key, Path]:
    """Settle every output's name first, so that a clash is refused before anything is written.

    `out` is one file if it has one of `suffixes`, else a folder. A name without one gets the first.
    """
    one_file = out.suffix.lower() in suffixes and not out.is_dir()
    if one_file and len(names) > 1:
        raise OptionError(f"--out {out} names one file, but there are {len(names)} inputs; give a folder")
    protected = set(map(_identity, inputs))
    targets: dict[Key, Path] = {}
    taken: set[str] = set()
    for key, name in names.items():
        target = out if one_file else out / name
        if target.suffix.lower() not in suffixes:
            target = target.with_name(target.name + suffixes[0])
        first, number = target, 1
        while str(target).casefold() in taken:  # namesakes from different folders
            number += 1
            target = first.with_stem(f"{first.stem}-{number}")
        if _identity(target) in protected:
            raise OptionError(f"--out would overwrite the input {target}; choose a folder that holds no input")
        taken.add(str(target).casefold())
        targets[key] = target
    return targets


def _identity(path: Path) -> object:
    """Equal for two names of one file, through links too."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino
