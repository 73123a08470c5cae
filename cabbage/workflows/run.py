"""Starts or resumes a run within its budget, and sees it through to its report."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from nats.aio.msg import Msg

from cabbage.config import Settings
from cabbage.context import AppContext, Session
from cabbage.estimate.prices import prices_of
from cabbage.event_loop import FINISHING
from cabbage.host import Host, WorkerConfig, hosted
from cabbage.progress import Display
from cabbage.workflows.batches import check_may_ask_directly, open_batches_for, settle_open_batches
from cabbage.workflows.naming import list_run
from cabbage.workflows.runner_process import RunnerProcess
from cabbage_contracts.errors import InputError, ServiceError
from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.codec import UnreadableError, decode
from cabbage_contracts.messages.work import ConductRun, RunProgress
from cabbage_contracts.rules.run_kinds import called_models, kind_of, paid_models
from cabbage_contracts.values.budget import Allowance, Price, Rate
from cabbage_contracts.values.runs import SHARED_POOL, Attempt, RunSpec, Status
from cabbage_infra.audit.seal import status_of
from cabbage_infra.bus.runs import last_life_event
from cabbage_infra.bus.topology import drop_dead_pools, drop_pool, ensure_pool, queued
from cabbage_infra.llm.calls.claims import sweep_claims
from cabbage_infra.servers.addresses import warn_if_images_are_local
from cabbage_ingest.api import accept_missing, begin_attempt, end_attempt, schedule, stop_early
from cabbage_report.api import Report, counted, paid_so_far


async def allowance_of(context: AppContext, settings: Settings, spec: RunSpec) -> Allowance:
    names = called_models(spec)
    prices = prices_of(names, settings, context.env)
    rates = {name: rate for name in names if (rate := settings.rate_of(name)) != Rate()}
    allowance = Allowance(prices=prices, rates=rates, batch=settings.batch or None)
    if settings.max_cost is None:
        await sweep_claims(context.bus)
        return allowance
    check_priced(paid_models(spec), prices)
    spent = await _spent(context, spec.run_id, prices)
    return allowance.model_copy(update={"max_cost": settings.max_cost, "spent_before": spent})


async def job_allowance(
    context: AppContext, settings: Settings, job: str, models: list[str]
) -> Allowance | None:
    """Return the cap of a job that is no run, such as `ask`. It covers the job's earlier tries too."""
    if settings.max_cost is None:
        await sweep_claims(context.bus)
        return None
    check_priced(models, prices := prices_of(models, settings, context.env))
    spent = await _spent(context, job, prices)
    return Allowance(prices=prices, max_cost=settings.max_cost, spent_before=spent)


async def _spent(context: AppContext, run: str, prices: Mapping[str, Price]) -> float:
    """Return what a run has paid so far, with the calls that a crash lost."""
    await sweep_claims(context.bus)
    await sweep_claims(context.bus, patiently=True)
    await context.catch_up()
    return await context.read(paid_so_far, run, prices)


def check_priced(names: list[str], prices: Mapping[str, Price]) -> None:
    if unknown := [name for name in names if name not in prices]:
        raise InputError(
            f"--max-cost can't hold, since the price of {', '.join(unknown)} is unknown. "
            "Give it in the config file, in dollars for a million tokens:\n"
            f'  [model."{unknown[0]}"]\n  price = {{ input = 1, output = 4 }}'
        )


_LAST_SCORES_SECONDS = 5
_IDLE_HINT_SECONDS = 10
_DATABASE_WAIT_SECONDS = 30
_log = logging.getLogger("cabbage")


class Interrupted(KeyboardInterrupt):
    def __init__(self, report: Report) -> None:
        super().__init__(f"Run {report.run} was interrupted; the same call resumes it.")
        self.report = report


def execute_run(
    session: Session,
    settings: Settings,
    submit: Callable[[AppContext], Awaitable[RunSpec]],
    *,
    remote: bool,
    runner: RunnerProcess | None = None,
) -> Report:
    """Record a run with `submit`. Then start, resume or watch it, and return its report."""

    async def execute(context: AppContext, stopping: asyncio.Event) -> Report:
        spec = await submit(context)
        return await _Execution(context, settings, spec, session.display, stopping, runner).run(remote)

    if remote:
        warn_if_images_are_local(session.env)
    report, interrupted = session.run(execute, "No longer watching." if remote else FINISHING)
    if interrupted and report.status != "complete":
        raise Interrupted(report)
    return report


