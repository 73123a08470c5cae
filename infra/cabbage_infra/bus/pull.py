"""Pull requests that hand over each message as it arrives.

nats-py's `fetch` holds early messages back while it waits for a full batch, and FastStream's
concurrent subscribers prefetch messages that then get no heartbeat.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from cabbage_infra.bus.client import Bus

_NORMAL_ENDINGS = ("404", "408", "409")


class Delivery(NamedTuple):
    times: int
    stream_sequence: int
    consumer_sequence: int

    @classmethod
    def of(cls, message: Msg) -> "Delivery":
        tokens = message.reply.split(".")
        # Newer servers put a domain and an account before the stream's name.
        first = 4 if len(tokens) == 9 else 6
        return cls(*map(int, tokens[first : first + 3]))


class Puller:
    def __init__(self, bus: Bus, on_message: Callable[[Msg], None]) -> None:
        self._connection = bus.connection
        self._on_message = on_message
        self._inbox = self._connection.new_inbox()
        self._subscription: Subscription | None = None
        self._requests = 0
        self._owed = 0
        self._ended = asyncio.Event()
        self._answered = False

    async def pull(self, stream: str, consumer: str, *, patience: float, **request: int) -> bool:
        """Wait until the request is filled or over. False if no such consumer answered."""
        if self._connection.is_reconnecting:
            return False  # Requests would pile up, and all be filled at once when the server is back.
        if self._subscription is None:
            self._subscription = await self._connection.subscribe(f"{self._inbox}.*", cb=self._receive)
        self._requests += 1
        self._owed, self._answered = request["batch"], False
        self._ended.clear()
        await self._connection.publish(
            f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}",
            msgspec.json.encode(request),
            reply=f"{self._inbox}.{self._requests}",
        )
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self._ended.wait()
        return self._answered

    async def close(self) -> None:
        """Stop listening, after handing over what was already on its way."""
        if self._subscription is not None and self._connection.is_connected:
            await self._subscription.drain()  # type: ignore[no-untyped-call]

    async def _receive(self, message: Msg) -> None:
        if message.reply:
            self._answered = True
            self._owed -= 1
            self._on_message(message)
            if self._owed <= 0:
                self._ended.set()
        elif message.subject == f"{self._inbox}.{self._requests}":
            self._answered = (message.headers or {}).get("Status") in _NORMAL_ENDINGS
            self._ended.set()
