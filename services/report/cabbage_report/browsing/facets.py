"""What a run's questions are filtered and grouped by, with a small number for each question."""

import json
import re
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from cabbage_contracts.runs import Manifest
from cabbage_report.browsing.shapes import NO_GROUP
from cabbage_report.queries import GROUPS, STREAMED
from cabbage_report.tables import questions

_FIELDS = ("task", "type", "category", "difficulty", "image_count")
_LEVEL_IN_NAME = re.compile(r"(?<![a-z])(?:level|diff)[_-](\d+)")
Hashes = NDArray[np.uint64]


@dataclass(frozen=True)
class Facets:
    """For each field, `codes` has every row's place in `values`, or -1 while its question has not come."""

    values: dict[str, list[str]]
    codes: dict[str, NDArray[np.int32]]

    def rows_with(self, field: str, *wanted: str) -> NDArray[np.bool_]:
        return np.isin(self.codes[field], [at for at, v in enumerate(self.values[field]) if v in wanted])


def facets_of(connection: Connection, manifest: Manifest) -> tuple[Facets, Hashes, Hashes]:
    """Return the facets, a hash of each whole question, and a hash of what each question is about."""
    seen: dict[str, dict[str, int]] = {field: {} for field in _FIELDS}
    codes = {field: np.full(manifest.size, -1, np.int32) for field in _FIELDS}
    prints, subjects = np.zeros((2, manifest.size), np.uint64)
    query = (
        select(*questions.c["row", "task", "type", "body"], GROUPS["category"], GROUPS["image_count"])
        .where(questions.c.manifest == manifest.digest)
        .order_by(questions.c.row)
    )
    for found in connection.execute(query, execution_options=STREAMED):
        row, task, kind, body, category, images = list(found)
        question = json.loads(body)
        difficulty = difficulty_of(task, question.get("metadata", {}))
        for field, value in zip(_FIELDS, (task, kind, category, difficulty, images), strict=True):
            codes[field][row] = seen[field].setdefault(value, len(seen[field]))
        prints[row], subjects[row] = _hash(body), _hash(repr(_subject(question)))
    return Facets({field: list(values) for field, values in seen.items()}, codes), prints, subjects


def difficulty_of(task: str, metadata: dict[str, Any]) -> str:
    """The question's own, or else the level that its task is named after, as CABBAGE's and built ones are."""
    for name, value in metadata.items():
        if name.lower() in ("difficulty", "level") and isinstance(value, str | int | float) and value != "":
            return str(value)
    return found[1] if (found := _LEVEL_IN_NAME.search(task)) else NO_GROUP


def in_reading_order(value: str) -> tuple[bool, float, str]:
    """Numbers by size and grades by rank, then other words, and last those with no group."""
    grades = ("easy", "medium", "moderate", "hard")
    place = grades.index(value.lower()) if value.lower() in grades else float("inf")
    return value == NO_GROUP, float(value) if re.fullmatch(r"\d+(\.\d+)?", value) else place, value


def _subject(question: dict[str, Any]) -> object:
    photos = sorted(image["original"] for image in question.get("images", ()))
    return question.get("cluster") or photos or (question["text"], question["answers"])


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())
