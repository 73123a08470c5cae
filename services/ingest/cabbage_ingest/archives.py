"""Unpacks an archive once, within limits, and never outside its folder."""

import errno
import hashlib
import logging
import os
import shutil
import stat
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

from cabbage_infra.errors import InputError, ServiceError
from cabbage_ingest.archive_members import Member, members
from cabbage_ingest.archive_names import ArchiveError, parts_of
from cabbage_ingest.disk import require_space, shown_size

_log = logging.getLogger("cabbage")

MOST_MEMBERS = 500_000
MOST_MEMBER_BYTES = 20 * 10**9
MOST_BYTES = 500 * 10**9
MOST_EXPANSION = 200
# Up to here any expansion is harmless, and a small table may well exceed it.
ALWAYS_ALLOWED_BYTES = 250 * 10**6

_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_SECONDS_BETWEEN_REPORTS = 5
_IF_TRUSTED = "If you trust it, unpack it yourself and name the folder."


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES)


def unpacked(archive: Path, cache: Path) -> Path:
    """The folder under `cache` that holds the archive's files. It exists only once it is whole."""
    try:
        if not stat.S_ISREG(archive.stat().st_mode):
            raise InputError(f"{archive} is not a file. Name a zip or tar file.")
        file = archive.open("rb")
    except OSError as error:
        raise InputError(f"Can't read {archive} ({error.strerror}). Check the path.") from None
    with file:
        about = os.fstat(file.fileno())
        identity = repr((str(archive.resolve()), about.st_size, about.st_mtime_ns))
        folder = cache / hashlib.sha256(identity.encode()).hexdigest()[:20]
        try:
            if not folder.is_dir():
                _unpack_once(archive.name, file, about.st_size, folder)
        except ArchiveError as error:
            raise InputError(f"{archive} {error}") from None
        except OSError as error:
            fix = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Make it writable"
            raise ServiceError(f"Can't unpack {archive} into {cache} ({error.strerror}). {fix}.") from None
    return folder


def _unpack_once(name: str, file: IO[bytes], size: int, folder: Path) -> None:
    from cabbage_infra.servers.locks import locked  # It needs fcntl.

    folder.parent.mkdir(parents=True, exist_ok=True)
    # One lock for the whole cache: its holder knows that any draft is a dead process's.
    with locked(folder.parent / ".lock", waiting_for="another command to unpack an archive"):
        if folder.is_dir():
            return
        draft = folder.parent / ".unpacking"
        with suppress(FileNotFoundError):
            shutil.rmtree(draft)
        draft.mkdir()
        try:
            _Unpacking(name, file, size, draft).run()
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


class _Unpacking:
    def __init__(self, name: str, file: IO[bytes], size: int, folder: Path) -> None:
        self._name, self._file, self._size, self._folder = name, file, size, folder
        self._made = self._written = 0
        self._reported = time.monotonic()

    def run(self) -> None:
        # Photos don't shrink, so this is known before a compressed tar tells its sizes.
        require_space(self._folder, self._size, self._name)
        left_out = 0
        with closing(members(self._file, self._check)) as stream:
            for member in stream:
                if not (parts := parts_of(member.name)):
                    continue
                if member.kind == "other":
                    left_out += 1
                else:
                    self._make(member, parts)
        if left_out:
            _log.info("Left out of %s: %d links or devices.", self._name, left_out)

    def _make(self, member: Member, parts: list[str]) -> None:
        try:
            path = self._folder
            for part in parts if member.kind == "folder" else parts[:-1]:
                if not (path := path / part).is_dir():
                    self._count(made=1)
                    path.mkdir()
            if member.kind == "file":
                self._write(member, path / parts[-1])
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.EISDIR, errno.ENAMETOOLONG, errno.EILSEQ):
                raise
            raise ArchiveError(
                f"holds {member.name[:200]!r}, which can't be made ({error.strerror}). "
                "Rename it, and pack the archive again."
            ) from None

    def _write(self, member: Member, path: Path) -> None:
        self._count(made=1)
        self._check_member(member, member.size)
        self._check(self._made, self._written + member.size)
        require_space(self._folder, member.size, self._name)
        with path.open("wb") as target:
            for chunk in member.chunks:
                self._check_member(member, target.tell() + len(chunk))
                self._count(written=len(chunk))
                target.write(chunk)

    def _count(self, *, made: int = 0, written: int = 0) -> None:
        self._made += made
        self._written += written
        self._check(self._made, self._written)
        if time.monotonic() - self._reported >= _SECONDS_BETWEEN_REPORTS:
            self._reported = time.monotonic()
            share = 100 * self._file.tell() // self._size
            _log.info("Unpacking %s: %d%% of %s.", self._name, share, shown_size(self._size))

    def _check(self, count: int, size: int) -> None:
        if count > MOST_MEMBERS:
            raise ArchiveError(f"holds more than {MOST_MEMBERS:,} files and folders. {_IF_TRUSTED}")
        if size > MOST_BYTES:
            raise ArchiveError(f"unpacks to more than {shown_size(MOST_BYTES)}. {_IF_TRUSTED}")
        if size > max(ALWAYS_ALLOWED_BYTES, MOST_EXPANSION * self._size):
            raise ArchiveError(f"unpacks to more than {MOST_EXPANSION} times its size. {_IF_TRUSTED}")

    def _check_member(self, member: Member, size: int) -> None:
        if size > MOST_MEMBER_BYTES:
            limit = shown_size(MOST_MEMBER_BYTES)
            raise ArchiveError(f"holds {member.name[:200]!r}, which is over {limit}. {_IF_TRUSTED}")
