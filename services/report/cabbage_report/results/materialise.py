"""Keeps the table `leaderboard`, and the summaries of large runs, up with the other read models."""

import asyncio
import logging
import time
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, select, update

from cabbage_contracts.errors import ServiceError
from cabbage_contracts.rules.run_kinds import kind_of
from cabbage_contracts.values.runs import Status
from cabbage_infra.audit.seal import status_of
from cabbage_infra.bus.client import Bus
from cabbage_infra.threads import DaemonThreads, Raised
from cabbage_report.results.leaderboard import Scoreboard, metric_fault, own_view
from cabbage_report.results.stamps import Stamps, is_wanted, position_of, stored_stamp
from cabbage_report.store.database import Database, insert_new
from cabbage_report.store.reporter import follow
from cabbage_report.store.runs import RunRecord, is_damaged, list_runs
from cabbage_report.store.tables import leaderboard, materialised, summaries

# Most of a short run's figures would be out of date before anyone saw them.
_REST_SECONDS = 5
# A run under way is summed up again after this many times what that took, so the run itself hardly slows.
_PATIENCE = 20
# In seconds. One slow look, as on a busy machine, must not leave a small run behind for minutes.
_MOST_REST_PER_ANSWER = 0.002
# The pages sum up a run of fewer answers in about a second. A command should not pay for that.
LARGE_RUN = 20_000
# The row of `materialised` that has the position at which all runs were last found up to date.
_ALL = ""
_log = logging.getLogger("cabbage")


async def keep_up(bus: Bus, database: Database, log: str, stopping: asyncio.Event) -> None:
    """Apply the log's events and keep the leaderboard up with them, until `stopping` is set."""
    with closing(_Materialiser(bus, database)) as materialiser:
        async with asyncio.TaskGroup() as tasks:
            refreshing = tasks.create_task(materialiser.keep_refreshing())
            await follow(bus, database, log, stopping)
            refreshing.cancel()
        await materialiser.refresh(running=False)


async def materialise(bus: Bus, database: Database) -> None:
    """Bring the leaderboard up to date. A run that is under way is left to the reporter that follows it."""
    with closing(_Materialiser(bus, database)) as materialiser:
        await materialiser.refresh(running=False)


class _Materialiser:
    def __init__(self, bus: Bus, database: Database) -> None:
        self._bus, self._database = bus, database
        # A large run takes a minute, which a command that is stopping must not wait for.
        self._thread = DaemonThreads("leaderboard")
        self._resting_until: dict[str, float] = {}
        self._failed: set[str] = set()

    def close(self) -> None:
        self._thread.close()

    async def keep_refreshing(self) -> None:
        while True:
            await asyncio.sleep(_REST_SECONDS)
            await self.refresh(running=True)

    async def refresh(self, *, running: bool) -> None:
        """Renew the runs whose rows are stale. With `running`, those under way too, but each in its time."""
        now = time.monotonic()
        resting = {run for run, until in self._resting_until.items() if running and now < until}
        # `follow` tells of a database that is away, and the next look makes up for this one.
        with suppress(ServiceError):
            if not (survey := await asyncio.to_thread(_survey, self._database, resting)):
                return
            renewed = [await self._renew(record, running) for record in survey.stale]
            await asyncio.to_thread(_conclude, self._database, survey, all(renewed))

    async def _renew(self, record: RunRecord, running: bool) -> bool:
        """Write a run's rows, and say whether that was done."""
        status = await status_of(self._bus, record.run)
        if (status == "running" and not running) or metric_fault(record.spec):
            return False
        if record.spec.planned_answers >= 10 * LARGE_RUN and not running:
            _log.info("Summing up run %s for the leaderboard. This can take a minute.", record.run)
        began = time.monotonic()
        outcome = await self._thread.run(lambda: materialise_run(self._database, record, status))
        rest = min(
            _PATIENCE * (time.monotonic() - began), _MOST_REST_PER_ANSWER * record.spec.planned_answers
        )
        self._resting_until[record.run] = began + rest
        # A metric may be another package's code, whose fault must stop no run that is being paid for.
        if isinstance(outcome, Raised) and not isinstance(outcome.error, ServiceError):
            if record.run not in self._failed:
                _log.warning("Run %s is not up to date in the leaderboard: %r", record.run, outcome.error)
            self._failed.add(record.run)
        return not isinstance(outcome, Raised)


