"""Looking up a run and its questions in the log."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from cabbage_contracts import subjects
from cabbage_contracts.codec import decode
from cabbage_contracts.events import LifeEvent, QuestionsIngested, RunPlanned
from cabbage_contracts.runs import Manifest, PlannedQuestion, RunSpec
from cabbage_infra.bus.client import Bus
from cabbage_infra.errors import InputError, ServiceError

T = TypeVar("T")

_CACHED_PAGES = 48
_CACHED_RUNS = 64


async def planned_run(bus: Bus, run: str) -> RunPlanned:
    planned = await bus.last(subjects.RUNS, subjects.run_spec(run), RunPlanned)
    if planned is None:
        raise InputError(f"There is no run {run}. `cabbage runs` lists them.")
    return planned


async def last_life_event(bus: Bus, run: str) -> tuple[int, LifeEvent | None]:
    """The event that says what state a run is in, with its sequence to append after."""
    subject = subjects.run_life(run)
    sequence, data = await bus.last_raw(subjects.RUNS, subject)
    return sequence, decode(subject, data, LifeEvent) if sequence else None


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
