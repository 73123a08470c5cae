"""Reads a response of any API: its logprobs, what its finish reason amounts to, and its usage.

No token is left out or counted twice, and counts that a server does not give are estimated.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypeVar

import msgspec

from cabbage_contracts.rules.replies.markup import without_thinking
from cabbage_contracts.values.base import well_formed
from cabbage_contracts.values.calls import Candidate, Finish, Prompt, Reply, Usage
from cabbage_infra.llm.interface import AttemptError, ModelRequest, TokenLogprobs
from cabbage_infra.llm.providers.truncation import fewest_tokens

T = TypeVar("T")

Pair = tuple[str, float | None]

# How tokenizers spell white space and single bytes. Some servers pass these spellings on.
_MARKERS = str.maketrans({"Ġ": " ", "▁": " ", "Ċ": "\n", "ĉ": "\t", "č": "\r"})
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")

Ending = Literal["stop", "length", "refused", "try_again", "missing", "account"]

# One table for every API, since gateways pass on the words of the provider behind them.
_REASONS: dict[Ending, tuple[str, ...]] = {
    "stop": ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete", "completed", "repetition"),
    "length": (
        *("length", "model_length", "max_tokens", "max_output_tokens", "continuation"),
        "model_context_window_exceeded",
    ),
    "refused": (
        *("content_filter", "content_filtered", "refusal", "sensitive", "guardrail_intervened"),
        *("safety", "recitation", "language", "blocklist", "prohibited_content", "spii", "escalation"),
        *("image_safety", "image_prohibited_content", "image_recitation", "model_armor"),
    ),
    "try_again": (
        *("abort", "aborted", "cancelled", "error", "network_error", "insufficient_system_resource"),
        *("timeout", "malformed_response", "finish_reason_unspecified", "schema_enforcement_failed"),
        *("failed", "queued", "in_progress", "reasoning_deadline_exceeded"),
    ),
    "missing": (
        *("other", "image_other", "no_image", "malformed_function_call", "unexpected_tool_call"),
        *("too_many_tool_calls", "missing_thought_signature", "tool_calls", "function_call", "tool_use"),
        *("pause_turn", "incomplete", "max_messages", "steered"),
    ),
    "account": ("pup_limited_disabled",),
}
_ENDINGS = {reason: ending for ending, reasons in _REASONS.items() for reason in reasons}
_FENCE = re.compile(r"\A```(?:json)?|```\Z")
# What a model that ends its turn at once is counted for.
_END_OF_TURN_TOKENS = (1, 2)
# A gateway that counts tokens itself may come out this far above the provider.
_RECOUNT = 1.25
# The most tokens that the markers of an empty block of thinking take.
_EMPTY_THINKING = 8
_INLINE_THINKING = re.compile(r"\s*<think>(.*?)</think>", re.DOTALL)

_MOST = 2**31 - 1
# Each count's spellings, with OpenAI's first.
_REASONING = (
    ("completion_tokens_details", "reasoning_tokens"),
    ("output_tokens_details", "reasoning_tokens"),
    ("output_tokens_details", "thinking_tokens"),
    ("reasoning_tokens",),
)
_CACHE_READS = (
    ("prompt_tokens_details", "cached_tokens"),
    ("input_tokens_details", "cached_tokens"),
    ("cache_read_input_tokens",),
    ("prompt_cache_hit_tokens",),
    ("cached_tokens",),
)
_CACHE_WRITES = (
    ("prompt_tokens_details", "cache_write_tokens"),
    ("prompt_tokens_details", "cache_creation_tokens"),
    ("prompt_tokens_details", "cache_creation_input_tokens"),
    ("input_tokens_details", "cache_write_tokens"),
    ("cache_creation_input_tokens",),
)

# English has about four bytes to a token. Three errs towards a cap that holds.
_BYTES_PER_TOKEN = 3
_USUAL_IMAGE_TOKENS, _MOST_IMAGE_TOKENS = 1500, 12_000
# This model counts 2,833 tokens for an image and 5,667 for each of up to eight tiles.
_TILED_MODEL, _USUAL_TILED_TOKENS, _MOST_TILED_TOKENS = "gpt-4o-mini", 25_501, 48_169
# For what a server adds: its chat template, and instructions of its own.
_MOST_ADDED_TOKENS = 500


def decode(body: bytes | msgspec.Raw, shape: type[T]) -> T | None:
    """Return the body in this shape, or None if it has another."""
    try:
        return msgspec.json.decode(body, type=shape)
    except (ValueError, RecursionError):
        pass
    # Python servers write -Infinity, NaN and lone surrogates, which a strict parser refuses.
    try:
        text = bytes(body).decode(errors="replace")
        value = json.loads(text, parse_constant=_finite, parse_float=_finite)
        return msgspec.json.decode(well_formed(json.dumps(value, ensure_ascii=False)), type=shape)
    except (ValueError, RecursionError):
        return None


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


def token_count(counts: object, *path: str) -> int | None:
    """Return the count at a path, or None if it is odd, which is no reason to lose a paid reply."""
    for key in path:
        counts = counts.get(key) if isinstance(counts, dict) else None
    return counts if type(counts) is int and 0 <= counts < 2**31 else None


def token_bytes(token: str) -> bytes:
    if byte := _BYTE_TOKEN.fullmatch(token):
        return bytes.fromhex(byte[1])
    return token.translate(_MARKERS).encode()


def token_logprobs(
    pieces: Sequence[bytes], chosen: Sequence[Pair], top_at: Callable[[int], Iterable[Pair]]
) -> TokenLogprobs:
    """Return a server's logprobs, from each token with its logprob and a reader of the likeliest ones."""

    def candidates(pairs: Iterable[Pair]) -> tuple[Candidate, ...]:
        known = ((token, value) for token, value in pairs if value is not None)
        return tuple(Candidate(token=token.translate(_MARKERS), logprob=value) for token, value in known)

    return TokenLogprobs(
        pieces,
        lambda index: candidates(top_at(index)),
        lambda index: next(iter(candidates([chosen[index]])), None),
    )


