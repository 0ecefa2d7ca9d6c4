"""Threads for hashing and decoding, which release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

_AHEAD = 32

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def every_core() -> Iterator[ThreadPoolExecutor]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    pool = ThreadPoolExecutor(cores)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the whole pack


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map on every core that this process may use. Items are drawn only a little ahead."""
    results: list[Result] = []
    pending: deque[Future[Result]] = deque()
    with every_core() as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > _AHEAD:
                results.append(pending.popleft().result())
        return results + [future.result() for future in pending]
