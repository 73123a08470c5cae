"""Chat completions through the `openai` SDK, for OpenAI and every compatible server.

Replies are read from their raw bytes. The SDK's own parsing costs 200 ms for a judge's reply, nearly all of
it on candidates that nobody reads.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, ClassVar, Generic, TypeVar

import openai
from msgspec import Raw, Struct, field
from pydantic import JsonValue

from cabbage_contracts.values.calls import Message, Reply
from cabbage_infra.llm.capabilities import Parameters
from cabbage_infra.llm.interface import AttemptError, Completion, ModelRequest, TokenLogprobs
from cabbage_infra.llm.providers.errors import BY_OLLAMA, error_in_success
from cabbage_infra.llm.providers.responses import (
    Pair,
    concluded,
    decode,
    ending_of,
    openai_usage,
    token_bytes,
    token_logprobs,
)
from cabbage_infra.llm.providers.sdk import JSON_HEADERS, SdkClient, data_url, nested

L = TypeVar("L")


_NULL = Raw(b"null")


class OpenAIClient(SdkClient):
    library: ClassVar[ModuleType] = openai
    path = "chat/completions"
    reserved: ClassVar[tuple[str, ...]] = (
        *("model", "messages", "stream", "n", "temperature", "max_tokens", "max_completion_tokens"),
        *("response_format", "logprobs", "top_logprobs"),
    )

    def _open(self, **options: Any) -> openai.AsyncOpenAI:
        # Left out, the admin key would be taken from os.environ.
        sdk = _Sdk(base_url=self._target.url, admin_api_key="", **options)
        sdk.own_headers = self._target.headers
        return sdk

    def body(self, request: ModelRequest, parameters: Parameters) -> dict[str, Any]:
        body = _body(self._target.model, request, parameters)
        if self._target.provider == "openrouter" and (effort := body.pop("reasoning_effort", None)):
            return nested(body, "reasoning", effort=effort)
        return body

    def _read(
        self, raw: bytes, headers: Mapping[str, str], request: ModelRequest, sent: dict[str, JsonValue]
    ) -> Completion:
        return _read_completion(raw, headers, request, sent, relays_ollama=self._target.relays_ollama)


class _Sdk(openai.AsyncOpenAI):
    """The SDK without OpenAI's headers from os.environ, which it would send to any server."""

    own_headers: Mapping[str, str]

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        return {**JSON_HEADERS, "User-Agent": self.user_agent, **self.own_headers}


def _body(model: str, request: ModelRequest, parameters: Parameters) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": model,
        "messages": [_message(message, request.images) for message in request.prompt.messages],
        parameters.token_limit_field: request.model.max_tokens,
    }
    if parameters.temperature is not None:
        body["temperature"] = parameters.temperature
    if parameters.top_logprobs:
        body |= {"logprobs": True, "top_logprobs": parameters.top_logprobs}
    if parameters.structured == "json_schema":
        schema = {"name": "reply", "strict": True, "schema": request.prompt.reply_schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif parameters.structured == "json_object":
        body["response_format"] = {"type": "json_object"}
    return body | request.model.extra


def _message(message: Message, images: Mapping[str, bytes]) -> dict[str, Any]:
    if not message.images:
        return {"role": message.role, "content": message.text}
    shown = (images[digest] for digest in message.images)
    parts = [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in shown]
    return {"role": message.role, "content": [*parts, {"type": "text", "text": message.text}]}


class _Alternative(Struct, gc=False):
    token: str = ""
    logprob: float | None = None


class Token(_Alternative):
    octets: list[int] | None = field(default=None, name="bytes")
    top_logprobs: Raw = _NULL


class _Logprobs(Struct):
    content: list[Token] | None = None


class _Part(Struct):
    type: str = "text"
    text: str = ""
    refusal: str = ""
    thinking: Any = None


class _Message(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None


class _Choice(Struct, Generic[L]):
    message: _Message | None = None
    finish_reason: str | None = None
    # OpenRouter's name for what the provider behind it said.
    native_finish_reason: Any = None
    logprobs: L | None = None
    error: Any = None


class _Body(Struct, Generic[L]):
    choices: list[_Choice[L]] | None = None
    model: str | None = None
    usage: Any = None
    error: Any = None
    system_fingerprint: Any = None


def listed_logprobs(tokens: list[Token]) -> TokenLogprobs:
    def top_at(index: int) -> list[Pair]:
        others = decode(tokens[index].top_logprobs, list[_Alternative])
        return [(other.token, other.logprob) for other in others or ()]

    return token_logprobs(list(map(_piece, tokens)), [(each.token, each.logprob) for each in tokens], top_at)


def _piece(token: Token) -> bytes:
    try:
        return bytes(token.octets) if token.octets else token_bytes(token.token)
    except ValueError:
        return token_bytes(token.token)


def _read_completion(
    raw: bytes,
    headers: Mapping[str, str],
    request: ModelRequest,
    sent: dict[str, JsonValue],
    *,
    relays_ollama: bool,
) -> Completion:
    # Logprobs of another shape are no reason to lose the reply.
    body = decode(raw, _Body[_Logprobs]) or decode(raw, _Body[Any])
    if body is None:
        raise error_in_success(raw, headers)
    choice = body.choices[0] if body.choices else _Choice()
    message = choice.message or _Message()
    refusal = message.refusal or "".join(part.refusal for part in _parts(message))
    reply = Reply(
        text=refusal or _text(message),
        finish="refused" if refusal else "stop",
        served_model=body.model,
        usage=openai_usage(body.usage),
        sent=sent,
    )
    if body.system_fingerprint == BY_OLLAMA and not relays_ollama:
        raise AttemptError(
            "Ollama gave this reply through its OpenAI-style API, which drops what doesn't fit. "
            "Name the model ollama/MODEL, with Ollama's address in OLLAMA_BASE_URL.",
            status=200,
            labels=frozenset({BY_OLLAMA}),
            cause="setup",
            reply=reply.model_copy(update={"finish": "lost"}),
        )
    thinking = _thinking(message)
    is_begun = message.content is not None or refusal or thinking
    if (problem := body.error or choice.error) or not (is_begun or choice.finish_reason):
        error = error_in_success({"error": problem} if problem else raw, headers)
        if reply.usage.input_tokens or reply.usage.output_tokens:
            error.reply = reply.model_copy(update={"finish": "lost"})
        raise error
    if not refusal:
        reply = concluded(reply, _reason(choice), request, thinking=thinking)
    tokens = choice.logprobs.content if isinstance(choice.logprobs, _Logprobs) else None
    return Completion(reply, listed_logprobs(tokens) if tokens else None)


def _reason(choice: _Choice[Any]) -> str:
    native = choice.native_finish_reason
    if isinstance(native, str) and ending_of(native) not in (None, "stop"):
        return native
    return choice.finish_reason or "stop"


def _parts(message: _Message) -> list[_Part]:
    return message.content if isinstance(message.content, list) else []


def _text(message: _Message) -> str:
    if isinstance(message.content, str):
        return message.content
    return "".join(part.text for part in _parts(message) if part.type in ("text", "output_text"))


def _thinking(message: _Message) -> str:
    given = (message.reasoning_content, message.reasoning, *(part.thinking for part in _parts(message)))
    return next((each for each in given if each and isinstance(each, str)), "")
