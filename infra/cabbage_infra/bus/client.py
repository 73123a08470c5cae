"""Durable writes and reads from the leader, retried across a server restart."""

import asyncio
import base64
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
import nats.errors
from nats.aio.client import Client

from cabbage_contracts.base import WireMessage
from cabbage_contracts.codec import decode, encode
from cabbage_contracts.subjects import Stream
from cabbage_infra.errors import ServiceError

M = TypeVar("M", bound=WireMessage)

_REQUEST_SECONDS = 10.0
_PATIENCE_SECONDS = 30.0
_NO_MESSAGE = 10037
_WRONG_LAST_SEQUENCE = 10071
_TEMPORARILY_UNAVAILABLE = 10008
STREAM_NOT_FOUND = 10059


class JetStreamError(ServiceError):
    def __init__(self, subject: str, error: dict[str, Any]) -> None:
        super().__init__(f"NATS refused a request on {subject}: {error.get('description')}.")
        self.code: int | None = error.get("err_code")


def now() -> datetime:
    return datetime.now(UTC)


class Bus:
    """Requests made at the same time share a socket write, so concurrency is what batches them."""

    def __init__(self, connection: Client) -> None:
        self.connection = connection

    async def publish(self, message: WireMessage) -> None:
        """Store a message. A retry may store it twice, which every reader allows for."""
        await self._request(message.subject(), encode(message))

    async def publish_all(self, messages: Iterable[WireMessage]) -> None:
        await asyncio.gather(*map(self.publish, messages))

    async def append(self, message: WireMessage, *, after: int) -> bool:
        """Store a message only if `after` is still the last sequence on its subject (0 for none)."""
        headers = {"Nats-Expected-Last-Subject-Sequence": str(after)}
        try:
            await self._request(message.subject(), encode(message), headers)
        except JetStreamError as error:
            if error.code != _WRONG_LAST_SEQUENCE:
                raise
            return False
        return True

    async def announce(self, message: WireMessage) -> None:
        """Tell whoever is listening now. Nothing is stored."""
        await self.connection.publish(message.subject(), encode(message))

    async def last_raw(self, stream: Stream, subject: str) -> tuple[int, bytes]:
        """The last sequence and payload on a subject; sequence 0 where there is none."""
        return await self._get(stream, last_by_subj=subject)

    async def payload_at(self, stream: Stream, sequence: int) -> bytes | None:
        found, payload = await self._get(stream, seq=sequence)
        return payload if found else None

    async def last(self, stream: Stream, subject: str, expected: type[M]) -> M | None:
        sequence, data = await self.last_raw(stream, subject)
        return decode(subject, data, expected) if sequence else None

    async def counts(self, stream: Stream, pattern: str) -> dict[str, int]:
        """How many messages each subject that matches the pattern holds."""
        state = (await self.api(f"STREAM.INFO.{stream.name}", subjects_filter=pattern))["state"]
        return state.get("subjects") or {}

    async def api(self, call: str, /, **body: object) -> dict[str, Any]:
        return await self._request(f"$JS.API.{call}", msgspec.json.encode(body) if body else b"")

    async def _get(self, stream: Stream, **which: object) -> tuple[int, bytes]:
        # Not a direct get, which on a cluster can miss a write that was just acknowledged.
        try:
            found = (await self.api(f"STREAM.MSG.GET.{stream.name}", **which))["message"]
        except JetStreamError as error:
            if error.code != _NO_MESSAGE:
                raise
            return 0, b""
        return found["seq"], base64.b64decode(found.get("data", ""))

    async def _request(
        self, subject: str, payload: bytes, headers: dict[str, str] | None = None
    ) -> dict[str, Any]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                response = await self.connection.request(subject, payload, _REQUEST_SECONDS, headers=headers)
            except (TimeoutError, nats.errors.NoRespondersError, nats.errors.OutboundBufferLimitError):
                pass
            else:
                body: dict[str, Any] = msgspec.json.decode(response.data)
                if "error" not in body:
                    return body
                if body["error"].get("err_code") != _TEMPORARILY_UNAVAILABLE:
                    raise JetStreamError(subject, body["error"])
            if time.monotonic() > deadline:
                raise ServiceError(self._why_silent(subject))
            await asyncio.sleep(0.25)

    def _why_silent(self, subject: str) -> str:
        if self.connection.is_connected:
            return (
                f"NATS gave no answer on {subject}. Check that JetStream is on and that this user may use it."
            )
        return (
            "The NATS server went away. What it recorded is kept, and the same command resumes. "
            "If it was cabbage's own, servers/nats-server.log in the home folder may say why."
        )
