"""Reads, samples and checks a run's questions on disk, before anything is published or paid for.

A row's images are noted without their bytes, and are stored once the sample is known.
"""

import hashlib
import json
import sqlite3
from array import array
from collections import Counter, defaultdict
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from cabbage_contracts.errors import InputError
from cabbage_contracts.rules.replies.units import kind_of_unit
from cabbage_contracts.values.base import bits_of, digest
from cabbage_contracts.values.manifests import Manifest, PlannedQuestion, TaskPlan
from cabbage_contracts.values.questions import Image, Question, TypeName
from cabbage_contracts.values.teams import day_of
from cabbage_contracts.values.variants import Material
from cabbage_infra.blobs.interface import digest_of
from cabbage_ingest.images.prepare import BadImageError
from cabbage_ingest.images.references import ImageFile
from cabbage_ingest.images.store import ImageStore, image_problem
from cabbage_ingest.images.threads import parallel_map
from cabbage_ingest.planning.clusters import likeness, staged_clusters
from cabbage_ingest.questions.rows import AnswerProblem, Given, Row
from cabbage_ingest.readers.records import LeftOut, Notice, Problem
from cabbage_ingest.sources.loader import Finding, may_leave_out, named_rows
from cabbage_ingest.sources.tasks import ReadOptions, Task

_PAGE_ROWS = 100
_PAGE_BYTES = 600_000
_ROWS_AT_ONCE = 64


def sample_rank(question: Question, seed: int) -> str:
    """Return a question's place in samples. `--limit` takes the lowest, so that samples nest."""
    return digest(seed, question.id, question.text)[:16]


class ManifestDraft:
    """Hashes a run's questions in their order, and splits them into pages."""

    def __init__(self) -> None:
        self._content = hashlib.sha256()
        self._page_starts: list[int] = []
        self._page_bytes = 0
        self._rows = 0

    def add(self, task: str, line: int, cluster: int, question_json: str) -> None:
        encoded, starts = question_json.encode(), self._page_starts
        self._content.update(json.dumps([task, line, cluster]).encode() + encoded)
        self._page_bytes += len(encoded)
        if not starts or self._rows - starts[-1] >= _PAGE_ROWS or self._page_bytes > _PAGE_BYTES:
            starts.append(self._rows)
            self._page_bytes = len(encoded)
        self._rows += 1

    def finished(self, tasks: Iterable[TaskPlan]) -> Manifest:
        return Manifest(
            digest=digest(self._content.hexdigest(), self._page_starts),
            tasks=tuple(tasks),
            page_starts=tuple(self._page_starts),
        )


class _SpooledRow(NamedTuple):
    id: int
    task: int
    place: int
    line: int
    question: str
    files: str


# For a task, the longest side of a row's only image, and of each of several.
Sides = Callable[[Task], tuple[int, int]]
_Faults = list[tuple[ImageFile, BadImageError]]
_Taken = tuple[_SpooledRow, tuple[Image, ...], _Faults]


@dataclass
class _Staged:
    task: Task
    findings: Callable[[], Iterable[Finding]]
    good_rows: int = 0
    bad_lines: set[int] = field(default_factory=set)
    row_problems: list[Problem] = field(default_factory=list)
    sampled: int = 0
    bad_in_sample: int = 0  # rows whose images proved bad; those outside the sample are not tried
    left_out: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    labels: tuple[str, ...] = ()
    key_span: float | None = None
    marks: set[str] = field(default_factory=set)
    units: dict[object, str] = field(default_factory=dict)

    @property
    def may_leave_out(self) -> bool:
        in_all = may_leave_out(self.task, len(self.bad_lines), self.good_rows)
        return in_all and may_leave_out(self.task, self.bad_in_sample, self.sampled - self.bad_in_sample)

    def read_again(self) -> Iterator[tuple[int, Row]]:
        """Yield the good rows with their places. Nothing is opened until one is asked for."""
        yield from enumerate(found for found in self.findings() if isinstance(found, Row))


