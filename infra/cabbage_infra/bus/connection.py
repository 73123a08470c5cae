"""Opening the bus through a FastStream broker."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import nats.errors
from faststream.nats import NatsBroker

from cabbage_infra.bus.client import Bus
from cabbage_infra.errors import ServiceError
from cabbage_infra.urls import public

_CONNECT_SECONDS = 5
_log = logging.getLogger("cabbage")


@asynccontextmanager
async def open_broker(url: str) -> AsyncIterator[tuple[NatsBroker, Bus]]:
    last_error: list[Exception] = []

    async def remember(error: Exception) -> None:
        last_error[:] = [error]
        _log.debug("NATS: %r", error)

    # With finite reconnects, FastStream spins and ignores SIGTERM once they run out.
    broker = NatsBroker(
        url.split(","),
        max_reconnect_attempts=-1,
        reconnect_time_wait=1,
        error_cb=remember,
        logger=None,
        apply_types=False,
    )
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            connection = await broker.connect()
    except (OSError, nats.errors.Error) as error:
        address = public(url)
        cause = last_error[0] if last_error else error
        raise ServiceError(f"Can't connect to NATS at {address} ({cause}). Check CABBAGE_NATS_URL.") from None
    try:
        yield broker, Bus(connection)
    finally:
        await connection.close()
