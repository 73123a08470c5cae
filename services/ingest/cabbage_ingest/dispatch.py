"""Queueing the work that a run still lacks."""

import asyncio
from collections.abc import Sequence

from cabbage_contracts import subjects
from cabbage_contracts.calls import ModelSpec
from cabbage_contracts.events import AnswerScored, AttemptStarted, RunPlanned
from cabbage_contracts.runs import RunSpec, Slot
from cabbage_contracts.work import AskModel, ScoreAnswer, verdicts_to_request
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.reader import LogReader
from cabbage_infra.bus.runs import last_life_event, question_page
from cabbage_infra.bus.topology import backlog, ensure_lane
from cabbage_ingest.attempts import status_of
from cabbage_ingest.ledger import Ledger
from cabbage_ingest.prompts import ask

# Enough that workers never run dry between two looks, and little enough to withdraw at once.
_BACKLOG = 500
_LOOK_SECONDS = 0.05


async def ask_model(bus: Bus, ledger: Ledger, model: ModelSpec, history: Sequence[RunPlanned]) -> None:
    """Feed one model's lane at the pace that it is emptied, so no model waits for another."""
    spec, attempt = ledger.spec, ledger.attempt
    lane = subjects.lane_of(model.name)
    seats = spec.teams[model.name].seats.values() if model.name in spec.teams else ()
    needed = {("answer", member.name) for member in (model, *seats)}
    await ensure_lane(bus, subjects.ASKING, attempt.pool, lane)
    await _let_earlier_runs_ask(bus, ledger, model, history)
    for number in range(len(spec.manifest.page_starts)):
        page = await question_page(bus, spec.manifest, number)
        for repeat in range(1, spec.repeats + 1):
            slots = ((q.question, Slot(row=q.row, model=model.name, repeat=repeat)) for q in page.questions)
            lacking = [
                ask(spec, attempt, page.id, question, slot, failed_before=ledger.failed_before(slot))
                for question, slot in slots
                if not ledger.has(slot)
            ]
            while lacking and await backlog(bus, attempt, lane) >= _BACKLOG:
                await asyncio.sleep(_LOOK_SECONDS)
            # A halted model is asked nothing more, but what it answered for other runs still counts.
            route = _reuse if ledger.halted & needed else _queue
            await asyncio.gather(*(route(bus, work) for work in lacking))


async def ask_judges(bus: Bus, ledger: Ledger) -> None:
    """Request the verdicts that are lacking on answers which the run already has."""
    attempt = ledger.attempt
    async with LogReader(bus, subjects.OUTCOMES, subjects.run_log("judge", attempt.run)) as reader:
        async for events in reader.events():
            await bus.publish_all(
                request.model_copy(update={"failed_before": ledger.failed_before(event.slot, request.judge)})
                for event in events
                if isinstance(event, AnswerScored) and event.slot.is_in(ledger.spec)
                for request in verdicts_to_request(ledger.spec, attempt, event)
                if not ledger.has(event.slot, request.judge)
            )


async def _let_earlier_runs_ask(
    bus: Bus, ledger: Ledger, model: ModelSpec, history: Sequence[RunPlanned]
) -> None:
    """Two live runs that put the same questions to a model would move in step, and both pay for all."""

    def asks_the_same(other: RunSpec) -> bool:
        spec = ledger.spec
        alike = (other.manifest, other.seed, other.protocol) == (spec.manifest, spec.seed, spec.protocol)
        same_team = other.teams.get(model.name) == spec.teams.get(model.name)
        return alike and model in other.models and same_team and not other.answers_from

    async def began_earlier(run: str) -> bool:
        sequence, last = await last_life_event(bus, run)
        return isinstance(last, AttemptStarted) and sequence < ours and await status_of(bus, run) == "running"

    ours, _ = await last_life_event(bus, ledger.attempt.run)
    for other in history:
        while asks_the_same(other.spec) and await began_earlier(other.run):
            ledger.notice(
                f"Run {other.run} is asking {model.name} these questions, so this run waits for it."
            )
            await asyncio.sleep(_LOOK_SECONDS * 5)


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
