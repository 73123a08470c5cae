"""The reporter: keeps the read models up with the log, a batch to a transaction."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple

from sqlalchemy import Connection, delete, false, select

from cabbage_contracts.errors import ServiceError
from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.codec import UnreadableError, decode
from cabbage_contracts.messages.events import Event
from cabbage_contracts.messages.subjects import Stream
from cabbage_infra.audit.seal import fingerprint
from cabbage_infra.bus.changes import purge_count, unfinished_purge
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.consumers import LogReader, Stored
from cabbage_report.store.database import Database, insert_new, insert_rows
from cabbage_report.store.erasure import scrub
from cabbage_report.store.projection import (
    NewRow,
    position_rows,
    quarantine_row,
    remove_superseded,
    rows_for,
    supersedes,
)
from cabbage_report.store.tables import cursors, metadata

_REST_SECONDS = 0.5
_log = logging.getLogger("cabbage")


class _Cursor(NamedTuple):
    sequence: int
    fingerprint: str


class Losses(NamedTuple):
    """What the log had lost when the tables were begun, which no cursor can tell. It is kept among them.

    `gaps` counts the messages lost from between others, and `purges` grows with each erasure on request.
    """

    gaps: int
    purges: int


_START = _Cursor(0, "")


async def catch_up(bus: Bus, database: Database, log: str) -> None:
    """Apply everything that is in the log now. `log` is the identity that `ensure_log` gave."""
    stopped = asyncio.Event()
    stopped.set()
    await follow(bus, database, log, stopped)


def check_writable(database: Database) -> None:
    """Raise `ServiceError` if the database can only be read, which a catch-up with no news doesn't show."""
    with database.writing() as connection:
        connection.execute(delete(cursors).where(false()))


async def follow(bus: Bus, database: Database, log: str, stopping: asyncio.Event) -> None:
    async with AsyncExitStack() as stack:
        readers = {s: await stack.enter_async_context(LogReader(bus, s)) for s in subjects.LOG}
        complaint = ""
        while not stopping.is_set():
            try:
                await _apply_new(bus, readers, database, log)
            except ServiceError as error:
                # The log keeps everything, so the run goes on while the database is away.
                if complaint != str(error):
                    _log.warning("%s", complaint := str(error))
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), _REST_SECONDS)
        await _apply_new(bus, readers, database, log)


async def _apply_new(bus: Bus, readers: dict[Stream, LogReader], database: Database, log: str) -> None:
    applied = await asyncio.to_thread(_read_cursors, database, log)
    while not await _log_still_holds(bus, applied, losses := await losses_of(bus)):
        is_purge = losses.purges != _noted(applied).purges or await unfinished_purge(bus) is not None
        if applied and not is_purge:
            _log.warning("The log has lost events, so the database is rebuilt from what is left.")
        await asyncio.to_thread(_empty, database, log, applied, losses)
        # The command that purged can't reach the databases of other homes.
        if applied and is_purge:
            await asyncio.to_thread(scrub, database)
        applied = await asyncio.to_thread(_read_cursors, database, log)
    for stream, reader in readers.items():
        await reader.seek(after := applied.get(stream.name, _START).sequence)
        async for batch in reader.batches():
            after = await asyncio.to_thread(_apply, database, log, stream.name, after, batch)
            await reader.seek(after)


async def losses_of(bus: Bus) -> Losses:
    extents = await asyncio.gather(*map(bus.extent, subjects.LOG))
    return Losses(sum(extent.gaps for extent in extents), await purge_count(bus))


def note_losses(connection: Connection, log: str, losses: Losses) -> None:
    """Record the log's losses in tables that have just been emptied."""
    rows = [{"stream": name, "sequence": count} for name, count in losses._asdict().items() if count]
    insert_new(connection, cursors, [row | {"log": log, "fingerprint": ""} for row in rows])


def _noted(applied: dict[str, _Cursor]) -> Losses:
    return Losses(*(applied.get(name, _START).sequence for name in Losses._fields))


async def _log_still_holds(bus: Bus, applied: dict[str, _Cursor], losses: Losses) -> bool:
    if losses != _noted(applied):
        return False
    for stream in subjects.LOG:
        if cursor := applied.get(stream.name):
            payload = await bus.payload_at(stream, cursor.sequence)
            if payload is None or fingerprint(payload) != cursor.fingerprint:
                return False
    return True


def _empty(database: Database, log: str, stale: dict[str, _Cursor], losses: Losses) -> None:
    with database.writing() as connection:
        # Another command may have begun the rebuild already, and be about to read.
        if _cursors(connection, database, log) == stale:
            for table in metadata.sorted_tables:
                connection.execute(delete(table))
            note_losses(connection, log, losses)


def _read_cursors(database: Database, log: str) -> dict[str, _Cursor]:
    database.reopen_if_replaced()
    with database.reading() as connection:
        return _cursors(connection, database, log)


def _cursors(connection: Connection, database: Database, log: str) -> dict[str, _Cursor]:
    found = connection.execute(select(cursors)).all()
    if any(cursor.log != log for cursor in found):
        raise ServiceError(
            f"The database {database.name} was built from another NATS log. "
            "Use the NATS server that it belongs to, or an empty database."
        )
    return {cursor.stream: _Cursor(cursor.sequence, cursor.fingerprint) for cursor in found}


def _apply(database: Database, log: str, stream: str, after: int, batch: list[Stored]) -> int:
    """Commit the rows with the cursor, and return where the cursor now stands."""
    with database.writing() as connection:
        applied = _cursors(connection, database, log).get(stream, _START).sequence
        # Another reporter may be ahead of us, or the database may have been emptied.
        if applied < after or applied >= batch[-1].sequence:
            return applied
        project(connection, log, stream, [stored for stored in batch if stored.sequence > applied])
    return batch[-1].sequence


def project(connection: Connection, log: str, stream: str, batch: list[Stored]) -> None:
    """Add a batch's rows, and move its stream's cursor to its end."""
    last = batch[-1]
    cursor = {"stream": stream, "log": log, "sequence": last.sequence, "fingerprint": fingerprint(last.data)}
    connection.execute(delete(cursors).where(cursors.c.stream == stream))
    insert_new(connection, cursors, [cursor])
    insert_messages(connection, stream, ((stored, readable(stored)) for stored in batch))


def readable(stored: Stored) -> Event | UnreadableError:
    """Return a message's event, or the reason why it belongs in quarantine."""
    try:
        return decode(stored.subject, stored.data, Event)
    except UnreadableError as error:
        return error


def insert_messages(
    connection: Connection, stream: str, read: Iterable[tuple[Stored, Event | UnreadableError]]
) -> None:
    """Add the rows of a stream's messages, which are in their stored order and paired with their events."""
    rows: list[NewRow] = []
    for stored, event in read:
        if isinstance(event, UnreadableError):
            rows.append(quarantine_row(stream, stored, event))
            continue
        if supersedes(event):
            insert_rows(connection, rows)
            rows.clear()
            remove_superseded(connection, event)
        rows += rows_for(event)
        rows += position_rows(event, stored.sequence)
    insert_rows(connection, rows)
