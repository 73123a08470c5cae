"""Starting or resuming a run, and seeing it through to its report."""

import asyncio
import logging
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress

from nats.aio.msg import Msg

from cabbage.hosting import Duties, Host, hosted
from cabbage.installation import Installation
from cabbage.planning import judges_of, rubrics_of
from cabbage.progress import Display
from cabbage.settings import Settings
from cabbage_contracts import subjects
from cabbage_contracts.codec import UnreadableError, decode
from cabbage_contracts.runs import SHARED_POOL, Attempt, RunSpec, Status
from cabbage_contracts.work import ConductRun, RunProgress
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.topology import drop_dead_pools, drop_pool, ensure_pool, queued
from cabbage_infra.errors import InputError
from cabbage_infra.models.providers import check_ready
from cabbage_ingest.attempts import begin_attempt, end_attempt, status_of
from cabbage_ingest.conductor import conduct
from cabbage_ingest.lineage import rejudged
from cabbage_ingest.staging import Staging
from cabbage_ingest.submission import publish_questions, publish_run, run_history, with_generation
from cabbage_report.results import Report

_LAST_SCORES_SECONDS = 5
_log = logging.getLogger("cabbage")


async def submit(
    site: Installation, settings: Settings, spec: RunSpec, staging: Staging, *, fresh: bool, remote: bool
) -> RunSpec:
    history = await run_history(site.bus)
    spec = await with_generation(site.bus, spec, history, fresh)
    if not remote:
        await _check_ready(
            site, settings, spec, (m.name for m in (*spec.models, *(j.model for j in spec.judges)))
        )
    await publish_questions(site.bus, spec, staging)
    await publish_run(site.bus, spec, history, fresh)
    return spec


async def submit_rejudging(site: Installation, settings: Settings, run: str, *, remote: bool) -> RunSpec:
    parent = await site.find(run)
    if not parent.spec.judges:
        raise InputError(
            f"Run {parent.run} has no long or procedure questions, so there is nothing to judge."
        )
    if await status_of(site.bus, parent.run) == "running":
        raise InputError(f"Run {parent.run} is still running. Wait for it, or `cabbage cancel {parent.run}`.")
    history = await run_history(site.bus)
    rubrics = rubrics_of(settings, list(parent.spec.rubrics), parent.spec.rubrics)
    spec = rejudged(parent.spec, judges_of(settings, parent.spec.protocol), rubrics, history)
    spec = spec.model_copy(update={"accept_missing": spec.accept_missing or settings.accept_missing})
    if not remote:
        await _check_ready(site, settings, spec, settings.judges)
    await publish_run(site.bus, spec, history)
    return spec


async def see_through(
    site: Installation,
    settings: Settings,
    spec: RunSpec,
    display: Display,
    stopping: asyncio.Event,
    *,
    remote: bool,
) -> Report:
    bus, run = site.bus, spec.run_id

    async def show(message: Msg) -> None:
        with suppress(UnreadableError):
            display.update(decode(message.subject, message.data, RunProgress))

    # A database that can't be used is found before any call is paid for.
    await site.catch_up()
    if await status_of(bus, run) == "complete":
        _log.info("Run %s is already complete, so no call is made. --fresh asks again.", run)
        return await site.report(run)
    _log.info("Run %s: %s.", run, _size(spec))
    await bus.connection.subscribe(subjects.progress(run), cb=show)
    if remote:
        await _hand_to_workers(bus, run, display, stopping)
        return await site.report(run)
    async with hosted(site, secrets.token_hex(6), stopping) as host:
        if attempt := await _take_turn(bus, run, host.pool, stopping):
            await _host_attempt(bus, host, settings, spec, attempt, stopping)
        return await site.report(run)


async def _host_attempt(
    bus: Bus, host: Host, settings: Settings, spec: RunSpec, attempt: Attempt, stopping: asyncio.Event
) -> None:
    async def wind_down() -> None:
        await host.finish_calls()
        deadline = time.monotonic() + _LAST_SCORES_SECONDS
        while await queued(bus, subjects.SCORING, attempt) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        await host.close()

    await drop_dead_pools(bus)
    models = [] if spec.answers_from else [model.name for model in spec.models]
    await host.serve(
        Duties(("runner", "judge", "report"), models, [j.model.name for j in spec.judges]), settings
    )
    await end_attempt(bus, attempt, await conduct(bus, attempt, stopping, wind_down))
    await drop_pool(bus, host.pool)


async def _take_turn(bus: Bus, run: str, pool: str, stopping: asyncio.Event) -> Attempt | None:
    """The same command twice at once pays once: the second waits, and goes on if the first stops short."""
    while not stopping.is_set():
        if attempt := await begin_attempt(bus, run, pool):
            return attempt
        if await status_of(bus, run) == "running":
            _log.info("It is already running elsewhere, so this command watches it.")
        if await _watch(bus, run, stopping) != "incomplete":
            break
    return None


async def _hand_to_workers(bus: Bus, run: str, display: Display, stopping: asyncio.Event) -> None:
    await ensure_pool(bus, SHARED_POOL)
    if attempt := await begin_attempt(bus, run, SHARED_POOL):
        await bus.publish(ConductRun(attempt=attempt, cause=attempt.started_id))
    hint = asyncio.get_running_loop().call_later(10, display.explain_if_idle)
    await _watch(bus, run, stopping)
    hint.cancel()


async def _watch(bus: Bus, run: str, stopping: asyncio.Event) -> Status:
    while (status := await status_of(bus, run)) == "running" and not stopping.is_set():
        await asyncio.sleep(0.2)
    return status


async def _check_ready(site: Installation, settings: Settings, spec: RunSpec, names: Iterable[str]) -> None:
    if await status_of(site.bus, spec.run_id) != "complete":
        for name in names:
            check_ready(name, settings.providers(site.env))


def _size(spec: RunSpec) -> str:
    counts = {
        "question": spec.manifest.size,
        "answer": spec.planned_answers,
        "verdict": spec.planned_verdicts,
    }
    return ", ".join(f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count)
