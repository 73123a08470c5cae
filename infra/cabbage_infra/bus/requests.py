"""Request and reply on one inbox.

An answer takes several requests, and nats-py's own costs a random token and a timer for each.
"""

import asyncio
from itertools import count

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

_SWEEP_SECONDS = 0.1
_NO_RESPONDERS = "503"


class Requests:
    def __init__(self, connection: Client) -> None:
        self._connection = connection
        self._inbox: str | None = None
        self._numbers = count()
        self._waiting: dict[str, tuple[asyncio.Future[Msg], float]] = {}
        self._is_sweeping = False

    async def ask(
        self, subject: str, payload: bytes, seconds: float, headers: dict[str, str] | None
    ) -> bytes:
        """Raises `TimeoutError` or `NoRespondersError`, as nats-py does."""
        if self._inbox is None:
            self._inbox = self._connection.new_inbox()
            await self._connection.subscribe(f"{self._inbox}.*", cb=self._receive)
        loop, reply_to = asyncio.get_running_loop(), f"{self._inbox}.{next(self._numbers)}"
        replied: asyncio.Future[Msg] = loop.create_future()
        self._waiting[reply_to] = replied, loop.time() + seconds
        if not self._is_sweeping:
            self._sweep(loop)
        try:
            await self._connection.publish(subject, payload, reply_to, headers)
            reply = await replied
        finally:
            del self._waiting[reply_to]
        if reply.headers and reply.headers.get("Status") == _NO_RESPONDERS:
            raise nats.errors.NoRespondersError
        return reply.data

    async def _receive(self, reply: Msg) -> None:
        if (waiting := self._waiting.get(reply.subject)) and not waiting[0].done():
            waiting[0].set_result(reply)

    def _sweep(self, loop: asyncio.AbstractEventLoop) -> None:
        now = loop.time()
        for replied, deadline in self._waiting.values():
            if deadline <= now and not replied.done():
                replied.set_exception(TimeoutError())
        self._is_sweeping = bool(self._waiting)
        if self._is_sweeping:
            loop.call_later(_SWEEP_SECONDS, self._sweep, loop)
