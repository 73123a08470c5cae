"""The groups that a run's questions are in, as a small number for each question."""

import io
import json
import re
import zlib
from base64 import b64decode, b64encode
from dataclasses import dataclass
from hashlib import blake2b
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator
from sqlalchemy import Connection, select

from cabbage_contracts.values.manifests import Manifest
from cabbage_report.results.board.types import NO_GROUP
from cabbage_report.store.queries import GROUPS, STREAMED, cell_in, columns_in
from cabbage_report.store.tables import questions

_FIELDS = ("task", "type", "category", "difficulty", "image_count")
_LEVEL_IN_NAME = re.compile(r"(?<![a-z])(?:level|diff)[_-](\d+)")
# Begins the field of a further column, so that no column can take the place of another field.
COLUMN = "column:"
# A field with more values than this is a label of single questions, and no way to group them.
MOST_GROUPS = 50
Hashes = NDArray[np.uint64]


def _as_text(array: NDArray[Any]) -> str:
    np.save(file := io.BytesIO(), array)
    return b64encode(zlib.compress(file.getvalue())).decode()


# An array as a field of a summary, which is stored as JSON.
StoredArray = Annotated[
    NDArray[Any],
    PlainValidator(lambda text: np.load(io.BytesIO(zlib.decompress(b64decode(text))), allow_pickle=False)),
    PlainSerializer(_as_text),
]


@dataclass(frozen=True)
class Facets:
    """The questions' groups. `codes` has each row's place in `values`, or -1 until its question comes."""

    values: dict[str, list[str]]
    codes: dict[str, StoredArray]

    @property
    def columns(self) -> list[str]:
        """The further columns that divide the questions into groups."""
        return [field.removeprefix(COLUMN) for field in self.values if field.startswith(COLUMN)]

    def rows_with(self, field: str, *wanted: str) -> NDArray[np.bool_]:
        """Select the questions that have one of those values. None has a field that the run lacks."""
        found = [at for at, value in enumerate(self.values.get(field, ())) if value in wanted]
        return np.isin(self.codes.get(field, self.codes["task"]), found)


def facets_of(connection: Connection, manifest: Manifest) -> tuple[Facets, Hashes, Hashes]:
    """Return the facets, a hash of each whole question, and a hash of what each question is about."""
    seen: dict[str, dict[str, int]] = {field: {} for field in _FIELDS}
    codes: dict[str, NDArray[Any]] = {field: np.full(manifest.size, -1, np.int32) for field in _FIELDS}
    prints, subjects = np.zeros((2, manifest.size), np.uint64)
    query = (
        select(*questions.c["row", "task", "type", "body"], GROUPS["category"], GROUPS["image_count"])
        .where(questions.c.manifest == manifest.digest)
        .order_by(questions.c.row)
    )
    for found in connection.execute(query, execution_options=STREAMED):
        row, task, kind, body, category, images = list(found)
        question = json.loads(body)
        difficulty = _difficulty(task, question.get("metadata", {}))
        for field, value in zip(_FIELDS, (task, kind, category, difficulty, images), strict=True):
            codes[field][row] = seen[field].setdefault(value, len(seen[field]))
        prints[row], subjects[row] = _hash(body), _hash(repr(_subject(question)))
    values = {field: list(found) for field, found in seen.items()}
    for name, count in columns_in(connection, manifest.digest).items():
        if count <= MOST_GROUPS and name not in (*_FIELDS, "level"):
            groups, places = _column(connection, manifest, name)
            if len(groups) > 1:
                values[COLUMN + name], codes[COLUMN + name] = groups, places
    return Facets(values, codes), prints, subjects


def _column(connection: Connection, manifest: Manifest, name: str) -> tuple[list[str], NDArray[np.int8]]:
    seen: dict[str, int] = {}
    codes = np.full(manifest.size, -1, np.int8)
    query = select(questions.c.row, cell_in(name)).where(questions.c.manifest == manifest.digest)
    for row, value in connection.execute(query.order_by(questions.c.row), execution_options=STREAMED):
        codes[row] = seen.setdefault(value, len(seen))
    return list(seen), codes


def _difficulty(task: str, metadata: dict[str, Any]) -> str:
    """Return a question's own difficulty, or else the level in its task's name, as CABBAGE's have."""
    for name, value in metadata.items():
        if name.lower() in ("difficulty", "level") and isinstance(value, str | int | float) and value != "":
            return str(value)
    return found[1] if (found := _LEVEL_IN_NAME.search(task)) else NO_GROUP


def in_reading_order(value: str) -> tuple[bool, float, str]:
    """Sort numbers by size and grades by rank, then other words, and last those with no group."""
    grades = ("easy", "medium", "moderate", "hard")
    place = grades.index(value.lower()) if value.lower() in grades else float("inf")
    return value == NO_GROUP, float(value) if re.fullmatch(r"\d+(\.\d+)?", value) else place, value


def _subject(question: dict[str, Any]) -> object:
    photos = sorted(image["original"] for image in question.get("images", ()))
    return question.get("cluster") or photos or (question["text"], question["answers"])


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())
