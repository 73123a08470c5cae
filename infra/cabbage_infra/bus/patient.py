"""A bus for workers, which outlast an outage and must not drop a paid reply during one."""

import asyncio
from typing import Any

from nats.aio.client import Client

from cabbage_infra.bus.client import Bus, JetStreamError
from cabbage_infra.errors import ServiceError


def is_away(connection: Client) -> bool:
    return connection.is_reconnecting or connection.is_connecting


class PatientBus(Bus):
    """While the server is away, a request waits for it, however long that takes."""

    async def _request(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        connection = self.connection
        while True:
            while is_away(connection):
                await asyncio.sleep(0.05)
            reconnects = connection.stats["reconnects"]
            try:
                return await super()._request(*arguments, **options)
            except JetStreamError:
                raise
            except ServiceError:
                if connection.is_connected and connection.stats["reconnects"] == reconnects:
                    raise
