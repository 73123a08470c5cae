"""From what the user typed to tasks, and from a task to its rows."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cabbage_contracts.questions import QuestionType
from cabbage_infra.errors import InputError
from cabbage_ingest import starter
from cabbage_ingest.cells import BadRowError, quoted, storable
from cabbage_ingest.jsonl import records_in
from cabbage_ingest.lengths import type_by_length
from cabbage_ingest.records import parse, untyped_answer
from cabbage_ingest.rows import ImageFile, Notice, Problem, Row

_SUFFIX = ".jsonl"
_SUPPORTED = (
    f"A source is a JSON Lines file ({_SUFFIX}), a folder of them, "
    f"the suite {starter.SUITE} or one of its tasks ({', '.join(starter.TASKS)})."
)
_UNKNOWN_FIELDS_NAMED = 10


@dataclass(frozen=True)
class Task:
    name: str
    path: Path


def resolve(sources: Sequence[str], scratch: Path) -> list[Task]:
    """The tasks that the sources name, in order. Those that code generates are written into `scratch`."""
    by_name: dict[str, Task] = {}
    seen: set[Path] = set()
    for source in sources:
        for task in _tasks_of(source, scratch):
            if (file := _real(task.path)) in seen:
                continue
            seen.add(file)
            if (other := by_name.setdefault(task.name, task)) is not task:
                raise InputError(
                    f"{other.path} and {task.path} would both be the task {task.name!r}. Rename one."
                )
    return list(by_name.values())


def read(task: Task, type_override: QuestionType | None = None) -> Iterator[Row | Problem | Notice]:
    """Stream a task's rows. A bad row gives Problems instead; it never raises."""
    source, folder = str(task.path), task.path.parent
    open_type: QuestionType | None = None
    remarks: dict[str, None] = {}
    unknown: dict[str, None] = {}
    empty = True
    for item in records_in(task.path):
        empty = False
        if isinstance(item, Problem):
            yield item
            continue
        line, record = item
        try:
            while (parsed := parse(record, open_type, type_override)) is None:
                open_type, reason = type_by_length(_untyped_answers(task.path))
                yield Notice(source, reason)
            files = _image_files(parsed.image_names, folder) if parsed.image_names else ()
        except BadRowError as error:
            yield from (Problem(source, line, fault) for fault in error.args)
            continue
        if parsed.remarks:
            remarks |= dict.fromkeys(parsed.remarks)
        if parsed.unknown_fields and len(unknown) <= _UNKNOWN_FIELDS_NAMED:
            unknown |= dict.fromkeys(parsed.unknown_fields)
        yield Row(line, parsed.question, files)
    if empty:
        yield Problem(
            source, None, 'the file is empty; add a line such as {"question": "...", "answer": "..."}'
        )
    yield from (Notice(source, remark) for remark in remarks)
    if unknown:
        names = ", ".join(map(quoted, list(unknown)[:_UNKNOWN_FIELDS_NAMED]))
        more = " and more" if len(unknown) > _UNKNOWN_FIELDS_NAMED else ""
        yield Notice(source, f"unknown fields are kept as metadata, which no model sees: {names}{more}")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike Path.resolve, it doesn't raise on a loop of links


def _tasks_of(source: str, scratch: Path) -> list[Task]:
    try:
        path = Path(source).expanduser().absolute()
        if source and path.exists():
            return [Task(storable(file.stem), file) for file in _files_at(path)]
        if names := [name for name in starter.TASKS if source in (name, starter.SUITE)]:
            return [Task(name, starter.file_of(name, scratch)) for name in names]
    except (OSError, RuntimeError) as error:
        raise InputError(f"{source} can't be opened ({error}). Check its path and permissions.") from error
    raise InputError(f"There is no file, folder or task called {source!r}. {_SUPPORTED}")


def _files_at(path: Path) -> list[Path]:
    if not path.is_dir():
        if path.suffix.lower() != _SUFFIX or not path.is_file():
            raise InputError(f"{path} is not a supported kind of file. {_SUPPORTED}")
        return [path]
    files = sorted(
        file
        for file in path.iterdir()
        if file.suffix.lower() == _SUFFIX and not file.name.startswith(".") and not file.is_dir()
    )
    if not files:
        raise InputError(f"The folder {path} has no {_SUFFIX} file. {_SUPPORTED}")
    return files


def _untyped_answers(path: Path) -> Iterator[str]:
    for item in records_in(path):
        if not isinstance(item, Problem) and (answer := untyped_answer(item[1])):
            yield answer


def _image_files(names: list[str], folder: Path) -> tuple[ImageFile, ...]:
    files, faults = [], []
    for name in names:
        # A backslash is a Windows separator, unless a file really has one in its name.
        path = folder / name.replace("\\", "/")
        if "\\" in name and _is_file(folder / name):
            path = folder / name
        if _is_file(path):
            files.append(ImageFile(name, _real(path)))
        else:
            faults.append(
                f"the image {quoted(name)} is not a file (looked for {str(path)[:300]}); "
                "give a path that is absolute or relative to the question file"
            )
    if faults:
        raise BadRowError(*faults)
    return tuple(files)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a name too long for the file system, or a folder that we may not enter
        return False
