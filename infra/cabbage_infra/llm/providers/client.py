"""What the endpoint asks of each wire protocol, and what their clients share.

That includes a limit on a reply's size, and what a failed connection may have cost.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Callable, Collection, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any, ClassVar, Protocol

import aiohttp
from pydantic import JsonValue

from cabbage_contracts.errors import InputError, ServiceError
from cabbage_contracts.values.calls import Candidate, Prompt, Reply
from cabbage_infra.call_errors import CallError
from cabbage_infra.http import read_up_to
from cabbage_infra.llm.capabilities import Parameters
from cabbage_infra.llm.interface import AttemptError, Completion, ModelRequest, TokenLogprobs
from cabbage_infra.llm.providers.errors import read_error, reply_in
from cabbage_infra.llm.providers.registry import CLIENTS
from cabbage_infra.llm.providers.targets import Target
from cabbage_infra.llm.providers.truncation import PromptCheck
from cabbage_infra.redaction import described, is_distinctive, without

Schema = dict[str, Any]


class Client(Protocol):
    async def send(self, request: ModelRequest, parameters: Parameters) -> Completion:
        """Make one attempt. Raises `AttemptError` for the endpoint to judge, or a final `CallError`."""

    async def aclose(self) -> None: ...


def connect(target: Target, concurrency: int) -> Client:
    """Make the client that speaks a target's API."""
    try:
        client = resolve_name(CLIENTS[target.api])(target, concurrency)
    except Exception as error:
        raise InputError(
            f"The client for {target.name} can't start ({described(error, target.secrets)}). "
            "Check its base URL, and any proxy and certificate variables."
        ) from None
    return RedactingClient(client, target.secrets)


def media_type(image: bytes) -> str:
    return "image/png" if image.startswith(b"\x89PNG") else "image/jpeg"


def system_text(prompt: Prompt) -> str:
    """Return the system messages as one text, for an API that takes it apart from the turns."""
    return "\n\n".join(message.text for message in prompt.messages if message.role == "system")


def check_extra(extra: Mapping[str, object], reserved: Collection[str]) -> None:
    """Refuse an extra parameter that would replace one of ours, and so make `Reply.sent` untrue."""
    taken = {name.replace("_", "") for name in reserved}
    for name in extra:
        if name.replace("_", "").lower() in taken:
            message = f"cabbage sets {name} itself. Remove it from this model's extra in the config file."
            raise CallError("setup", message, halts=True)


class RedactingClient:
    """Keeps a model's credentials out of whatever its client hands back."""

    def __init__(self, client: Client, secrets: Sequence[str]) -> None:
        self._client = client
        self._secrets = secrets
        self._redaction = Redaction(secrets)

    async def send(self, request: ModelRequest, parameters: Parameters) -> Completion:
        try:
            completion = await self._client.send(request, parameters)
        except AttemptError as error:
            error.reply = error.reply and self._redaction.of_reply(error.reply)
            raise
        except (CallError, TimeoutError):
            raise
        except Exception as error:
            # It is logged and quarantined, and an SDK's own errors quote what the server sent.
            raise ServiceError(f"The client failed ({described(error, self._secrets)}).") from None
        return self._redaction.of(completion)

    async def aclose(self) -> None:
        await self._client.aclose()


class Redaction:
    """Hides a model's credentials in its replies."""

    def __init__(self, secrets: Sequence[str]) -> None:
        # Hiding a placeholder key such as "A" or "none" would change honest answers.
        self._secrets = tuple(filter(is_distinctive, secrets))

    def of(self, completion: Completion) -> Completion:
        if not (secrets := self._secrets):
            return completion
        logprobs = completion.logprobs
        return Completion(self.of_reply(completion.reply), logprobs and _redacted(logprobs, secrets))

    def of_reply(self, reply: Reply) -> Reply:
        served = reply.served_model and without(reply.served_model, self._secrets)
        return reply.model_copy(update={"text": without(reply.text, self._secrets), "served_model": served})


def _redacted(given: TokenLogprobs, secrets: Sequence[str]) -> TokenLogprobs:
    """Hide secrets in the candidates, which are stored. Pieces only serve to find them."""

    def hidden(candidate: Candidate) -> Candidate:
        return Candidate(token=without(candidate.token, secrets), logprob=candidate.logprob)

    return TokenLogprobs(
        given.pieces,
        lambda index: tuple(map(hidden, given.candidates(index))),
        lambda index: hidden(chosen) if (chosen := given.chosen(index)) else None,
    )


def with_property_order(schema: Mapping[str, Any]) -> Schema:
    """Add the order of the fields, without which Gemini may put the answer before the reasoning."""

    def ordered(node: Schema) -> Schema:
        return {"propertyOrdering": list(node["properties"])} if "properties" in node else {}

    return _extended(schema, ordered)


