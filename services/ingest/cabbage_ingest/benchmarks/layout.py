"""A layout rewrites a benchmark's own rows in our columns."""

import ast
import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from cabbage_contracts.values.metrics import MetricSpec
from cabbage_contracts.values.questions import TypeName
from cabbage_ingest.images.locate import ImageFinder
from cabbage_ingest.images.references import ImageFile
from cabbage_ingest.questions.parse_row import MAX_ROW_BYTES, RowRules
from cabbage_ingest.questions.rows import Given
from cabbage_ingest.readers.cells import BadRowError
from cabbage_ingest.readers.records import Record


class Adapted(dict[str, object]):
    """A record in our columns, with what those have no place for."""

    original: Record  # the row as the benchmark has it, which the loader fills in
    given: tuple[Given, ...] = ()
    listed_images: tuple[str, ...] = ()
    image_count: int = 0


class UnscoredRowError(BadRowError):
    """The row is sound, but is of a part that can't be scored. It is passed over, with this notice."""


class Layout(Protocol):
    """How one benchmark lays out its rows. A subclass needs only `name`, `matches` and `adapt`."""

    name: str
    suite: Path | None = None  # a suite file, whose stem then names a source, as `agmmu` does
    marker_columns: Collection[str] = ()  # any of them shows that a table's row is the header
    marks: Collection[MetricSpec] = ()  # the scales of whatever `adapt` puts in `Given.marks`
    photo_names: str | None = None  # examples for a message; if set, `photos` finds each row's photos

    def matches(self, record: Record) -> bool:
        """Return whether a file that starts with this record has this layout."""

    def adapt(self, record: Record, rules: RowRules, file: Path, line: int) -> Record:
        """Return a record in the columns of docs/questions.md, or raise `BadRowError` with the fix."""

    def keeps_spaces(self, column: str) -> bool:
        """Return whether the cells of a table's column come with the spaces around them."""
        return False

    def rules(self, asked: RowRules) -> RowRules:
        """Return the rules by which adapted records are read."""
        return asked

    def unwrap(self, record: Record) -> Record:
        """Return the part of a record whose columns --cluster-by and `only_with` name."""
        return record

    def suite_task(self, name: str, rules: RowRules) -> str | None:
        """Return the task of `suite` that a loose file of this name is asked as."""
        return None

    def parts_in(self, record: Record, file: Path) -> Sequence[str]:
        """Return the built-in tasks into which a loose file is split. They give it their names."""
        return ()

    def is_result(self, record: Record) -> bool:
        """Return whether a record is from one task's results, so that the task's filters don't apply."""
        return False

    def answer_types(self, record: Record) -> Mapping[str, TypeName | None]:
        """Return the types as which `cabbage import` reads a file's answers, by the suffix of their task."""
        return {"": None} if self.is_result(record) else {}

    def photos(self, row: Adapted, finder: ImageFinder) -> tuple[ImageFile, ...]:
        """Find the photos of a row that doesn't name them in `images`."""
        return finder.named_after(str(row["id"]))

    def photo_remark(self, row: Adapted, found: tuple[ImageFile, ...]) -> str | None:
        """Return what to tell the user about the photos that `photos` found."""
        return None


class PlainTable(Layout):
    """The layout of any file that no other matches: its columns are read by their names."""

    name = "plain"

    def matches(self, record: Record) -> bool:
        return True

    def adapt(self, record: Record, rules: RowRules, file: Path, line: int) -> Record:
        return record


def literal(value: object) -> object:
    """Return the list or object that a text spells in JSON or Python. Anything else stays as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "[") and len(value) <= MAX_ROW_BYTES:
        for parse in (json.loads, ast.literal_eval):
            try:
                return parse(value.strip())
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return value
