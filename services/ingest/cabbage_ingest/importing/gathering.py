"""Staging questions together with the answers that files hold for them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from cabbage_contracts.base import digest
from cabbage_contracts.questions import JUDGED_TYPES, QuestionType
from cabbage_infra.errors import InputError
from cabbage_ingest.cells import BadRowError, quoted
from cabbage_ingest.importing.book import AnswerBook
from cabbage_ingest.importing.checking import checked
from cabbage_ingest.importing.tables import Entry, entries_in
from cabbage_ingest.layouts import agmmu, cabbage_rows
from cabbage_ingest.reading import Finding, read
from cabbage_ingest.recognition import task_of_file
from cabbage_ingest.rows import AnswerProblem, Given, Notice, Problem, Row
from cabbage_ingest.sources import files_in
from cabbage_ingest.staging import Staging
from cabbage_ingest.tasks import ReadOptions, Task

_PROVIDER = "imported"
_AGMMU_TASKS: dict[QuestionType, str] = {"choice": "", "long": "_open"}


def answer_files(names: Sequence[str]) -> list[Path]:
    """A folder may hold a folder for each model, as the CABBAGE authors' results do."""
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


@dataclass
class Gathering:
    staging: Staging
    book: AnswerBook
    options: ReadOptions
    judged: bool
    name: str | None  # stands for the one model's name in the files
    notices: list[str] = field(default_factory=list)
    bad_answers: int = 0  # rows of the tables that have a problem
    _unjudged: set[str] = field(default_factory=set)
    _names: set[str] = field(default_factory=set)

    def add_results(self, files: Sequence[Path]) -> None:
        """Files that hold their own questions. Those of one name are one task, with a file for each model."""
        by_task: dict[str, list[tuple[Task, ReadOptions]]] = {}
        for file in files:
            if not (views := list(self._views(file))):
                self.notices.append(f"{file} holds no answers in a known layout, so it is left out.")
            for task, options in views:
                by_task.setdefault(task.name, []).append((task, options))
        if not by_task and not self.staging.problems:
            raise InputError(
                f"{files[0]} has neither AgMMU's `llm_answers` nor CABBAGE's `inference_result`. "
                "For a table of ids and answers, name its questions with --questions SOURCE."
            )
        for name, views in by_task.items():
            files_of_model: Counter[str] = Counter()
            for task, options in views:
                models = set()
                for identity, row in _identified(read(task, options)):
                    for given in map(self._named, row.given if isinstance(row, Row) else ()):
                        models.add(given.model)
                        repeated = given._replace(repeat=files_of_model[given.model] + 1)
                        self.book.add(identity, name, repeated, task.source, 0)
                files_of_model.update(models)
            if files_of_model or views[0][0].benchmark != "agmmu/open":
                self.staging.add(views[0][0], partial(self._merged, name, views), None, 0)

    def add_tables(self, files: Sequence[Path], mapped: Mapping[str, str], tasks: Sequence[Task]) -> None:
        for file in files:
            for found in entries_in(file, mapped, self.options.encoding):
                if isinstance(found, Entry):
                    self._note(found, str(file))
                else:
                    self._report(found)
        for task in tasks:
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

    def _views(self, file: Path) -> Iterator[tuple[Task, ReadOptions]]:
        """An AgMMU file is read twice: for its lettered answers, and for its open ones."""
        task = task_of_file(file, self.options)
        first = task.first_record(self.options)
        if cabbage_rows.is_result(first) or not first:
            yield task, self.options
        elif agmmu.fits(first):
            for kind, suffix in _AGMMU_TASKS.items():
                options = replace(self.options, rules=replace(self.options.rules, type=kind))
                yield replace(task_of_file(file, options), name=task.name + suffix), options

    def _merged(self, name: str, views: Sequence[tuple[Task, ReadOptions]]) -> Iterator[Finding]:
        for number, (task, options) in enumerate(views):
            own_rows = 0
            for identity, found in _identified(read(task, options)):
                if not isinstance(found, Row):
                    yield found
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
        for found in read(task, self.options):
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
        if row.question.type in JUDGED_TYPES and not self.judged:
            self._unjudged.update([task.name] * bool(given))
            return
        try:
            answers = tuple(checked(answer, row, self.options.rules.keys) for answer in given)
        except BadRowError as error:
            yield AnswerProblem(task.source, row.line, error.args[0])
        else:
            yield replace(row, given=answers)

    def _note(self, entry: Entry, source: str) -> None:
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
        self._names.add(given.model)
        name = " ".join((self.name or given.model or "unnamed").split()).removeprefix(f"{_PROVIDER}/")
        return given._replace(model=f"{_PROVIDER}/{name[:180]}")


def _identified(findings: Iterable[Finding]) -> Iterator[tuple[str, Finding]]:
    """With each row, what tells it in another model's file. Alike rows are told apart by their turn."""
    turns: Counter[str] = Counter()
    for found in findings:
        content = digest(found.question)[:24] if isinstance(found, Row) else ""
        turns[content] += 1
        yield f"{content}:{turns[content]}", found
