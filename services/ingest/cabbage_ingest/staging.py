"""Reading, sampling and checking a run's questions on disk, before anything is published or paid for."""

import hashlib
import json
import sqlite3
from array import array
from collections import Counter
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from cabbage_contracts.base import digest
from cabbage_contracts.protocols import RULES, Protocol
from cabbage_contracts.questions import Question, QuestionType
from cabbage_contracts.runs import Manifest, PlannedQuestion, TaskPlan
from cabbage_ingest.image_intake import ImageIntake, image_problem
from cabbage_ingest.images import BadImageError
from cabbage_ingest.rows import ImageFile, Notice, Problem, Row
from cabbage_ingest.sources import Task, read

_PAGE_ROWS = 100
_PAGE_BYTES = 600_000


class Staging:
    def __init__(self) -> None:
        # An unnamed database spills to disk, and vanishes even when the process is killed.
        self._spool = sqlite3.connect("", check_same_thread=False)
        self._spool.executescript(
            "CREATE TABLE seen (line, type, rank, question, files);"
            "CREATE TABLE chosen (row INTEGER PRIMARY KEY, task, source, line, type, question, files);"
            "CREATE TABLE ties (tie, row);"
            "CREATE TABLE elsewhere (likeness PRIMARY KEY)"
        )
        self.problems: list[Problem] = []
        self.notices: list[Notice] = []
        self.tasks: list[TaskPlan] = []
        self._size = 0

    def close(self) -> None:
        self._spool.close()

    def add(self, task: Task, type_override: QuestionType | None, limit: int | None, seed: int) -> None:
        """Check every row of a task, and keep its sample in the source's order."""
        self._spool.executemany(
            "INSERT INTO seen VALUES (?, ?, ?, ?, ?)",
            (_spooled(row, seed) for row in self._good_rows(read(task, type_override))),
        )
        sample = f"SELECT * FROM seen ORDER BY rank, line LIMIT {limit}" if limit else "SELECT * FROM seen"
        self._spool.execute(
            "INSERT INTO chosen SELECT ? + row_number() OVER (ORDER BY line) - 1, "
            f"?, ?, line, type, question, files FROM ({sample})",
            (self._size, task.name, str(task.path)),
        )
        self._spool.execute("DELETE FROM seen")
        types = Counter(
            kind for (kind,) in self._spool.execute("SELECT type FROM chosen WHERE row >= ?", (self._size,))
        )
        self.tasks.append(TaskPlan(name=task.name, first_row=self._size, types=dict(sorted(types.items()))))
        self._size += types.total()

    def take_images(
        self,
        intake: ImageIntake,
        protocol: Protocol,
        image_size: int,
        on_progress: Callable[[int, int], None],
    ) -> None:
        """Prepare and store the sample's images. Those that are bad join the problems."""
        one, several = RULES[protocol].image_sides or (image_size, image_size)

        def with_images(spooled: tuple[int, str, int, str, str]) -> tuple[str, int]:
            row, source, line, question, listed = spooled
            files = [ImageFile(name, Path(path)) for name, path in json.loads(listed)]
            images = []
            for file in files:
                try:
                    images.append(intake.take(file, one if len(files) == 1 else several))
                except BadImageError as error:
                    self.problems.append(image_problem(source, line, file, error))
            whole = Question.model_validate_json(question).model_copy(update={"images": tuple(images)})
            return whole.model_dump_json(exclude_defaults=True), row

        (total,) = self._spool.execute("SELECT count(files) FROM chosen").fetchone()
        query = (
            "SELECT row, source, line, question, files FROM chosen WHERE files NOT NULL AND row > ? LIMIT 100"
        )
        done, last = 0, -1
        with ThreadPoolExecutor(4) as pool:
            while batch := self._spool.execute(query, (last,)).fetchall():
                for prepared in pool.map(with_images, batch):
                    self._spool.execute("UPDATE chosen SET question = ? WHERE row = ?", prepared)
                    on_progress(done := done + 1, total)
                intake.save()
                last = batch[-1][0]

    def manifest(self) -> Manifest:
        content = hashlib.sha256()
        page_starts: list[int] = []
        page_bytes = 0
        for row, task, line, question in self._chosen():
            encoded = question.encode()
            content.update(json.dumps([task, line, self._clusters[row]]).encode() + encoded)
            page_bytes += len(encoded)
            if not page_starts or row - page_starts[-1] >= _PAGE_ROWS or page_bytes > _PAGE_BYTES:
                page_starts.append(row)
                page_bytes = len(encoded)
        return Manifest(
            digest=digest(content.hexdigest(), page_starts),
            tasks=tuple(self.tasks),
            page_starts=tuple(page_starts),
        )

    def pages(self, manifest: Manifest) -> Iterator[tuple[PlannedQuestion, ...]]:
        for _, page in groupby(self._chosen(), key=lambda chosen: manifest.page_of(chosen[0])):
            yield tuple(
                PlannedQuestion(
                    row=row,
                    task=task,
                    line=line,
                    cluster=self._clusters[row],
                    question=Question.model_validate_json(question),
                )
                for row, task, line, question in page
            )

    async def rows_among(self, others: AsyncIterable[Question]) -> int:
        """A bit for each row that asks what one of the others does."""
        self._spool.execute("DELETE FROM elsewhere")
        async for other in others:
            self._spool.execute("INSERT OR IGNORE INTO elsewhere VALUES (?)", (_likeness(other),))
        bits = bytearray(self._size // 8 + 1)
        for row, _, _, question in self._chosen():
            likeness = _likeness(Question.model_validate_json(question))
            if self._spool.execute("SELECT 1 FROM elsewhere WHERE likeness = ?", (likeness,)).fetchone():
                bits[row // 8] |= 1 << row % 8
        return int.from_bytes(bits, "little")

    def _chosen(self) -> Iterator[tuple[int, str, int, str]]:
        return self._spool.execute("SELECT row, task, line, question FROM chosen ORDER BY row")

    def _good_rows(self, findings: Iterable[Row | Problem | Notice]) -> Iterator[Row]:
        for found in findings:
            if isinstance(found, Row):
                yield found
            elif isinstance(found, Problem):
                self.problems.append(found)
            else:
                self.notices.append(found)

    @cached_property
    def _clusters(self) -> "array[int]":
        questions = ((row, Question.model_validate_json(question)) for row, _, _, question in self._chosen())
        self._spool.executemany(
            "INSERT INTO ties VALUES (?, ?)",
            ((tie, row) for row, question in questions for tie in _ties(question)),
        )
        tied = groupby(self._spool.execute("SELECT tie, row FROM ties ORDER BY tie"), key=itemgetter(0))
        return clusters_of(self._size, ((row for _, row in rows) for _, rows in tied))


def clusters_of(size: int, groups: Iterable[Iterable[int]]) -> "array[int]":
    """For each row, the lowest row that it is tied to, directly or through others."""
    lowest = array("i", range(size))

    def root(row: int) -> int:
        while lowest[row] != row:
            lowest[row] = lowest[lowest[row]]
            row = lowest[row]
        return row

    for group in groups:
        rows = iter(group)
        first = next(rows)
        for row in rows:
            low, high = sorted((root(first), root(row)))
            lowest[high] = low
    return array("i", map(root, range(size)))


def _ties(question: Question) -> list[str]:
    """What makes two rows less than independent: an image in common, or asking the same thing."""
    return [image.blob[:24] for image in question.images] or [_likeness(question)]


def _likeness(question: Question) -> str:
    """The same for questions that look the same to a model, whatever their file, id or key."""
    images = [image.original for image in question.images]
    return digest(question.type, question.posed, question.options, images)[:24]


def _spooled(row: Row, seed: int) -> tuple[int, str, str, str, str | None]:
    question = row.question
    files = json.dumps([(file.name, str(file.path)) for file in row.image_files]) if row.image_files else None
    rank = digest(seed, question.id, question.text)[:16]
    return row.line, question.type, rank, question.model_dump_json(exclude_defaults=True), files
