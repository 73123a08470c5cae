"""Looking up a run and its questions in the log."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from cabbage_contracts import subjects
from cabbage_contracts.codec import UnreadableError, decode
from cabbage_contracts.events import AttemptEnded, CancelRequested, LifeEvent, QuestionsIngested, RunPlanned
from cabbage_contracts.runs import Manifest, PlannedQuestion, RunSpec
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.reader import LogReader
from cabbage_infra.errors import InputError, ServiceError

T = TypeVar("T")

_CACHED_PAGES = 48
_CACHED_RUNS = 64
# A life is polled many times a second, and folded again only when it has grown.
_lives: WeakKeyDictionary[Bus, dict[str, tuple[int, LifeEvent | None]]] = WeakKeyDictionary()


async def planned_run(bus: Bus, run: str) -> RunPlanned:
    planned = await bus.last(subjects.RUNS, subjects.run_spec(run), RunPlanned)
    if planned is None:
        raise InputError(f"There is no run {run}. `cabbage runs` lists them.")
    return planned


async def last_life_event(bus: Bus, run: str) -> tuple[int, LifeEvent | None]:
    """The event that says what state a run is in, and the sequence to append after."""
    subject = subjects.run_life(run)
    sequence, data = await bus.last_raw(subjects.RUNS, subject)
    with suppress(UnreadableError):
        if _is_final(last := decode(subject, data, LifeEvent)):
            return sequence, last
    known = _lives.setdefault(bus, {})
    if sequence and known.get(run, (0, None))[0] != sequence:
        async with LogReader(bus, subjects.RUNS, subject) as reader:
            life = [e async for events in reader.events() for e in events if isinstance(e, LifeEvent)]
            known[run] = reader.position, max(life, key=place_in_life, default=None)
    return known.get(run, (0, None))


def _is_final(event: LifeEvent) -> bool:
    return isinstance(event, AttemptEnded) and event.outcome == "complete"


def place_in_life(event: LifeEvent) -> tuple[bool, int, bool, bool]:
    """Not its place in the stream, where a duplicate may come late."""
    return (
        _is_final(event),
        event.attempt.number,
        isinstance(event, AttemptEnded),
        isinstance(event, CancelRequested),
    )


async def run_history(bus: Bus) -> list[RunPlanned]:
    """Oldest first. A run that can't be read is the reporter's to quarantine, and blocks no other."""

    async def readable(subject: str) -> RunPlanned | None:
        with suppress(UnreadableError):
            return await bus.last(subjects.RUNS, subject, RunPlanned)
        return None

    found = await asyncio.gather(*map(readable, await bus.counts(subjects.RUNS, subjects.run_spec("*"))))
    return sorted(filter(None, found), key=lambda run: run.at)


async def question_page(bus: Bus, manifest: Manifest, page: int) -> QuestionsIngested:
    found = await bus.last(
        subjects.QUESTIONS, subjects.question_page(manifest.digest, page), QuestionsIngested
    )
    if found is None:
        raise ServiceError(f"Page {page} of the run's questions is not in the log.")
    return found


class RunLookup:
    """Specs and pages never change, and work comes in row order, so a small cache serves nearly all."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._runs = _Recent[RunPlanned](_CACHED_RUNS)
        self._pages = _Recent[QuestionsIngested](_CACHED_PAGES)

    async def spec(self, run: str) -> RunSpec:
        return (await self._runs.get(run, lambda: planned_run(self._bus, run))).spec

    async def question(self, manifest: Manifest, row: int) -> PlannedQuestion:
        number = manifest.page_of(row)
        page = await self._pages.get(
            (manifest.digest, number), lambda: question_page(self._bus, manifest, number)
        )
        return page.questions[row - manifest.page_starts[number]]


class _Recent(Generic[T]):
    """Callers share one load and wake together; behind a lock they would wake one to a turn of the loop."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._loads: OrderedDict[Hashable, asyncio.Future[T]] = OrderedDict()

    async def get(self, key: Hashable, load: Callable[[], Awaitable[T]]) -> T:
        if key not in self._loads:
            self._loads[key] = asyncio.ensure_future(load())
            if len(self._loads) > self._size:
                self._loads.popitem(last=False)
        self._loads.move_to_end(key)
        try:
            return await asyncio.shield(self._loads[key])
        except Exception:
            self._loads.pop(key, None)
            raise