def materialise_run(database: Database, record: RunRecord, status: Status) -> None:
    """Write a run's rows, and the summary of a large one. `status` must be from before the call."""
    with database.reading() as connection:
        began, stamps = time.monotonic(), Stamps(connection, record)
        scoreboard = Scoreboard(connection, own_view(connection, record))
        damaged = is_damaged(connection, record.run, status)
        rows = list(_rows(record, scoreboard, sealed=stamps.final is not None, damaged=damaged))
        # Any event may be the one that mends a damaged run.
        stamp = position_of(connection) if damaged else stamps.most_lasting
        if record.spec.planned_answers >= LARGE_RUN:
            # These bring NumPy, which a small run doesn't wait for.
            from cabbage_report.results.board.cache import store_summary
            from cabbage_report.results.board.summary import summary_of

            if not stamps.holds(stored_stamp(connection, summaries, record.run)):
                summary = summary_of(connection, record, stamps.most_lasting, scoreboard)
                store_summary(database, record, summary, time.monotonic() - began)
    with database.writing() as connection:
        if is_wanted(connection, materialised, record):
            _remove(connection, record.run)
            insert_new(connection, leaderboard, rows)
            insert_new(connection, materialised, [{"run": record.run, "stamp": stamp}])


def _remove(connection: Connection, run: str) -> None:
    connection.execute(delete(leaderboard).where(leaderboard.c.run == run))
    connection.execute(delete(materialised).where(materialised.c.run.in_((run, _ALL))))


def _rows(
    record: RunRecord, scoreboard: Scoreboard, *, sealed: bool, damaged: bool
) -> Iterator[dict[str, Any]]:
    complete = sealed and not damaged and all(map(scoreboard.is_whole, scoreboard.results))
    for result in scoreboard.results:
        judge, (low, high) = result.judge or "", result.ci95 or (None, None)
        yield vars(result) | {
            "run": record.run,
            "name": record.name,
            "planned_at": record.planned_at,
            "complete": complete,
            "judge": judge,
            "score": result.mean,
            "ci_low": low,
            "ci_high": high,
            "rank": None if damaged else result.rank,
            "lower_is_better": scoreboard.view.metrics[result.metric, judge].lower_is_better,
            "coverage": 1 - result.missing / result.planned,
            "cost_per_answer": result.cost_per_answer,
        }


@dataclass(frozen=True)
class _Survey:
    """What the leaderboard lacks at a `position` of the log. `postponed` if some run was not looked at."""

    position: str
    stale: list[RunRecord]
    postponed: bool


def _survey(database: Database, resting: Collection[str]) -> _Survey | None:
    """Find the stale runs, or return None if nothing has happened since all were up to date."""
    with database.reading() as connection:
        kept = {row.run: row.stamp for row in connection.execute(select(materialised))}
        if (position := position_of(connection)) == kept.get(_ALL):
            return None
        stale, postponed = [], False
        for record in _contestants(connection):
            stamps = Stamps(connection, record)
            # A run that has just been finished doesn't wait for its turn.
            if record.run in resting and not stamps.final:
                postponed = True
            elif not stamps.holds(kept.get(record.run)):
                if record.run in resting and stamps.most_lasting != stamps.final:
                    postponed = True
                else:
                    stale.append(record)
        return _Survey(position, stale, postponed)


def _conclude(database: Database, survey: _Survey, renewed: bool) -> None:
    """Give the rows their runs' present names, and drop those of runs that are no longer listed."""
    is_done = renewed and not survey.postponed
    with database.reading() as connection:
        # A command that only reads should not wait for the writer's lock.
        if not is_done and not _relisted(connection):
            return
    with database.writing() as connection:
        for run, record in _relisted(connection).items():
            if record:
                connection.execute(
                    update(leaderboard).where(leaderboard.c.run == run).values(name=record.name)
                )
            else:
                _remove(connection, run)
        if is_done and position_of(connection) == survey.position:
            connection.execute(delete(materialised).where(materialised.c.run == _ALL))
            insert_new(connection, materialised, [{"run": _ALL, "stamp": survey.position}])


def _relisted(connection: Connection) -> dict[str, RunRecord | None]:
    """Return the table's runs that have another name now, and with None those that are no longer listed."""
    listed = {record.run: record for record in _contestants(connection)}
    shown = connection.execute(select(*leaderboard.c["run", "name"]).distinct())
    return {run: listed.get(run) for run, name in shown if run not in listed or listed[run].name != name}


def _contestants(connection: Connection) -> list[RunRecord]:
    return [record for record in list_runs(connection) if kind_of(record.spec).is_on_the_leaderboard]
