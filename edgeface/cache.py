"""A bounded folder of engines and derived graphs, shared safely between processes."""

from __future__ import annotations

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from . import __version__
from .artifact import Artifact, DamagedArtifact, side_file
from .errors import CacheError, EngineError
from .files import PARTIAL_SUFFIX, check_writable

MAX_BYTES = 512 << 20
_LOCK = "edgeface.lock"
_ENTRIES = "edgeface-" + "[0-9a-f]" * 32 + ".bin"  # the folder may hold the user's own files too

_log = logging.getLogger("edgeface")
Loaded = TypeVar("Loaded")


class Cache:
    def __init__(self, folder: str | os.PathLike[str] | None = None, max_bytes: int = MAX_BYTES) -> None:
        self._chosen = folder or os.environ.get("EDGEFACE_CACHE")
        self._max_bytes = max_bytes

    @property
    def folder(self) -> Path:
        if self._chosen:
            return Path(self._chosen).expanduser()
        import platformdirs

        try:
            folder = platformdirs.user_cache_path("edgeface")
        except RuntimeError:  # how newer releases of platformdirs say that there is no home
            folder = Path()
        if not folder.is_absolute():
            raise CacheError(f"there is no cache folder, because this user has no HOME. {_REMEDY}")
        return folder

    def path(self, key: Mapping[str, object]) -> Path:
        digest = hashlib.sha256(json.dumps([__version__, key], sort_keys=True).encode()).hexdigest()
        return self.folder / f"edgeface-{digest[:32]}.bin"

    def fetch(
        self,
        key: Mapping[str, object],
        make: Callable[[], Artifact],
        load: Callable[[Artifact], Loaded],
        unwritable: Callable[[CacheError], None],
    ) -> Loaded:
        """Load the entry, making it first if it is absent or unusable. Only what has loaded is stored."""
        with ExitStack() as stack:
            try:
                path = self.path(key)
                # A warm entry needs no lock, so a read-only cache serves it.
                with suppress(_Miss):
                    return _load(path, load)
                stack.enter_context(self._locked())
            except CacheError as error:
                unwritable(error)
                return load(make())
            with suppress(_Miss):  # another process may have made it while this one waited
                return _load(path, load)
            artifact = make()
            loaded = load(artifact)
            try:
                with self._explained():
                    self._make_room(len(artifact.data))
                    artifact.write(path)
            except CacheError as error:
                unwritable(error)
            return loaded

    def check_writable(self) -> None:
        with self._explained():
            check_writable(self.folder / _LOCK)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """One lock for the folder: builds take turns, which also spares a Jetson's memory."""
        import filelock

        self.check_writable()
        with self._explained():
            held = filelock.FileLock(self.folder / _LOCK, mode=0o666).acquire()
        with held:
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            home = "" if self._chosen or os.environ.get("HOME") else " (HOME is not set)"
            raise CacheError(
                f"cannot write the cache folder {self.folder}{home}: {error.strerror}. {_REMEDY}"
            ) from error

    def _make_room(self, needed: int) -> None:
        for leftover in self.folder.glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink(missing_ok=True)
        for entry in sorted(self.folder.glob(_ENTRIES), key=lambda path: path.stat().st_mtime, reverse=True):
            needed += entry.stat().st_size
            if needed > self._max_bytes:
                side_file(entry).unlink(missing_ok=True)
                entry.unlink()


_REMEDY = "Name a writable folder with EDGEFACE_CACHE or cache_dir, or pass an engine from `edgeface build --out`."


class _Miss(Exception):
    pass


def _load(path: Path, load: Callable[[Artifact], Loaded]) -> Loaded:
    try:
        loaded = load(Artifact.read(path))
    except (DamagedArtifact, EngineError) as error:
        _log.info("making cache entry %s: %s", path, error)
        raise _Miss from error
    with suppress(OSError):
        os.utime(path)  # the least recently used entries go first
    return loaded
