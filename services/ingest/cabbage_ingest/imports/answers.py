"""Stages questions with the answers that files hold for them, and puts those answers into the log.

Their keys follow from the run's spec, so any scheduler can have them scored.
"""

import asyncio
import hashlib
import json
import logging
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from cabbage_contracts.errors import InputError
from cabbage_contracts.messages.events import AnswerGiven
from cabbage_contracts.rules.prompts import imported_key
from cabbage_contracts.rules.question_types import QUESTION_TYPES
from cabbage_contracts.values.base import digest
from cabbage_contracts.values.calls import Message, ModelSpec, Prompt, Reply
from cabbage_contracts.values.metrics import MetricSpec
from cabbage_contracts.values.protocols import Protocol
from cabbage_contracts.values.runs import JudgeSpec, RunSpec, Slot
from cabbage_infra.audit.seal import status_of
from cabbage_infra.bus.client import Bus, now
from cabbage_infra.bus.runs import run_history
from cabbage_ingest.benchmarks.benchmark import Benchmark
from cabbage_ingest.imports.answer_tables import (
    ANSWER_FIELDS,
    AnswerEntry,
    checked,
    entries_in,
    entries_of,
    results_in,
)
from cabbage_ingest.planning.plans import PlanOptions, complete_staging, new_spec
from cabbage_ingest.planning.staging import Staging
from cabbage_ingest.planning.submission import publish_questions, publish_run
from cabbage_ingest.questions.rows import AnswerProblem, Given, Row, without_shots
from cabbage_ingest.questions.scales import is_scale
from cabbage_ingest.readers.cells import BadRowError, quoted
from cabbage_ingest.readers.records import Notice, Problem
from cabbage_ingest.sources.loader import Finding, load_rows
from cabbage_ingest.sources.resolver import resolve_sources, tasks_with_answers
from cabbage_ingest.sources.suite_files import files_in
from cabbage_ingest.sources.tasks import ReadOptions, Task

_PROVIDER = "imported"
_AT_ONCE = 200
_OTHER_ANSWERS = "its judge graded other answers of {} than an earlier file's did; import the two apart"
_log = logging.getLogger("cabbage")


@dataclass(frozen=True)
class StagedImport:
    """Checked answers with their questions, and the spec of the run that will score them."""

    spec: RunSpec
    staging: Staging
    repeats: Sequence[int]  # as the files number them

    async def publish(self, bus: Bus) -> None:
        spec, history = self.spec, await run_history(bus)
        await publish_questions(bus, spec, self.staging)
        # An unfinished run may have lost answers. Those that are there stay as they are.
        if await status_of(bus, spec.run_id) == "complete":
            return
        repeats = {number: place for place, number in enumerate(self.repeats, 1)}
        answers = (
            _answer(spec, Slot(row=row, model=given.model, repeat=repeats[given.repeat]), given)
            for row, given in self.staging.given()
            if given.text is not None
        )
        while batch := list(islice(answers, _AT_ONCE)):
            await asyncio.gather(*(bus.append(answer, after=0) for answer in batch))
        await publish_run(bus, spec, history)


@contextmanager
def staged_answers(
    names: Sequence[str], model: str | None, columns: Mapping[str, str], options: PlanOptions
) -> Iterator[StagedImport]:
    """Read and check files of answers. With `options.sources` they are tables, which refer to those by id."""
    files, has_images = _answer_files(names), options.reading.images != "left_off"
    # The answers were given with whatever their makers showed, so nothing was left off by us.
    reading = replace(options.reading, images="if_found" if has_images else "left_off", context=True)
    with closing(Staging(options.on_progress, imported=True)) as staging:
        with TemporaryDirectory(prefix="cabbage-") as scratch, closing(_AnswerBook()) as book:
            collector = _AnswerCollector(staging, book, reading, options.has_judge, model, options.protocol)
            if options.sources:
                mapped = {name: column for name, column in columns.items() if name in ANSWER_FIELDS}
                collector.add_tables(files, mapped, resolve_sources(options.sources, reading, Path(scratch)))
            else:
                collector.add_results(files)
            collector.finish()
            for notice in collector.notices:
                _log.warning("%s", notice)
            complete_staging(staging, options)
        if not staging.plans():
            raise InputError("No answer is left to score.")
        yield _with_spec(staging, options, collector.bad_answers)


