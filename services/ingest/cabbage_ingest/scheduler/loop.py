"""Schedules one attempt: queues its work, reports its progress, and says how it ended."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from nats.aio.msg import Msg

from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.codec import UnreadableError, decode
from cabbage_contracts.messages.events import AttemptStarted
from cabbage_contracts.messages.work import CallRetrying, ConductRun
from cabbage_contracts.rules.run_kinds import kind_of
from cabbage_contracts.values.budget import Allowance
from cabbage_contracts.values.runs import Attempt, Outcome
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.consumers import LogReader
from cabbage_infra.bus.lease import Lease
from cabbage_infra.bus.queues import Lane
from cabbage_infra.bus.runs import last_life_event, last_withdrawal, planned_run
from cabbage_infra.bus.topology import withdraw_work
from cabbage_infra.call_errors import StoppingError
from cabbage_ingest.planning.submission import end_attempt
from cabbage_ingest.scheduler.checkpoints import Checkpoints
from cabbage_ingest.scheduler.dispatch import dispatch
from cabbage_ingest.scheduler.early_stopping import run_state_for
from cabbage_ingest.scheduler.inheritance import inherit_results, stop_early
from cabbage_ingest.scheduler.run_state import RunState

_TICK_SECONDS = 0.1
_RUNS_AT_ONCE = 64


def ingest_lane(bus: Bus, stopping: asyncio.Event) -> Lane[ConductRun]:
    """Return the lane on which a worker schedules the attempts of the shared pool."""

    async def schedule_shared(work: ConductRun) -> None:
        lease = Lease(bus, work.attempt)
        # Standing by keeps the message alive, so the run is never left without a scheduler.
        while await _is_wanted(bus, work.attempt):
            if stopping.is_set():
                raise StoppingError  # Another ingest worker takes the run over.
            if await lease.take():
                outcome = await lease.while_ours(schedule(bus, work.attempt, stopping))
                if outcome and outcome != "interrupted":
                    await end_attempt(bus, work.attempt, outcome)
                    return
        # It is over or cancelled, so this queues nothing, and only says how it ended.
        await end_attempt(bus, work.attempt, await schedule(bus, work.attempt, stopping))

    return Lane(subjects.PLANNING, subjects.ONLY_LANE, ConductRun, schedule_shared, _RUNS_AT_ONCE)


async def schedule(
    bus: Bus,
    attempt: Attempt,
    stopping: asyncio.Event,
    wind_down: Callable[[], Awaitable[None]] | None = None,
    settle: Callable[[], Awaitable[None]] | None = None,
) -> Outcome:
    """See an attempt through, and return how it ended.

    `wind_down` lets the caller's own workers finish their calls before the outcome is decided.
    `settle` completes the spend once nothing is left to ask, and before anything is sealed.
    """
    state = run_state_for(bus, (await planned_run(bus, attempt.run)).spec, attempt)
    state.after = position = await last_withdrawal(bus, attempt.run)
    checkpoints = Checkpoints(bus, state)
    if await _is_wanted(bus, attempt):
        # Where a scheduler died, what it left queued would otherwise be queued twice.
        await withdraw_work(bus, attempt, *subjects.RUN_QUEUES)
        position = await checkpoints.resume()

    async def count_retry(message: Msg) -> None:
        with suppress(UnreadableError):
            retry = decode(message.subject, message.data, CallRetrying)
            state.count_retry(retry.model, retry.role)

    retries = await bus.connection.subscribe(subjects.retries(attempt.run), cb=count_retry)
    try:
        async with LogReader(bus, subjects.OUTCOMES, subjects.outcomes(attempt.run), position) as reader:
            outcome = await _until_over(bus, state, reader, checkpoints, stopping)
            _, last = await last_life_event(bus, attempt.run)
            # An attempt that another has superseded must leave that one's work alone.
            if outcome == "cancelled" and last and last.attempt == attempt:
                await withdraw_work(bus, attempt, subjects.ASKING, subjects.JUDGING)
            if wind_down:
                await wind_down()
            await _catch_up(bus, state, reader)
    finally:
        await retries.unsubscribe()
    if settle and (not state.lacking() or (outcome == "incomplete" and state.all_was_tried())):
        await settle()
    if state.lacking():
        await checkpoints.save(reader.position)
        return outcome
    return await stop_early(bus, state.spec, attempt) if kind_of(state.spec).stops_early else "complete"


async def _until_over(
    bus: Bus, state: RunState, reader: LogReader, checkpoints: Checkpoints, stopping: asyncio.Event
) -> Outcome:
    attempt = state.attempt
    _, started = await last_life_event(bus, attempt.run)
    if not isinstance(started, AttemptStarted) or started.attempt != attempt:
        return "cancelled"
    await _catch_up(bus, state, reader)
    state.allowance, lacked = _binding(started.allowance), None
    dispatching = asyncio.create_task(_dispatch(bus, state))
    try:
        while not stopping.is_set():
            if bus.refusal:
                raise bus.refusal  # The workers would go on paying for replies that can't be kept.
            if not await _is_wanted(bus, attempt):
                return "cancelled"
            is_worked_off = dispatching.done()
            await _catch_up(bus, state, reader)
            await checkpoints.save_if_due(reader.position)
            if is_worked_off:
                dispatching.result()
                if state.halted or state.all_was_tried() or state.lacking() == lacked:
                    return "incomplete"
                # The queues lost work, as a killed server's can. It is queued again while that helps.
                lacked = state.lacking()
                dispatching = asyncio.create_task(_dispatch(bus, state))
            await asyncio.wait([dispatching], timeout=_TICK_SECONDS)
        return "interrupted"
    finally:
        dispatching.cancel()
        await asyncio.wait([dispatching])


def _binding(allowance: Allowance | None) -> Allowance | None:
    """Return what workers must know of an allowance. Prices alone bind nobody."""
    if allowance is None or allowance.max_cost is not None or allowance.batch:
        return allowance
    return Allowance(rates=allowance.rates) if allowance.rates else None


async def _dispatch(bus: Bus, state: RunState) -> None:
    if state.spec.answers_from:
        await inherit_results(bus, state, state.spec.answers_from)
    await dispatch(bus, state)


async def _catch_up(bus: Bus, state: RunState, reader: LogReader) -> None:
    await state.catch_up(reader.events())
    await bus.announce(state.progress())


async def _is_wanted(bus: Bus, attempt: Attempt) -> bool:
    _, last = await last_life_event(bus, attempt.run)
    return isinstance(last, AttemptStarted) and last.attempt == attempt
