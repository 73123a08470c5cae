"""What every format is read into."""

import datetime
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

GuessEncoding = Callable[[bytes], str | None]
MEGABYTE = 1_000_000


@dataclass(frozen=True)
class Section:
    """Paragraphs, with blank lines between them. No passage spans two sections."""

    text: str
    headings: tuple[str, ...] = ()
    page: int | None = None


@dataclass(frozen=True)
class Document:
    sections: Sequence[Section]
    title: str = ""
    url: str | None = None
    date: datetime.date | None = None
    key: str | None = None  # the `_id` of a JSON line
    line: int | None = None


@dataclass(frozen=True)
class Remark:
    """A problem stops the command unless it is told to skip. Any other remark is only shown."""

    text: str
    problem: bool = False
    line: int | None = None


Findings = Iterator[Document | Remark]


class UnreadableFileError(Exception):
    """The message gives the cause and the fix, and leaves the file's name to the caller."""
