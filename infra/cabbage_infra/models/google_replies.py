"""Reads a Gemini reply from its raw bytes. Any field may be absent, as may any value that is zero."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from msgspec import Raw, Struct, field
from pydantic import JsonValue

from cabbage_contracts.calls import Candidate, Finish, Reply, Usage
from cabbage_infra.models.client import AttemptError
from cabbage_infra.models.decoding import as_candidates, decode, token_bytes, token_count
from cabbage_infra.models.error_bodies import not_a_completion
from cabbage_infra.models.interface import Completion

_BLOCKS = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
)
_FINISHES: dict[str | None, Finish] = {"STOP": "stop", "MAX_TOKENS": "length"}


class _Token(Struct, rename="camel", gc=False):
    token: str = ""
    # Protobuf writes a number that is not finite as a string.
    log_probability: float | str | None = 0.0

    def pair(self) -> tuple[str, float | None]:
        return self.token, None if isinstance(self.log_probability, str) else self.log_probability


class _Alternatives(Struct):
    candidates: list[_Token] = field(default_factory=list)


class _Logprobs(Struct, rename="camel"):
    chosen_candidates: list[_Token] = field(default_factory=list)
    top_candidates: list[Raw] = field(default_factory=list)


class _Part(Struct):
    text: str | None = None
    thought: bool | None = None


class _Content(Struct):
    parts: list[_Part] | None = None


class _Candidate(Struct, rename="camel"):
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    logprobs_result: Raw = Raw(b"{}")


class _Feedback(Struct, rename="camel"):
    block_reason: str | None = None
    block_reason_message: str | None = None


class _Body(Struct, rename="camel"):
    candidates: list[_Candidate] | None = None
    prompt_feedback: _Feedback | None = None
    model_version: str | None = None
    usage_metadata: Any = None


class _TokenLogprobs:
    def __init__(self, logprobs: _Logprobs) -> None:
        self._chosen, self._top = logprobs.chosen_candidates, logprobs.top_candidates

    @cached_property
    def pieces(self) -> Sequence[bytes]:
        return [token_bytes(token.token) for token in self._chosen]

    def candidates(self, index: int) -> tuple[Candidate, ...]:
        top = decode(self._top[index], _Alternatives) if index < len(self._top) else None
        others = top.candidates if top else []
        return as_candidates(other.pair() for other in others)

    def chosen(self, index: int) -> Candidate | None:
        return next(iter(as_candidates([self._chosen[index].pair()])), None)


def read_completion(raw: bytes, sent: dict[str, JsonValue]) -> Completion:
    body = decode(raw, _Body) or _Body()
    logprobs = None
    finish: Finish
    if body.candidates:
        text, finish = _outcome(body.candidates[0])
        logprobs = decode(body.candidates[0].logprobs_result, _Logprobs)
    elif (feedback := body.prompt_feedback) and feedback.block_reason:
        text, finish = feedback.block_reason_message or f"Blocked: {feedback.block_reason}", "refused"
    else:
        raise not_a_completion(raw)
    usage = _usage(body.usage_metadata)
    reply = Reply(text=text, finish=finish, served_model=body.model_version, usage=usage, sent=sent)
    return Completion(reply, _TokenLogprobs(logprobs) if logprobs and logprobs.chosen_candidates else None)


def _outcome(candidate: _Candidate) -> tuple[str, Finish]:
    parts = candidate.content.parts if candidate.content else None
    text = "".join(part.text for part in parts or () if part.text and not part.thought)
    reason = candidate.finish_reason
    if reason in _BLOCKS:
        return text or candidate.finish_message or f"Blocked: {reason}", "refused"
    if reason not in _FINISHES:
        raise AttemptError(f"the reply was broken off: {reason or 'no finish reason'}", status=200)
    return text, _FINISHES[reason]


def _usage(counts: object) -> Usage:
    said, thought = token_count(counts, "candidatesTokenCount"), token_count(counts, "thoughtsTokenCount")
    return Usage(
        input_tokens=token_count(counts, "promptTokenCount"),
        output_tokens=None if said is None and thought is None else token_count((said or 0) + (thought or 0)),
        cached_tokens=token_count(counts, "cachedContentTokenCount"),
        reasoning_tokens=thought,
    )
