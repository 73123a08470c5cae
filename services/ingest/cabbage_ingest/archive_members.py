"""Streams the members of a zip or tar file, whose kind is told by its content."""

import bz2
import gzip
import lzma
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Literal, cast

from cabbage_ingest.archive_names import ArchiveError, encoding_of, zip_names

_CHUNK = 1 << 20
# The standard library reads these whole, at whatever size the archive claims.
_MOST_TAR_HEADER_BYTES = 1_000_000
_MOST_ZIP_INDEX_BYTES = 64_000_000

_DAMAGED = "is damaged or cut short, or is no zip or tar file. Download or pack it again."
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], object]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
_FAULTS = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error, NotImplementedError),
    *(OSError, EOFError, ValueError, IndexError, OverflowError, RecursionError),
)


@dataclass(frozen=True)
class Member:
    name: str
    kind: Literal["file", "folder", "other"]
    size: int
    chunks: Iterator[bytes]  # to be read before the next member


def members(file: IO[bytes], foresee: Callable[[int, int], None]) -> Generator[Member, None, None]:
    """`foresee` is told the least number of members and of bytes that the whole holds, as that is learnt."""
    with _reading():
        start = file.read(6)
        file.seek(0)
        if start.startswith((b"PK\3\4", b"PK\5\6")):
            yield from _zip_members(file, foresee)
            return
        opener = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None)
        yield from _tar_members(cast(IO[bytes], opener(file)) if opener else file, foresee)


def _zip_members(file: IO[bytes], foresee: Callable[[int, int], None]) -> Iterator[Member]:
    rationed = _Rationed(file, _MOST_ZIP_INDEX_BYTES)
    with zipfile.ZipFile(cast(IO[bytes], rationed)) as archive:
        rationed.allowance = None
        entries = archive.infolist()
        foresee(len(entries), sum(entry.file_size for entry in entries))
        # A damaged length makes one entry swallow those after it, and zipfile doesn't count them.
        if any(b"PK\1\2" in entry.extra + entry.comment for entry in entries):
            raise ArchiveError(_DAMAGED)
        if any(entry.flag_bits & 1 for entry in entries):
            raise ArchiveError("is encrypted. Unpack it yourself with its password, and name the folder.")
        # zipfile would expand the other methods in memory, with no bound.
        if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
            raise ArchiveError(
                "is not compressed with plain Deflate. Unpack it yourself, and name the folder."
            )
        for entry, name in zip(entries, zip_names(entries), strict=True):
            if name.endswith(("/", "\\")):
                yield Member(name, "folder", 0, iter(()))
            elif stat.S_ISLNK(entry.external_attr >> 16):
                yield Member(name, "other", 0, iter(()))
            else:
                yield Member(name, "file", entry.file_size, _chunks(partial(archive.open, entry)))


def _tar_members(file: IO[bytes], foresee: Callable[[int, int], None]) -> Iterator[Member]:
    rationed = _Rationed(file, _MOST_TAR_HEADER_BYTES)
    count = 0
    with tarfile.TarFile(fileobj=cast(IO[bytes], rationed), encoding="utf-8") as archive:
        while entry := archive.next():
            if entry.size < 0 or archive.offset <= entry.offset:
                raise ArchiveError(_DAMAGED)
            count += 1
            foresee(count, archive.offset)
            archive.members.clear()  # type: ignore[attr-defined]
            raw = entry.name.encode(errors="surrogateescape")
            name = raw.decode(encoding_of(raw))
            rationed.allowance = None
            if entry.isreg():
                yield Member(name, "file", entry.size, _chunks(partial(archive.extractfile, entry)))
            else:
                yield Member(name, "folder" if entry.isdir() else "other", 0, iter(()))
            rationed.allowance = _MOST_TAR_HEADER_BYTES
    # tarfile takes a bad or missing header for the end. The true end is zeros, and then the checksum.
    if rationed.last != bytes(tarfile.BLOCKSIZE):
        raise ArchiveError(_DAMAGED)
    while rest := file.read(_CHUNK):
        foresee(count, file.tell())
        if rest.strip(b"\0"):
            raise ArchiveError(_DAMAGED)


def _chunks(opener: Callable[[], IO[bytes] | None]) -> Iterator[bytes]:
    with _reading(), cast(IO[bytes], opener()) as stream:
        while chunk := stream.read(_CHUNK):
            yield chunk


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except _FAULTS:
        raise ArchiveError(_DAMAGED) from None


class _Rationed:
    """A file that gives out only so many bytes, while it has an allowance."""

    def __init__(self, file: IO[bytes], allowance: int) -> None:
        self._file = file
        self.allowance: int | None = allowance
        self.last = b""
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, size: int = -1) -> bytes:
        if self.allowance is not None:
            size = self.allowance if size < 0 else size
            if size > self.allowance:
                raise ArchiveError("has a list of contents too large to read. Split it, or pack it again.")
        self.last = self._file.read(size)
        if self.allowance is not None:
            self.allowance -= len(self.last)
        return self.last
