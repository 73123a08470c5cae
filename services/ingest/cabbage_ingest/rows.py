"""What reading a source yields."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from cabbage_contracts.questions import Question

# One decoded row of a file, by column.
Record = Mapping[str, object]


@dataclass(frozen=True)
class Problem:
    """Something that must be fixed before the source can be run."""

    source: str
    line: int | None  # None where the fault is not one row's, so that skipping rows can't get past it
    message: str

    def __str__(self) -> str:
        if self.line is None:
            return f"{_shown(self.source)}: {self.message}"
        unit = ":" if self.source.lower().endswith((".jsonl", ".ndjson")) else ", row "
        return f"{_shown(self.source)}{unit}{self.line}: {self.message}"


@dataclass(frozen=True)
class DamagedRow(Problem):
    """A row in which only some cells are at fault. A caller that needs none of them can use its record."""

    record: Record = field(repr=False, compare=False)


@dataclass(frozen=True)
class Unreadable:
    """A cell without a value, as with a spreadsheet error. Asking for its text gives the fault."""

    fault: str


class AnswerProblem(Problem):
    """A fault in an imported answer. It is the user's to fix, even where the question is a suite's."""


@dataclass(frozen=True)
class Notice:
    """A decision made for the user, which they may want to overrule."""

    source: str
    message: str

    def __str__(self) -> str:
        return f"{_shown(self.source)}: {self.message}"


@dataclass(frozen=True)
class Embedded:
    """An image that a row holds itself."""

    data: bytes = field(repr=False)
    name: str | None = None


class Binary(Embedded):
    """Bytes that don't start as an image, such as a geometry. Only an image column takes them for one."""


@dataclass(frozen=True)
class ImageFile:
    """With neither `path` nor `data`, the name is a URL."""

    name: str  # as the source wrote it
    path: Path | None = None
    data: bytes | None = field(default=None, repr=False)


class Given(NamedTuple):
    """An answer that was made elsewhere."""

    model: str
    text: str | None  # None where it is absent, as after a failed call
    place: str
    prompt: str = ""
    repeat: int = 1
    options: Sequence[str] = ()  # as they were shown, where the file says


@dataclass(frozen=True)
class Row:
    line: int
    question: Question  # without images: they get their hashes when they are stored
    image_files: tuple[ImageFile, ...]
    given: tuple[Given, ...] = ()
    absent_images: tuple[str, ...] = ()  # their names, as far as the source gives them
    in_source_order: bool = True  # whether the options are


def layout_of(row: Row) -> dict[str, Any]:
    """The row in the JSON Lines layout. It reads back to the same question."""
    question = row.question
    optional = {
        "accepted_answers": list(question.accepted_answers),
        "keep_order": question.keep_order,
        "category": question.category,
        "cluster": question.cluster,
        "context": question.context,
        "location": question.location,
        "date": question.date,
        "metadata": question.metadata,
    }
    return {
        "id": question.id,
        "type": question.type,
        "question": question.text,
        "options": list(question.options),
        "answer": question.answers[0] if len(question.answers) == 1 else list(question.answers),
        "images": [image.name for image in row.image_files],
        **{name: value for name, value in optional.items() if value},
    }


def _shown(source: str) -> str:
    return source.removeprefix(f"{Path.cwd()}{os.sep}")