def _with_spec(staging: Staging, options: PlanOptions, skipped: int) -> StagedImport:
    content = hashlib.sha256()
    names, repeats = set(), set()
    for row, given in staging.given():
        # Without marks or verdicts, the hash is what it was before there were any.
        content.update(json.dumps([row, given if given.marks or given.verdicts else given[:-2]]).encode())
        names.add(given.model)
        repeats.add(given.repeat)
    # The parameters that were used are unknown, and a spec must hold some limit.
    models = tuple(ModelSpec(name=name, max_tokens=1) for name in sorted(names))
    own = {
        "imported": content.hexdigest(),
        "skipped_answers": skipped,
        "repeats": len(repeats),
        "seed": 0,
        "prompt_version": 0,
    }
    spec = new_spec(staging.manifest(without=()), models, options).model_copy(update=own)
    judges = tuple(
        JudgeSpec(model=ModelSpec(name=name, max_tokens=1)) for name in _judges(staging, spec, options)
    )
    return StagedImport(spec.model_copy(update={"judges": judges}), staging, sorted(repeats))


def _judges(staging: Staging, spec: RunSpec, options: PlanOptions) -> Iterator[str]:
    """Yield the judges of the files' verdicts. Their gaps must not keep the user's judge from a whole run."""
    verdicts = Counter(
        judge for _, given in staging.given() for judge, said in given.verdicts.items() if said
    )
    wanted = spec.manifest.count(spec.judged_types) * len(spec.models) * spec.repeats
    for judge, count in sorted(verdicts.items()):
        if count == wanted or not options.has_judge:
            yield judge
        else:
            _log.info("The verdicts of %s cover only some answers, so --judge takes their place.", judge)


def _answer(spec: RunSpec, slot: Slot, given: Given) -> AnswerGiven:
    key = imported_key(spec, slot)
    messages = (Message(role="user", text=given.prompt),) if given.prompt else ()
    return AnswerGiven(
        id=f"answer:{key}",
        run=spec.run_id,
        cause=f"planned:{spec.run_id}",
        at=now(),
        key=key,
        model=next(model for model in spec.models if model.name == slot.model),
        repeat=slot.repeat,
        prompt=Prompt(messages=messages),
        options=tuple(given.options),
        reply=Reply(text=given.text or "", finish="stop"),
        imported_from=given.place,
        marks=dict(given.marks),
        verdicts={judge: said for judge, said in given.verdicts.items() if said},
    )


def _answer_files(names: Sequence[str]) -> list[Path]:
    """Return the files that were named. A folder may hold one for each model, as CABBAGE's results do."""
    files: list[Path] = []
    for name in names:
        path = Path(name).expanduser().absolute()
        found = [path] if path.is_file() else []
        if path.is_dir():
            below = (
                file for folder in sorted(filter(Path.is_dir, path.iterdir())) for file in files_in(folder)
            )
            found = [file for file in (*files_in(path), *below) if file.name != "metadata.json"]
        if not found:
            raise InputError(f"There is no file of answers at {name}.")
        files += found
    return list({file.resolve(): file for file in files}.values())


class _AnswerBook:
    """Imported answers on disk, until the question that each belongs to comes by."""

    def __init__(self) -> None:
        self._spool = sqlite3.connect("")
        self._spool.executescript(
            "CREATE TABLE answers (question, task, model, repeat, source, line, given, owner, "
            "PRIMARY KEY (question, task, model, repeat))"
        )

    def close(self) -> None:
        self._spool.close()

    def add(self, question: str, task: str, given: Given, source: str, line: int) -> bool:
        """Keep an answer, or return False if it is a second one. `task` is empty where unsaid.

        The same answer may come again with another judge's verdict.
        """
        slot = (question, task, given.model, given.repeat)
        insert = "INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, NULL)"
        if self._spool.execute(insert, (*slot, source, line, json.dumps(given))).rowcount:
            return True
        where = "WHERE (question, task, model, repeat) = (?, ?, ?, ?)"
        first = Given(
            *json.loads(self._spool.execute(f"SELECT given FROM answers {where}", slot).fetchone()[0])
        )
        if first.text != given.text or not given.verdicts or first.verdicts.keys() & given.verdicts.keys():
            return False
        both = first._replace(verdicts={**first.verdicts, **given.verdicts})
        self._spool.execute(f"UPDATE answers SET given = ? {where}", (json.dumps(both), *slot))
        return True

    def claim(self, question: str, task: str, owner: str) -> tuple[list[Given], str | None]:
        """Return the answers to a question, and whichever other row has claimed any of them first."""
        which = "question = ? AND task IN ('', ?, ?)"
        keys = (question, task, task.rpartition("/")[2])
        self._spool.execute(f"UPDATE answers SET owner = ? WHERE {which} AND owner IS NULL", (owner, *keys))
        found = self._spool.execute(f"SELECT given, owner FROM answers WHERE {which}", keys).fetchall()
        rival = next((first for _, first in found if first != owner), None)
        return [Given(*json.loads(given)) for given, _ in found], rival

    def unclaimed(self) -> Iterator[tuple[str, int, str, str]]:
        """Yield the source, line, question and task of each answer that no row has claimed."""
        return self._spool.execute(
            "SELECT DISTINCT source, line, question, task FROM answers WHERE owner IS NULL ORDER BY 1, 2"
        )