class Staging:
    """The questions of a run that is being planned, with the problems that were found in them."""

    def __init__(self, on_progress: Callable[[str], None], *, imported: bool = False) -> None:
        # An unnamed database spills to disk, and vanishes even when the process is killed.
        self._spool = sqlite3.connect("", check_same_thread=False)
        self._spool.executescript(
            "CREATE TABLE chosen (id INTEGER PRIMARY KEY, task, place, rank, line, type, question, files, "
            "given, absent);"
            "CREATE TABLE material (task, place, body, PRIMARY KEY (task, place));"
            "CREATE TABLE elsewhere (likeness PRIMARY KEY)"
        )
        self.on_progress = on_progress
        self._imported = imported
        self._staged: list[_Staged] = []
        self.problems: list[Problem] = []
        self.notices: list[Notice] = []
        self.kept_at: Path | None = None  # where a copy lies, if `StagedCopy` has made or used one

    def close(self) -> None:
        self._spool.close()

    def add(
        self, task: Task, findings: Callable[[], Iterable[Finding]], limit: int | None, seed: int
    ) -> None:
        """Check every row of a task, and keep its sample in the source's order."""
        number, staged = len(self._staged), _Staged(task, findings)
        self._staged.append(staged)
        self._spool.executemany(
            "INSERT INTO chosen VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            ((number, place, *_spooled(row, seed)) for place, row in enumerate(self._good_rows(staged))),
        )
        staged.sampled = staged.good_rows
        if limit := limit or task.limit:
            sample = "SELECT id FROM chosen WHERE task = :task ORDER BY rank, place LIMIT :limit"
            unsampled = f"DELETE FROM chosen WHERE task = :task AND id NOT IN ({sample})"
            staged.sampled -= self._spool.execute(unsampled, {"task": number, "limit": limit}).rowcount

    def note(self, finding: Problem | Notice) -> None:
        if isinstance(finding, Problem):
            self.problems.append(finding)
        elif finding not in self.notices:
            self.notices.append(finding)

    def problems_to_fix(self) -> list[Problem]:
        """Return all problems but the bad rows that a built-in suite goes on without."""
        excused = {
            problem for staged in self._staged if staged.may_leave_out for problem in staged.row_problems
        }
        return [problem for problem in self.problems if problem not in excused]

    def name_left_out(self, options: ReadOptions) -> None:
        """Note the built-in suites' bad rows for the report, while their files are still there."""
        for staged in self._staged:
            if staged.may_leave_out:
                staged.left_out = named_rows(staged.task, options, staged.row_problems)

    def emptied_tasks(self) -> list[str]:
        """Name the tasks whose rows were all bad. A built-in task that had only one is just left out."""
        left = {plan.name for plan in self.plans()}
        return [
            staged.task.name
            for staged in self._staged
            if staged.bad_lines and staged.task.name not in left and not staged.may_leave_out
        ]

    def drop_unanswered_tasks(self) -> list[str]:
        """Leave out the tasks with no imported answer, and name them."""
        query = "SELECT task FROM chosen GROUP BY task HAVING count(given) = 0"
        unanswered = self._spool.execute(query).fetchall()
        self._spool.executemany("DELETE FROM chosen WHERE task = ?", unanswered)
        return [self._staged[number].task.name for (number,) in unanswered]

    def rows_with_images(self) -> int:
        return int(self._spool.execute("SELECT count(files) FROM chosen").fetchone()[0])

    def count_undated(self) -> int:
        questions = (Question.model_validate_json(body) for *_, body in self._chosen())
        return sum(not day_of(question.date or question.withheld_date) for question in questions)

    def tasks_without_tolerance(self) -> Iterator[str]:
        """Yield the task of each `number` question that has no tolerance."""
        for number, body in self._spool.execute("SELECT task, question FROM chosen WHERE type = 'number'"):
            if (quantity := Question.model_validate_json(body).quantity) and not quantity.tolerance:
                yield self._staged[number].task.name

    def take_images(self, store: ImageStore, sides: Sides) -> None:
        """Prepare and store the sample's images. A row with a bad one joins the problems."""
        total = self.rows_with_images()
        with closing(parallel_map(self._image_jobs(store, sides))) as taken:
            for done, (row, images, faults) in enumerate(taken, 1):
                self._put_images(row, images, faults)
                store.note_progress()
                self.on_progress(f"Preparing images: {done:,}/{total:,} questions")
        store.save()

    def task(self, number: int) -> Task:
        return self._staged[number].task

    def places(self, task: int) -> "array[int]":
        """Return where the chosen rows stand among their task's good rows. Tasks count from 0, as added."""
        query = "SELECT place FROM chosen WHERE task = ? ORDER BY id"
        return array("i", (place for (place,) in self._spool.execute(query, (task,))))

    def attach(self, task: int, place: int, material: Material) -> None:
        if material != Material():
            body = material.model_dump_json(exclude_defaults=True)
            self._spool.execute("INSERT INTO material VALUES (?, ?, ?)", (task, place, body))

    def keep_first(self, count: int) -> None:
        query = "DELETE FROM chosen WHERE id NOT IN (SELECT id FROM chosen ORDER BY id LIMIT ?)"
        self._spool.execute(query, (count,))

    def put_in_sample_order(self) -> None:
        """Order each task's rows as `--limit` takes them. Take the images first, in the source's order."""
        self._spool.executescript(
            "CREATE TABLE ranked AS SELECT * FROM chosen ORDER BY task, rank, place;"
            "UPDATE ranked SET id = rowid; DELETE FROM chosen;"
            "INSERT INTO chosen SELECT * FROM ranked; DROP TABLE ranked"
        )

    def plans(self, without: tuple[str, ...] = ()) -> list[TaskPlan]:
        """Return the tasks that have a row to ask."""
        types: dict[int, Counter[TypeName]] = defaultdict(Counter)
        query = "SELECT task, type, count(*) FROM chosen GROUP BY task, type ORDER BY task, type"
        for number, kind, count in self._spool.execute(query):
            types[number][kind] = count
        plans: list[TaskPlan] = []
        for number, counts in types.items():
            staged, task = self._staged[number], self._staged[number].task
            plans.append(
                TaskPlan(
                    name=task.name,
                    first_row=plans[-1].rows.stop if plans else 0,
                    types=dict(counts),
                    area=task.recipe.area,
                    benchmark=task.benchmark,
                    breakdowns=task.recipe.breakdowns,
                    origin=task.data.origin if task.data else None,
                    sampled_from=staged.good_rows if staged.good_rows > counts.total() else None,
                    skipped=len(staged.bad_lines),
                    left_out=staged.left_out,
                    without=without,
                    labels=staged.labels,
                    key_span=staged.key_span,
                    units=tuple(staged.units.values()),
                    headlines=task.recipe.headlines,
                    own_reference=task.recipe.own_reference,
                    notes=tuple(filter(None, (task.recipe.note, *task.notes, *staged.notes))),
                    marks=tuple(mark for mark in task.marks if mark.name in staged.marks),
                )
            )
        return plans

    def manifest(self, without: tuple[str, ...]) -> Manifest:
        draft = ManifestDraft()
        for row, task, line, material, question in self._chosen():
            draft.add(task, line, self._clusters[row], question + material)
        return draft.finished(self.plans(without))

    def pages(self, manifest: Manifest) -> Iterator[tuple[PlannedQuestion, ...]]:
        for _, page in groupby(self._chosen(), key=lambda chosen: manifest.page_of(chosen[0])):
            yield tuple(
                PlannedQuestion(
                    row=row,
                    task=task,
                    line=line,
                    cluster=self._clusters[row],
                    question=Question.model_validate_json(question),
                    material=Material.model_validate_json(material) if material else None,
                )
                for row, task, line, material, question in page
            )

    def given(self) -> Iterator[tuple[int, Given]]:
        """Yield the imported answers, each with its row."""
        for row, (given,) in enumerate(self._spool.execute("SELECT given FROM chosen ORDER BY id")):
            yield from ((row, Given(*fields)) for fields in json.loads(given or "[]"))

    def image_paths(self) -> Iterator[tuple[Task, str, Path]]:
        """Yield each photo on disk with its task, its name in the row, and the file that it led to."""
        query = "SELECT DISTINCT task, note.value FROM chosen, json_each(files) AS note"
        notes = ((number, *json.loads(note)) for number, note in self._spool.execute(query))
        return ((self.task(number), name, Path(path)) for number, name, path, _ in notes if path)

    def blobs(self) -> Iterator[str]:
        rows = self._spool.execute("SELECT question FROM chosen WHERE files NOT NULL")
        return (image.blob for (body,) in rows for image in Question.model_validate_json(body).images)

    def save(self, copy: sqlite3.Connection) -> None:
        """Write the finished questions into an empty database."""
        self._spool.commit()
        self._spool.backup(copy)
        copy.execute("CREATE TABLE clusters AS SELECT ? AS numbers", [self._clusters.tobytes()])

    def load(self, copy: sqlite3.Connection, tasks: Sequence[Task]) -> None:
        """Take the questions that `save` wrote. They can be listed, and their manifest is the caller's."""
        (numbers,) = copy.execute("SELECT numbers FROM clusters").fetchone()
        copy.backup(self._spool)
        self._staged, self._clusters = [_Staged(task, tuple) for task in tasks], array("i", numbers)

    async def rows_among(self, others: AsyncIterable[Question]) -> int:
        """Return a bit for each row that asks what one of the others does."""
        self._spool.execute("DELETE FROM elsewhere")
        async for other in others:
            self._spool.execute("INSERT OR IGNORE INTO elsewhere VALUES (?)", (likeness(other),))
        query = "SELECT 1 FROM elsewhere WHERE likeness = ?"
        own = (likeness(Question.model_validate_json(body)) for *_, body in self._chosen())
        rows = (row for row, each in enumerate(own) if self._spool.execute(query, (each,)).fetchone())
        return bits_of(rows, len(self._clusters))

    def _chosen(self) -> Iterator[tuple[int, str, int, str, str]]:
        chosen = self._spool.execute(
            "SELECT task, line, body, question FROM chosen LEFT JOIN material USING (task, place) ORDER BY id"
        )
        for row, (number, line, material, question) in enumerate(chosen):
            yield row, self._staged[number].task.name, line, material or "", question

    def _good_rows(self, staged: _Staged) -> Iterator[Row]:
        for found in staged.findings():
            if isinstance(found, Row):
                staged.good_rows += 1
                staged.labels = staged.labels or found.question.task_labels
                staged.marks.update(name for given in found.given for name in given.marks)
                if quantity := found.question.quantity:
                    staged.key_span = max(staged.key_span or 0, quantity.high - quantity.low)
                    staged.units.setdefault(kind_of_unit(quantity.unit or ""), quantity.unit or "")
                self.on_progress(f"Reading {staged.task.name}: {staged.good_rows:,} rows")
                yield found
                continue
            self.note(found)
            if isinstance(found, LeftOut):
                staged.notes.append(f"In {staged.task.name}, cabbage {found.message}.")
            if isinstance(found, Problem) and found.line:
                staged.bad_lines.add(found.line)
                if not isinstance(found, AnswerProblem):
                    staged.row_problems.append(found)

    def _chosen_with_images(self) -> Iterator[_SpooledRow]:
        """Yield the rows that have images, a page at a time, since rows are changed meanwhile."""
        query = "SELECT id, task, place, line, question, files FROM chosen WHERE files NOT NULL AND id > ?"
        last = 0
        while page := self._spool.execute(f"{query} LIMIT {_ROWS_AT_ONCE}", (last,)).fetchall():
            yield from map(_SpooledRow._make, page)
            last = page[-1][0]

    def _image_jobs(self, store: ImageStore, sides: Sides) -> Iterator[Callable[[], _Taken]]:
        for task, rows in groupby(self._chosen_with_images(), key=attrgetter("task")):
            # It is read only as far as there are embedded images that were never prepared.
            source = self._staged[task].read_again()
            for row in rows:
                notes = json.loads(row.files)
                side = sides(self.task(task))[len(notes) > 1]
                images = [
                    store.known(name, original, side) if original else ImageFile(name, path and Path(path))
                    for name, path, original in notes
                ]
                wanted = list(filter(None, images)) if all(images) else _files_at(row.place, source)
                yield partial(_taken, store, row, wanted, side)

    def _put_images(self, row: _SpooledRow, images: tuple[Image, ...], faults: _Faults) -> None:
        staged = self._staged[row.task]
        if faults:
            problems = [image_problem(staged.task.source, row.line, *fault) for fault in faults]
            self.problems += problems
            staged.row_problems += problems
            staged.bad_in_sample += 1
            staged.bad_lines.add(row.line)
            staged.good_rows -= 1
            self._spool.execute("DELETE FROM chosen WHERE id = ?", (row.id,))
        else:
            whole = Question.model_validate_json(row.question).model_copy(update={"images": images})
            body = whole.model_dump_json(exclude_defaults=True)
            self._spool.execute("UPDATE chosen SET question = ? WHERE id = ?", (body, row.id))

    @cached_property
    def _clusters(self) -> "array[int]":
        chosen = self._spool.execute("SELECT task, question, absent FROM chosen ORDER BY id")
        rows = (
            (self._staged[number].task.name, Question.model_validate_json(body), json.loads(absent or "[]"))
            for number, body, absent in chosen
        )
        return staged_clusters(rows, imported=self._imported)


