"""The tables and the plot of `edgeface bench`."""

from __future__ import annotations

import io

import numpy as np

from .bench_run import Report


def name_of(report: Report) -> str:
    return _shown(report.get("setting") or report["detector"])


def listing(report: Report) -> str:
    return "\n".join(f"{name:<20}{_shown(value)}" for name, value in report.items())


def comparison_table(reports: list[Report]) -> str:
    """What all share, and then a column for each setting."""
    first = reports[0]
    shared = {
        name: value
        for name, value in first.items()
        if isinstance(value, str) and all(report.get(name) == value for report in reports)
    }
    columns = [_cells({name: value for name, value in report.items() if name not in shared}) for report in reports]
    names = list(dict.fromkeys(name for column in columns for name in column))
    grid = [names, *([column.get(name, "") for name in names] for column in columns)]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in grid]
    return "\n".join([listing(shared), "", *("   ".join(row).rstrip() for row in zip(*padded, strict=True))])


def _cells(report: Report) -> dict[str, str]:
    """A row for each figure, which keeps the columns narrow."""
    cells: dict[str, str] = {}
    for name, value in report.items():
        if isinstance(value, dict):
            prefix = "--" if name == "setting" else f"{name} "
            cells |= {prefix + part: _shown(figure) for part, figure in value.items()}
        elif name not in ("frames", "transfer"):  # they differ only by the setting, and by the count of calls
            cells[name] = _shown(value)
    return cells


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_shown(number)}" for name, number in value.items()) or "no sensor can be read"
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
    return str(value)


def plot(reports: list[Report]) -> bytes:
    """A bar for each setting: its calls' percentiles on the left, and a frame's stages on the right."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.8 + 0.55 * len(reports)), layout="constrained")
    calls, stages = figure.subplots(1, 2, sharey=True)
    rows, ends = np.arange(len(reports)), np.zeros(len(reports))
    for rank, shade in (("p99", "0.85"), ("p95", "0.65"), ("p50", "0.3")):
        calls.barh(rows, [report["call_ms"][rank] for report in reports], 0.6, color=shade, label=rank)
    for stage in dict.fromkeys(stage for report in reports for stage in report["stage_ms"]):
        widths = [report["stage_ms"].get(stage, 0) for report in reports]
        stages.barh(rows, widths, 0.6, ends, label=stage)
        ends = ends + widths
    calls.set_yticks(rows, [_label(report) for report in reports], parse_math=False)
    calls.invert_yaxis()
    for axes, unit in ((calls, "ms for a call, from frame to boxes"), (stages, "ms for a frame, by stage")):
        axes.set_xlabel(unit)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncol=5, frameon=False, handlelength=1, columnspacing=1)
    figure.suptitle(reports[0]["hardware"], parse_math=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()


def _label(report: Report) -> str:
    lines = [name_of(report)[-60:]]
    lines += [f"{name} {value:.1f}" for name, value in list(report.get("accuracy", {}).items())[:1]]
    return "\n".join(lines)
