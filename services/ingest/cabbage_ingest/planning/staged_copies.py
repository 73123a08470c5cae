"""Keeps the staged questions of a large run until it is complete, so that resuming reads no row again.

A copy stands for its sources only while the question files have the same bytes, the settings and our code
are the same, and each photo's name leads to the same unchanged file. In any doubt, the rows are read again.
"""

import hashlib
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import cabbage_contracts
import cabbage_infra
import cabbage_ingest
from cabbage_contracts.rules.question_types import QUESTION_TYPES
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.manifests import Manifest
from cabbage_infra.blobs import BlobStore
from cabbage_infra.files import sync_path
from cabbage_ingest.benchmarks.registry import LAYOUTS
from cabbage_ingest.images.index import real
from cabbage_ingest.images.store import is_settled, stamp_of
from cabbage_ingest.planning.staging import Staging
from cabbage_ingest.sources.tasks import Task

# Fewer rows are read again in about a second.
FEWEST_ROWS = 5000
_MOST_COPIES = 3
_PACKAGES = (cabbage_contracts, cabbage_infra, cabbage_ingest)


class StagedCopy:
    """The copy for these tasks. `settings` is the text of all else that decides what is staged."""

    def __init__(self, folder: Path, tasks: Sequence[Task], settings: str, scratch: Path) -> None:
        self._folder, self._tasks, self._settings, self._scratch = folder, tasks, settings, scratch
        self._began = time.time()
        self._key = self._current_key()

    @property
    def path(self) -> Path:
        return self._folder / f"{self._key}.sqlite"

    def load(self, staging: Staging, blobs: BlobStore) -> Manifest | None:
        """Fill an empty staging from the copy and return its manifest, if there is a copy that holds."""
        if not self._key or not self.path.exists():
            return None
        with suppress(sqlite3.Error), closing(sqlite3.connect(self.path)) as copy:
            manifest = Manifest.model_validate_json(copy.execute("SELECT body FROM manifest").fetchone()[0])
            if (
                _has_our_types(manifest)
                and all(_stamp(path) == stamp for path, stamp in copy.execute("SELECT * FROM watched"))
                and all(blobs.has(blob) for (blob,) in copy.execute("SELECT * FROM blobs"))
            ):
                staging.load(copy, self._tasks)
                staging.kept_at = self.path
                return manifest
        return None

    def save(self, staging: Staging, manifest: Manifest) -> None:
        """Keep a copy where that pays and is safe. Failing to only makes resuming slower."""
        if manifest.size < FEWEST_ROWS or not self._key or not _has_our_types(manifest):
            return
        # A row that was skipped may be mended by something that we don't watch, such as a new photo.
        if staging.problems_to_fix() or self._key != self._current_key():
            return
        draft = self._folder / f".{os.getpid()}.tmp"
        with suppress(OSError, sqlite3.Error, _DoubtError):
            self._folder.mkdir(exist_ok=True)
            for old in sorted(self._folder.iterdir(), key=os.path.getmtime)[: 1 - _MOST_COPIES]:
                old.unlink()
            try:
                self._write(draft, staging, manifest)
                sync_path(draft)
                staging.kept_at = draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)

    def _write(self, path: Path, staging: Staging, manifest: Manifest) -> None:
        with closing(sqlite3.connect(path)) as copy, copy:
            copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            staging.save(copy)
            copy.executescript(
                "CREATE TABLE manifest (body); CREATE TABLE blobs (blob UNIQUE);"
                "CREATE TABLE watched (path UNIQUE, stamp)"
            )
            copy.execute("INSERT INTO manifest VALUES (?)", [manifest.model_dump_json()])
            copy.executemany("INSERT OR IGNORE INTO blobs VALUES (?)", zip(staging.blobs()))
            stamps = map(self._settled, self._watched(staging))
            copy.executemany("INSERT OR IGNORE INTO watched VALUES (?, ?)", stamps)

    def _watched(self, staging: Staging) -> Iterator[Path]:
        """Yield the photos, and the places where a new file or a changed link could alter a row."""
        for task in (task for task in self._tasks if task.has_photo_folder):
            yield from (Path(folder) for folder, _, _ in os.walk(task.image_folders[0]))
        for task, name, photo in staging.image_paths():
            as_written = [folder / name for folder in task.image_folders]
            is_walked = task.has_photo_folder and photo.is_relative_to(real(task.image_folders[0]))
            if not is_walked and _stamp(photo) not in map(_stamp, as_written):
                raise _DoubtError  # It was searched for, and a better match could appear anywhere.
            for path in (photo, *as_written):
                yield from (path, path.parent)

    def _settled(self, path: Path) -> tuple[bytes, str | None]:
        try:
            status = path.stat()
        except FileNotFoundError:
            return os.fsencode(path), None
        if not is_settled(status, self._began):
            raise _DoubtError  # It may have changed since it was read, with no change to its stamp.
        return os.fsencode(path), stamp_of(status)

    def _current_key(self) -> str | None:
        if not all(map(_is_ours, LAYOUTS)):
            return None
        tasks = [
            (repr(replace(task, data=None)), task.data and [str(task.data.folder), task.data.origin])
            for task in self._tasks
        ]
        # Files that code generates lie in another folder each time.
        described = repr(tasks).replace(self._scratch.name, "")
        try:
            contents = [_hash_of(file) for task in self._tasks for file in task.files]
        except OSError:  # Reading it will say what is wrong.
            return None
        return digest(described, contents, self._settings, list(_code_stamps()))


class _DoubtError(Exception):
    """A copy could go stale unnoticed, so none is kept."""


def _is_ours(extension: object) -> bool:
    """Whether a layout or a question type is built in. We can't tell when another's code changes."""
    return type(extension).__module__.partition(".")[0] in {package.__name__ for package in _PACKAGES}


def _has_our_types(manifest: Manifest) -> bool:
    return all(_is_ours(QUESTION_TYPES[name]) for task in manifest.tasks for name in task.types)


def _code_stamps() -> Iterator[str | None]:
    for package in _PACKAGES:
        files = Path(package.__path__[0]).rglob("*")
        yield from map(_stamp, sorted(file for file in files if file.suffix in (".py", ".toml")))


def _hash_of(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _stamp(path: Path | bytes) -> str | None:
    try:
        return stamp_of(os.stat(path))  # noqa: PTH116 (a Path takes no bytes)
    except OSError:
        return None
