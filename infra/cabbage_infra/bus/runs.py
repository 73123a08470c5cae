"""Looking up a run and its questions in the log."""

import asyncio
from collections import OrderedDict

from cabbage_contracts import subjects
from cabbage_contracts.codec import decode
from cabbage_contracts.events import LifeEvent, QuestionsIngested, RunPlanned
from cabbage_contracts.runs import Manifest, PlannedQuestion, RunSpec
from cabbage_infra.bus.client import Bus
from cabbage_infra.errors import InputError, ServiceError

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
        self._specs: OrderedDict[str, RunSpec] = OrderedDict()
        self._pages: OrderedDict[tuple[str, int], QuestionsIngested] = OrderedDict()
        self._loading = asyncio.Lock()

    async def spec(self, run: str) -> RunSpec:
        async with self._loading:
            if run not in self._specs:
                self._specs[run] = (await planned_run(self._bus, run)).spec
                if len(self._specs) > _CACHED_RUNS:
                    self._specs.popitem(last=False)
            return self._specs[run]

    async def question(self, manifest: Manifest, row: int) -> PlannedQuestion:
        page = manifest.page_of(row)
        key = (manifest.digest, page)
        async with self._loading:
            if key not in self._pages:
                self._pages[key] = await question_page(self._bus, manifest, page)
                if len(self._pages) > _CACHED_PAGES:
                    self._pages.popitem(last=False)
            self._pages.move_to_end(key)
            return self._pages[key].questions[row - manifest.page_starts[page]]
