"""What commands do about batches, besides sending them: list, mind, settle and cancel them."""

from collections.abc import Mapping
from contextlib import aclosing
from typing import Any

from cabbage.config import Settings
from cabbage_agents.api import backbone_of
from cabbage_contracts.errors import InputError, ServiceError
from cabbage_contracts.rules.run_kinds import called_models
from cabbage_contracts.values.runs import RunSpec
from cabbage_infra.bus.client import Bus
from cabbage_infra.llm.batches.overlap import Overlap
from cabbage_infra.llm.batches.records import BatchRecord, batches_of, still_running


def check_can_batch(settings: Settings, *, remote: bool) -> None:
    """Refuse what `--batch` can't be used with."""
    from cabbage_infra.llm.batches.interface import check_has_batches

    if remote:
        raise InputError("Workers send no batches, since one command can do that. Leave out --remote.")
    if team := next(filter(backbone_of, settings.evaluated()), None):
        raise InputError(f"{team} is a team, whose every step would wait for a batch. Leave out --batch.")
    for name in (*settings.evaluated(), *settings.judges):
        check_has_batches(name)


async def open_batches_for(bus: Bus, spec: RunSpec) -> list[BatchRecord]:
    """Return the open batches of any run that may hold replies which this one needs."""
    models = called_models(spec)
    return [
        each for each in await batches_of(bus, "*") if each.model in models and each.is_open_to(spec.run_id)
    ]


async def check_may_ask_directly(
    bus: Bus, spec: RunSpec, settings: Settings, env: Mapping[str, str], *, remote: bool
) -> None:
    """Refuse while the run's own batches are running. Another run's batch is met at its first request."""
    if remote:
        await _check_workers_may_ask(bus, spec)
    if not (awaited := [each for each in await batches_of(bus, spec.run_id) if each.is_awaited]):
        return
    from cabbage_infra.llm.batches.apis import BatchApis, is_running

    async with aclosing(BatchApis(settings.providers(env))) as apis:
        for record in awaited:
            if await is_running(apis, record):
                raise InputError(still_running(record))


async def _check_workers_may_ask(bus: Bus, spec: RunSpec) -> None:
    """Refuse to have workers ask what a batch may hold, since they read none."""
    batches = {each.run: each for each in await open_batches_for(bus, spec) if each.is_awaited}
    batches |= {each.run: each for each in await batches_of(bus, spec.run_id) if not each.is_closed}
    overlap = Overlap(bus, spec.run_id)
    for run, record in batches.items():
        if await overlap.shares_questions(run):
            giving_up = f", or give it up with `cabbage cancel {run}`" if run != spec.run_id else ""
            raise InputError(
                f"{record.title} has some of these questions, and workers would pay for them again. "
                f"Collect it with the command of run {run} and --batch{giving_up}."
            )


async def settle_open_batches(bus: Bus, run: str, settings: Settings, env: Mapping[str, str]) -> None:
    """Account for the batches of a run that needs no further reply."""
    from cabbage_infra.llm.batches.apis import BatchApis
    from cabbage_infra.llm.batches.settling import settle_batches

    async with aclosing(BatchApis(settings.providers(env))) as apis:
        await settle_batches(bus, apis, run, settings.batch_poll_seconds)


async def batch_summaries(bus: Bus, run: str) -> list[dict[str, Any]]:
    """Return a run's batches as the log last saw them."""
    return [
        {
            "batch": record.name,
            "provider_id": record.provider_id,
            "role": record.role,
            "model": record.model,
            "requests": record.requests,
            "state": record.state,
            "planned_at": record.planned_at.isoformat(timespec="milliseconds"),
        }
        for record in await batches_of(bus, run)
    ]


async def cancel_batches(bus: Bus, run: str, settings: Settings, env: Mapping[str, str]) -> list[str]:
    """Cancel a run's open batches, and return a sentence on each. Raises `ServiceError` if one is left."""
    log = await batches_of(bus, run)
    if not (awaited := [record for record in log if record.is_awaited]):
        return []
    from cabbage_infra.llm.batches.apis import BatchApis, cancel_batch

    said, failures = [], []
    async with aclosing(BatchApis(settings.providers(env))) as apis:
        for record in awaited:
            try:
                said.append(f"{record.title} {await cancel_batch(apis, record)}")
            except (InputError, ServiceError) as error:
                failures.append(
                    f"{record.title} is not cancelled. {error} After {record.ends_by:%Y-%m-%d %H:%M} UTC "
                    "it has expired, and this command gives it up without the provider."
                )
            else:
                await log.change(record, "cancelled")
    if failures:
        raise ServiceError("\n".join([*said, *failures]))
    return [*said, "Requests that had finished are billed, and the run's command collects them."]
