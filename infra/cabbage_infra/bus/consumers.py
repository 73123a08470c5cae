"""Pulls messages from a consumer, and reads a stream of the log in order.

Each message is handed over as it arrives. nats-py's `fetch` holds early messages back while it waits for a
full batch, and FastStream's concurrent subscribers prefetch messages that then get no heartbeat.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import NamedTuple, Self

import msgspec
from nats.aio.msg import Msg

from cabbage_contracts.errors import ServiceError
from cabbage_contracts.messages.codec import UnreadableError, decode
from cabbage_contracts.messages.events import Event
from cabbage_contracts.messages.subjects import Stream
from cabbage_infra.bus.client import Bus
from cabbage_infra.bus.inboxes import Inbox, status_in
from cabbage_infra.bus.topology import NANOSECONDS

_NORMAL_ENDINGS = (b"404", b"408", b"409")

_BATCH_MESSAGES = 1000
_BATCH_BYTES = 4 * 2**20
# About a minute of empty batches, which is longer than any election.
_MOST_MISSES = 150
# The server keeps each block in which it has looked a message up in memory for some seconds.
_FEW_SUBJECTS = 16


class Delivery(NamedTuple):
    times: int
    stream_sequence: int
    consumer_sequence: int

    @classmethod
    def of(cls, message: Msg) -> "Delivery":
        tokens = message.reply.split(".")
        # Newer servers put a domain and an account before the stream's name.
        first = 4 if len(tokens) == 9 else 6
        return cls(int(tokens[first]), int(tokens[first + 1]), int(tokens[first + 2]))


class PullConsumer:
    """Makes pull requests, and hands over each message as it arrives."""

    def __init__(self, bus: Bus, on_message: Callable[[Msg], None]) -> None:
        self._connection = bus.connection
        self._on_message = on_message
        self._inbox = Inbox(self._connection, self._receive)
        self._latest_request = ""
        self._owed = 0
        self._ended = asyncio.Event()
        self._answered = False

    async def pull(self, stream: str, consumer: str, *, patience: float, **request: int) -> bool:
        """Wait until the request is filled or over. False if no such consumer answered."""
        if self._connection.is_reconnecting:
            return False  # Requests would pile up, and all be filled at once when the server is back.
        if not self._inbox.is_open:
            await self._inbox.open()
        self._latest_request = self._inbox.new_subject()
        self._owed, self._answered = request["batch"], False
        self._ended.clear()
        await self._connection.publish(
            f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}",
            msgspec.json.encode(request),
            reply=self._latest_request,
        )
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self._ended.wait()
        return self._answered

    async def close(self) -> None:
        """Stop listening, after handing over what was already on its way."""
        await self._inbox.close()

    def _receive(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        name = subject.decode(errors="replace")
        if reply:
            self._answered = True
            self._owed -= 1
            self._on_message(Msg(self._connection, name, reply.decode(errors="replace"), data))
            if self._owed <= 0:
                self._ended.set()
        elif name == self._latest_request:
            self._answered = status_in(headers) in _NORMAL_ENDINGS
            self._ended.set()


class Stored(NamedTuple):
    sequence: int
    subject: str
    data: bytes


class LogReader:
    """Reads a stream in batches. The position is the reader's own; its server-side consumer is disposable."""

    def __init__(self, bus: Bus, stream: Stream, subject: str | None = None, after: int = 0) -> None:
        self._bus = bus
        self._stream = stream
        self._subject = subject
        self.position = after
        self._arrived: list[Msg] = []
        self._puller = PullConsumer(bus, self._arrived.append)
        self._consumer: str | None = None
        self._delivered = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            await self.close()

    async def close(self) -> None:
        if self._bus.connection.is_connected:
            await self._puller.close()
            await self._forget_consumer()

    async def seek(self, after: int) -> None:
        if after != self.position:
            self.position = after
            await self._forget_consumer()

    async def end(self) -> int:
        """Return a sequence beyond which this reader would get nothing now."""
        matching = await self._bus.counts(self._stream, self._subject) if self._subject else None
        if matching is None or len(matching) > _FEW_SUBJECTS:
            return (await self._bus.extent(self._stream)).last
        return max([(await self._bus.last_raw(self._stream, subject))[0] for subject in matching], default=0)

    async def batches(self) -> AsyncIterator[list[Stored]]:
        """Yield at least everything that was stored before this call."""
        end, misses = await self.end(), 0
        while self.position < end:
            if batch := await self._next_batch():
                misses = 0
                yield batch
            elif not await self._has_more(end):
                return
            elif (misses := misses + 1) > _MOST_MISSES:
                raise ServiceError(
                    f"NATS lists messages in {self._stream.name} that it doesn't deliver. "
                    "Restart the server, and look in its log for a damaged store."
                )
            else:
                await asyncio.sleep(min(0.01 * misses, 0.5))

    async def events(self) -> AsyncIterator[list[Event]]:
        """Yield the batches, decoded. What can't be read is left to the reporter, which quarantines it."""
        async for batch in self.batches():
            events = []
            for stored in batch:
                with suppress(UnreadableError):
                    events.append(decode(stored.subject, stored.data, Event))
            yield events

    async def _has_more(self, end: int) -> bool:
        """Ask the leader, since a stream that lost its last messages may still count their sequences."""
        sequence, _ = await self._bus.first_raw(self._stream, self._subject or ">", after=self.position)
        return 0 < sequence <= end

    async def _next_batch(self) -> list[Stored]:
        consumer = self._consumer or await self._create_consumer()
        answered = await self._puller.pull(
            self._stream.name,
            consumer,
            patience=3,
            batch=_BATCH_MESSAGES,
            max_bytes=_BATCH_BYTES,
            no_wait=True,
        )
        batch, intact = [], answered
        for message in self._arrived:
            if f".{consumer}." not in message.reply:
                continue
            delivery = Delivery.of(message)
            if delivery.consumer_sequence != self._delivered + 1:
                intact = False  # Something was lost on the way, so start again from here.
                break
            self._delivered += 1
            self.position = delivery.stream_sequence
            batch.append(Stored(self.position, message.subject, message.data))
        self._arrived.clear()
        # A consumer with nothing to give, though there is more, has sent it where we never saw it.
        if not intact or not batch:
            await self._forget_consumer()
        return batch

    async def _create_consumer(self) -> str:
        config = {
            "ack_policy": "none",
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": self.position + 1,
            "filter_subject": self._subject or "",
            "inactive_threshold": 60 * NANOSECONDS,
            "mem_storage": True,
            "num_replicas": 1,
        }
        name = self._stream.name
        created = await self._bus.api(f"CONSUMER.CREATE.{name}", stream_name=name, config=config)
        self._consumer, self._delivered = str(created["name"]), 0
        return self._consumer

    async def _forget_consumer(self) -> None:
        if self._consumer is not None:
            consumer, self._consumer = self._consumer, None
            # No answer is awaited, since its node may be dead. Left alone, it expires.
            connection = self._bus.connection
            await connection.publish(
                f"$JS.API.CONSUMER.DELETE.{self._stream.name}.{consumer}", reply=connection.new_inbox()
            )