def bounded(schema: Mapping[str, Any], max_chars: int, max_items: int) -> Schema:
    """Bound strings and arrays, since small models repeat themselves unless the grammar makes them close."""

    def bounds(node: Schema) -> Schema:
        types = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
        added = {}
        if "string" in types and not node.keys() & {"enum", "const"}:
            added["maxLength"] = max(max_chars, node.get("minLength", 0))
        if "array" in types:
            added["maxItems"] = max(max_items, node.get("minItems", 0), len(node.get("prefixItems", ())))
        return added

    return _extended(schema, bounds)


def _extended(schema: Mapping[str, Any], additions: Callable[[Schema], Schema]) -> Schema:
    """Add keywords to every subschema that lacks them."""

    def visit(child: Any) -> Any:
        if isinstance(child, list):
            return [visit(item) for item in child]
        return _extended(child, additions) if isinstance(child, dict) else child

    node = dict(schema)
    for keyword in node.keys() & {"properties", "$defs", "definitions"}:
        node[keyword] = {name: visit(child) for name, child in node[keyword].items()}
    for keyword in node.keys() & {"items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"}:
        node[keyword] = visit(node[keyword])
    return node | {keyword: value for keyword, value in additions(node).items() if keyword not in node}


CONNECT_SECONDS = 10
_MB = 1_000_000
PLAIN_LIMIT = 8 * _MB
_HIGHEST_LIMIT = 256 * _MB
# One candidate with its bytes, in indented JSON.
_CANDIDATE_BYTES = 320
_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
    aiohttp.NonHttpUrlClientError,
)


class HttpClient(ABC):
    """One attempt at a server that may report a refusal as an error, or cut a prompt without a word."""

    # The parameters that we set, and that a model's `extra` may not replace.
    reserved: ClassVar[tuple[str, ...]]

    def __init__(self, target: Target) -> None:
        self._target = target
        self._prompts = PromptCheck(target)

    async def send(self, request: ModelRequest, parameters: Parameters) -> Completion:
        check_extra(request.model.extra, self.reserved)
        sent = parameters.record(request)
        try:
            completion = await self._complete(request, parameters, sent)
        except AttemptError as error:
            completion = self._completion_in(error, sent)
        self._prompts.verify(request, completion.reply)
        return completion

    def _completion_in(self, error: AttemptError, sent: dict[str, JsonValue]) -> Completion:
        if not (reply := reply_in(error, sent, self._target.secrets)):
            raise error
        return Completion(reply)

    @abstractmethod
    async def _complete(
        self, request: ModelRequest, parameters: Parameters, sent: dict[str, JsonValue]
    ) -> Completion: ...


class BatchReader(HttpClient):
    """A client that can also read a reply which came in a batch."""

    def read_result(
        self, status: int, body: bytes, request: ModelRequest, sent: dict[str, JsonValue]
    ) -> Completion:
        """Return what `send` would have for this response, or raise its `AttemptError`."""
        try:
            if status >= 300:
                raise read_error(status, body.decode(errors="replace"), {})
            completion = self._read(body, {}, request, sent)
        except AttemptError as error:
            completion = self._completion_in(error, sent)
        self._prompts.verify(request, completion.reply)
        return completion

    @abstractmethod
    def _read(
        self, raw: bytes, headers: Mapping[str, str], request: ModelRequest, sent: dict[str, JsonValue]
    ) -> Completion: ...

    @abstractmethod
    async def aclose(self) -> None: ...


def size_limit(request: ModelRequest, parameters: Parameters) -> int:
    """Return the most bytes that a reply to this request may have, once it is decompressed."""
    if not parameters.top_logprobs:
        return PLAIN_LIMIT
    candidates = request.model.max_tokens * (parameters.top_logprobs + 1)
    return min(PLAIN_LIMIT + candidates * _CANDIDATE_BYTES, _HIGHEST_LIMIT)


async def read_body(chunks: AsyncIterable[bytes], limit: int) -> bytes:
    """Return the body of a successful response, or raise `AttemptError` once it passes the limit."""
    body = await read_up_to(chunks, limit)
    if len(body) > limit:
        # The traceback would keep it in memory.
        del body
        message = (
            f"The reply was cut at {limit // _MB} MB, which is more than a model writes. "
            "Check that the address is a model server's, and that the server obeys the token cap."
        )
        raise AttemptError(message, status=200, cause="bad_reply", billed=True)
    return bytes(body)


async def read_failure(status: int, chunks: AsyncIterable[bytes], headers: Mapping[str, str]) -> AttemptError:
    """Return the error that a failed response describes. Its status counts even if its body is broken."""
    try:
        body = (await read_up_to(chunks, PLAIN_LIMIT)).decode(errors="replace")
    except Exception as failure:  # Each HTTP library and each compression has errors of its own.
        body = f"its body can't be read: {failure}"
    return read_error(status, body, headers)


def connection_error(failure: BaseException) -> AttemptError:
    """Return the error for a request with no whole response. It may be billed unless it never connected."""
    while failure.__cause__ and not isinstance(failure, aiohttp.ClientError):
        failure = failure.__cause__
    return AttemptError(str(failure) or type(failure).__name__, billed=not isinstance(failure, _NEVER_SENT))
