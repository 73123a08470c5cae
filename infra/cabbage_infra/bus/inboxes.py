"""Receives replies and deliveries, of which a run has a dozen for each answer.

nats-py parses each message's headers, and passes it through a queue to a task. Our inboxes need none of that,
and take their messages straight from its parser.
"""

import asyncio
from collections.abc import Callable
from itertools import count

import nats.errors
from nats.aio.client import Client
from nats.aio.subscription import Subscription

# Takes a message's subject, reply subject, payload and raw headers. It must not raise.
Receiver = Callable[[bytes, bytes, bytes, bytes | None], None]

_SWEEP_SECONDS = 0.1
_NO_RESPONDERS = b"503"


class _Router:
    """Stands in for a connection's `_process_msg`, and passes on what is for no inbox of ours."""

    def __init__(self, connection: Client) -> None:
        self.receivers: dict[int, Receiver] = {}
        self._others = connection._process_msg

    async def __call__(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        if receiver := self.receivers.get(sid):
            receiver(subject, reply, data, headers)
        else:
            await self._others(sid, subject, reply, data, headers)


class Inbox:
    """The subjects below one random prefix, whose messages go to a receiver as they are read."""

    def __init__(self, connection: Client, receiver: Receiver) -> None:
        if not isinstance(router := connection._process_msg, _Router):
            router = connection._process_msg = _Router(connection)  # type: ignore[method-assign]
        self._connection, self._router, self._receiver = connection, router, receiver
        self._prefix, self._numbers = connection.new_inbox(), count()
        self._subscription: Subscription | None = None
        self.is_open = False

    async def open(self) -> None:
        self.is_open = True
        # Set first, since another task's reply can come while this one still waits for the socket.
        self._router.receivers[self._connection._sid + 1] = self._receiver
        self._subscription = await self._connection.subscribe(f"{self._prefix}.*")

    def new_subject(self) -> str:
        return f"{self._prefix}.{next(self._numbers)}"

    async def close(self) -> None:
        """Stop listening, after handing over what was already on its way."""
        if self._subscription and self._connection.is_connected:
            await self._subscription.drain()  # type: ignore[no-untyped-call]
            del self._router.receivers[self._subscription._id]


def status_in(headers: bytes | None) -> bytes:
    """Return the code of a message of the server's own, which begins as `NATS/1.0 503` does."""
    return headers[9:12] if headers and headers.startswith(b"NATS/1.0 ") else b""


class Requests:
    """Request and reply on one inbox, since nats-py's own costs a random token and a timer for each."""

    def __init__(self, connection: Client) -> None:
        self._connection = connection
        self._inbox = Inbox(connection, self._receive)
        # A reply of None says that nobody listens.
        self._waiting: dict[str, tuple[asyncio.Future[bytes | None], float]] = {}
        self._is_sweeping = False

    async def ask(
        self, subject: str, payload: bytes, seconds: float, headers: dict[str, str] | None
    ) -> bytes:
        """Return the reply, or raise `TimeoutError` or `NoRespondersError` as nats-py does."""
        if not self._inbox.is_open:
            await self._inbox.open()
        loop, reply_to = asyncio.get_running_loop(), self._inbox.new_subject()
        replied: asyncio.Future[bytes | None] = loop.create_future()
        self._waiting[reply_to] = replied, loop.time() + seconds
        if not self._is_sweeping:
            self._sweep(loop)
        try:
            await self._connection.publish(subject, payload, reply_to, headers)
            reply = await replied
        finally:
            del self._waiting[reply_to]
        if reply is None:
            raise nats.errors.NoRespondersError
        return reply

    def _receive(self, subject: bytes, _reply: bytes, data: bytes, headers: bytes | None) -> None:
        if (waiting := self._waiting.get(subject.decode(errors="replace"))) and not waiting[0].done():
            waiting[0].set_result(None if status_in(headers) == _NO_RESPONDERS else data)

    def _sweep(self, loop: asyncio.AbstractEventLoop) -> None:
        now = loop.time()
        for replied, deadline in self._waiting.values():
            if deadline <= now and not replied.done():
                replied.set_exception(TimeoutError())
        self._is_sweeping = bool(self._waiting)
        if self._is_sweeping:
            loop.call_later(_SWEEP_SECONDS, self._sweep, loop)
