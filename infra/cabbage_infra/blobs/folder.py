"""Blobs as files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cabbage_infra.blobs.interface import digest_in, digest_of, key_of, missing, verified
from cabbage_infra.errors import ServiceError
from cabbage_infra.files import read_whole, write_atomically


@dataclass(frozen=True)
class FolderStore:
    root: Path

    def put(self, data: bytes) -> str:
        digest = digest_of(data)
        path = self.root / key_of(digest)
        with self._explained():
            with suppress(FileNotFoundError):
                if read_whole(path) == data:
                    return digest
            try:
                write_atomically(path, data, mode=0o666)
            except FileNotFoundError:
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, data, mode=0o666)
        return digest

    def get(self, digest: str) -> bytes:
        with self._explained():
            try:
                return verified(read_whole(f"{self.root}/{key_of(digest)}"), digest, str(self.root))
            except FileNotFoundError:
                raise missing(digest, str(self.root)) from None

    def has(self, digest: str) -> bool:
        with self._explained():
            return (self.root / key_of(digest)).is_file()

    def digests(self) -> Iterator[str]:
        with self._explained():
            folders = sorted(self.root.iterdir()) if self.root.exists() else []
            for folder in filter(Path.is_dir, folders):
                for name in sorted(path.name for path in folder.iterdir()):
                    if digest := digest_in(f"{folder.name}/{name}"):
                        yield digest

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ServiceError(f"Can't use the blob folder {self.root}: {error.strerror}.") from error
