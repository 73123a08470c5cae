"""What a command works on: the servers that it holds, and its connections to the bus and the database."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection

from cabbage.connection import BusContext, connect_bus
from cabbage.event_loop import run_briefly, run_until_done
from cabbage.progress import Display, displaying
from cabbage_contracts.errors import InputError, ServiceError
from cabbage_contracts.values.protocols import Protocol
from cabbage_contracts.values.runs import Status
from cabbage_infra.audit.seal import status_of
from cabbage_infra.home import Home
from cabbage_infra.llm.calls.claims import sweep_claims
from cabbage_infra.servers.addresses import Addresses
from cabbage_infra.servers.local import use_servers
from cabbage_report.api import (
    Database,
    Report,
    RunRecord,
    catch_up,
    check_writable,
    find_run,
    loss_of,
    materialise,
    report_on,
)

P = ParamSpec("P")
T = TypeVar("T")

_log = logging.getLogger("cabbage")


@dataclass
class AppContext(BusContext):
    """The bus, and the database that is kept up with its log."""

    _database: Database | None = None
    _has_caught_up: bool = False

    @property
    def database(self) -> Database:
        """The database, opened on first use, so that `replay` can mend one that doesn't open."""
        if self._database is None:
            self._database = Database(self.database_url)
        return self._database

    def close(self) -> None:
        if self._database:
            self._database.close()

    def note_latest(self, run: str) -> None:
        """Note which run `latest` means. The log can't tell, as a command on a complete run adds nothing."""
        self.home.latest_run.write_text(run)

    async def catch_up(self) -> None:
        await catch_up(self.bus, self.database, self.log)
        self._has_caught_up = True

    async def check_database(self) -> None:
        """Raise `ServiceError` if the database can't be kept up with the log."""
        if not self._has_caught_up:
            await self.catch_up()
        await asyncio.to_thread(check_writable, self.database)

    async def update_leaderboard(self) -> None:
        """Bring the dashboards' table up to the events that this command has applied, if it applied any."""
        # A command that hosted a reporter has closed the bus, and the reporter has done this.
        if self._database and self.bus.connection.is_connected:
            await materialise(self.bus, self._database)

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        def in_snapshot() -> T:
            with self.database.reading() as connection:
                return query(connection, *args, **kwargs)

        return await asyncio.to_thread(in_snapshot)

    async def find(self, run: str) -> RunRecord:
        await self.catch_up()
        if run == "latest":
            with suppress(OSError, InputError):
                return await self.read(find_run, self.home.latest_run.read_text())
        return await self.read(find_run, run)

    async def status(self, run: str) -> Status:
        """Take a run's status, then catch up, so that "complete" never heads figures from before the end."""
        status = await status_of(self.bus, run)
        await self.catch_up()
        return status

    async def warn_of_loss(self, record: RunRecord) -> bool:
        """Say on the terminal what the log has lost of a run, and return whether it has lost anything."""
        status = await self.status(record.run)
        if loss := await self.read(loss_of, record.run, record.spec, status):
            _log.warning("Run %s is %s. %s", record.run, status, loss)
        return loss is not None

    async def report(
        self, run: str, *, by: str = "task", protocol: Protocol | None = None, accept_missing: bool = False
    ) -> Report:
        record = await self.find(run)
        # Calls that a killed command had in flight enter the spend.
        with suppress(ServiceError):  # A full disk must not keep a report from being read.
            await sweep_claims(self.bus)
        status = await self.status(record.run)
        return await self.read(
            report_on, record, status, by=by, protocol=protocol, accept_missing=accept_missing
        )


@asynccontextmanager
async def connect(addresses: Addresses, env: Mapping[str, str]) -> AsyncIterator[AppContext]:
    async with connect_bus(addresses, env) as opened:
        with closing(AppContext(addresses, env, opened.broker, opened.bus, opened.log)) as context:
            yield context
            await context.update_leaderboard()


@dataclass
class Session:
    """A command's display, and its hold on the servers."""

    env: Mapping[str, str]
    display: Display
    _start_servers: Callable[[], Addresses]

    @cached_property
    def addresses(self) -> Addresses:
        """The servers, started on first use, so that bad input is refused without them."""
        return self._start_servers()

    def inspect(
        self, look: Callable[Concatenate[AppContext, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Connect, and do something that calls no model, and so can be dropped at the first Ctrl-C."""
        return run_briefly(partial(self._connected, self.addresses, look, *args, **kwargs))

    def run(
        self, work: Callable[[AppContext, asyncio.Event], Awaitable[T]], on_interrupt: str
    ) -> tuple[T, bool]:
        """Connect, and do something that is only asked to stop at the first Ctrl-C. See `run_until_done`."""
        return run_until_done(partial(self._connected, self.addresses, work), on_interrupt)

    async def _connected(
        self, addresses: Addresses, work: Callable[..., Awaitable[T]], /, *args: object, **kwargs: object
    ) -> T:
        async with connect(addresses, self.env) as context:
            return await work(context, *args, **kwargs)


@contextmanager
def open_session(env: Mapping[str, str], *, busy: bool = False, quiet: bool = False) -> Iterator[Session]:
    """Yield a session. `busy` marks a command that stores blobs, and keeps `up` and `down` out."""
    with displaying(quiet) as display, ExitStack() as held:
        yield Session(
            env, display, lambda: held.enter_context(use_servers(Home.from_env(env), env, busy=busy))
        )


def inspect(
    env: Mapping[str, str],
    look: Callable[Concatenate[AppContext, P], Awaitable[T]],
    *args: P.args,
    **kwargs: P.kwargs,
) -> T:
    """Do one thing that calls no model, in a session of its own."""
    with open_session(env) as session:
        return session.inspect(look, *args, **kwargs)


def blocking(
    look: Callable[Concatenate[AppContext, P], Awaitable[T]],
) -> Callable[Concatenate[Mapping[str, str], P], T]:
    """Turn a coroutine that takes a context into a plain function that takes the environment instead."""
    return lambda env, /, *args, **kwargs: inspect(env, look, *args, **kwargs)
