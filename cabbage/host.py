"""Hosts the services' applications in one process, for `run` and `worker` alike."""

import asyncio
import os
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from typing import Self

from faststream import FastStream

from cabbage.bootstrap import create_app
from cabbage.config import Settings
from cabbage.connection import BusContext
from cabbage_agents.api import backbone_of
from cabbage_contracts.errors import InputError
from cabbage_contracts.messages import subjects
from cabbage_contracts.messages.work import WorkerSeen
from cabbage_contracts.values.budget import Allowance
from cabbage_contracts.values.calls import Role
from cabbage_contracts.values.runs import SHARED_POOL, Attempt, RunSpec
from cabbage_infra.blobs import open_blobs
from cabbage_infra.bus.presence import Presence
from cabbage_infra.bus.service import ServiceContext, ServiceTasks
from cabbage_infra.bus.topology import ensure_pool
from cabbage_infra.llm.batches.account import BatchAccount
from cabbage_infra.llm.batches.apis import BatchApis
from cabbage_infra.llm.batches.calls import BatchedCalls
from cabbage_infra.llm.calls.claims import Caller, open_caller
from cabbage_infra.llm.calls.recorded import RecordedCalls
from cabbage_infra.llm.endpoint import Endpoint
from cabbage_infra.servers.durability import sync_log


@dataclass(frozen=True)
class WorkerConfig:
    """The services that a process hosts, and the models, teams and judges that they serve."""

    services: Collection[str]
    models: Collection[str]
    judges: Collection[str]
    # Where calls go into batches or may have replies in one, their attempt and what it may spend.
    batched: tuple[Attempt, Allowance] | None = None

    @classmethod
    def for_services(cls, services: Iterable[str], settings: Settings) -> Self:
        """Return what a shared worker serves. Raises `InputError` if a service would have no model."""
        services, evaluated = sorted(set(services)), settings.evaluated()
        own = {
            "runner": [name for name in evaluated if not backbone_of(name)],
            "agents": [name for name in evaluated if backbone_of(name)],
        }
        if "runner" in services and not own["runner"]:
            teams_too = " Teams are served by `cabbage worker agents`." if own["agents"] else ""
            raise InputError(f"A runner needs the models that it serves: --model provider/model.{teams_too}")
        if "agents" in services and not own["agents"]:
            raise InputError(
                "The agent service needs the teams that it serves: --model agents/provider/model."
            )
        return cls(
            services,
            models=[name for service in services for name in own.get(service, ())],
            judges=sorted(set(settings.judges or own["runner"])) if "judge" in services else (),
        )

    @classmethod
    def for_run(cls, spec: RunSpec) -> Self:
        """Return what a command hosts for its own run, which it schedules itself."""
        models = spec.asked()
        answering = sorted({"agents" if backbone_of(name) else "runner" for name in models})
        return cls(
            (*answering, "judge", "report"), models, [judge.model.name for judge in spec.called_judges]
        )

    @property
    def only_answers(self) -> bool:
        """Whether the worker makes do with a runner's NATS permissions."""
        return {"runner", "agents"}.issuperset(self.services)


class ModelCalls:
    """The endpoints of one process. A model has one, whatever its roles, so its limits hold across them."""

    def __init__(
        self, context: BusContext, settings: Settings, caller: Caller, stopping: asyncio.Event
    ) -> None:
        self._providers = settings.providers(context.env)
        self._settings = settings
        self._caller = caller
        self._stopping = stopping
        self._endpoints: dict[str, Endpoint] = {}

    def of(
        self, model: str, role: Role, is_covered: Callable[[str], Awaitable[bool]] | None = None
    ) -> RecordedCalls:
        rate = self._settings.rate_of(model)
        return RecordedCalls(self._caller, self._endpoint(model), role, rate, is_covered)

    def batched(self, model: str, role: Role, account: BatchAccount) -> BatchedCalls:
        rate = self._settings.rate_of(model)
        return BatchedCalls(self._caller, self._endpoint(model), role, rate, model, account)

    def _endpoint(self, model: str) -> Endpoint:
        if model not in self._endpoints:
            self._endpoints[model] = Endpoint(
                model, self._providers, self._settings.concurrency_of(model), self._stopping
            )
        return self._endpoints[model]

    async def aclose(self) -> None:
        await asyncio.gather(*(endpoint.aclose() for endpoint in self._endpoints.values()))


@asynccontextmanager
async def open_calls(
    context: BusContext, settings: Settings, stopping: asyncio.Event, *, may_sweep: bool = True
) -> AsyncIterator[ModelCalls]:
    """Yield the means to call models. A runner's permissions don't let it sweep the claims of others."""
    async with (
        open_caller(context.bus, may_sweep=may_sweep) as caller,
        aclosing(ModelCalls(context, settings, caller, stopping)) as calls,
    ):
        yield calls


