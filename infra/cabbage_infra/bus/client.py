"""Durable writes and reads from the leader, retried across a server restart."""

import asyncio
import logging
import secrets
import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import nats.errors
import pybase64
from nats.aio.client import Client

from cabbage_contracts.errors import ServiceError
from cabbage_contracts.messages.codec import UnreadableError, decode, encode
from cabbage_contracts.messages.subjects import LOG, Stream
from cabbage_contracts.messages.work import ScoreAnswer, Work
from cabbage_contracts.values.base import WireMessage
from cabbage_infra.bus.inboxes import Requests

M = TypeVar("M", bound=WireMessage)


# A request that a dying server took is never answered, so the first try is short.
_FIRST_REQUEST_SECONDS, _REQUEST_SECONDS = 3.0, 10.0
_RETRY_SECONDS = 0.25
_PATIENCE_SECONDS = 30.0
_NO_MESSAGE = 10037
_WRONG_LAST_SEQUENCE = 10071
# A cluster that is forming or electing: no peers yet, no leader, and a stream or consumer offline.
_PASSING = (10005, 10008, 10118, 10119)
# The server's or the account's limit on storage is reached, or a write to the store failed.
_NOT_STORED = (10002, 10023, 10047, 10077)
_JETSTREAM_IS_OFF = (10039, 10076)
_LEAST_FREE_BYTES = 2**20
STREAM_NOT_FOUND = 10059
ACK_SECONDS = 30

_FULL_STORE_SECONDS = 1
_log = logging.getLogger("cabbage")


class JetStreamError(ServiceError):
    def __init__(self, subject: str, error: dict[str, Any]) -> None:
        super().__init__(f"NATS refused a request on {subject}: {error.get('description')}.")
        self.code: int | None = error.get("err_code")


class StoreFullError(ServiceError):
    """The log can take nothing more, so no further call should be paid for."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"{cause} Free some space, then run the same command to resume. What was recorded is kept."
        )


class Extent(NamedTuple):
    """A stream's last sequence, and how many up to there have no message. In the log, those are lost."""

    last: int
    gaps: int


def now() -> datetime:
    return datetime.now(UTC)


def is_away(connection: Client) -> bool:
    return connection.is_reconnecting or connection.is_connecting


