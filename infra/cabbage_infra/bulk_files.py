"""Reading and writing files by the thousand.

With as few system calls as will do, since each may hand the GIL to another thread and wait to get it back.
"""

import ctypes
import io
import os
import secrets
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

_BINARY = getattr(os, "O_BINARY", 0)
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY


def read_whole(path: Path | str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | _BINARY)
    try:
        size = os.fstat(descriptor).st_size
        data = os.read(descriptor, size + 1)
        return data if len(data) == size else data + io.FileIO(descriptor, closefd=False).readall()
    finally:
        os.close(descriptor)


def write_together(contents: Mapping[str, bytes]) -> None:
    """Each file whole or not at all, with one wait for the disk. All are open at once. Folders are made."""
    token = secrets.token_hex(8)
    drafts = {path: f"{os.path.split(path)[0]}/.{token}{place}.tmp" for place, path in enumerate(contents)}
    try:
        _write_to_disk({drafts[path]: data for path, data in contents.items()})
        for path, draft in drafts.items():
            os.replace(draft, path)  # noqa: PTH105
    except BaseException:
        for draft in drafts.values():
            with suppress(OSError):
                Path(draft).unlink()
        raise


def _write_to_disk(contents: Mapping[str, bytes]) -> None:
    with ExitStack() as stack:
        descriptors = []
        for path, data in contents.items():
            descriptors.append(descriptor := _created(path))
            stack.callback(os.close, descriptor)
            left = memoryview(data)
            while left:
                left = left[os.write(descriptor, left) :]
        if len(descriptors) > 1:
            _sync_file_system(descriptors[0])
        for descriptor in descriptors:
            os.fsync(descriptor)


def _created(path: str) -> int:
    try:
        return os.open(path, _NEW_FILE, 0o666)
    except FileNotFoundError:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        return os.open(path, _NEW_FILE, 0o666)


def _sync_file_system(descriptor: int) -> None:
    """Only for speed: each file is still synced, which then finds nothing left to write."""
    if sys.platform == "linux":
        with suppress(AttributeError, OSError):
            ctypes.CDLL(None).syncfs(descriptor)
