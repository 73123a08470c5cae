"""Puts image files into the blob store, each prepared once."""

import hashlib
import os
import stat
import threading
import time
from functools import lru_cache
from pathlib import Path

from cabbage_contracts.values.questions import Image
from cabbage_infra.blobs import BlobStore
from cabbage_infra.blobs.folder import BlobBatch
from cabbage_infra.blobs.prepared import open_prepared
from cabbage_infra.files import read_whole
from cabbage_ingest.images.prepare import BadImageError, is_corrected, prepare
from cabbage_ingest.images.references import ImageFile, is_url, public_url
from cabbage_ingest.images.threads import WeightedSemaphore
from cabbage_ingest.readers.records import Problem

MAX_FILE_BYTES = 1_000_000_000  # an uncompressed 48-bit scan of A4 at 1200 dpi has 835 million

# File systems round times to as much as two seconds, so a newer file could change again unnoticed.
_SETTLED_SECONDS = 3
_SAVING_SECONDS = 1
_RECENT_FILES = 4096
# One query, since each locks the index's file.
_ON_RECORD = """SELECT
    (SELECT 1 FROM forgotten WHERE original = ?1),
    (SELECT blob FROM prepared_2 WHERE original = ?1 AND side = ?2),
    (SELECT blob FROM prepared WHERE original = ?1 AND side = ?2)"""


class ImageStore:
    """Remembers what each file became, so a resumed run skips the work and a new Pillow changes no key."""

    def __init__(self, blobs: BlobStore, index: Path, downloads: Path) -> None:
        self._blobs = BlobBatch(blobs)
        self._downloads = downloads
        self._bytes_held = WeightedSemaphore(100_000_000)
        self._lock = threading.Lock()
        self._index = open_prepared(index)
        self._new: dict[tuple[str, int], str] = {}
        self._newly_hashed: list[tuple[bytes, str, str]] = []
        self._saved_at = time.monotonic()
        # Several questions are often about one photo.
        self._recent = lru_cache(_RECENT_FILES)(self._take_file)

    def take(self, file: ImageFile, side: int) -> Image:
        if file.data is not None:
            return self._stored(file.name, _within_limit(file.data), side)
        return self._recent(file, side)

    def _take_file(self, file: ImageFile, side: int) -> Image:
        path, status = _on_disk(file, self._downloads)
        key = os.fsencode(path), stamp_of(status)
        original = self._select("SELECT original FROM hashed WHERE path = ? AND stamp = ?", *key)
        if original and (image := self.known(file.name, original, side)):
            return image
        settled = is_settled(status, time.time())
        with self._bytes_held.using(status.st_size):
            image = self._stored(file.name, _read(path), side, download=None if file.path else path)
        if settled:
            with self._lock:
                self._newly_hashed.append((*key, image.original))
        return image

    def known(self, name: str, original: str, side: int) -> Image | None:
        """The image whose original bytes have this SHA-256, if it is prepared and in the store."""
        query = "SELECT blob FROM prepared_2 WHERE original = ? AND side = ?"
        blob = self._new.get((original, side)) or self._select(query, original, side)
        if blob is None or not self._blobs.has(blob):
            return None
        return Image(blob=blob, original=original, name=public_name(name))

    def note_progress(self) -> None:
        if time.monotonic() - self._saved_at > _SAVING_SECONDS:
            self._save_index()

    def save(self) -> None:
        """Write out what is pending. Until then, an image that was taken may not be in the store."""
        self._blobs.flush()
        self._save_index()

    def close(self) -> None:
        self._blobs.close()
        self._index.close()

    def _save_index(self) -> None:
        """Write the index. It may run ahead of the store, since `known` asks both."""
        self._saved_at = time.monotonic()
        with self._lock, self._index:
            if self._new or self._newly_hashed:
                self._index.execute("BEGIN IMMEDIATE")
                rows = [(*key, blob) for key, blob in self._new.items()]
                self._index.executemany("INSERT OR REPLACE INTO prepared_2 VALUES (?, ?, ?)", rows)
                self._index.executemany("INSERT OR REPLACE INTO hashed VALUES (?, ?, ?)", self._newly_hashed)
                self._new.clear()
                self._newly_hashed.clear()

    def _stored(self, name: str, data: bytes, side: int, download: Path | None = None) -> Image:
        original = hashlib.sha256(data).hexdigest()
        with self._lock:
            is_forgotten, made, made_earlier = self._index.execute(_ON_RECORD, (original, side)).fetchone()
        if is_forgotten:
            if download:
                download.unlink(missing_ok=True)
            raise BadImageError(
                "it was erased by `cabbage forget`, so it is not stored or sent again; remove it from the "
                f"source, or allow it with `cabbage forget --undo {original[:12]}`"
            )
        blob = self._new.get((original, side)) or made
        if not (blob and self._blobs.has(blob)):
            # Answers are kept by the blob that an earlier release made, so it stays unless it was wrong.
            if made_earlier and self._blobs.has(made_earlier) and not is_corrected(data):
                blob = made_earlier
            else:
                prepared = prepare(data, side)
                blob = self._blobs.put(prepared, original if prepared == data else None)
            with self._lock:
                self._new[original, side] = blob
        return Image(blob=blob, original=original, name=public_name(name))

    def _select(self, query: str, *key: object) -> str | None:
        with self._lock:
            row = self._index.execute(query, key).fetchone()
        return row[0] if row else None


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def is_settled(status: os.stat_result, moment: float) -> bool:
    """Return whether any change to a file after that moment would change its stamp."""
    return moment - max(status.st_mtime, status.st_ctime) > _SETTLED_SECONDS


def read_image(file: ImageFile, downloads: Path) -> bytes:
    if file.data is not None:
        return _within_limit(file.data)
    path, _ = _on_disk(file, downloads)
    return _read(path)


def public_name(name: str) -> str:
    """An image's name as it may be shown or stored."""
    return public_url(name) if is_url(name) else name


def image_problem(source: str, line: int, file: ImageFile, error: BadImageError) -> Problem:
    return Problem(source, line, f"image {public_name(file.name)}: {error}")


def _on_disk(file: ImageFile, downloads: Path) -> tuple[Path, os.stat_result]:
    """Return an image's path and status, or refuse a file that would take too long to read, or for ever."""
    if not (path := file.path):
        from cabbage_ingest.images.fetch import downloaded  # its HTTP client is slow to import

        path = downloaded(file.name, downloads)
    try:
        status = path.stat()
    except OSError as error:
        raise _unreadable(error) from error
    if not stat.S_ISREG(status.st_mode):
        raise BadImageError("it is a folder, pipe or device, not a file; save the image as a file")
    if status.st_size > MAX_FILE_BYTES:
        raise _too_large()
    return path, status


def _read(path: Path) -> bytes:
    try:
        return read_whole(path)
    except OSError as error:
        raise _unreadable(error) from error


def _within_limit(data: bytes) -> bytes:
    if len(data) > MAX_FILE_BYTES:
        raise _too_large()
    return data


def _unreadable(error: OSError) -> BadImageError:
    return BadImageError(f"it can't be read ({error.strerror}); check its path and permissions")


def _too_large() -> BadImageError:
    return BadImageError(f"the file is larger than {MAX_FILE_BYTES // 10**6:,} MB; export it as JPEG")
