"""Polling that is quick at first and cheap later."""

import time
from collections.abc import Callable


def wait_until(condition: Callable[[], object], *, seconds: float) -> bool:
    """Return whether `condition` came true in time."""
    start = time.monotonic()
    while not condition():
        waited = time.monotonic() - start
        if waited > seconds:
            return False
        time.sleep(min(0.002 + waited / 10, 0.1))
    return True
