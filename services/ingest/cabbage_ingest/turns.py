"""Bounds the memory of threads: they do small jobs together, and large ones in turn."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Allowance:
    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._queue = threading.Lock()  # held while waiting, or small jobs would keep a large one out
        self._returned = threading.Condition()

    @contextmanager
    def using(self, amount: int) -> Iterator[None]:
        """Wait until `amount` is free. A job larger than the whole runs alone."""
        amount = min(amount, self._total)
        if amount > self._total // 4:
            _give_freed_memory_back()
        with self._queue, self._returned:
            self._returned.wait_for(lambda: self._free >= amount)
            self._free -= amount
        try:
            yield
        finally:
            with self._returned:
                self._free += amount
                self._returned.notify()


@cache
def _give_freed_memory_back() -> None:
    """Left to adapt, glibc keeps up to 64 MB for every thread that a decoder has started."""
    if sys.platform == "linux":
        with suppress(AttributeError, OSError):
            for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
                ctypes.CDLL(None).mallopt(setting, 2**21)