def ending_of(reason: str) -> Ending | None:
    """Return the class of a finish reason, or None for one that we don't know."""
    # Gemini's OpenAI-style API writes "content_filter: SAFETY".
    return _ENDINGS.get(reason.partition(":")[0].lower())


def concluded(
    reply: Reply, reason: str, request: ModelRequest, *, thinking: str = "", note: str = ""
) -> Reply:
    """Return the reply as it is to be scored, or raise `AttemptError` if it is not the model's answer.

    `reply` holds the visible text, with the finish "stop". `note` is the server's word on the reason.
    """
    ending = ending_of(reason)
    if ending is None and _is_answer(reply.text, request):
        ending = "stop"
    said = f"{reason}: {note}" if note else reason
    match ending:
        case "stop":
            finished = _finished(reply, thinking := thinking.strip(), request)
            if message := _ignored_cap(finished, request) or _ignored_effort(finished, thinking, request):
                raise AttemptError(message, status=200, cause="bad_reply", reply=_as(finished, "lost"))
            return finished
        case "length":
            return _as(reply, "length")
        case "refused":
            return _as(reply, "refused", reply.text or note or f"Blocked: {reason}")
        case "try_again":
            raise AttemptError(f"the reply was broken off: {said}", status=200, reply=_as(reply, "lost"))
        case "account":
            message = (
                "The provider has limited or disabled this account. Ask the provider, or use another key."
            )
            raise AttemptError(message, status=200, cause="auth", said=said, reply=_as(reply, "lost"))
        case _:
            message = "The server ended the reply before it was an answer. Run the same command to ask again."
            raise AttemptError(message, status=200, cause="bad_reply", said=said, reply=_as(reply, "lost"))


def _finished(reply: Reply, thinking: str, request: ModelRequest) -> Reply:
    """Judge a reply that the server calls finished."""
    written = reply.usage.output_tokens or 0
    text = reply.text.strip()
    # A server that separates the thinking takes all for thinking when a schema keeps the model from it.
    if not text and _is_answer(thinking, request):
        return _as(reply, "stop", thinking)
    if written >= request.model.max_tokens and not (without_thinking(text) or "").strip():
        return _as(reply, "length")
    # Some servers say "stop" at the cap too; one that ignores the cap goes past it. Under a user's cap the
    # server is believed, since a cut-off scores lowest there and a bare "B" can fill a cap of two tokens.
    at_our_cap = request.model.ceiling is not None and 0 <= request.model.max_tokens - written <= 1
    if at_our_cap and not _is_answer(without_thinking(text) or "", request):
        return _as(reply, "length")
    if text:
        return reply
    if thinking:
        message = (
            "The server sent the model's thinking and no answer. "
            "Check the server's reasoning parser and chat template, or turn thinking off."
        )
    elif reply.text or written in _END_OF_TURN_TOKENS:
        return reply
    else:
        message = (
            "The server sent an empty reply. Run the same command to ask again, or check the server's log."
        )
    raise AttemptError(message, status=200, cause="bad_reply", reply=_as(reply, "lost", thinking))


