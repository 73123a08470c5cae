"""Where a run's results and notes are in the log. They share a subject, so only a sequence finds one."""

from collections.abc import Collection, Iterator

from sqlalchemy import BigInteger, Column, Connection, Table, Text, delete, inspect, select

from cabbage_contracts import subjects
from cabbage_contracts.events import Event, ModelHalted, ReplyDiscarded, SlotResult, WorkFailed
from cabbage_report.projection import NewRow
from cabbage_report.tables import cursors, metadata

HALTS = "halts"

# `about` is a question's row, `HALTS`, the key of a discarded answer or step, or the id of the
# `answer.scored` that a judge's discarded reply was for.
positions = Table(
    "positions",
    metadata,
    Column("run", Text, primary_key=True),
    Column("about", Text, primary_key=True),
    Column("sequence", BigInteger, primary_key=True),
)


def position_rows(event: Event, sequence: int) -> Iterator[NewRow]:
    match event:
        case SlotResult() | WorkFailed():
            about = str(event.slot.row)
        case ModelHalted():
            about = HALTS
        case ReplyDiscarded():
            # Cut, since Postgres can't index a text of any length.
            about = (event.cause or "")[:500] if event.role == "judge" else event.key
        case _:
            return
    yield positions, {"run": event.run, "about": about, "sequence": sequence}


def sequences_of(connection: Connection, run: str, about: Collection[str]) -> list[int]:
    """In the stream of outcomes."""
    query = select(positions.c.sequence).where(positions.c.run == run, positions.c.about.in_(about))
    return sorted(connection.scalars(query))


def has_table(connection: Connection) -> bool:
    return inspect(connection).has_table(positions.name)


def add_table(connection: Connection) -> None:
    """It is filled by reading the outcomes again, which changes no other table."""
    if not has_table(connection):
        positions.create(connection)
        connection.execute(delete(cursors).where(cursors.c.stream == subjects.OUTCOMES.name))
