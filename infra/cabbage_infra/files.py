"""Reading a file whole, and writing one so that a crash leaves the old content or the new.

Photos pass through here by the thousand, on several threads, and each system call may pass the GIL on.
"""

import io
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def read_whole(path: Path | str) -> bytes:
    with io.FileIO(path) as file:
        return file.readall()


@contextmanager
def replacing(path: Path, *, mode: int = 0o600) -> Iterator[IO[bytes]]:
    """A file to write, which takes the place of `path` only if the block ends well."""
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        with io.BufferedWriter(io.FileIO(descriptor, "w")) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def write_atomically(path: Path, data: bytes, *, mode: int = 0o600) -> None:
    with replacing(path, mode=mode) as file:
        file.write(data)
