"""What the clients on the `openai` and `anthropic` SDKs share, since the two work alike."""

import ssl
from abc import abstractmethod
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from types import ModuleType
from typing import Any, ClassVar

import aiohttp
import httpx2
import msgspec
import pybase64
from pydantic import JsonValue

from cabbage_infra.llm.capabilities import Parameters
from cabbage_infra.llm.interface import AttemptError, Completion, ModelRequest
from cabbage_infra.llm.providers.client import (
    CONNECT_SECONDS,
    BatchReader,
    connection_error,
    media_type,
    read_body,
    read_failure,
    size_limit,
)
from cabbage_infra.llm.providers.targets import Target

JSON_HEADERS = {"Accept": "application/json", "Content-Type": "application/json"}
_TRANSPORT_ERRORS = (httpx2.RequestError, aiohttp.ClientError, ssl.SSLError)


class SdkClient(BatchReader):
    """Sends bodies that are already JSON, and reads replies from their raw bytes."""

    library: ClassVar[ModuleType]
    # Where a call goes, below the SDK's base URL.
    path: ClassVar[str]

    def __init__(self, target: Target, concurrency: int) -> None:
        super().__init__(target)
        # The endpoint limits the whole attempt.
        timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
        self._http: httpx2.AsyncClient = self.library.DefaultAioHttpClient(
            timeout=timeout,
            limits=httpx2.Limits(max_connections=concurrency),
            follow_redirects=False,
            event_hooks={"response": [_raise_for_status]},
        )
        self.sdk = self._open(
            # Left empty, it would be taken from os.environ.
            api_key=target.key or "no-key",
            default_query=target.query,
            max_retries=0,
            timeout=timeout,
            http_client=self._http,
        )
        self._blank = self._blank_call()

    def _blank_call(self) -> httpx2.Request:
        """Return all of a call but its body. The SDK would work that out each time, at 0.15 ms a call."""
        base, headers = self.sdk.base_url, httpx2.Headers(self.sdk.auth_headers)
        headers.update(self.sdk.default_headers)
        url = base.copy_with(raw_path=base.raw_path + self.path.encode())
        blank = self._http.build_request("POST", url, params=self._target.query or None, headers=headers)
        del blank.headers["Content-Length"]
        return blank

    @abstractmethod
    def _open(self, **options: Any) -> Any:
        """Return the SDK's client, with these options and the target's address."""

    @abstractmethod
    def body(self, request: ModelRequest, parameters: Parameters) -> dict[str, Any]: ...

    async def _complete(
        self, request: ModelRequest, parameters: Parameters, sent: dict[str, JsonValue]
    ) -> Completion:
        blank, body = self._blank, msgspec.json.encode(self.body(request, parameters))
        # Given as a stream, a body is not searched for headers to add. aiohttp adds its length.
        stream = httpx2.ByteStream(body)
        call = httpx2.Request(
            "POST", blank.url, headers=blank.headers, stream=stream, extensions=blank.extensions
        )
        call.read()
        with self.connection_errors():
            response = await self._http.send(call, stream=True)
            async with aclosing(response.aiter_bytes()) as chunks:
                raw = await read_body(chunks, size_limit(request, parameters))
        return self._read(raw, response.headers, request, sent)

    async def download(self, path: str) -> AsyncGenerator[bytes]:
        """Yield a file of the API in pieces."""
        with self.connection_errors():
            response = await self.sdk.get(path, cast_to=httpx2.Response, stream=True)
            async with aclosing(response.aiter_bytes()) as chunks:
                async for chunk in chunks:
                    yield chunk

    @contextmanager
    def connection_errors(self) -> Iterator[None]:
        try:
            yield
        except (self.library.APIConnectionError, *_TRANSPORT_ERRORS) as failure:
            # Anthropic's SDK wraps what our own hook raises.
            ours = failure.__cause__
            raise ours if isinstance(ours, AttemptError) else connection_error(failure) from None

    async def aclose(self) -> None:
        await self.sdk.close()


async def _raise_for_status(response: httpx2.Response) -> None:
    """Raise before the SDK does, which would read an error's body however long it is."""
    if not response.is_success:
        async with aclosing(response.aiter_bytes()) as chunks:
            raise await read_failure(response.status_code, chunks, response.headers)


def base64_text(image: bytes) -> msgspec.Raw:
    """Return an image in base64 as ready JSON, since that has nothing to escape."""
    return msgspec.Raw(b'"%b"' % pybase64.b64encode(image))


def data_url(image: bytes) -> msgspec.Raw:
    """Return an image's data URL as ready JSON."""
    return msgspec.Raw(b'"data:%b;base64,%b"' % (media_type(image).encode(), pybase64.b64encode(image)))


def nested(body: dict[str, Any], table: str, **fields: Any) -> dict[str, Any]:
    """Return a body with fields added to one of its tables, which the user's `extra` may have begun."""
    own = body.get(table)
    return body | {table: (own if isinstance(own, dict) else {}) | fields}