class Bus:
    """JetStream's writes and reads.

    Requests made at the same time share a socket write, so concurrency is what batches them.
    """

    def __init__(self, connection: Client, ack_seconds: int = ACK_SECONDS) -> None:
        self.connection = connection
        self.ack_seconds = ack_seconds  # for the lanes that are made through it
        self.home: Path | None = None  # where the log is, if its server is a home's own
        self.refusal: StoreFullError | None = None  # set once a request has failed for want of room
        self._stalled_at: int | None = None
        self._requests = Requests(connection)

    @property
    def has_stalled(self) -> bool:
        """Whether the server refused or ignored a request for good, and has not been restarted since."""
        return self.connection.is_connected and self._stalled_at == self.connection.stats["reconnects"]

    async def publish(self, message: WireMessage) -> None:
        """Store a message. A retry may store it twice, which every reader allows for."""
        # Not so work that costs money, which two workers would take side by side.
        is_costly = isinstance(message, Work) and not isinstance(message, ScoreAnswer)
        headers = {"Nats-Msg-Id": secrets.token_hex(8)} if is_costly else None
        await self._request(message.subject(), encode(message), headers)

    async def publish_all(self, messages: Iterable[WireMessage]) -> None:
        await asyncio.gather(*map(self.publish, messages))

    async def publish_burst(self, work: Sequence[Work]) -> None:
        """Queue work with an acknowledgement of the last alone. A server that dies may lose the rest."""
        for each in work[:-1]:
            await self.publish_unconfirmed(each)
        await self.publish(work[-1])

    async def publish_unconfirmed(self, work: Work) -> None:
        """Queue work without waiting to hear that it is stored. A server that dies may lose it."""
        with suppress(nats.errors.OutboundBufferLimitError):  # The server is away.
            await self.connection.publish(work.subject(), encode(work))

    async def append(self, message: WireMessage, *, after: int) -> bool:
        """Store a message only if `after` is still the last sequence on its subject (0 for none)."""
        return bool(await self.append_raw(message.subject(), encode(message), after=after))

    async def append_raw(self, subject: str, payload: bytes, *, after: int | None) -> int:
        """Store bytes as `append` does, and return their sequence, or 0 if they lost. None can't lose."""
        headers = None if after is None else {"Nats-Expected-Last-Subject-Sequence": str(after)}
        return await self._store_if(subject, payload, headers)

    async def append_at(self, subject: str, payload: bytes, sequence: int) -> int:
        """Store bytes only if they get that sequence in their stream. Return it, or 0."""
        return await self._store_if(subject, payload, {"Nats-Expected-Last-Sequence": str(sequence - 1)})

    async def _store_if(self, subject: str, payload: bytes, headers: dict[str, str] | None) -> int:
        stored = await self._request(subject, payload, headers, unless=_WRONG_LAST_SEQUENCE)
        return int(stored["seq"]) if stored else 0

    async def announce(self, message: WireMessage) -> None:
        """Tell whoever is listening now. Nothing is stored."""
        await self.connection.publish(message.subject(), encode(message))

    async def last_raw(self, stream: Stream, subject: str) -> tuple[int, bytes]:
        """Return the last sequence and payload on a subject. The sequence is 0 where there is none."""
        sequence, _, payload = await self._get(stream, last_by_subj=subject)
        return sequence, payload

    async def first_raw(self, stream: Stream, subject: str, after: int = 0) -> tuple[int, bytes]:
        """Return the first sequence and payload on a subject, which a large stream takes longer to find."""
        sequence, _, payload = await self.first_stored(stream, subject, after)
        return sequence, payload

    async def first_stored(self, stream: Stream, pattern: str, after: int) -> tuple[int, str, bytes]:
        """Return the sequence, subject and payload of the first message after a sequence that matches."""
        return await self._get(stream, seq=after + 1, next_by_subj=pattern)

    async def has(self, stream: Stream, subject: str) -> bool:
        """Say whether anything is stored on a subject."""
        sequence, _ = await self.last_raw(stream, subject)
        return sequence > 0

    async def stored_at(self, stream: Stream, sequence: int) -> tuple[str, bytes]:
        """Return the subject and payload at a sequence. Both are empty where there is no message."""
        _, subject, payload = await self._get(stream, seq=sequence)
        return subject, payload

    async def payload_at(self, stream: Stream, sequence: int) -> bytes | None:
        subject, payload = await self.stored_at(stream, sequence)
        return payload if subject else None

    async def last(self, stream: Stream, subject: str, expected: type[M]) -> M | None:
        sequence, data = await self.last_raw(stream, subject)
        return decode(subject, data, expected) if sequence else None

    async def last_readable(self, stream: Stream, subject: str, expected: type[M]) -> tuple[int, M | None]:
        """Return the last sequence on a subject, with its message unless that is empty or unreadable."""
        sequence, data = await self.last_raw(stream, subject)
        with suppress(UnreadableError):
            return sequence, decode(subject, data, expected) if data else None
        return sequence, None

    async def state(self, stream: Stream, **options: object) -> dict[str, Any]:
        """Return the server's counts of a stream."""
        state: dict[str, Any] = (await self.api(f"STREAM.INFO.{stream.name}", **options))["state"]
        return state

    async def counts(self, stream: Stream, pattern: str) -> dict[str, int]:
        """How many messages each subject that matches the pattern holds."""
        # Without a wildcard, nats-server 2.9 finds nothing once the subject's first block has been removed.
        if stream not in LOG and "*" not in pattern:
            alike = await self.counts(stream, f"{pattern.rpartition('.')[0]}.*")
            return {pattern: alike[pattern]} if pattern in alike else {}
        return (await self.state(stream, subjects_filter=pattern)).get("subjects") or {}

    async def extent(self, stream: Stream) -> Extent:
        state = await self.state(stream)
        return Extent(state["last_seq"], state["last_seq"] - state["messages"])

    async def api(self, call: str, /, **body: object) -> dict[str, Any]:
        return await self._request(f"$JS.API.{call}", msgspec.json.encode(body) if body else b"")

    async def _get(self, stream: Stream, **which: object) -> tuple[int, str, bytes]:
        # Not a direct get, which on a cluster can miss a write that was just acknowledged.
        subject, request = f"$JS.API.STREAM.MSG.GET.{stream.name}", msgspec.json.encode(which)
        if not (found := (await self._request(subject, request, unless=_NO_MESSAGE)).get("message")):
            return 0, "", b""
        return found["seq"], found["subject"], pybase64.b64decode(found.get("data", ""), validate=True)

    async def _request(
        self, subject: str, payload: bytes, headers: dict[str, str] | None = None, *, unless: int = -1
    ) -> dict[str, Any]:
        """Return the server's answer, or nothing if it is the error `unless`, which is no fault."""
        if self.refusal:
            self._check_room()  # Each of those that follow would wait for an answer in vain.
        patience, timeout = _PATIENCE_SECONDS, _FIRST_REQUEST_SECONDS
        while True:
            began, refusal, was_ignored = time.monotonic(), None, False
            try:
                response = await self._requests.ask(subject, payload, timeout, headers)
            except TimeoutError:
                was_ignored = True
            except (nats.errors.NoRespondersError, nats.errors.OutboundBufferLimitError):
                pass
            else:
                body: dict[str, Any] = msgspec.json.decode(response)
                if "error" not in body:
                    return body
                if body["error"].get("err_code") == unless:
                    return {}
                refusal = JetStreamError(subject, body["error"])
                if refusal.code in (*_NOT_STORED, *_JETSTREAM_IS_OFF):
                    self._check_room()
                if refusal.code in _NOT_STORED:
                    said = body["error"].get("description")
                    raise self._refused(f"NATS can't store any more ({said}), so its disk may be full.")
                if refusal.code not in _PASSING:
                    raise refusal
            # A server whose disk is full may fall silent.
            self._check_room()
            # Any longer, and it was this process that stood still.
            waited = min(time.monotonic() - began, timeout)
            if (patience := patience - waited - _RETRY_SECONDS) < 0:
                if was_ignored:
                    self._stalled_at = self.connection.stats["reconnects"]
                raise ServiceError(str(refusal or self._why_silent(subject)))
            timeout = min(timeout + waited / 2, _REQUEST_SECONDS)
            await asyncio.sleep(_RETRY_SECONDS)

    def _check_room(self) -> None:
        with suppress(OSError):
            if self.home and shutil.disk_usage(self.home).free < _LEAST_FREE_BYTES:
                raise self._refused(f"The disk that holds {self.home} is full.")

    def _refused(self, cause: str) -> StoreFullError:
        self.refusal, self._stalled_at = StoreFullError(cause), self.connection.stats["reconnects"]
        return self.refusal

    def _why_silent(self, subject: str) -> str:
        if self.connection.is_connected and self.home:
            return (
                "The home's nats-server has stopped answering, as it does once its disk has been full. "
                "Make sure that there is room. The next command restarts it, and the same `run` resumes."
            )
        if self.connection.is_connected:
            return (
                f"NATS gave no answer on {subject}. If its disk has been full, free some space and restart "
                "it. Otherwise check that JetStream is on and that this user may use it."
            )
        return (
            "The NATS server went away. What it recorded is kept, and the same command resumes. "
            "If it was cabbage's own, servers/nats-server.log in the home folder may say why."
        )


class ReconnectingBus(Bus):
    """A worker's bus, which must not drop a paid reply during an outage.

    While the server is away or has no room, a request waits for it, however long that takes.
    """

    _complaint = ""

    async def _request(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        connection = self.connection
        while True:
            while is_away(connection):
                await asyncio.sleep(0.05)
            reconnects = connection.stats["reconnects"]
            try:
                return await super()._request(*arguments, **options)
            except StoreFullError as error:
                self.refusal = None  # Nothing has been given up.
                if self._complaint != str(error):
                    self._complaint = str(error)
                    _log.warning("%s This worker waits.", error)
                await asyncio.sleep(_FULL_STORE_SECONDS)
            except JetStreamError:
                raise
            except ServiceError:
                if connection.is_connected and connection.stats["reconnects"] == reconnects:
                    raise
