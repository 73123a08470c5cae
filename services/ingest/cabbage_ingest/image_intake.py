"""Getting image files into the blob store, each prepared once."""

import hashlib
import sqlite3
import threading
from pathlib import Path

from cabbage_contracts.questions import Image
from cabbage_infra.blobs import BlobStore
from cabbage_ingest.images import BadImageError, prepare
from cabbage_ingest.rows import ImageFile, Problem


class ImageIntake:
    """Remembers what each file became, so a resumed run skips the work and a new Pillow changes no key."""

    def __init__(self, blobs: BlobStore, index: Path) -> None:
        self._blobs = blobs
        self._lock = threading.Lock()
        self._index = sqlite3.connect(index, timeout=60, isolation_level=None, check_same_thread=False)
        # Only a cache: a lost entry costs one more scaling.
        self._index.executescript(
            "PRAGMA synchronous = OFF; PRAGMA journal_mode = TRUNCATE;"
            "CREATE TABLE IF NOT EXISTS prepared (original, side, blob, PRIMARY KEY (original, side))"
        )
        self._new: dict[tuple[str, int], str] = {}

    def take(self, file: ImageFile, side: int) -> Image:
        data = read_image(file)
        original = hashlib.sha256(data).hexdigest()
        blob = self._known(original, side)
        if blob is None or not self._blobs.has(blob):
            blob = self._blobs.put(prepare(data, side))
            with self._lock:
                self._new[original, side] = blob
        return Image(blob=blob, original=original, name=file.name)

    def save(self) -> None:
        with self._lock, self._index:
            if self._new:
                self._index.execute("BEGIN IMMEDIATE")
                rows = [(*key, blob) for key, blob in self._new.items()]
                self._index.executemany("INSERT OR REPLACE INTO prepared VALUES (?, ?, ?)", rows)
                self._new.clear()

    def close(self) -> None:
        self._index.close()

    def _known(self, original: str, side: int) -> str | None:
        with self._lock:
            query = "SELECT blob FROM prepared WHERE original = ? AND side = ?"
            found = self._index.execute(query, (original, side)).fetchone()
            return self._new.get((original, side)) or (found[0] if found else None)


def read_image(file: ImageFile) -> bytes:
    try:
        return file.path.read_bytes()
    except OSError as error:
        raise BadImageError(f"it can't be read ({error.strerror})") from error


def image_problem(source: str, line: int, file: ImageFile, error: BadImageError) -> Problem:
    return Problem(source, line, f"image {file.name}: {error}")
