"""Search results on disk, a file each, so that processes share them without locks."""

import time
from contextlib import suppress
from pathlib import Path

from cabbage_contracts.base import Value
from cabbage_contracts.teams import Passage
from cabbage_infra.files import write_atomically

HOUR = 3600.0
DAY = 24 * HOUR
LONGEST_KEPT = 30 * DAY


class _Entry(Value):
    expires: float
    passages: tuple[Passage, ...]


class Cache:
    """A cache that is damaged, full or read-only is just an empty one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: str) -> tuple[Passage, ...] | None:
        try:
            entry = _Entry.model_validate_json(self._path(key).read_bytes())
        except (OSError, ValueError):
            return None
        return entry.passages if time.time() < entry.expires else None

    def put(self, key: str, passages: tuple[Passage, ...], seconds: float) -> None:
        path, now = self._path(key), time.time()
        entry = _Entry(expires=now + min(seconds, LONGEST_KEPT), passages=passages)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, entry.model_dump_json().encode())
            for neighbour in path.parent.iterdir():
                if neighbour.stat().st_mtime < now - LONGEST_KEPT:
                    neighbour.unlink()

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / f"{key}.json"
