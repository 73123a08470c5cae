"""SQLite or Postgres behind one interface, migrated when opened."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Table, create_engine, event, inspect, text
from sqlalchemy.exc import ArgumentError, DatabaseError, OperationalError

from cabbage_infra.errors import InputError, ServiceError

# Named here so that an up-to-date database opens without importing Alembic.
HEAD = "0002"
MIGRATIONS = Path(__file__).with_name("migrations")

_WRITER_LOCK = 0xCABBA6E
_SQLITE_WAIT_SECONDS = 120


class Database:
    def __init__(self, url: str) -> None:
        self._is_sqlite = url.startswith("sqlite")
        waits = {"timeout": _SQLITE_WAIT_SECONDS} if self._is_sqlite else {"connect_timeout": 10}
        try:
            self._engine = create_engine(url, connect_args=waits, pool_pre_ping=not self._is_sqlite)
        except (ArgumentError, ValueError, ImportError) as error:
            raise InputError("CABBAGE_DATABASE_URL must be a postgresql:// or sqlite:/// URL.") from error
        if self._is_sqlite:
            event.listen(self._engine, "connect", _configure_sqlite)
        self._migrate()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One snapshot, so that the figures of a live run agree with each other."""
        begin = "BEGIN" if self._is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        with self._transaction(begin) as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One writer at a time, across processes."""
        begin = "BEGIN IMMEDIATE" if self._is_sqlite else f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})"
        with self._transaction(begin) as connection:
            yield connection

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except DatabaseError as error:
            if type(error) not in (DatabaseError, OperationalError):
                raise
            cause = str(error.orig).partition("\n")[0]
            raise ServiceError(
                f"Can't use the database {self._engine.url} ({cause}). Nothing is lost: "
                "once it is mended, or replaced by an empty one, it catches up from the log."
            ) from error

    def _migrate(self) -> None:
        with self.reading() as connection:
            versioned = inspect(connection).has_table("alembic_version")
            if versioned and connection.scalar(text("SELECT version_num FROM alembic_version")) == HEAD:
                return
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        with self.writing() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise ServiceError(
                    f"The database {self._engine.url} is a newer cabbage's or another program's ({error})."
                ) from error


def insert_new(connection: Connection, table: Table, rows: Sequence[dict[str, Any]]) -> None:
    """Insert the rows whose keys are not there yet, so that an event counts once however often it comes."""
    quote = connection.dialect.identifier_preparer.quote
    names = table.columns.keys()
    marks = ", ".join(["?" if connection.dialect.name == "sqlite" else "%s"] * len(names))
    columns = ", ".join(map(quote, names))
    statement = f"INSERT INTO {table.name} ({columns}) VALUES ({marks}) ON CONFLICT DO NOTHING"
    connection.exec_driver_sql(
        statement, [tuple([_storable(row.get(name)) for name in names]) for row in rows]
    )


def _storable(value: object) -> object:
    # Postgres rejects a NUL in text. The log keeps the original.
    return value.replace("\0", "\ufffd") if type(value) is str and "\0" in value else value


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None
    deadline = time.monotonic() + _SQLITE_WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # Changing the journal mode doesn't wait for other connections by itself.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
    connection.execute("PRAGMA synchronous = NORMAL")
