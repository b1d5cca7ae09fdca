"""A run's history, as JSON lines and as a plot."""

from __future__ import annotations

import io
import json
from pathlib import Path

from matplotlib.figure import Figure

from ..files import write_atomically

_PANELS = {
    "Training loss": ("score", "box", "landmarks", "mask"),
    "Held-out photos": ("ap", "mask_error", "landmark_error", "close_landmark_error"),
}


def write_curves(history: list[dict[str, float]], folder: Path) -> None:
    write_atomically(folder / "history.jsonl", "".join(json.dumps(row) + "\n" for row in history).encode())
    figure = Figure(figsize=(10, 4), layout="constrained")
    for number, (title, names) in enumerate(_PANELS.items(), 1):
        axes = figure.add_subplot(1, len(_PANELS), number, title=title, xlabel="samples")
        for name in names:
            if rows := [row for row in history if name in row]:
                axes.plot([row["samples"] for row in rows], [row[name] for row in rows], ".-", label=name)
                axes.legend()
        axes.ticklabel_format(axis="x", scilimits=(0, 4))
        axes.grid(alpha=0.3)
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    write_atomically(folder / "curves.png", picture.getvalue())
