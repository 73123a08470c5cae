"""Anthropic's Message Batches API.

A batch takes no label, so its name is part of each request's id. That shows only in its results.
"""

from contextlib import aclosing
from datetime import timedelta
from typing import IO, Any

import msgspec
from anthropic.types.messages import MessageBatch
from msgspec import Raw, Struct, field

from cabbage_infra.llm.batches.interface import (
    CLOCK_ERROR,
    NOT_RUN,
    BatchApi,
    Progress,
    Result,
    Sought,
    UndecidedError,
    error_body,
    request_id,
)
from cabbage_infra.llm.capabilities import Parameters
from cabbage_infra.llm.interface import AttemptError, ModelRequest
from cabbage_infra.llm.providers.anthropic import AnthropicClient

_PATH = "v1/messages/batches"
_LONGEST_CREATION = timedelta(hours=1)
_STATUS = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}


class AnthropicBatches(BatchApi):
    client: AnthropicClient
    # The API takes 256 MB, but a batch is one request, and is in memory while it is sent.
    most_bytes = 100_000_000

    def line(self, name: str, request: ModelRequest, parameters: Parameters) -> object:
        return {
            "custom_id": f"{name}_{request_id(request.key)}",
            "params": self.client.body(request, parameters),
        }

    async def upload(self, name: str, lines: IO[bytes]) -> str:
        return ""

    async def create(self, name: str, upload: str, lines: IO[bytes]) -> str:
        body = b"".join([b'{"requests":[', next(lines), *(b"," + line for line in lines), b"]}"])
        with self.client.connection_errors():
            batch = await self.client.sdk.post(_PATH, content=body, cast_to=MessageBatch)
        return str(batch.id)

    async def find(self, sought: Sought) -> str | None:
        earliest = sought.planned_at - CLOCK_ERROR
        latest = sought.planned_at + _LONGEST_CREATION + CLOCK_ERROR
        is_undecided = False
        with self.client.connection_errors():
            # The newest come first.
            async for batch in self.client.sdk.messages.batches.list(limit=100):
                if batch.created_at < earliest:
                    break
                if batch.created_at > latest or _size(batch) != sought.requests or batch.id in sought.others:
                    continue
                if batch.processing_status != "ended":
                    is_undecided = True
                elif not batch.archived_at and await self._name_of(batch.id) == sought.name:
                    return str(batch.id)
        if is_undecided:
            raise UndecidedError
        return None

    async def _name_of(self, batch_id: str) -> str:
        first = b""
        async with aclosing(self.client.download(_results_of(batch_id))) as chunks:
            async for chunk in chunks:
                if b"\n" in (first := first + chunk):
                    break
        return msgspec.json.decode(first.partition(b"\n")[0], type=_Line).custom_id.partition("_")[0]

    async def progress(self, batch_id: str) -> Progress:
        with self.client.connection_errors():
            batch = await self.client.sdk.messages.batches.retrieve(batch_id)
        if batch.processing_status != "ended":
            return Progress("running")
        if batch.archived_at:
            raise AttemptError("the batch's results are no longer kept", status=404)
        # Not its `results_url`, which could take the key to another host.
        return Progress("ended", (_results_of(batch_id),))

    async def download(self, file: str, into: IO[bytes]) -> None:
        async for chunk in self.client.download(file):
            into.write(chunk)

    def result(self, line: bytes) -> Result:
        read = msgspec.json.decode(line, type=_Line)
        request, result = read.custom_id.partition("_")[2], read.result
        if result.type == "succeeded":
            return Result(request, 200, bytes(result.message))
        if result.type == "errored":
            error = result.error.error
            return Result(request, _STATUS.get(str(error.get("type")), 500), error_body(error))
        return Result(request, NOT_RUN, error_body({"message": f"the request was {result.type}"}))

    async def cancel(self, batch_id: str) -> None:
        with self.client.connection_errors():
            await self.client.sdk.messages.batches.cancel(batch_id)


def _size(batch: MessageBatch) -> int:
    counts = batch.request_counts
    return counts.processing + counts.succeeded + counts.errored + counts.canceled + counts.expired


def _results_of(batch_id: str) -> str:
    return f"{_PATH}/{batch_id}/results"


class _Error(Struct):
    error: dict[str, Any] = field(default_factory=dict)


class _Result(Struct):
    type: str
    message: Raw = Raw(b"{}")
    error: _Error = field(default_factory=_Error)


class _Line(Struct):
    custom_id: str
    result: _Result
