"""What reading a source yields."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cabbage_contracts.questions import Question


@dataclass(frozen=True)
class Problem:
    """Something that must be fixed before the source can be run."""

    source: str
    line: int | None
    message: str

    def __str__(self) -> str:
        place = _shown(self.source) if self.line is None else f"{_shown(self.source)}:{self.line}"
        return f"{place}: {self.message}"


@dataclass(frozen=True)
class Notice:
    """A decision made for the user, which they may want to overrule."""

    source: str
    message: str

    def __str__(self) -> str:
        return f"{_shown(self.source)}: {self.message}"


@dataclass(frozen=True)
class ImageFile:
    name: str  # as the source wrote it
    path: Path


@dataclass(frozen=True)
class Row:
    line: int
    question: Question  # without images: they get their hashes when they are stored
    image_files: tuple[ImageFile, ...]


def layout_of(row: Row) -> dict[str, Any]:
    """The row in the JSON Lines layout. It reads back to the same question."""
    question = row.question
    optional = {
        "accepted_answers": list(question.accepted_answers),
        "category": question.category,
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
        **{field: value for field, value in optional.items() if value},
    }


def _shown(source: str) -> str:
    return source.removeprefix(f"{Path.cwd()}{os.sep}")
