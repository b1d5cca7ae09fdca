"""How many threads a job should start."""

from __future__ import annotations

import os


def usable_cores(most: int, spare: int = 0) -> int:
    """The cores that this process may run on, less those spared for other work: from 1 to `most`."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(cores - spare, most), 1)
