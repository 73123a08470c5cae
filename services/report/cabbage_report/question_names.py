"""Finding the question of a run that a user names."""

import json
import re
from collections.abc import Iterator

from sqlalchemy import ColumnElement, Connection, and_, func, or_, select

from cabbage_contracts.base import well_formed
from cabbage_infra.errors import InputError
from cabbage_report.plain_text import aligned
from cabbage_report.reports import RunRecord
from cabbage_report.tables import questions
from cabbage_report.visible_text import visible

_LISTED = 20
_TEXT_SHOWN = 50
# A body leads with its id, so the database can match one without parsing JSON.
_BEFORE_ID = '{"id":"'


def find_row(connection: Connection, record: RunRecord, name: str) -> int:
    """By ID, TASK/ID, TASK:LINE, or @ROW, which is never ambiguous."""
    name, manifest = well_formed(name), record.spec.manifest
    if (number := re.fullmatch(r"@([0-9]{1,9})", name)) and int(number[1]) < manifest.size:
        return int(number[1])
    in_run = questions.c.manifest == manifest.digest
    named = and_(in_run, or_(*_meanings(record, name)))
    rows: list[int] = list(connection.scalars(select(questions.c.row).where(named).limit(2)))
    if len(rows) == 1:
        return rows[0]
    if rows:
        raise InputError(f"{name!r} fits several questions. Name one:\n{_choices(connection, named)}")
    near = (*_near(record, name), questions.c.row >= 0)
    listed = next(filter(None, (_choices(connection, and_(in_run, condition)) for condition in near)), "")
    raise InputError(f"Run {record.run} has no question {name!r}. Name one, such as these:\n{listed}")


def _meanings(record: RunRecord, name: str) -> Iterator[ColumnElement[bool]]:
    yield _body_starts(f'{_escaped(name)}"')
    for task in record.spec.manifest.tasks:
        in_task, rest = questions.c.task == task.name, name[len(task.name) + 1 :]
        if name.startswith(f"{task.name}/"):
            yield in_task & _body_starts(f'{_escaped(rest)}"')
        if name.startswith(f"{task.name}:") and re.fullmatch("[0-9]{1,9}", rest):
            yield in_task & (questions.c.line == int(rest))


def _near(record: RunRecord, name: str) -> Iterator[ColumnElement[bool]]:
    yield _body_starts(_escaped(name))
    for task in record.spec.manifest.tasks:
        if f"{name}/".startswith((f"{task.name}/", f"{task.name}:")):
            yield questions.c.task == task.name


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _body_starts(id_start: str) -> ColumnElement[bool]:
    # Not LIKE, which ignores case in SQLite alone.
    return func.substr(questions.c.body, 1, len(_BEFORE_ID + id_start)) == _BEFORE_ID + id_start


def _choices(connection: Connection, which: ColumnElement[bool]) -> str:
    rows = [["number", "TASK:ROW", "id", "question"]]
    for found in connection.execute(select(questions).where(which).order_by(questions.c.row).limit(_LISTED)):
        body = json.loads(found.body)
        text = " ".join(body["text"].split())
        shown = text if len(text) <= _TEXT_SHOWN else f"{text[: _TEXT_SHOWN - 3]}..."
        rows.append([f"@{found.row}", *map(visible, (f"{found.task}:{found.line}", body["id"], shown))])
    if len(rows) == 1:
        return ""
    more = connection.execute(select(func.count()).where(which)).scalar_one() - _LISTED
    lines = [*aligned(rows), *[f"and {more:,} more; `cabbage export` has them all"] * (more > 0)]
    return "\n".join(f"  {line}" for line in lines)
