"""Looking up a run and its questions in the log."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from functools import lru_cache, partial
from typing import TypeGuard, TypeVar
from weakref import WeakKeyDictionary

from cabbage_contracts.errors import InputError, ServiceError
from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.codec import UnreadableError, decode
from cabbage_contracts.messages.events import (
    AttemptEnded,
    CancelRequested,
    LifeEvent,
    QuestionsIngested,
    RunPlanned,
)
from cabbage_contracts.values.manifests import Manifest, PlannedQuestion
from cabbage_contracts.values.runs import RunSpec
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.consumers import LogReader

T = TypeVar("T")

_CACHED_PAGES = 48
_CACHED_RUNS = 64
# A life is polled many times a second, and folded again only when it has grown.
_lives: WeakKeyDictionary[Bus, dict[str, tuple[tuple[int, bytes], int, LifeEvent | None]]] = (
    WeakKeyDictionary()
)


class LostQuestionsError(ServiceError):
    """A run exists, but the log no longer holds all its questions."""


async def planned_run(bus: Bus, run: str) -> RunPlanned:
    planned = await bus.last(subjects.RUNS, subjects.run_spec(run), RunPlanned)
    if planned is None:
        raise InputError(f"There is no run {run}. `cabbage runs` lists them.")
    return planned


async def last_life_event(bus: Bus, run: str) -> tuple[int, LifeEvent | None]:
    """Return the sequence to append after, and the event that says what state a run is in."""
    subject = subjects.run_life(run)
    sequence, data = await bus.last_raw(subjects.RUNS, subject)
    with suppress(UnreadableError):
        if completes(last := decode(subject, data, LifeEvent)):
            return sequence, last
    if not sequence:
        return 0, None
    known = _lives.setdefault(bus, {})
    # A log that lost its end gives the same sequence to another event.
    if run not in known or known[run][0] != (sequence, data):
        async with LogReader(bus, subjects.RUNS, subject) as reader:
            life = [e async for events in reader.events() for e in events if isinstance(e, LifeEvent)]
            known[run] = (sequence, data), reader.position, max(life, key=place_in_life, default=None)
    return known[run][1:]


async def last_withdrawal(bus: Bus, run: str) -> int:
    """Return the sequence among the outcomes after which a run's results count."""
    sequence, _ = await bus.last_raw(subjects.OUTCOMES, subjects.withdrawals(run))
    return sequence


async def outcomes_of(bus: Bus, run: str) -> LogReader:
    """Return a reader of a run's results and notes, without those that it has withdrawn."""
    return LogReader(bus, subjects.OUTCOMES, subjects.outcomes(run), await last_withdrawal(bus, run))


def completes(event: LifeEvent | None) -> TypeGuard[AttemptEnded]:
    """Say whether an event claims that its run is complete. Only `status_of` can tell if that still holds."""
    return isinstance(event, AttemptEnded) and event.outcome == "complete"


def place_in_life(event: LifeEvent) -> tuple[int, bool, bool, bool]:
    """Return an event's order in a run's life. In the stream, a duplicate may come late."""
    return (
        event.attempt.number,
        completes(event),
        isinstance(event, AttemptEnded),
        isinstance(event, CancelRequested),
    )


async def run_history(bus: Bus) -> list[RunPlanned]:
    """Return every run, oldest first. One that can't be read is left to the reporter's quarantine."""
    names = await bus.counts(subjects.RUNS, subjects.run_spec("*"))
    found = await asyncio.gather(*(bus.last_readable(subjects.RUNS, name, RunPlanned) for name in names))
    return sorted((run for _, run in found if run), key=lambda run: run.at)


async def question_page(bus: Bus, manifest: Manifest, page: int) -> QuestionsIngested:
    return await _page(bus, manifest.digest, page)


async def _page(bus: Bus, manifest: str, page: int) -> QuestionsIngested:
    found = await bus.last(subjects.QUESTIONS, subjects.question_page(manifest, page), QuestionsIngested)
    if found is None:
        raise LostQuestionsError(
            f"The log has lost page {page} of the run's questions. "
            "The command that first asked them stores them again."
        )
    return found


class RunLookup:
    """A small cache of specs and pages. They never change and work comes in row order, so it serves most."""

    def __init__(self, bus: Bus) -> None:
        self._runs = _cached(partial(planned_run, bus), _CACHED_RUNS)
        self._pages = _cached(partial(_page, bus), _CACHED_PAGES)

    async def spec(self, run: str) -> RunSpec:
        return (await self._runs(run)).spec

    async def question(self, manifest: Manifest, row: int) -> PlannedQuestion:
        number = manifest.page_of(row)
        page = await self._pages(manifest.digest, number)
        return page.questions[row - manifest.page_starts[number]]


def _cached(load: Callable[..., Awaitable[T]], size: int) -> Callable[..., Awaitable[T]]:
    """Let callers share one load and wake together. Behind a lock, they would wake one at a time."""

    @lru_cache(size)
    def start(*key: Hashable) -> asyncio.Future[T]:
        return asyncio.ensure_future(load(*key))

    async def get(*key: Hashable) -> T:
        try:
            return await asyncio.shield(start(*key))
        except Exception:
            start.cache_clear()
            raise

    return get