def _spooled(row: Row, seed: int) -> tuple[object, ...]:
    question = row.question
    rank = sample_rank(question, seed)
    body = question.model_dump_json(exclude_defaults=True)
    given, absent = (json.dumps(some) if some else None for some in (row.given, row.absent_images))
    return rank, row.line, question.type, body, _noted(row.image_files), given, absent


def _noted(files: tuple[ImageFile, ...]) -> str | None:
    """Return a row's images as text. An embedded one is its hash, so a small sample copies no gigabytes."""
    notes = [
        (file.name, file.path and str(file.path), None if file.data is None else digest_of(file.data))
        for file in files
    ]
    return json.dumps(notes) if notes else None


def _files_at(place: int, source: Iterator[tuple[int, Row]]) -> tuple[ImageFile, ...]:
    for number, row in source:
        if number == place:
            return row.image_files
    raise InputError("A question file changed while it was being read. Run the command again.")


def _taken(store: ImageStore, row: _SpooledRow, wanted: Sequence[Image | ImageFile], side: int) -> _Taken:
    images, faults = [], []
    for image in wanted:
        if isinstance(image, Image):
            images.append(image)
            continue
        try:
            images.append(store.take(image, side))
        except BadImageError as error:
            faults.append((image, error))
    return row, tuple(images), faults
