"""Who is using a home's servers: one locked file for each live command."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cabbage_infra.servers.locks import is_locked, locked


@dataclass(frozen=True)
class Command:
    pid: int
    busy: bool


@dataclass(frozen=True)
class Commands:
    folder: Path

    @contextmanager
    def joined(self, *, busy: bool) -> Iterator[None]:
        """Enter under the control lock, or `forget_dead` could remove the file before it is locked."""
        self.folder.mkdir(exist_ok=True)
        path = self.folder / f"{os.getpid()}.{secrets.token_hex(4)}.{'busy' if busy else 'idle'}"
        with locked(path):
            try:
                yield
            finally:
                path.unlink(missing_ok=True)

    def live(self) -> list[Command]:
        return [
            Command(int(path.name.partition(".")[0]), path.suffix == ".busy")
            for path in self.folder.glob("*.*.*")
            if is_locked(path)
        ]

    def forget_dead(self) -> None:
        for path in self.folder.glob("*.*.*"):
            if not is_locked(path):
                path.unlink(missing_ok=True)
