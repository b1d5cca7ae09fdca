"""Accuracy against latency."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure
from tables import Accuracy

_OURS, _THEIRS = "#d55e00", "#44546a"


def draw(path: Path, title: str, points: Sequence[tuple[str, float, Accuracy]]) -> None:
    """Each point is a name, milliseconds and WIDER's three APs. The first is ours."""
    figure = Figure(figsize=(7, 3.3), layout="constrained")
    axes = figure.add_subplot()
    means = [fmean(accuracy.figures.values()) for _, _, accuracy in points]
    for index, ((name, ms, accuracy), mean) in enumerate(zip(points, means, strict=True)):
        # A label faces away from the point that is nearest in time, so that the two do not collide.
        others = [(abs(point[1] - ms), means[other]) for other, point in enumerate(points) if other != index]
        colour, above = _THEIRS if index else _OURS, mean > min(others, default=(0, 0))[1]
        axes.plot(ms, mean, "o", color=colour, markersize=9)
        axes.annotate(
            f"{name}\n{ms:.2f} ms; {accuracy}",
            (ms, mean),
            (0, 9 if above else -9),
            textcoords="offset points",
            color=colour,
            fontsize=8.5,
            ha="center",
            va="bottom" if above else "top",
        )
    axes.set(xlim=(0, 1.2 * max(ms for _, ms, _ in points)), ylim=(min(means) - 3, max(means) + 3))
    axes.set(
        xlabel="ms from frame to boxes (less is better)", ylabel="WIDER FACE val: mean AP\nof easy / medium / hard"
    )
    axes.set_title(title, fontsize=10, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    figure.savefig(path, dpi=110)
