"""An index's file: as parts in the blob store, and whole in a local cache."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from cabbage_contracts.base import digest
from cabbage_contracts.teams import DocumentIndex
from cabbage_infra.blobs import BlobStore, DamagedBlobError, MissingBlobError
from cabbage_infra.blobs.interface import digest_of
from cabbage_infra.errors import ServiceError
from cabbage_infra.files import replacing

PART_BYTES = 16 * 2**20
_FILES_KEPT = 3
_ABANDONED_SECONDS = 7 * 24 * 3600


class LostIndexError(ServiceError):
    """A part is missing or damaged."""


@dataclass(frozen=True)
class Shelf:
    blobs: BlobStore
    cache: Path

    def store(self, file: Path) -> tuple[str, ...]:
        return tuple(map(self.blobs.put, _parts(file)))

    def keep(self, file: Path, index: DocumentIndex) -> None:
        """Move a stored file into the cache."""
        file.replace(self._place(index))
        self._tidy()

    def fetch(self, index: DocumentIndex) -> Path:
        path = self._place(index)
        with suppress(FileNotFoundError):
            if tuple(map(digest_of, _parts(path))) == index.parts:
                with suppress(PermissionError):
                    path.touch()
                return path
        self.cache.mkdir(parents=True, exist_ok=True)
        try:
            with replacing(path) as file:
                for part in index.parts:
                    file.write(self.blobs.get(part))
        except (MissingBlobError, DamagedBlobError) as error:
            raise LostIndexError(
                "A part of the index is missing or damaged in the blob store. Check that every machine has "
                "the same CABBAGE_S3_URL, or make it again with `cabbage index --replace PATH...`."
            ) from error
        self._tidy()
        return path

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        self.cache.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix="draft-", dir=self.cache) as folder:
            yield Path(folder)

    def _place(self, index: DocumentIndex) -> Path:
        return self.cache / f"{digest(index.parts)}.index"

    def _tidy(self) -> None:
        """Whoever has a deleted file open goes on reading it, and anyone else assembles it again."""
        with suppress(OSError):
            for old in sorted(self.cache.glob("*.index"), key=_changed)[:-_FILES_KEPT]:
                old.unlink()
            for draft in self.cache.glob("draft-*"):
                if time.time() - _changed(draft) > _ABANDONED_SECONDS:
                    shutil.rmtree(draft)


def _parts(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(PART_BYTES), b"")


def _changed(path: Path) -> float:
    return path.stat().st_mtime