@dataclass
class Host:
    """Starts applications on one connection, and holds what they have opened."""

    context: BusContext
    tasks: ServiceTasks
    _opened: AsyncExitStack
    apps: list[FastStream] = field(default_factory=list)
    _readiness: list[Callable[[], Awaitable[str]]] = field(default_factory=list)

    async def serve(self, config: WorkerConfig, settings: Settings) -> None:
        context, tasks = self.context, self.tasks
        if not config.only_answers:
            await ensure_pool(context.bus, tasks.pool)
        calls = await self._opened.enter_async_context(
            open_calls(context, settings, tasks.stopping, may_sweep=not config.only_answers)
        )
        presence = self._presence(config) if tasks.pool == SHARED_POOL else None
        service = self._service_context(config, settings, calls, presence)
        self.apps = [create_app(name, service) for name in config.services]
        # No work is taken until every application has what it needs, such as its database.
        for app in self.apps:
            await self._opened.enter_async_context(app.lifespan_context())
        if presence:
            tasks.run_until_closed(presence.keep(tasks.closing))
        for app in self.apps:
            await app.start()

    async def why_not_ready(self) -> str:
        """Return the first complaint of an application, or nothing."""
        for check in self._readiness:
            if complaint := await check():
                return complaint
        return ""

    def _service_context(
        self, config: WorkerConfig, settings: Settings, calls: ModelCalls, presence: Presence | None
    ) -> ServiceContext[RecordedCalls]:
        account = self._batch_account(*config.batched, settings) if config.batched else None

        def recorded(model: str, role: Role, lanes: Collection[str]) -> RecordedCalls:
            if account:
                batched = calls.batched(model, role, account)
                self._opened.enter_context(closing(batched.batcher.spool))
                self.tasks.run_until_stopped(batched.batcher.serve(self.tasks.stopping))
                return batched
            is_covered = partial(presence.is_covered, lanes, role == "judge") if presence else None
            return calls.of(model, role, is_covered)

        context, teams = self.context, tuple(filter(backbone_of, config.models))
        return ServiceContext(
            broker=context.broker,
            bus=context.bus,
            tasks=self.tasks,
            env=context.env,
            blobs_url=context.addresses.blobs_url,
            database_url=context.database_url,
            log=context.log,
            offline=settings.offline,
            models={name: recorded(name, "answer", [name]) for name in config.models if name not in teams},
            judges={name: recorded(name, "judge", [name]) for name in config.judges},
            teams=teams,
            members={name: recorded(name, "answer", teams) for name in settings.called_for(teams)},
            slots={name: settings.concurrency_of(name) for name in (*config.models, *config.judges)},
            readiness=self._readiness,
        )

    def _batch_account(self, attempt: Attempt, allowance: Allowance, settings: Settings) -> BatchAccount:
        context = self.context
        apis = BatchApis(settings.providers(context.env))
        self._opened.push_async_callback(apis.aclose)
        return BatchAccount(
            bus=context.bus,
            blobs=open_blobs(context.addresses.blobs_url),
            apis=apis,
            attempt=attempt,
            allowance=allowance,
            poll_seconds=settings.batch_poll_seconds,
            sync=partial(sync_log, context.bus),
        )

    def _presence(self, config: WorkerConfig) -> Presence:
        ourself = WorkerSeen(
            worker=secrets.token_hex(6),
            host=socket.gethostname(),
            pid=os.getpid(),
            version=version("cabbage-eval"),
            services=tuple(config.services),
            models=tuple(config.models),
            judges=tuple(config.judges),
        )
        return Presence(self.context.bus, ourself, self.tasks.in_hand, self.tasks.stopping)


@asynccontextmanager
async def hosted(context: BusContext, pool: str, stopping: asyncio.Event) -> AsyncIterator[Host]:
    """Yield a host that answers for a pool. Stopping it closes the bus, so use the bus inside."""

    async def still_here(_message: object) -> str:
        return "here"

    if pool != SHARED_POOL:
        context.broker.subscriber(subjects.ping(pool))(still_here)
    await context.broker.start()
    # Others take a pool that doesn't answer for dead, so the server must know of us before we use it.
    await context.bus.connection.flush()
    async with AsyncExitStack() as opened, asyncio.TaskGroup() as group:
        host = Host(context, ServiceTasks(context.bus, pool, group, stopping), opened)
        yield host
        await host.tasks.close()
    # The first application to stop drains the connection that they share, so none may stop earlier.
    if context.bus.connection.is_connected:
        for app in host.apps:
            await app.stop()
        await context.broker.stop()
