"""A built file with its notes and checksum in a side file, so that other tools can still read it."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .files import write_atomically


class DamagedArtifact(Exception):
    """A file or its side file is missing, cut short or altered."""

    def __init__(self, reason: str, notes: dict[str, Any] | None = None) -> None:
        super().__init__(reason)
        self.notes = notes or {}


def side_file(path: Path) -> Path:
    return path.with_name(path.name + ".json")


@dataclass(frozen=True)
class Artifact:
    data: bytes
    notes: dict[str, Any]

    def write(self, path: Path) -> None:
        write_atomically(path, self.data)
        write_atomically(side_file(path), json.dumps({"sha256": self._checksum(), **self.notes}).encode())

    @classmethod
    def read(cls, path: Path) -> Artifact:
        try:
            notes = json.loads(side_file(path).read_bytes())
            checksum = notes.pop("sha256")
            artifact = cls(path.read_bytes(), notes)
        except OSError as error:
            raise DamagedArtifact(f"cannot read {error.filename}: {error.strerror}") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DamagedArtifact(f"its side file {side_file(path)} is damaged") from error
        if artifact._checksum() != checksum:
            raise DamagedArtifact("it is cut short or altered, or its side file belongs to another build", notes)
        return artifact

    def _checksum(self) -> str:
        return hashlib.sha256(self.data + json.dumps(self.notes, sort_keys=True).encode()).hexdigest()
