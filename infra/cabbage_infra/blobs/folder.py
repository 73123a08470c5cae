"""Stores blobs as files, singly or in batches that wait for the disk only once."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cabbage_contracts.errors import ServiceError
from cabbage_infra.blobs.interface import (
    BlobStore,
    digest_in,
    digest_of,
    folder_of,
    key_of,
    missing,
    verified,
)
from cabbage_infra.files import read_whole, sync_path, write_together

# The files of a batch are open together, and macOS allows a process 256.
_MOST_BLOBS = 64
_MOST_BYTES = 8_000_000


@dataclass(frozen=True)
class FolderStore:
    root: Path

    def put(self, data: bytes) -> str:
        self.put_together({(digest := digest_of(data)): data})
        self.sync_names([folder_of(digest)])
        return digest

    def put_together(self, by_digest: Mapping[str, bytes]) -> None:
        """Store the blobs' bytes. A power cut can still take their names, until `sync_names` is called."""
        with self._explained():
            placed = {self._path_of(digest): data for digest, data in by_digest.items()}
            write_together({path: data for path, data in placed.items() if not _holds(path, data)})

    def sync_names(self, folders: Iterable[str]) -> None:
        """Sync those folders of the store, and the ones above them that a first write makes."""
        with self._explained():
            for path in (*(self.root / folder for folder in folders), self.root, *self.root.parents[:2]):
                with suppress(PermissionError):  # A folder that we made, we can read.
                    sync_path(path)

    def get(self, digest: str) -> bytes:
        with self._explained():
            try:
                return verified(read_whole(self._path_of(digest)), digest, str(self.root))
            except FileNotFoundError:
                raise missing(digest, str(self.root)) from None

    def has(self, digest: str) -> bool:
        with self._explained():
            return (self.root / key_of(digest)).is_file()

    def remove(self, digest: str) -> None:
        with self._explained():
            (self.root / key_of(digest)).unlink(missing_ok=True)

    def digests(self) -> Iterator[str]:
        with self._explained():
            folders = sorted(self.root.iterdir()) if self.root.exists() else []
            for folder in filter(Path.is_dir, folders):
                for name in sorted(path.name for path in folder.iterdir()):
                    if digest := digest_in(f"{folder.name}/{name}"):
                        yield digest

    def _path_of(self, digest: str) -> str:
        return f"{self.root}/{key_of(digest)}"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ServiceError(f"Can't use the blob folder {self.root}: {error.strerror}.") from error


class BlobBatch:
    """Stores many blobs without waiting for the disk after each.

    It is safe to share between threads, and a blob is stored for certain once a later `flush` has returned.
    """

    def __init__(self, store: BlobStore) -> None:
        self._store = store
        self._waiting: dict[str, bytes] = {}
        self._being_written: dict[str, bytes] = {}
        self._unsynced_folders: set[str] = set()
        self._writing: Future[None] | None = None
        self._writer = ThreadPoolExecutor(1)
        self._lock = threading.Lock()

    def put(self, data: bytes, digest: str | None = None) -> str:
        """Take a blob, and return its digest, which a caller who has it can give."""
        if not isinstance(self._store, FolderStore):
            return self._store.put(data)
        digest = digest or digest_of(data)
        with self._lock:
            self._waiting[digest] = data
            self._unsynced_folders.add(folder_of(digest))
            if len(self._waiting) >= _MOST_BLOBS or sum(map(len, self._waiting.values())) > _MOST_BYTES:
                self._begin_writing(self._store)
        return digest

    def has(self, digest: str) -> bool:
        # In the order in which a blob moves, so that none is missed on its way.
        if digest in self._waiting or digest in self._being_written:
            return True
        if found := self._store.has(digest):
            self._unsynced_folders.add(folder_of(digest))  # Its writer may have died before a flush.
        return found

    def flush(self) -> None:
        with self._lock:
            if isinstance(self._store, FolderStore):
                self._begin_writing(self._store)
                self._finish_writing()
                if folders := self._unsynced_folders.copy():
                    self._store.sync_names(folders)
                    self._unsynced_folders -= folders

    def close(self) -> None:
        """Drops what was not flushed."""
        self._writer.shutdown()

    def _begin_writing(self, store: FolderStore) -> None:
        self._finish_writing()
        self._being_written, self._waiting = self._waiting, {}
        self._writing = self._writer.submit(store.put_together, self._being_written)

    def _finish_writing(self) -> None:
        """Wait for the write under way. Once one has failed, this raises its error every time."""
        try:
            if self._writing:
                self._writing.result()
        finally:
            self._being_written = {}


def _holds(path: str, data: bytes) -> bool:
    try:
        return read_whole(path) == data
    except FileNotFoundError:
        return False
