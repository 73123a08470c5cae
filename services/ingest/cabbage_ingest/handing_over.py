"""Doing many jobs in order, on threads only while those are worth it."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

# What these jobs hold, such as embedded images, is all in memory together.
JOBS_AHEAD = 16
_THREADS = 4
# Over a shorter job, threads lose more in passing the GIL around than they gain.
_QUICK_SECONDS = 0.002
_MOST_SECONDS_BEHIND = 0.1
_HANDED_OVER = 256


def results_of(jobs: Iterator[Callable[[], T]]) -> Generator[T, None, None]:
    """In order. Jobs are done on the spot. Once they fall behind a quick pace, threads take a stretch."""
    behind = 0.0
    with ThreadPoolExecutor(_THREADS) as pool:
        for job in jobs:
            began = time.monotonic()
            result = job()
            behind = max(0, behind + time.monotonic() - began - _QUICK_SECONDS)
            yield result
            if behind > _MOST_SECONDS_BEHIND:
                behind = 0
                yield from _on_threads(pool, islice(jobs, _HANDED_OVER))


def _on_threads(pool: ThreadPoolExecutor, jobs: Iterator[Callable[[], T]]) -> Iterator[T]:
    """They work ahead, so that none waits for another's long job."""
    ahead: deque[Future[T]] = deque()
    for job in jobs:
        ahead.append(pool.submit(job))
        if len(ahead) == JOBS_AHEAD:
            yield ahead.popleft().result()
    yield from (future.result() for future in ahead)