def _ignored_cap(reply: Reply, request: ModelRequest) -> str | None:
    """Word it if a reply is longer than the user's cap, under which it would have been cut off."""
    cap, usage = request.model.max_tokens, reply.usage
    written = (usage.output_tokens or 0) - (usage.reasoning_tokens or 0)
    if request.model.ceiling or written <= cap * _RECOUNT + max(_END_OF_TURN_TOKENS):
        return None
    # Some providers leave thinking out of their cap, and don't count it apart. So the text must show it too.
    if fewest_tokens(reply.text) <= cap:
        return None
    return (
        f"The server ignored the cap of {cap:,} tokens, and wrote {written:,}. Set no cap, "
        "or give the name that the server knows it by as token_limit_field, under the model's supports."
    )


def _ignored_effort(reply: Reply, thinking: str, request: ModelRequest) -> str | None:
    """Word it if a model has thought that was told not to, so that its score would be another setting's.

    Gemini's own API has a budget instead. It refuses one that it can't take, and promises only to keep near.
    """
    # A server's parser may give the answer itself as thinking, and count it so.
    if request.model.extra.get("reasoning_effort") != "none" or (thinking and thinking == reply.text.strip()):
        return None
    inline = _INLINE_THINKING.match(reply.text)
    if thinking or (inline and inline[1].strip()) or (reply.usage.reasoning_tokens or 0) > _EMPTY_THINKING:
        return (
            "The server ignored a reasoning_effort of none, and the model thought. "
            "Set another effort, or turn thinking off with the server's own parameter in the model's extra."
        )
    return None


def _is_answer(text: str, request: ModelRequest) -> bool:
    """Whether the text is one whole JSON value of the kind asked for, and so no draft or fragment."""
    value = decode(_FENCE.sub("", text.strip()).encode(), object)
    if (request.prompt.reply_schema or {}).get("type", "object") == "object":
        return isinstance(value, dict) and bool(value)
    return value is not None


def _as(reply: Reply, finish: Finish, text: str = "") -> Reply:
    return reply.model_copy(update={"finish": finish, "text": text or reply.text})


def openai_usage(counts: object) -> Usage:
    """Read the `usage` of a chat completion, of a response, or of one of Anthropic's messages."""
    if not isinstance(counts, dict):
        return Usage()
    prompt = _first(counts, ("prompt_tokens",), ("input_tokens",))
    # Anthropic's own `input_tokens` are those that the cache had no part in.
    if prompt is not None and "prompt_tokens" not in counts:
        for name in ("cache_read_input_tokens", "cache_creation_input_tokens"):
            prompt += token_count(counts, name) or 0
    return _reconciled(
        prompt,
        _first(counts, ("completion_tokens",), ("output_tokens",)),
        total=token_count(counts, "total_tokens"),
        reasoning=_first(counts, *_REASONING),
        reads=_first(counts, *_CACHE_READS),
        writes=_first(counts, *_CACHE_WRITES),
    )


def gemini_usage(counts: object) -> Usage:
    """Read a `usageMetadata`, which gives thoughts and the results of tools apart."""
    prompt, total = token_count(counts, "promptTokenCount"), token_count(counts, "totalTokenCount")
    output, thoughts = token_count(counts, "candidatesTokenCount"), token_count(counts, "thoughtsTokenCount")
    if tools := token_count(counts, "toolUsePromptTokenCount"):
        prompt = (prompt or 0) + tools
    # Some gateways have the thoughts inside the candidates' count, as their total shows.
    if thoughts and not (output and output >= thoughts and total == (prompt or 0) + output):
        output = (output or 0) + thoughts
    reads = token_count(counts, "cachedContentTokenCount")
    return _reconciled(prompt, output, total=total, reasoning=thoughts, reads=reads, writes=None)


