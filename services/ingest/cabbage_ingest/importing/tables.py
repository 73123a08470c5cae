"""A plain table of answers: an id and an answer, and perhaps a model, a repeat and a task."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cabbage_ingest.cells import BadRowError, quoted, texts_of
from cabbage_ingest.columns import cell_at
from cabbage_ingest.formats import TableHints, records_in
from cabbage_ingest.rows import Given, Notice, Problem, Record

# In order of preference: beside a prediction, a column called `answer` holds the reference.
_NAMES = {
    "question_id": ("questionid", "qid", "id", "faqid", "sampleid", "itemid"),
    "reply": (
        *("reply", "modelanswer", "modelresponse", "modeloutput", "prediction", "predicted", "pred"),
        *("predictedanswer", "response", "output", "completion", "answer"),
    ),
    "model": ("model", "modelname"),
    "repeat": ("repeat", "epoch"),
    "task": ("task",),
}
FIELDS = tuple(_NAMES)


class Entry(NamedTuple):
    line: int
    question: str
    task: str
    given: Given


def entries_in(
    file: Path, mapped: Mapping[str, str], encoding: str | None
) -> Iterator[Entry | Problem | Notice]:
    """A repeat is kept as the table numbers it, which may be from 0."""

    def is_header(names: Sequence[str]) -> bool:
        return {"question_id", "reply"} <= _columns(names, mapped).keys()

    source, columns = str(file), None
    for item in records_in(file, TableHints(is_header, encoding=encoding)):
        if not isinstance(item, tuple):
            yield item
            continue
        line, record = item
        if columns is None:
            columns = _columns(list(record), mapped)
            if fault := _header_fault(record, columns, mapped):
                yield Problem(source, None, fault)
                return
            yield Notice(source, f"the answers are read from {' and '.join(map(quoted, columns['reply']))}")
        try:
            yield from _entries(record, columns, file, line)
        except BadRowError as error:
            yield Problem(source, line, error.args[0])


def _skeleton(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _columns(names: Sequence[str], mapped: Mapping[str, str]) -> dict[str, list[str]]:
    present = {_skeleton(name): name for name in names}
    columns = {}
    for field, usual in _NAMES.items():
        wanted = mapped.get(field)
        if wanted is None:
            found = [present[name] for name in usual if name in present][:1]
        else:
            parts = [wanted] if _skeleton(wanted) in present or field != "reply" else wanted.split(",")
            found = [part.strip() for part in parts if part]
            found *= all(
                _skeleton(part) in present or _skeleton(part.split(".")[0]) in present for part in found
            )
        if found:
            columns[field] = found
    return columns


def _header_fault(record: Record, columns: Mapping[str, list[str]], mapped: Mapping[str, str]) -> str | None:
    needed = ["question_id", "reply", *(field for field, column in mapped.items() if column)]
    if lacking := next((field for field in needed if field not in columns), None):
        found = ", ".join(map(quoted, list(record)[:20]))
        return f"no column holds the {lacking.replace('_', ' ')} (it has {found}); use --map {lacking}=COLUMN"
    return None


def _entries(record: Record, columns: Mapping[str, list[str]], file: Path, line: int) -> list[Entry]:
    def text(field: str, column: str | None = None) -> str:
        column = column or next(iter(columns.get(field, ())), None)
        return ", ".join(texts_of(cell_at(record, column), column)) if column else ""

    if not (question := text("question_id")):
        raise BadRowError("the row has no question id; fill it in")
    if "model" in columns and not text("model"):
        raise BadRowError("the row names no model; fill it in")
    if "repeat" in columns and not re.fullmatch(r"[0-9]{1,3}", text("repeat")):
        raise BadRowError(f"the repeat is {quoted(text('repeat'))}; number the repeats 1, 2, 3 and so on")
    replies, repeat = columns["reply"], int(text("repeat") or 1)
    return [
        Entry(
            line,
            question,
            text("task"),
            Given(
                column if len(replies) > 1 else text("model") or file.stem,
                text("reply", column) or None,
                f"{file.name}:{line}",
                repeat=repeat,
            ),
        )
        for column in replies
    ]
