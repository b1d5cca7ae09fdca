"""What keeps two runs, of any recipes, from sharing a folder."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock

from ..errors import OptionError


@contextmanager
def claimed(folder: Path, rank: int = 0) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(folder / f".rank-{rank}.lock", timeout=0):
            yield
    except filelock.Timeout as error:
        raise OptionError(f"another run is using {folder}; wait for it, or choose another --out") from error


def require_same_run(folder: Path, changed: Sequence[str]) -> None:
    """`changed` names the settings that differ from those of the run in the folder."""
    if changed:
        raise OptionError(
            f"{folder} holds a run with another {' and '.join(changed)}; "
            "repeat its command to resume it, or choose another --out"
        )
