"""Reads a chat completion from its raw bytes.

The SDK's own parsing costs 200 ms for a judge's reply, nearly all of it on candidates that nobody reads.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from msgspec import Raw, Struct, field
from pydantic import JsonValue

from cabbage_contracts.calls import Candidate, Finish, Reply, Usage
from cabbage_infra.models.client import AttemptError
from cabbage_infra.models.decoding import as_candidates, decode, token_bytes, token_count
from cabbage_infra.models.error_bodies import not_a_completion
from cabbage_infra.models.interface import Completion

L = TypeVar("L")

_NULL = Raw(b"null")
_FINISHES: dict[str | None, Finish] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "refused",
    "refusal": "refused",
}
_BROKEN_OFF = {"abort", "aborted", "cancelled", "error", "insufficient_system_resource"}


class _Alternative(Struct, gc=False):
    token: str = ""
    logprob: float | None = None


class _Token(_Alternative):
    octets: list[int] | None = field(default=None, name="bytes")
    top_logprobs: Raw = _NULL


class _Logprobs(Struct):
    content: list[_Token] | None = None


class _Part(Struct):
    type: str = "text"
    text: str = ""


class _Message(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None


class _Choice(Struct, Generic[L]):
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: L | None = None
    error: Any = None


class _Body(Struct, Generic[L]):
    choices: list[_Choice[L]]
    model: str | None = None
    usage: Any = None
    error: Any = None


class _TokenLogprobs:
    def __init__(self, tokens: list[_Token]) -> None:
        self._tokens = tokens

    @cached_property
    def pieces(self) -> Sequence[bytes]:
        return [_piece(token) for token in self._tokens]

    def candidates(self, index: int) -> tuple[Candidate, ...]:
        chosen = self._tokens[index]
        others = decode(chosen.top_logprobs, list[_Alternative]) if chosen.top_logprobs != _NULL else None
        return as_candidates((other.token, other.logprob) for other in others or ())

    def chosen(self, index: int) -> Candidate | None:
        token = self._tokens[index]
        return next(iter(as_candidates([(token.token, token.logprob)])), None)


def _piece(token: _Token) -> bytes:
    try:
        return bytes(token.octets) if token.octets else token_bytes(token.token)
    except ValueError:
        return token_bytes(token.token)


def read_completion(raw: bytes, sent: dict[str, JsonValue]) -> Completion:
    # Logprobs of another shape are no reason to lose the reply.
    body = decode(raw, _Body[_Logprobs]) or decode(raw, _Body[Any])
    if body is None or body.error or not body.choices:
        raise not_a_completion(raw)
    choice = body.choices[0]
    if choice.error or choice.finish_reason in _BROKEN_OFF:
        raise AttemptError(f"the reply was broken off: {choice.error or choice.finish_reason}", status=200)

    message = choice.message or _Message()
    finish = "refused" if message.refusal else _FINISHES.get(choice.finish_reason, "stop")
    if finish == "stop" and message.content is None and not (choice.message and choice.finish_reason):
        raise not_a_completion(raw)
    reply = Reply(
        text=message.refusal or _text(message.content),
        finish=finish,
        served_model=body.model,
        usage=Usage(
            input_tokens=token_count(body.usage, "prompt_tokens"),
            output_tokens=token_count(body.usage, "completion_tokens"),
            cached_tokens=token_count(body.usage, "prompt_tokens_details", "cached_tokens"),
            reasoning_tokens=token_count(body.usage, "completion_tokens_details", "reasoning_tokens"),
        ),
        sent=sent,
    )
    tokens = choice.logprobs.content if isinstance(choice.logprobs, _Logprobs) else None
    return Completion(reply, _TokenLogprobs(tokens) if tokens else None)


def _text(content: str | list[_Part] | None) -> str:
    if isinstance(content, list):
        return "".join(part.text for part in content if part.type == "text")
    return content or ""