@dataclass
class _AnswerCollector:
    """Stages each question together with the answers that the files hold for it."""

    staging: Staging
    book: _AnswerBook
    options: ReadOptions
    judged: bool
    name: str | None  # stands for the one model's name in the files
    protocol: Protocol
    notices: list[str] = field(default_factory=list)
    bad_answers: int = 0  # rows of the tables that have a problem
    _unjudged: set[str] = field(default_factory=set)
    _names: set[str] = field(default_factory=set)
    _has_verdicts: bool = False

    def add_results(self, files: Sequence[Path]) -> None:
        """Add files that hold their own questions. Those of one name are one task, from several models."""
        by_task: dict[str, list[tuple[Task, ReadOptions]]] = {}
        optional: dict[str, bool] = {}
        for file in files:
            if not (found := list(tasks_with_answers(file, self.options))):
                self.notices.append(f"{file} holds no answers in a known layout, so it is left out.")
            for task, options, is_optional in found:
                _check_has_questions(task, options)
                by_task.setdefault(task.name, []).append((task, options))
                optional.setdefault(task.name, is_optional)
        if not by_task and not self.staging.problems:
            raise InputError(
                f"{files[0]} is no result file of a benchmark that `cabbage suites` lists. "
                "For a table of ids and answers, name its questions with --questions SOURCE."
            )
        for name, views in by_task.items():
            self._add_views(name, views, optional[name])

    def _add_views(self, name: str, views: Sequence[tuple[Task, ReadOptions]], is_optional: bool) -> None:
        """Note the answers in a task's files, and stage it unless it is optional and they have none."""
        # A model's second file is a repeat, unless it has another judge's verdicts.
        files_of_model: Counter[tuple[str, ...]] = Counter()
        # Where a file is split into tasks, it may have no row of this one.
        filled, is_faulty = [], False
        for task, options in views:
            models, has_rows = set(), not task.recipe.where
            for identity, row in _identified(load_rows(task, options)):
                has_rows |= not isinstance(row, Notice)
                is_faulty |= isinstance(row, Problem) and bool(task.recipe.where)
                for given in map(self._named, row.given if isinstance(row, Row) else ()):
                    models.add(whose := (given.model, *given.verdicts))
                    repeated = given._replace(repeat=files_of_model[whose] + 1)
                    if not self.book.add(identity, name, repeated, task.source, 0):
                        self._report(Problem(task.source, None, _OTHER_ANSWERS.format(given.model)))
            files_of_model.update(models)
            if has_rows:
                filled.append((task, options))
        if files_of_model or is_faulty or not is_optional:
            self.staging.add(views[0][0], partial(self._merged, name, filled or views), None, 0)

    def add_tables(self, files: Sequence[Path], mapped: Mapping[str, str], tasks: Sequence[Task]) -> None:
        marks: list[MetricSpec] = []
        for file in files:
            results = None if mapped else results_in(file, self.options)
            marks += results.marks if results else ()
            for found in (
                entries_of(results, self.options)
                if results
                else entries_in(file, mapped, self.options.encoding)
            ):
                if isinstance(found, AnswerEntry):
                    self._note(found, str(file))
                else:
                    self._report(found)
        for task in (replace(task, marks=tuple(dict.fromkeys(marks))) for task in tasks):
            self.staging.add(task, partial(self._by_id, task), None, 0)
        for source, line, question, task_name in self.book.unclaimed():
            where = f" in a task called {quoted(task_name)}" if task_name else ""
            self._report(Problem(source, line, f"no good question{where} has the id {quoted(question)}"))

    def finish(self) -> None:
        if self.name and len(self._names) > 1:
            raise InputError(
                f"--model names one model, and the files hold several: {', '.join(sorted(self._names))}."
            )
        if self._unjudged:
            self.notices.append(
                f"The open answers of {', '.join(sorted(self._unjudged))} need a judge, so they are skipped. "
                "Name one with --judge provider/model."
            )
        if unanswered := self.staging.drop_unanswered_tasks():
            self.notices.append(f"Left out, having no answer: {', '.join(unanswered)}.")

    def _merged(self, name: str, views: Sequence[tuple[Task, ReadOptions]]) -> Iterator[Finding]:
        for number, (task, options) in enumerate(views):
            own_rows = 0
            for identity, found in _identified(load_rows(task, options)):
                if not isinstance(found, Row):
                    # A benchmark's files are all read alike, so one notice does for all its models.
                    is_shared = (
                        isinstance(found, Notice) and task.recipe.layout and task.name == task.benchmark
                    )
                    yield replace(found, source=name) if is_shared else found
                    continue
                given, earlier_file = self.book.claim(identity, name, str(number))
                if not earlier_file:
                    own_rows += number > 0
                    yield from self._answered(task, found, given)
            if own_rows:
                yield Notice(
                    task.source,
                    f"rows that no earlier file of this task has, or not with these options: {own_rows}; "
                    "they count as questions of their own, which the other files lack",
                )

    def _by_id(self, task: Task) -> Iterator[Finding]:
        for found in load_rows(task, self.options):
            if not isinstance(found, Row):
                yield found
                continue
            given, rival = self.book.claim(found.question.id, task.name, f"{task.name}, row {found.line}")
            if rival:
                fix = "give each question its own id, or the table a `task` column"
                # Skipping this row would leave its answers with the other.
                message = f"the id {quoted(found.question.id)} of row {found.line} is also that of {rival}"
                yield Problem(task.source, None, f"{message}; {fix}")
            else:
                yield from self._answered(task, found, given)

    def _answered(self, task: Task, row: Row, given: Sequence[Given]) -> Iterator[Finding]:
        kind = QUESTION_TYPES[row.question.type]
        # Where the files have verdicts, an answer without one is missing, and not skipped.
        is_judged = self.judged or (self._has_verdicts and kind.is_of_a_benchmark)
        if kind.rubric and not is_judged and not any(g.marks for g in given):
            if given:
                self._unjudged.add(task.name)
            return
        if self.protocol == "reference" and is_scale(row.question.type):
            # AgEval's code can't tell a failed call from an unreadable reply.
            given = [answer._replace(text=answer.text or "") for answer in given]
        try:
            _check_marks(given, task)
            answers = tuple(checked(answer, row, self.options.rules.keys) for answer in given)
        except BadRowError as error:
            yield AnswerProblem(task.source, row.line, error.args[0])
        else:
            yield replace(row, given=answers)

    def _note(self, entry: AnswerEntry, source: str) -> None:
        if not self.book.add(entry.question, entry.task, self._named(entry.given), source, entry.line):
            message = (
                f"{entry.given.model} answers {quoted(entry.question)} a second time; "
                "remove one, or tell them apart in a `model`, `repeat` or `task` column"
            )
            self._report(Problem(source, entry.line, message))

    def _report(self, finding: Problem | Notice) -> None:
        self.bad_answers += isinstance(finding, Problem)
        self.staging.note(finding)

    def _named(self, given: Given) -> Given:
        self._names.add(model := without_shots(given.model))
        name = (self.name or model or "unnamed") + given.model.removeprefix(model)
        name = " ".join(name.split()).removeprefix(f"{_PROVIDER}/")
        self._has_verdicts |= any(given.verdicts.values())
        verdicts = {
            f"{_PROVIDER}/{' '.join(judge.split())[:180]}": said for judge, said in given.verdicts.items()
        }
        return given._replace(model=f"{_PROVIDER}/{name[:180]}", verdicts=verdicts)


def _check_has_questions(task: Task, options: ReadOptions) -> None:
    layout = task.layout(options)
    if isinstance(layout, Benchmark) and layout.lacks_questions(task.first_record(options)):
        raise InputError(f"{task.source} has only the ids of its questions. Add --questions {task.name}.")


def _check_marks(given: Sequence[Given], task: Task) -> None:
    scales = {mark.name: mark for mark in task.marks}
    for answer in given:
        for name, value in answer.marks.items():
            if not (low := scales[name].low) <= value <= (high := scales[name].high):
                raise BadRowError(
                    f"{name} at {answer.place} is {value:g}, outside {low:g} to {high:g}; mend it"
                )


def _identified(findings: Iterable[Finding]) -> Iterator[tuple[str, Finding]]:
    """Yield each row with what tells it in another model's file. Alike rows differ by their turn."""
    turns: Counter[str] = Counter()
    for found in findings:
        content = digest(found.question)[:24] if isinstance(found, Row) else ""
        turns[content] += 1
        yield f"{content}:{turns[content]}", found
