"""Training photos, decoded and labelled once, in a file that every process maps into memory."""

from __future__ import annotations

import hashlib
import logging
import math
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import filelock
import numpy as np
import safetensors.numpy
from tqdm import tqdm

from ..arrays import Floats, Pixels, sides
from ..errors import DataError, ImageError, OptionError
from ..evaluation.classes import FACE_MEANINGS, resolve_classes
from ..evaluation.datasets import LabelledPicture, read_dataset
from ..files import write_atomically
from ..images import Frame
from ..model import Model
from ..prefetch import prefetch
from .mix import Ingredient
from .targets import BOX, COUNTS, MASK, POINTS, Teacher, borrow, from_labels

_LONGEST_SIDE = 1024
_LARGE_TARGET = 200  # a photo is shrunk until its smallest target is this big, or its long side is:
_SHORTEST_LONG_SIDE = 500
_HELD_OUT = 0.04
_SPECK = 12  # pixels; a crowd of smaller targets is too small to learn from in most views
_log = logging.getLogger("edgeface")


@dataclass(frozen=True)
class _Job:
    ingredient: int
    picture: LabelledPicture
    meanings: Mapping[str, str]
    partial: bool
    assume_bare: bool
    task: str

    @property
    def targets(self) -> Floats:
        return from_labels(self.picture, self.meanings, self.task)

    @property
    def people(self) -> Floats:
        people = [self.meanings[label.name] == "person" for label in self.picture.labels]
        return self.picture.boxes.compress(people, axis=0)


class Store:
    """Photos that are in several sets are kept once, with the first set's boxes and the others' mask labels."""

    def __init__(self, mix: Sequence[Ingredient], teacher: str | None, folder: Path, task: str = "face") -> None:
        if teacher is not None and task != "face":
            raise OptionError("a teacher labels only faces; leave out --teacher, and label every person")
        jobs = list(_jobs(mix, teacher is not None, task))
        self.fingerprint = _fingerprint(jobs, teacher)
        self._pixel_file = folder / f"{self.fingerprint}.pixels"
        index_file = folder / f"{self.fingerprint}.safetensors"
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / "prepare.lock"):
            if not (index_file.exists() and self._pixel_file.exists()):
                write_atomically(index_file, safetensors.numpy.save(_prepare(jobs, teacher, self._pixel_file)))
        index = safetensors.numpy.load_file(index_file)
        self.targets: list[Floats] = np.split(index["faces"], np.cumsum(index["face_counts"])[:-1])
        self.ingredients = index["ingredients"]
        self._shapes = index["shapes"]
        self._starts = np.concatenate([[0], np.cumsum(self._shapes.prod(axis=1))])
        self._pixels: Pixels | None = None

        # Look-alikes share a side, so that no copy of a held-out photo is trained on.
        looks = np.unique(index["looks"])
        held_out = np.isin(index["looks"], looks[: min(math.ceil(len(looks) * _HELD_OUT), len(looks) - 1)])
        self.training, self.held_out = np.flatnonzero(~held_out), np.flatnonzero(held_out)
        sizes = np.bincount(self.ingredients[self.training], minlength=len(mix))
        self._shares = np.array([ingredient.share or size for ingredient, size in zip(mix, sizes, strict=True)])
        self._cumulative_chances: dict[float, np.typing.NDArray[np.float64]] = {}
        if not any(self.targets[photo][:, COUNTS].any() for photo in self.training):
            raise DataError(f"the training pictures have no labelled {task}; check --classes and --teacher")

    def draw(self, chance: float, crowding: float = 0) -> int:
        """The training photo that a uniform number from 0 to 1 picks.

        Each set keeps its share. Within it, a photo weighs its number of targets to the power `crowding`.
        """
        if crowding not in self._cumulative_chances:
            tables, sets = (self.targets[photo] for photo in self.training), self.ingredients[self.training]
            weights = np.maximum([table[sides(table) > _SPECK, COUNTS].sum() for table in tables], 1) ** crowding
            chances = self._shares[sets] * weights / np.bincount(sets, weights)[sets]
            self._cumulative_chances[crowding] = np.cumsum(chances) / chances.sum()
        return int(self.training[np.searchsorted(self._cumulative_chances[crowding][:-1], chance)])

    def pixels(self, photo: int) -> Pixels:
        if self._pixels is None:
            self._pixels = np.asarray(np.memmap(self._pixel_file, np.uint8, "r"))
        return self._pixels[self._starts[photo] : self._starts[photo + 1]].reshape(self._shapes[photo])

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_pixels": None}  # a loader process maps the file for itself


