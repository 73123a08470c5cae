"""Queueing the work that a run still lacks."""

import asyncio
from collections.abc import Iterator

from cabbage_contracts import subjects
from cabbage_contracts.calls import ModelSpec
from cabbage_contracts.events import AnswerJudged, AnswerScored, Event, SlotResult
from cabbage_contracts.runs import RunSpec
from cabbage_contracts.work import AskModel, ScoreAnswer, verdicts_to_request
from cabbage_infra.bus.client import Bus, now
from cabbage_infra.bus.reader import LogReader
from cabbage_infra.bus.runs import planned_run, question_page
from cabbage_infra.bus.topology import backlog, ensure_lane
from cabbage_ingest.ledger import Ledger
from cabbage_ingest.prompts import ask

# Enough that workers never run dry between two looks, and little enough to withdraw at once.
_BACKLOG = 500
_LOOK_SECONDS = 0.05


async def ask_model(bus: Bus, ledger: Ledger, model: ModelSpec) -> None:
    """Feed one model's lane at the pace that it is emptied, so no model waits for another."""
    spec, attempt = ledger.spec, ledger.attempt
    lane = subjects.lane_of(model.name)
    await ensure_lane(bus, subjects.ASKING, attempt.pool, lane)
    for number in range(len(spec.manifest.page_starts)):
        page = await question_page(bus, spec.manifest, number)
        for repeat in range(1, spec.repeats + 1):
            lacking = [q for q in page.questions if not ledger.has_answer(q.row, model.name, repeat)]
            while lacking and await backlog(bus, attempt, lane) >= _BACKLOG:
                await asyncio.sleep(_LOOK_SECONDS)
            # A halted model is asked nothing more, but what it answered for other runs still counts.
            route = _reuse if ("answer", model.name) in ledger.halted else _queue
            await asyncio.gather(
                *(route(bus, ask(spec, attempt, page.id, q, model, repeat)) for q in lacking)
            )


async def ask_judges(bus: Bus, ledger: Ledger) -> None:
    """Request the verdicts that are lacking on answers which the run already has."""
    attempt = ledger.attempt
    async with LogReader(bus, subjects.OUTCOMES, subjects.run_log("judge", attempt.run)) as reader:
        async for events in reader.events():
            await bus.publish_all(
                request
                for event in events
                if isinstance(event, AnswerScored) and event.slot.is_in(ledger.spec)
                for request in verdicts_to_request(ledger.spec, attempt, event)
                if not ledger.has_verdict(event.slot, request.judge)
            )


async def inherit_results(bus: Bus, ledger: Ledger, parent_run: str) -> None:
    """Link the parent's own results, so that not even a changed prompt could make them be paid for again."""
    parent = (await planned_run(bus, parent_run)).spec
    async with LogReader(bus, subjects.OUTCOMES, subjects.run_log("judge", parent_run)) as reader:
        async for events in reader.events():
            inherited = list(_inherited(ledger, parent, events))
            await bus.publish_all(inherited)
            for event in inherited:
                ledger.apply(event)


def _inherited(ledger: Ledger, parent: RunSpec, events: list[Event]) -> Iterator[SlotResult]:
    spec, run = ledger.spec, ledger.attempt.run
    same_judges = {j.model.name for j in spec.judges if j in parent.judges and spec.rubrics == parent.rubrics}
    for event in events:
        if not isinstance(event, SlotResult) or not event.slot.is_in(spec):
            continue
        slot = event.slot
        if isinstance(event, AnswerJudged):
            lacking = event.judge in same_judges and not ledger.has_verdict(slot, event.judge)
        else:
            lacking = not ledger.has_answer(slot.row, slot.model, slot.repeat)
        if lacking:
            own = {"id": event.id.replace(event.run, run), "run": run, "cause": event.id, "at": now()}
            yield event.model_copy(update=own)


async def _queue(bus: Bus, work: AskModel) -> None:
    if not await _reuse(bus, work):
        await bus.publish(work)


async def _reuse(bus: Bus, work: AskModel) -> bool:
    """An answer that is already in the log goes straight to scoring, and needs no runner."""
    sequence, _ = await bus.last_raw(subjects.ANSWERS, subjects.answer(work.key))
    if sequence:
        await bus.publish(
            ScoreAnswer(attempt=work.attempt, cause=f"answer:{work.key}", slot=work.slot, key=work.key)
        )
    return bool(sequence)
