"""The reporter: keeps the read models up with the log, a batch to a transaction."""

import asyncio
import logging
from collections import defaultdict
from contextlib import AsyncExitStack, suppress
from typing import Any

from sqlalchemy import Connection, Table, select, update

from cabbage_contracts import subjects
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.reader import LogReader, Stored
from cabbage_infra.errors import ServiceError
from cabbage_report.database import Database, insert_new
from cabbage_report.projection import rows_for_stored
from cabbage_report.tables import cursors

_REST_SECONDS = 0.5
_log = logging.getLogger("cabbage")


async def catch_up(bus: Bus, database: Database, log: str) -> None:
    """Apply everything that is in the log now. `log` is the identity that `ensure_log` gave."""
    stopped = asyncio.Event()
    stopped.set()
    await follow(bus, database, log, stopped)


async def follow(bus: Bus, database: Database, log: str, stopping: asyncio.Event) -> None:
    async with AsyncExitStack() as stack:
        readers = {s.name: await stack.enter_async_context(LogReader(bus, s)) for s in subjects.LOG}
        complaint = ""
        while not stopping.is_set():
            try:
                await _apply_new(readers, database, log)
            except ServiceError as error:
                # The log keeps everything, so the run goes on while the database is away.
                if complaint != str(error):
                    _log.warning("%s", complaint := str(error))
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), _REST_SECONDS)
        await _apply_new(readers, database, log)


async def _apply_new(readers: dict[str, LogReader], database: Database, log: str) -> None:
    applied = await asyncio.to_thread(_positions, database, log)
    for stream, reader in readers.items():
        await reader.seek(after := applied.get(stream, 0))
        async for batch in reader.batches():
            after = await asyncio.to_thread(_apply, database, log, stream, after, batch)
            await reader.seek(after)


def _positions(database: Database, log: str) -> dict[str, int]:
    with database.reading() as connection:
        return _cursors(connection, log)


def _cursors(connection: Connection, log: str) -> dict[str, int]:
    found = connection.execute(select(cursors)).all()
    if any(cursor.log != log for cursor in found):
        raise ServiceError(
            f"The database {connection.engine.url} was built from another NATS log. "
            "Use the NATS server that it belongs to, or an empty database."
        )
    return {cursor.stream: cursor.sequence for cursor in found}


def _apply(database: Database, log: str, stream: str, after: int, batch: list[Stored]) -> int:
    """Commit the rows with the cursor, and return where the cursor now stands."""
    with database.writing() as connection:
        applied = _cursors(connection, log).get(stream, 0)
        # Another reporter may be ahead of us, or the database may have been emptied.
        if applied < after or applied >= batch[-1].sequence:
            return applied
        rows: dict[Table, list[dict[str, Any]]] = defaultdict(list)
        for stored in batch:
            if stored.sequence > applied:
                for table, row in rows_for_stored(stream, stored):
                    rows[table].append(row)
        for table, new in rows.items():
            insert_new(connection, table, new)
        insert_new(connection, cursors, [{"stream": stream, "log": log, "sequence": 0}])
        connection.execute(
            update(cursors).where(cursors.c.stream == stream).values(sequence=batch[-1].sequence)
        )
    return batch[-1].sequence