def _jobs(mix: Sequence[Ingredient], has_teacher: bool, task: str) -> Iterator[_Job]:
    for number, ingredient in enumerate(mix):
        dataset = read_dataset(ingredient.path)
        names = (label.name for picture in dataset.pictures for label in picture.labels)
        meanings = resolve_classes(names, ingredient.classes, ingredient.path)
        has_faces = bool(set(FACE_MEANINGS) & set(meanings.values()))
        if task == "person" and (dataset.form == "unlabelled" or (has_faces and "person" not in meanings.values())):
            raise DataError(f"{ingredient.path} does not label people; check --classes, or leave the set out")
        for picture in dataset.pictures:
            partial = ingredient.labels == "partial" or dataset.form in ("unlabelled", "mtfl")
            if task == "face" and "person" in meanings.values() and not has_faces:
                # Such a set tells where the teacher should look; its other photos are sure to show no face.
                partial = any(meanings[label.name] == "person" for label in picture.labels)
            if partial and not has_teacher:
                raise DataError(
                    f"{ingredient.path} does not label every {task}, and the rest would be learnt as background; "
                    + ("give a --teacher to label them" if task == "face" else "label them, or leave the set out")
                )
            yield _Job(number, picture, meanings, partial, ingredient.assume_bare, task)


def _fingerprint(jobs: list[_Job], teacher: str | None) -> str:
    digest = hashlib.sha256(Model.open(teacher).digest.encode() if teacher else b"")
    for job in jobs:
        path = job.picture.path
        digest.update(repr((job.ingredient, path.name, path.stat().st_size, job.partial, job.assume_bare)).encode())
        digest.update(job.targets.tobytes() + job.people.tobytes())
    return digest.hexdigest()[:16]


def _prepare(jobs: list[_Job], teacher: str | None, pixel_file: Path) -> dict[str, np.typing.NDArray[np.generic]]:
    local = threading.local()

    def load(job: _Job) -> tuple[bytes, Pixels, Floats] | None:
        try:
            pixels = Frame(job.picture.path).to_bgr()
        except ImageError as error:
            _log.warning("left out of training: %s", error)
            return None
        targets = job.targets
        if teacher and (job.partial or len(targets)):
            if not hasattr(local, "teacher"):
                local.teacher = Teacher(teacher)
            targets = local.teacher.improve(targets, pixels, job.partial, job.people)
        if job.assume_bare:
            targets[:, MASK] = np.nan_to_num(targets[:, MASK])
        return hashlib.sha256(job.picture.path.read_bytes()).digest(), pixels, targets

    seen: dict[bytes, tuple[Floats, float]] = {}
    tables, shapes, ingredients, looks = [], [], [], []
    with pixel_file.open("wb") as file:
        for job, pending in tqdm(prefetch(load, jobs), total=len(jobs), desc="preparing", unit="photo", disable=None):
            if (loaded := pending.result()) is None:
                continue
            identity, pixels, targets = loaded
            scale = seen[identity][1] if identity in seen else _storage_scale(pixels, targets)
            targets[:, BOX] *= scale
            targets[:, POINTS] *= scale
            if identity in seen:
                borrow(seen[identity][0], targets, slice(POINTS.start, MASK + 1))
                continue
            seen[identity] = targets, scale
            stored = np.asarray(cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), np.uint8)
            file.write(stored.data)
            tables.append(targets)
            shapes.append(stored.shape)
            ingredients.append(job.ingredient)
            looks.append(_look(stored))
        file.flush()
        os.fsync(file.fileno())
    if not tables:
        raise DataError("none of the training pictures can be decoded; see the warnings above")
    return {
        "faces": np.concatenate(tables),
        "face_counts": np.array([len(table) for table in tables], np.int64),
        "shapes": np.array(shapes, np.int64),
        "ingredients": np.array(ingredients, np.int64),
        "looks": np.array(looks, np.int64),
    }


def _storage_scale(pixels: Pixels, targets: Floats) -> float:
    long_side = max(pixels.shape[:2])
    smallest = float(sides(targets[targets[:, COUNTS] > 0]).min(initial=np.inf))
    wanted = min(1, _LONGEST_SIDE / long_side, max(_LARGE_TARGET / max(smallest, 1), _SHORTEST_LONG_SIDE / long_side))
    return float(max(wanted, 1 / min(pixels.shape[:2])))


def _look(pixels: Pixels) -> int:
    """A hash that survives rescaling and recompression, scrambled so that its order means nothing."""
    thumbnail = cv2.resize(pixels, (8, 8), interpolation=cv2.INTER_AREA).mean(axis=2)
    return int.from_bytes(hashlib.sha256(np.packbits(thumbnail > thumbnail.mean()).tobytes()).digest()[:7], "big")
