"""Lets threads do small jobs together, and large ones in turn."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Allowance:
    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._queue = threading.Lock()  # held while waiting, or small jobs would keep a large one out
        self._returned = threading.Condition()

    @contextmanager
    def using(self, amount: int) -> Iterator[None]:
        """Wait until `amount` is free. A job larger than the whole runs alone."""
        amount = min(amount, self._total)
        with self._queue, self._returned:
            self._returned.wait_for(lambda: self._free >= amount)
            self._free -= amount
        try:
            yield
        finally:
            with self._returned:
                self._free += amount
                self._returned.notify()