@dataclass
class _Execution:
    """One command's work on a recorded run."""

    context: AppContext
    settings: Settings
    spec: RunSpec
    display: Display
    stopping: asyncio.Event
    runner: RunnerProcess | None

    def __post_init__(self) -> None:
        self._bus, self._run, self._kind = self.context.bus, self.spec.run_id, kind_of(self.spec)
        self._allowance = Allowance()

    async def run(self, remote: bool) -> Report:
        await list_run(self._bus, self.spec, self.settings.name)
        self._note_latest(self._run)
        if await status_of(self._bus, self._run) == "complete":
            return await self._conclude_again()
        # A database that can't be used is found before any call is paid for.
        await self.context.check_database()
        _log.info("Run %s: %s%s.", self._run, "at most " if self._kind.stops_early else "", _size(self.spec))
        self.display.stops_early = self._kind.stops_early
        await self._bus.connection.subscribe(subjects.progress(self._run), cb=self._show)
        if remote:
            await ensure_pool(self._bus, SHARED_POOL)
            if attempt := await self._begin(SHARED_POOL):
                await self._bus.publish(ConductRun(attempt=attempt, cause=attempt.started_id))
            await self._watch()
            await self._wait_for_the_database()
            return await self._conclude()
        async with hosted(self.context, secrets.token_hex(6), self.stopping) as host:
            if attempt := await self._take_turn(host.tasks.pool):
                await self._host_attempt(host, attempt)
            return await self._conclude()

    async def _begin(self, pool: str) -> Attempt | None:
        if not self.settings.batch and await status_of(self._bus, self._run) not in ("running", "complete"):
            remote = pool == SHARED_POOL
            await check_may_ask_directly(self._bus, self.spec, self.settings, self.context.env, remote=remote)
        self._allowance = await allowance_of(self.context, self.settings, self.spec)
        return await begin_attempt(self._bus, self._run, pool, self._allowance)

    async def _take_turn(self, pool: str) -> Attempt | None:
        """Begin an attempt once no other is running, so that the same command twice at once pays once."""
        while not self.stopping.is_set():
            if attempt := await self._begin(pool):
                return attempt
            if await status_of(self._bus, self._run) == "running":
                _log.info("It is already running elsewhere, so this command watches it.")
            if await self._watch() != "incomplete":
                break
        return None

    async def _host_attempt(self, host: Host, attempt: Attempt) -> None:
        async def wind_down() -> None:
            await host.tasks.finish_calls()
            deadline = time.monotonic() + _LAST_SCORES_SECONDS
            while await queued(self._bus, subjects.SCORING, attempt) and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
            await host.tasks.close()

        await drop_dead_pools(self._bus)
        config = WorkerConfig.for_run(self.spec)
        settle = None
        if self.settings.batch or await open_batches_for(self._bus, self.spec):
            self.display.shows_pace = not self.settings.batch
            settle = partial(settle_open_batches, self._bus, self._run, self.settings, self.context.env)
            config = replace(config, batched=(attempt, self._allowance))
        elif self.runner:
            await ensure_pool(self._bus, host.tasks.pool)
            config = await self.runner.take_over(host, config, self.spec, self.settings)
        await host.serve(config, self.settings)
        outcome = await schedule(self._bus, attempt, self.stopping, wind_down, settle)
        await end_attempt(self._bus, attempt, outcome)
        await drop_pool(self._bus, host.tasks.pool)

    async def _watch(self) -> Status:
        _, last = await last_life_event(self._bus, self._run)
        hint = asyncio.get_running_loop().call_later(
            _IDLE_HINT_SECONDS, self.display.explain_if_idle, self._run
        )
        if not last or last.attempt.pool != SHARED_POOL:
            hint.cancel()
        while (status := await status_of(self._bus, self._run)) == "running" and not self.stopping.is_set():
            await asyncio.sleep(0.2)
        hint.cancel()
        return status

    async def _show(self, message: Msg) -> None:
        with suppress(UnreadableError):
            self.display.update(decode(message.subject, message.data, RunProgress))

    async def _wait_for_the_database(self) -> None:
        """Wait out a restart of the database, which should not cost the watcher its report."""
        deadline = time.monotonic() + _DATABASE_WAIT_SECONDS
        while time.monotonic() < deadline and not self.stopping.is_set():
            with suppress(ServiceError):
                await self.context.catch_up()
                return
            await asyncio.sleep(1)

    async def _conclude(self) -> Report:
        accepted = await accept_missing(self._bus, self.spec) if self.settings.accept_missing else None
        if accepted:
            await list_run(self._bus, accepted, self.settings.name)
        self._note_latest(final := (accepted or self.spec).run_id)
        report = await self.context.report(final, accept_missing=self.settings.accept_missing)
        # Our own reporter has stopped before the run's end, and the bus closes with its host.
        await self.context.update_leaderboard()
        return report

    async def _conclude_again(self) -> Report:
        report = await self._conclude()
        _, last = await last_life_event(self._bus, self._run)
        # The log may have lost only the child that holds what it kept.
        if report.status != "complete" and self._kind.stops_early and last:
            await stop_early(self._bus, self.spec, last.attempt)
            return await self._conclude()
        advice = " --fresh asks again." if self._kind.asks_models else ""
        _log.info("Run %s is already complete, so no call is made.%s", report.run, advice)
        return report

    def _note_latest(self, run: str) -> None:
        # The next study is of the same run, not of this study.
        self.context.note_latest(self.spec.study.of if self.spec.study else run)


def _size(spec: RunSpec) -> str:
    counts = {
        "question": spec.manifest.size,
        "answer": spec.planned_answers,
        "verdict": spec.planned_verdicts,
    }
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count)
