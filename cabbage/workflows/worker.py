"""A worker process: waits for its servers, serves the shared queues, and drains when it is stopped."""

import asyncio
import logging
import socket
import time
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass
from pkgutil import resolve_name

import nats.errors

from cabbage.config import Settings
from cabbage.connection import connect_bus
from cabbage.event_loop import FINISHING, first_error, run_until_done
from cabbage.host import Host, WorkerConfig, hosted
from cabbage_contracts.errors import ServiceError
from cabbage_contracts.messages import subjects
from cabbage_contracts.values.runs import SHARED_POOL
from cabbage_infra.blobs import open_blobs
from cabbage_infra.bus.client import ReconnectingBus, is_away
from cabbage_infra.bus.connection import RefusedError
from cabbage_infra.bus.topology import ack_seconds
from cabbage_infra.home import Home
from cabbage_infra.llm.providers.registry import CLIENTS
from cabbage_infra.llm.providers.targets import resolve
from cabbage_infra.servers.addresses import Addresses, warn_if_images_are_local
from cabbage_infra.servers.local import worker_servers
from cabbage_infra.telemetry import Listener, Outcome, WorkItem, listening

_TICK_SECONDS = 0.2
_RETRY_SECONDS = 1
# How long a stopping worker holds on to paid replies while NATS is away.
_LAST_CHANCE_SECONDS = 60
_PAYING = (subjects.ASKING.stage, subjects.JUDGING.stage)
_log = logging.getLogger("cabbage")


def work(
    config: WorkerConfig, settings: Settings, env: Mapping[str, str], address: tuple[str, int] | None
) -> None:
    """Serve the shared queues until stopped. `address` is the host and port for health and metrics."""
    import_clients([*settings.called_for(config.models), *config.judges], settings, env)
    with ExitStack() as stack:
        port = None
        if address:
            from cabbage_infra.telemetry.health import listen

            port = stack.enter_context(listen(*address))
        reports = "report" in config.services
        addresses = stack.enter_context(worker_servers(Home.from_env(env), env, reports=reports))
        if config.models:
            open_blobs(addresses.blobs_url)  # A bad setting is not worth waiting for NATS.
            warn_if_images_are_local(env)
        run_until_done(lambda stop: _Worker(config, settings, env, addresses, stop).live(port), FINISHING)


def import_clients(models: Iterable[str], settings: Settings, env: Mapping[str, str]) -> None:
    """Import the models' SDKs now. At the first call, that would stop the heartbeats of the work in hand."""
    for name in models:
        if (api := resolve(name, settings.providers(env)).api) in ("openai", "google", "ollama"):
            resolve_name(CLIENTS[api])


class _PaidWork(Listener):
    def __init__(self) -> None:
        self.in_hand = self.abandoned = 0

    def began(self, piece: WorkItem) -> None:
        self.in_hand += piece.stage in _PAYING

    def ended(self, piece: WorkItem, outcome: Outcome, seconds: float) -> None:
        self.in_hand -= piece.stage in _PAYING
        self.abandoned += piece.stage in _PAYING and outcome == "abandoned"


@dataclass
class _Worker:
    config: WorkerConfig
    settings: Settings
    env: Mapping[str, str]
    addresses: Addresses
    stopping: asyncio.Event

    def __post_init__(self) -> None:
        self._ack_seconds = ack_seconds(self.env)
        self._paid = _PaidWork()
        self._host: Host | None = None  # while it is serving

    async def live(self, port: socket.socket | None) -> None:
        async with AsyncExitStack() as stack:
            if port:
                from cabbage_infra.telemetry.health import serving

                await stack.enter_async_context(serving(port, self._why_not_ready))
            stack.enter_context(listening(self._paid))
            session = asyncio.create_task(self._keep_serving())
            try:
                await self._while_worth_it(session)
            finally:
                session.cancel()
                await asyncio.wait([session])
        if not session.cancelled():
            session.result()
        if self._paid.abandoned:
            raise ServiceError(
                f"Stopped without NATS, so the work in hand ({self._paid.abandoned}) is not recorded. "
                "Another worker will do it again."
            )

    async def _while_worth_it(self, session: "asyncio.Task[None]") -> None:
        """Wait until the session ends, or is told to stop and has nothing that it could still record."""
        was_away, deadline = False, None
        while not (await asyncio.wait([session], timeout=_TICK_SECONDS))[0]:
            away = self._host is not None and is_away(self._host.context.bus.connection)
            if self._host and away != was_away:
                _log.warning("Lost NATS. Waiting for it to come back." if away else "NATS is back.")
            was_away = away
            if not self.stopping.is_set() or (self._host and not away):
                deadline = None
            elif not self._paid.in_hand or (deadline and time.monotonic() > deadline):
                return
            elif not deadline:
                _log.warning("Waiting up to %d s for NATS, to record the work in hand.", _LAST_CHANCE_SECONDS)
                deadline = time.monotonic() + _LAST_CHANCE_SECONDS

    async def _keep_serving(self) -> None:
        complaint = ""
        while not self.stopping.is_set():
            self._paid.abandoned = 0
            try:
                await self._serve()
            except* (ServiceError, nats.errors.Error) as errors:
                if isinstance(error := first_error(errors), RefusedError):
                    raise error from None
                if complaint != str(error):
                    waiting = "" if self.stopping.is_set() else "Waiting to start. "
                    _log.warning("%s%s", waiting, complaint := str(error))
                await asyncio.sleep(_RETRY_SECONDS)

    async def _serve(self) -> None:
        config = self.config
        async with connect_bus(self.addresses, self.env, only_answers=config.only_answers) as context:
            context.bus = ReconnectingBus(context.bus.connection, self._ack_seconds)
            try:
                async with hosted(context, SHARED_POOL, self.stopping) as host:
                    await host.serve(config, self.settings)
                    self._host = host
                    _log.info("Ready: %s.", _describe(config))
                    await self.stopping.wait()
            finally:
                self._host = None

    async def _why_not_ready(self) -> str:
        if self.stopping.is_set():
            return "draining"
        if self._host is None:
            return "starting"
        if not self._host.context.bus.connection.is_connected:
            return "NATS is away"
        return await self._host.why_not_ready()


def _describe(config: WorkerConfig) -> str:
    served = (("asking", config.models), ("judging with", config.judges))
    return "; ".join([", ".join(config.services), *(f"{role} {', '.join(ns)}" for role, ns in served if ns)])
