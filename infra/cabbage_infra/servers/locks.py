"""File locks. The kernel drops them when their holder dies, so none is ever stale.

Each use opens the file anew, so threads exclude each other just as processes do.
"""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cabbage_infra.servers.waiting import wait_until


def open_private(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(path: Path, *, waiting_for: str = "another cabbage command") -> Iterator[int]:
    descriptor = open_private(path)
    try:
        if not wait_until(lambda: try_lock(descriptor), seconds=5):
            logging.getLogger("cabbage").info("Waiting for %s.", waiting_for)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        _release(descriptor)


def is_locked(path: Path) -> bool:
    """The probe is a shared lock, so that two probes don't take each other for a holder."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        return not try_lock(descriptor, fcntl.LOCK_SH)
    finally:
        _release(descriptor)


def _release(descriptor: int) -> None:
    # Closing alone would leave the lock with any child that was forked meanwhile.
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)
