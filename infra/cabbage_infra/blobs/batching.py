"""Storing many blobs without waiting for the disk after each."""

import threading

from cabbage_infra.blobs.folder import FolderStore
from cabbage_infra.blobs.interface import BlobStore, digest_of

# Several threads may each have a batch open, and macOS allows a process 256 files.
_MOST_BLOBS = 32
_MOST_BYTES = 8_000_000


class Batch:
    """Safe to share between threads. All is stored once every `put`, and then a `flush`, has returned."""

    def __init__(self, store: BlobStore) -> None:
        self._store = store
        self._waiting: dict[str, bytes] = {}
        self._lock = threading.Lock()

    def put(self, data: bytes) -> str:
        if not isinstance(self._store, FolderStore):
            return self._store.put(data)
        digest = digest_of(data)
        with self._lock:
            self._waiting[digest] = data
            is_full = len(self._waiting) >= _MOST_BLOBS or sum(map(len, self._waiting.values())) > _MOST_BYTES
            due = self._take() if is_full else {}
        if due:
            self._store.put_together(due)
        return digest

    def has(self, digest: str) -> bool:
        return digest in self._waiting or self._store.has(digest)

    def flush(self) -> None:
        with self._lock:
            due = self._take()
        if due and isinstance(self._store, FolderStore):
            self._store.put_together(due)

    def _take(self) -> dict[str, bytes]:
        due, self._waiting = self._waiting, {}
        return due
