"""Writing files so that a crash or a power cut leaves either the old contents or the new."""

from __future__ import annotations

import errno
import os
from pathlib import Path

PARTIAL_SUFFIX = ".edgeface-partial"


def write_atomically(path: Path, data: bytes, durable: bool = True) -> None:
    """Without `durable`, the file is safe from a crash but not from a power cut, and much quicker to write."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}{PARTIAL_SUFFIX}")
    try:
        with partial.open("xb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # name the user's file, not ours
    finally:
        partial.unlink(missing_ok=True)
    if durable and os.name == "posix":  # the rename itself is durable only once its folder is synced
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def check_writable(path: Path) -> None:
    """Raise now the OSError that writing `path` would raise later."""
    import tempfile

    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "this is a folder; name a file in it", str(path))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def visible_files(folder: Path) -> list[Path]:
    """The files in and below a folder, in order, without hidden ones such as macOS's `._` twins."""
    return sorted(
        path
        for path in folder.rglob("*")
        if not any(part.startswith(".") for part in path.relative_to(folder).parts) and not path.is_dir()
    )


def same_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)
