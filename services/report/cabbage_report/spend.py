"""What a run paid for, and what it took from earlier runs."""

from sqlalchemy import ColumnElement, Connection, func, select

from cabbage_report.results import Calls, Spend
from cabbage_report.tables import answers, calls, judge_replies


def spend_of(connection: Connection, run: str) -> list[Spend]:
    paid = _totals(connection, calls.c.run == run)
    reused = _totals(connection, (calls.c.run != run) & linked_by(run))
    return [
        Spend(role=key[0], model=key[1], paid=paid.get(key, Calls()), reused=reused.get(key, Calls()))
        for key in sorted({*paid, *reused})
    ]


def linked_by(run: str) -> ColumnElement[bool]:
    """Selects the calls on which a run's results rest."""
    answer_keys = select(answers.c.key).where(answers.c.run == run)
    return calls.c.key.in_(
        answer_keys.union_all(select(judge_replies.c.key).where(judge_replies.c.run == run))
    )


def _totals(connection: Connection, which: ColumnElement[bool]) -> dict[tuple[str, str], Calls]:
    tokens = (func.sum(column) for column in calls.c["input_tokens", "output_tokens", "cached_tokens"])
    query = (
        select(calls.c.role, calls.c.model, func.count(), func.count(calls.c.input_tokens), *tokens)
        .where(which, calls.c.role != "imported")
        .group_by(calls.c.role, calls.c.model)
    )
    return {
        (role, model): Calls(
            calls=count,
            input_tokens=read,
            output_tokens=written,
            cached_tokens=cached,
            calls_without_usage=count - known,
        )
        for role, model, count, known, read, written, cached in connection.execute(query)
    }
