"""Which data sets a run draws from, how often, and how far their labels are trusted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from ..errors import DataError, require_choice
from ..evaluation.datasets.labels import read_text


@dataclass(frozen=True)
class Ingredient:
    path: Path
    share: float | None = None
    """Of the samples, relative to the other sets; by default, its number of pictures."""
    labels: str = "complete"
    """"complete": every face is labelled. "partial": the teacher adds faces and redraws boxes in its own style."""
    classes: Mapping[str, str] = field(default_factory=dict)
    assume_bare: bool = False
    """Faces without a mask label count as bare, for sets in which masks are very rare."""

    def __post_init__(self) -> None:
        require_choice("labels", self.labels, ("complete", "partial"))
        if self.share is not None and not self.share > 0:
            raise ValueError(f"share must be positive; got {self.share}")


def read_mix(paths: Sequence[Path], root: Path | None, classes: Mapping[str, str]) -> list[Ingredient]:
    """Each path is a data set, or a YAML file that lists several under `sets`."""
    mix = []
    for path in paths:
        if path.suffix.lower() not in (".yaml", ".yml"):
            mix.append(Ingredient((root or Path()) / path, classes=classes))
            continue
        try:
            for entry in yaml.safe_load(read_text(path))["sets"]:
                own = {str(name): meaning for name, meaning in entry.get("classes", {}).items()}
                mix.append(
                    Ingredient(
                        **{**entry, "path": (root or path.parent) / entry["path"], "classes": {**classes, **own}}
                    )
                )
        except (yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError) as error:
            raise DataError(
                f"{path} is not a list of data sets ({error}); it needs `sets`, each with a `path`. "
                "For a YOLO set, give its folder, not its data.yaml"
            ) from error
    if len({ingredient.share is None for ingredient in mix}) > 1:
        raise DataError("some data sets have a share and some have none; give all of them one, or none")
    return mix
