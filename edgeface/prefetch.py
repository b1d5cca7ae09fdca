"""Working a few items ahead on other threads, in order and in bounded memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from .cores import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKERS = usable_cores(most=4)


def prefetch(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Future[Result]]]:
    """Each item with its pending result. `Executor.map` would start them all, and stop at the first failure."""
    pending: deque[tuple[Item, Future[Result]]] = deque()
    with ThreadPoolExecutor(WORKERS) as pool:
        for item in items:
            pending.append((item, pool.submit(work, item)))
            if len(pending) > 2 * WORKERS:
                yield pending.popleft()
        yield from pending