def _first(counts: dict[str, object], *paths: tuple[str, ...]) -> int | None:
    """Return the first count above zero, since a gateway may fill in zeros beside the real count."""
    found = None
    for path in paths:
        if path[0] in counts and (count := token_count(counts, *path)) is not None:
            if count:
                return count
            found = 0
    return found


def _reconciled(
    prompt: int | None,
    output: int | None,
    *,
    total: int | None,
    reasoning: int | None,
    reads: int | None,
    writes: int | None,
) -> Usage:
    """Add to the prompt and the output whatever the other counts show them to leave out."""
    surplus = (total or 0) - (prompt or 0) - (output or 0)
    if apart := _cache_apart(prompt or 0, reads or 0, writes or 0, surplus, reasoning or 0):
        prompt, surplus = (prompt or 0) + apart, surplus - apart
    if prompt and reads and writes:
        # A token that was written and then read in one request is billed as a write.
        reads = min(reads, prompt - writes)

    if reasoning and reasoning > (output or 0):
        # Some gateways count the reasoning themselves, and come out a little above the provider.
        is_recount = surplus == 0 and reasoning < _RECOUNT * (output or 0)
        hidden = reasoning - (output or 0) if is_recount else reasoning
        output, surplus = (output or 0) + hidden, surplus - hidden
    if output is None and prompt and surplus == 0:
        output = 0
    elif surplus > 0 and output and not prompt:
        prompt = surplus
    elif surplus > 0:
        if output and not reasoning:
            reasoning = surplus
        output = (output or 0) + surplus
    return Usage(
        input_tokens=prompt and min(prompt, _MOST),
        output_tokens=output and min(output, _MOST),
        cached_tokens=reads,
        cache_write_tokens=writes,
        reasoning_tokens=reasoning,
    )


def _cache_apart(prompt: int, reads: int, writes: int, surplus: int, reasoning: int) -> int:
    """Return how many of the cache's tokens the prompt's count leaves out."""
    if reads > prompt:
        return reads + writes
    if surplus > 0 and surplus != reasoning:
        for apart in (reads + writes, writes):
            if apart and surplus - apart in (0, reasoning):
                return apart
    return reads + writes if writes > prompt else 0


def with_usage(reply: Reply, request: ModelRequest) -> Reply:
    """Return the reply, with estimates for the counts that it lacks.

    A reply that is lost is taken to have used all that it could.
    """
    usage = reply.usage
    read, written = usage.input_tokens, usage.output_tokens
    is_lost = reply.finish == "lost"
    if usage.estimated:
        return reply
    # No prompt is empty, but a reply may be.
    if read and (written or (written == 0 and not reply.text and reply.finish != "length")):
        return reply
    if not read:
        read = most_input_tokens(request) if is_lost else _usual_input_tokens(request)
    if not written:
        is_full = is_lost or reply.finish == "length"
        seen = _tokens_in(len(reply.text.encode(errors="replace"))) + (usage.reasoning_tokens or 0)
        written = request.model.max_tokens if is_full else seen
    estimate = Usage.model_validate(
        usage.model_dump() | {"input_tokens": read, "output_tokens": written, "estimated": True}
    )
    return reply.model_copy(update={"usage": estimate})


def most_input_tokens(request: ModelRequest) -> int:
    """Return a bound on the prompt's tokens. No token of text is shorter than a byte."""
    size, images = _size_of(request.prompt)
    each = _MOST_TILED_TOKENS if _TILED_MODEL in request.model.name else _MOST_IMAGE_TOKENS
    return size + images * each + _MOST_ADDED_TOKENS


def _usual_input_tokens(request: ModelRequest) -> int:
    size, images = _size_of(request.prompt)
    each = _USUAL_TILED_TOKENS if _TILED_MODEL in request.model.name else _USUAL_IMAGE_TOKENS
    return _tokens_in(size) + images * each


def _size_of(prompt: Prompt) -> tuple[int, int]:
    """Return the bytes of its text and schema, and the number of its images."""
    size = len(msgspec.json.encode(prompt.reply_schema)) if prompt.reply_schema else 0
    size += sum(len(message.text.encode(errors="replace")) for message in prompt.messages)
    return size, sum(len(message.images) for message in prompt.messages)


def _tokens_in(size: int) -> int:
    return -(-size // _BYTES_PER_TOKEN)
